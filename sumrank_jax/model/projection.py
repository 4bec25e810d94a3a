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
        # A product needs its left side transposed. Fused with what computes it, that copy takes longer than the
        # product itself, so it stands apart, and is of the narrower side.
        apart = jax.lax.optimization_barrier
        rows, inputs = (apart(side.reshape(-1, side.shape[-1]).astype(dtype)) for side in (gradient, x))
        gradient = rows.reshape(gradient.shape)
        if rows.shape[1] <= inputs.shape[1]:
            by_weight = product("ot,ti->oi", apart(rows.T), inputs, dtype)
        else:
            by_weight = apart(apart(product("it,to->io", apart(inputs.T), rows, dtype)).T)
    else:
        by_weight = product("bto,bti->oi", gradient, x, dtype)
    return product("bto,oi->bti", gradient, weight, dtype).astype(x.dtype), by_weight.astype(weight.dtype)


project.defvjp(_forward, _backward)
