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
    """[rows, tokens, in] by [out, in], in float32 from operands in `dtype`.

    If `rounded`, results are rounded to `dtype` at once. That halves what an accelerator writes to its memory, and what
    the tensor axis's devices send each other.
    """
    return _product("bti,oi->bto", x, weight, dtype, rounded)


def _forward(x: Array, weight: Array, dtype: DTypeLike, rounded: bool) -> tuple[Array, tuple[Array, Array]]:
    return _product("bti,oi->bto", x, weight, dtype, rounded), (x, weight)


def _backward(dtype: DTypeLike, rounded: bool, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """JAX's own rule would multiply a float32 gradient by a bfloat16 operand."""
    x, weight = saved
    if on_one_cpu():
        # XLA would fuse the operands' transposes with what computes them, which takes longer than the product, and
        # would multiply in float32 if it saw that the result is rounded.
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
    """`project` by a quantized weight, which has no backward pass."""
    if not has_fast_int8():
        return _product("bti,oi->bto", x, weight, dtype, rounded) * scale
    values, scales = quantize(x.astype(jnp.float32))
    return jnp.einsum("bti,oi->bto", values, weight, preferred_element_type=jnp.int32) * scales * scale


def quantize(rows: Any) -> tuple[Any, Any]:
    """A float32 array of NumPy's or JAX's as int8, with the scale [..., 1] of each row."""
    scales = abs(rows).max(-1, keepdims=True) / 127 + 1e-30
    return (rows * (1 / scales)).round().astype("int8"), scales
