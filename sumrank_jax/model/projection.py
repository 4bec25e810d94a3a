"""Multiply by a weight matrix, with a backward pass that stays on the fast kernels."""

import functools

import jax
from jax import Array
from jax.typing import DTypeLike

from sumrank_jax.model.precision import product
from sumrank_jax.model.runtime import on_one_cpu


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def project(x: Array, weight: Array, dtype: DTypeLike) -> Array:
    """[rows, tokens, in] by [out, in], in float32 from operands in `dtype`."""
    return product("bti,oi->bto", x, weight, dtype)


def _forward(x: Array, weight: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    return product("bti,oi->bto", x, weight, dtype), (x, weight)


def _backward(dtype: DTypeLike, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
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
    return product("bto,oi->bti", gradient, weight, dtype).astype(x.dtype), by_weight.astype(weight.dtype)


project.defvjp(_forward, _backward)
