"""Attention in plain JAX, for CPUs and for any device that has no kernel."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from sumrank_jax.model.buckets import ladder
from sumrank_jax.model.mask import COSTLY, MASKED, Mask, visible
from sumrank_jax.model.precision import product

KEY_UNIT = 128
_DISTINCT: dict[str, Any] = {"mode": "promise_in_bounds", "unique_indices": True}


def gathered_attention(q: Array, k: Array, v: Array, mask: Mask) -> Array:
    def one(row: tuple[Array, Array, Array, Mask]) -> Array:
        q, k, v, mask = row
        (queries, heads, size), kv_heads, blocks = q.shape, k.shape[1], len(mask.counts)
        q = q.reshape(blocks, -1, kv_heads, heads // kv_heads, size).swapaxes(1, 2).reshape(blocks, kv_heads, -1, size)
        k, v = (x.swapaxes(0, 1).reshape(-1, size) for x in (k, v))
        indices = jnp.arange(len(mask.ends) - queries, len(mask.ends)).repeat(heads // kv_heads).reshape(blocks, -1)
        mixed = _by_block(q, k, v, indices, mask)
        return mixed.reshape(blocks, kv_heads, queries // blocks, -1).swapaxes(1, 2).reshape(queries, heads, size)

    return jax.lax.map(one, (q, k, v, mask))


@jax.custom_vjp
def _by_block(q: Array, k: Array, v: Array, indices: Array, mask: Mask) -> Array:
    """Each block of queries gathers its visible keys, so the cost scales with those, not with the squared row length.

    q: [blocks, kv heads, queries of one kv head, size]; k and v: [kv heads x keys, size]; indices: [blocks, queries]
    """

    def attend(width: int, q: Array, indices: Array, order: Array) -> Array:
        _, keys, values, bias = _gather(width, q, k, v, indices, order, mask.ends)
        # In this form XLA on a CPU runs both products and the softmax as one tiled kernel.
        weights = _unnormalized(q, keys, bias)
        return (product("hqk,hkd->hqd", weights, values, q.dtype) / weights.sum(-1, keepdims=True)).astype(q.dtype)

    branches, choices = _widths(attend, mask)
    return jax.lax.map(lambda block: jax.lax.switch(block[0], branches, *block[1:]), (choices, q, indices, mask.order))


def _forward(q: Array, k: Array, v: Array, indices: Array, mask: Mask) -> tuple[Array, tuple[Any, ...]]:
    mixed = checkpoint_name(_by_block(q, k, v, indices, mask), COSTLY)
    return mixed, (q, k, v, indices, mask, mixed)


def _backward(saved: tuple[Any, ...], gradient: Array) -> tuple[Array, Array, Array, None, None]:
    """Each block's softmax is recomputed rather than stored."""
    q, k, v, indices, mask, mixed = saved
    times = functools.partial(product, dtype=q.dtype)

    def attend(width: int, sums: tuple[Array, Array], q: Array, indices: Array, order: Array, *rest: Array) -> Any:
        gradient, mean = rest
        places, keys, values, bias = _gather(width, q, k, v, indices, order, mask.ends)
        weights = _unnormalized(q, keys, bias)
        weights = jax.lax.optimization_barrier(weights / weights.sum(-1, keepdims=True))
        by_score = weights * (times("hqd,hkd->hqk", gradient, values) - mean)
        parts = times("hqk,hqd->hkd", by_score, q), times("hqk,hqd->hkd", weights, gradient)
        by_k, by_v = (total.at[places].add(part, **_DISTINCT) for total, part in zip(sums, parts, strict=True))
        return (by_k, by_v), times("hqk,hkd->hqd", by_score, keys).astype(q.dtype)

    branches, choices = _widths(attend, mask)
    means = (gradient.astype(jnp.float32) * mixed).sum(-1, keepdims=True)
    (by_k, by_v), by_q = jax.lax.scan(
        lambda sums, block: jax.lax.switch(block[0], branches, sums, *block[1:]),
        (jnp.zeros(k.shape), jnp.zeros(v.shape)),
        (choices, q, indices, mask.order, gradient, means),
    )
    return by_q, by_k.astype(k.dtype), by_v.astype(v.dtype), None, None


_by_block.defvjp(_forward, _backward)


def _widths(attend: Callable[..., Any], mask: Mask) -> tuple[list[Callable[..., Any]], Array]:
    """A version of `attend` for each bucketed number of keys, and each block's index of the smallest that fits."""
    widths = ladder(len(mask.ends), KEY_UNIT, steps=8)
    return [functools.partial(attend, width) for width in widths], (mask.counts[:, None] > jnp.array(widths)).sum(-1)


def _gather(width: int, q: Array, k: Array, v: Array, indices: Array, order: Array, ends: Array) -> tuple[Array, ...]:
    """For a block's first `width` keys: their rows in k and v, the keys, the values, and the bias that masks them."""
    chosen = order[:width]
    places = jnp.arange(len(q))[:, None] * len(ends) + chosen
    bias = jnp.where(visible(indices, chosen, ends[chosen]), 0, MASKED)
    return places, *jax.lax.optimization_barrier((k.at[places].get(**_DISTINCT), v.at[places].get(**_DISTINCT), bias))


def _unnormalized(q: Array, keys: Array, bias: Array) -> Array:
    scores = product("hqd,hkd->hqk", q, keys, q.dtype) + bias
    return jnp.exp(scores - scores.max(-1, keepdims=True))
