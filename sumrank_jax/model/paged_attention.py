"""Attention for decoding: one new token for each sequence, against a pool of cache pages.

Each page is scored against the queries of the slot that owns it, and the partial softmaxes of a slot's pages are then
merged. The cost thus depends only on the number of pages, not on the mix of sequence lengths.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from sumrank_jax.model.mask import MASKED
from sumrank_jax.model.precision import product
from sumrank_jax.model.runtime import on_one_cpu

PAGE = 128  # tokens


def paged_attention(q: Array, keys: Array, values: Array, owners: Array, bias: Array) -> Array:
    """The attention output, in the shape of q.

    q: [slots, samples, heads, size]
    keys, values: [pages, kv heads, PAGE, size]
    owners: [pages], each page's slot or -1
    bias: [pages, samples, PAGE], MASKED where a sample must not look
    """
    pages = len(owners)
    if not on_one_cpu() or pages < 32:
        return _over(pages, q, keys, values, owners, bias)
    # Pages are allocated from the front. Slicing the pool copies it, which pays off only for a small slice.
    parts = jnp.array([pages // 16, pages // 3])
    last = jnp.where(owners >= 0, jnp.arange(pages), 0).max()
    branches = [functools.partial(_over, part) for part in (pages // 16, pages // 3, pages)]
    return jax.lax.switch((last >= parts).sum(), branches, q, keys, values, owners, bias)


def _over(pages: int, q: Array, *by_page: Array) -> Array:
    keys, values, owners, bias = (x[:pages] for x in by_page)
    (slots, samples, _, size), kv_heads = q.shape, keys.shape[1]
    grouped = q.reshape(slots, samples, kv_heads, -1, size).swapaxes(1, 2)
    scores = product("nhqd,nhkd->nhqk", grouped.reshape(slots, kv_heads, -1, size)[owners], keys, q.dtype)
    scores += jnp.repeat(bias, grouped.shape[3], 1)[:, None]
    owned = owners == jnp.arange(slots)[:, None]
    peaks = jnp.where(owned[..., None, None], scores.max(-1), MASKED).max(1)
    weights = jnp.exp(jnp.minimum(scores - peaks[owners, ..., None], 0))  # the clamp is for unowned pages
    parts = product("nhqk,nhkd->nhqd", weights, values, q.dtype), weights.sum(-1, keepdims=True)
    exact = "highest" if q.dtype == jnp.float32 else None  # accelerators are many times faster if they may round
    mixed, totals = (jnp.einsum("sn,nhqd->shqd", owned.astype(jnp.float32), part, precision=exact) for part in parts)
    mixed /= jnp.maximum(totals, 1e-30)  # an empty slot has no pages
    return mixed.reshape(grouped.shape).swapaxes(1, 2).reshape(q.shape)
