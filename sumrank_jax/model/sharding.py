"""The device mesh, and the one table from an array's logical axes to the mesh's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, PartitionSpec
from pydantic import Field

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.settings import Settings

type Axes = Sequence[str | None]

MESH_AXES = ("data", "fsdp", "tensor")
RULES = {
    "batch": ("data", "fsdp"),
    "width": ("fsdp",),
    "heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
}


class MeshSettings(Settings):
    """The number of devices along each axis. One axis may be -1, which takes all remaining devices."""

    data: int = Field(1, ge=-1)  # data parallelism: shards the batch, and replicates the weights
    fsdp: int = Field(1, ge=-1)  # shards the batch, the weights and the optimizer state
    tensor: int = Field(1, ge=-1)  # shards each matrix product

    def shape(self, devices: int) -> tuple[int, ...]:
        sizes = (self.data, self.fsdp, self.tensor)
        fixed = math.prod(size for size in sizes if size != -1)
        if sizes.count(-1) > 1 or not 0 < fixed <= devices or (-1 in sizes and devices % fixed):
            raise RecipeError(f"a mesh of {self} can't be made from {devices} device(s)")
        return tuple(devices // fixed if size == -1 else size for size in sizes)

    def build(self, devices: Sequence[jax.Device] | None = None) -> Mesh:
        """On this host's devices, unless others are given."""
        devices = devices or jax.local_devices()
        shape = self.shape(len(devices))
        # Not jax.make_mesh, which refuses GPUs on several nodes.
        grid = mesh_utils.create_device_mesh(shape, devices[: math.prod(shape)], allow_split_physical_axes=True)
        return Mesh(grid, MESH_AXES, axis_types=(AxisType.Auto,) * 3)


def shards(axis: str, mesh: Mesh | AbstractMesh | None = None) -> int:
    """The number of shards of a logical axis, on `mesh` or the current one."""
    sizes = (mesh or jax.sharding.get_abstract_mesh()).shape
    return math.prod(sizes.get(name, 1) for name in RULES[axis])


def partition(shape: Sequence[int], axes: Axes, mesh: Mesh | AbstractMesh | None = None) -> PartitionSpec:
    """An axis that the mesh doesn't divide, such as 9 heads over 2 devices, is replicated."""
    mesh = mesh or jax.sharding.get_abstract_mesh()
    several = mesh.size > 1

    def split(size: int, axis: str | None) -> tuple[str, ...] | None:
        # Mesh axes of size 1 are named too: shard_map's gradient would otherwise add a collective over each.
        automatic = axis and several and RULES[axis][0] not in mesh.manual_axes  # shard_map has split the manual ones
        return RULES[axis] if axis and automatic and size % shards(axis, mesh) == 0 else None

    return PartitionSpec(*(split(size, axis) for size, axis in zip(shape, axes, strict=True)))


def where_divisible(axis: str, size: int) -> str | None:
    return axis if size % shards(axis) == 0 else None


def without_fsdp(axes: Axes) -> Axes:
    """A weight's axes after the all-gather over `fsdp` that precedes its multiplication."""
    return [None if axis == "width" else axis for axis in axes]


def spec(*axes: str | None) -> PartitionSpec:
    return PartitionSpec(*(RULES[axis] if axis else None for axis in axes))


def per_shard(function: Callable[..., Any], inputs: Any, outputs: Any, only: str | None = None) -> Callable[..., Any]:
    """`shard_map` over all mesh axes, or `only` one logical axis, so that XLA adds no collectives over them."""
    if not is_sharded():
        return function
    names = frozenset(RULES[only] if only else MESH_AXES)
    return jax.shard_map(function, in_specs=inputs, out_specs=outputs, axis_names=names, check_vma=False)


def is_sharded() -> bool:
    return jax.sharding.get_abstract_mesh().size > 1


def constrain(array: jax.Array, *axes: str | None) -> jax.Array:
    """Constrain the array's sharding. With no axes it is replicated, so that every host can read it."""
    if not is_sharded():
        return array
    return jax.lax.with_sharding_constraint(array, partition(array.shape, axes or [None] * array.ndim))
