"""Multiply by a weight matrix, with a backward pass that stays on the fast kernels."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from sumrank_jax.model.precision import has_fast_int8, product
from sumrank_jax.model.runtime import on_one_cpu


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def project(x: Array, weight: Array, dtype: DTypeLike, rounded: bool = False) -> Array:
    """Multiply [rows, tokens, in] by [out, in], with operands in `dtype` and a float32 result.

    If `rounded`, the product itself is output in `dtype`. That halves an accelerator's memory writes, and the traffic
    between tensor-parallel devices.
    """
    return _product("bti,oi->bto", x, weight, dtype, rounded)


def _forward(x: Array, weight: Array, dtype: DTypeLike, rounded: bool) -> tuple[Array, tuple[Array, Array]]:
    return _product("bti,oi->bto", x, weight, dtype, rounded), (x, weight)


def _backward(dtype: DTypeLike, rounded: bool, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """JAX's own rule would multiply a float32 gradient by a bfloat16 operand."""
    x, weight = saved
    if on_one_cpu():
        # Without the barriers, XLA would fuse each operand's transpose with its producer, which takes longer than the
        # product, and would multiply in float32 if it saw that the result is rounded.
        apart = jax.lax.optimization_barrier
        rows, inputs = (apart(side.reshape(-1, side.shape[-1]).astype(dtype)) for side in (gradient, x))
        gradient, by_weight = rows.reshape(gradient.shape), apart(product("to,ti->oi", rows, inputs, dtype))
    else:
        by_weight = product("bto,bti->oi", gradient, x, dtype)
    return _product("bto,oi->bti", gradient, weight, dtype, rounded).astype(x.dtype), by_weight.astype(weight.dtype)


def _product(subscripts: str, a: Array, b: Array, dtype: DTypeLike, rounded: bool) -> Array:
    if rounded and dtype != jnp.float32:
        return jnp.einsum(subscripts, a.astype(dtype), b.astype(dtype)).astype(jnp.float32)
    return product(subscripts, a, b, dtype)


project.defvjp(_forward, _backward)


def project_int8(x: Array, weight: Array, scale: Array, dtype: DTypeLike, rounded: bool = False) -> Array:
    """`project` for a quantized weight. It has no backward pass."""
    if not has_fast_int8():
        return _product("bti,oi->bto", x, weight, dtype, rounded) * scale
    values, scales = quantize(x.astype(jnp.float32))
    return jnp.einsum("bti,oi->bto", values, weight, preferred_element_type=jnp.int32) * scales * scale


def quantize(rows: Any) -> tuple[Any, Any]:
    """Quantize a float32 NumPy or JAX array to int8, with a scale [..., 1] for each row."""
    scales = abs(rows).max(-1, keepdims=True) / 127 + 1e-30
    return (rows * (1 / scales)).round().astype("int8"), scales
