"""Attention for decoding: one new token for each sequence, against a pool of cache pages.

Pages are never gathered. Each page is scored against the queries of the slot that owns it, and the partial softmaxes
of a slot's pages are then merged, so the work follows the pages in use whatever the mix of lengths.
"""

import jax
import jax.numpy as jnp
from jax import Array

from sumrank_jax.model.attention import MASKED
from sumrank_jax.model.precision import product
from sumrank_jax.model.runtime import on_cpu
from sumrank_jax.model.sharding import is_sharded

PAGE = 128  # tokens
CPU_PAGES_AT_ONCE = 16  # about what stays in a core's cache; a pool's pages number a multiple of it


def paged_attention(q: Array, keys: Array, values: Array, layer: Array, owners: Array, visible: Array) -> Array:
    """Attend within `layer` of the pool.

    q: [slots, members, heads, size]
    keys, values: [layers, pages, kv heads, PAGE, size]
    owners: [pages], each page's slot or -1
    visible: [pages, members, PAGE]
    """
    (slots, members, _, size), (_, pages, kv_heads, _, _) = q.shape, keys.shape
    grouped = q.reshape(slots, members, kv_heads, -1, size).swapaxes(1, 2)
    bias = jnp.repeat(jnp.where(visible, 0, MASKED), grouped.shape[3], 1)[:, None]
    by_page = grouped.reshape(slots, kv_heads, -1, size)[owners]

    def partial_softmax(q: Array, k: Array, v: Array, bias: Array) -> tuple[Array, Array, Array]:
        dtype = q.dtype if q.dtype == k.dtype else k.dtype  # widening the cache would cost more than the product
        scores = product("nhqd,nhkd->nhqk", q, k, dtype) + bias
        peaks = scores.max(-1, keepdims=True)
        weights = jnp.exp(scores - peaks)
        return product("nhqk,nhkd->nhqd", weights, v, dtype), weights.sum(-1, keepdims=True), peaks

    def add_chunk(chunk: Array, parts: tuple[Array, ...]) -> tuple[Array, ...]:
        first = chunk * CPU_PAGES_AT_ONCE
        k, v = (x[layer, jax.ds(first, CPU_PAGES_AT_ONCE)] for x in (keys, values))
        own_q, own_bias = (jax.lax.dynamic_slice_in_dim(x, first, CPU_PAGES_AT_ONCE) for x in (by_page, bias))
        done = partial_softmax(own_q, k, v, own_bias)
        return tuple(jax.lax.dynamic_update_slice_in_dim(*pair, first, 0) for pair in zip(parts, done, strict=True))

    if on_cpu() and not is_sharded():
        last = jnp.where(owners >= 0, jnp.arange(pages), 0).max()
        empty = tuple(jnp.zeros((*by_page.shape[:-1], width)) for width in (size, 1, 1))
        mixed, totals, peaks = jax.lax.fori_loop(0, last // CPU_PAGES_AT_ONCE + 1, add_chunk, empty)
    else:
        mixed, totals, peaks = partial_softmax(by_page, keys[layer], values[layer], bias)

    owned = owners == jnp.arange(slots)[:, None]
    highest = jnp.where(owned[..., None, None, None], peaks, MASKED).max(1)
    scales = jnp.exp(jnp.minimum(peaks - highest[owners], 0))
    mixed, totals = (product("sn,nhqd->shqd", owned, x * scales, jnp.float32) for x in (mixed, totals))
    mixed /= jnp.maximum(totals, 1e-30)  # an empty slot has no pages
    return mixed.reshape(grouped.shape).swapaxes(1, 2).reshape(q.shape)
