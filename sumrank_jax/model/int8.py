"""Hold a model's matrices in 8 bits, with one scale for each row."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from sumrank_jax.model.decoder import Linear, parameter
from sumrank_jax.model.programs import stored_jit
from sumrank_jax.model.projection import quantize
from sumrank_jax.model.weights import Read, fill, place, sources

_SCALE = ".scale"  # appended to a weight's name to name its scales


@stored_jit()
def to_int8[M: nnx.Module](module: M) -> M:
    """The module with its linear layers quantized."""
    for linear in _linears(module):
        values, scales = quantize(linear.weight[...].astype(jnp.float32))
        linear.weight.set_value(values)
        linear.scale = nnx.data(_scale_of(linear))
        linear.scale.set_value(scales[..., 0])
    return module


def fill_int8[M: nnx.Module](placed: M, read: Read) -> M:
    """Like `to_int8(fill(placed, read))`, but the devices never hold the unquantized weights."""
    whole: dict[str, tuple[int, ...]] = {}
    for linear in _linears(placed):
        target = linear.weight.get_value()
        whole |= dict.fromkeys(sources(linear.weight), target.shape[-2:])
        linear.weight.set_value(target.update(dtype=jnp.int8))
        linear.scale = nnx.data(place(_scale_of(linear), jnp.float32, target.sharding.mesh))

    def quantizing(name: str, shape: tuple[int, ...], part: tuple[slice, ...]) -> np.ndarray:
        if (weight := name.removesuffix(_SCALE)) not in whole:
            return read(name, shape, part)
        values, scales = quantize(read(weight, whole[weight], part[:1]).astype(np.float32))
        return values[:, part[1]] if name == weight else scales[:, 0]

    return fill(placed, quantizing)


def _scale_of(linear: Linear) -> Any:
    return parameter(linear.weight.source + _SCALE, linear.weight.shape[:-1], linear.weight.axes[:-1])


def _linears(module: nnx.Module) -> list[Linear]:
    return [node for _, node in nnx.iter_graph(module) if isinstance(node, Linear)]
