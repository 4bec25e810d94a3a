"""Move weights between safetensors files and a sharded mesh, one tensor at a time."""

import json
import math
import mmap
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from flax import nnx
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jax.typing import DTypeLike
from safetensors import SafetensorError, safe_open

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model.model_files import damaged, weight_files
from sumrank_jax.model.runtime import overlapped
from sumrank_jax.model.sharding import partition

# (a tensor's name, its whole shape, the part wanted) -> that part
type Read = Callable[[str, tuple[int, ...], tuple[slice, ...]], np.ndarray]

_DTYPES = {"BF16": jax.dtypes.bfloat16, "F16": np.float16, "F32": np.float32, "F64": np.float64}
_ALIGNMENT = 64  # bytes; a CPU device uses memory with this alignment without copying it


class _Stored(NamedTuple):
    file: str
    offset: int
    dtype: str
    shape: tuple[int, ...]


class Tensors(Mapping[str, np.ndarray]):
    """A folder's safetensors files, read lazily and only in the slices that are requested.

    A tensor is a read-only memory map of its file, whereas the safetensors library would return a copy. Its pages are
    freed with it.
    """

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder
        self._stored = {name: stored for file in weight_files(folder) for name, stored in _contents(file)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __getitem__(self, name: str) -> np.ndarray:
        return self.read(name, self._stored[name].shape, ())

    def read(self, name: str, shape: tuple[int, ...], part: tuple[slice, ...]) -> np.ndarray:
        file, offset, dtype, found = self._stored[name]
        if found != shape:
            raise ModelError(f"{self.folder}: {name} has shape {list(found)}, but the config gives {shape}")
        if dtype not in _DTYPES:
            raise ModelError(f"{file}: {name} has the type {dtype}, and only {', '.join(_DTYPES)} can be read")
        with open(file, "rb", buffering=0) as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        values: np.ndarray = np.frombuffer(mapped, _DTYPES[dtype], math.prod(shape), offset).reshape(shape)[part]
        if not all_finite(values):
            raise damaged(epath.Path(file), f"{name} holds NaN or infinity")
        return values

    def reader_for(self, module: nnx.Module, spare: Sequence[str] = ()) -> Read:
        """`read`, after checking that the module and the files have the same tensors.

        The files may also have unused tensors whose names end in one of `spare`.
        """
        wanted = {name for weight in parameters(module) for name in sources(weight)}
        unused = {name for name in self.keys() - wanted if not name.endswith(tuple(spare))}
        for problem, names in (("lacks", wanted - self.keys()), ("has no use for", unused)):
            if names:
                raise ModelError(f"{self.folder}: the model {problem} {len(names)} tensor(s), such as {min(names)}")
        return self.read


def _contents(file: epath.Path) -> Iterator[tuple[str, _Stored]]:
    try:
        with safe_open(file, "numpy") as opened:  # it checks the header, and that the file is whole
            names = opened.keys()
    except SafetensorError as error:
        raise damaged(file, str(error)) from None
    with file.open("rb") as stream:
        header, start = json.loads(stream.read(int.from_bytes(stream.read(8), "little"))), stream.tell()
    path = str(file)
    for name in names:
        entry = header[name]
        yield name, _Stored(path, start + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))


def all_finite(values: np.ndarray) -> bool:
    """`np.isfinite` is slow on 16-bit floats. As integers, infinity and NaN are the largest values of each sign."""
    if values.dtype not in (jax.dtypes.bfloat16, np.float16):
        return bool(np.isfinite(values).all())
    return all(
        values.view(kind).max(initial=0) < np.array(limit, values.dtype).view(kind)
        for kind, limit in ((np.int16, np.inf), (np.uint16, -np.inf))
    )


def random_reader(seed: int) -> Read:
    """Random weights that are the same on any mesh. LoRA's B matrices are zero, so a new adapter has no effect."""

    def read(name: str, shape: tuple[int, ...], part: tuple[slice, ...]) -> np.ndarray:
        if len(shape) == 1 or "lora_B" in name:
            return np.full(shape, "norm" in name, np.float32)[part]
        generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
        return (generator.random(shape, np.float32)[part] * 2 - 1) * shape[1] ** -0.5

    return read


def parameters(module: nnx.Module) -> list[nnx.Param]:
    return jax.tree.leaves(module, is_leaf=_is_parameter)


def sources(weight: nnx.Param) -> list[str]:
    return [weight.source.format(layer) for layer in range(weight.shape[0] if "{}" in weight.source else 1)]


def map_parameters[M: nnx.Module](function: Callable[[nnx.Param], Any], module: M) -> M:
    """A copy of `module` in which each parameter's value is `function(parameter)`."""
    return jax.tree.unflatten(jax.tree.structure(module), map(function, parameters(module)))


def place[M: nnx.Module](module: M, dtype: DTypeLike, mesh: Mesh | AbstractMesh) -> M:
    """The module's shapes, with the type and sharding that its values will have."""

    def shape(weight: nnx.Param) -> jax.ShapeDtypeStruct:
        sharding = NamedSharding(mesh, partition(weight.shape, weight.axes, mesh))
        return jax.ShapeDtypeStruct(weight.shape, dtype, sharding=sharding)

    return map_parameters(shape, module)


def fill[M: nnx.Module](placed: M, read: Read) -> M:
    """Load a placed module's values. For accelerators, the host holds only one shard of one parameter at a time."""

    def load(weight: nnx.Param) -> jax.Array:
        target, names = weight.get_value(), sources(weight)
        shares = []
        for device, index in target.sharding.addressable_devices_indices_map(target.shape).items():
            share = _aligned_empty(target.sharding.shard_shape(target.shape), target.dtype)
            stacked = "{}" in weight.source
            for name, out in zip(names, share if stacked else [share], strict=True):
                out[...] = read(name, target.shape[stacked:], index[stacked:])
            shares.append(jax.device_put(share, device, may_alias=True).block_until_ready())
        return jax.make_array_from_single_device_arrays(target.shape, target.sharding, shares)

    return jax.tree.unflatten(jax.tree.structure(placed), overlapped(load, parameters(placed)))


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def device_bytes(arrays: Any) -> int:
    """The bytes that each device holds of these arrays or shapes."""
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(arrays))


def named_tensors(module: nnx.Module) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor under its checkpoint name."""
    for weight in parameters(module):
        value = np.asarray(weight.get_value())
        yield from zip(sources(weight), value if "{}" in weight.source else [value], strict=True)


def _is_parameter(node: Any) -> bool:
    return isinstance(node, nnx.Param)
