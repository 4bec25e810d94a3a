"""Attention over rows that each hold a forest of token sequences (see packing.py).

Key j is visible to the query at index i when j <= i < ends[j]. The queries are a row's last tokens; keys before them
come from an earlier pass.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sumrank_jax.model.buckets import ladder
from sumrank_jax.model.precision import product
from sumrank_jax.model.sharding import is_sharded, partition, shards

BLOCK = 256  # queries that are handled together, or half of it where that doesn't divide the row
KEY_UNIT = 128
MASKED = -1e30


class Mask(NamedTuple):
    ends: Array  # [rows, keys]
    order: Array  # [rows, blocks, keys]: for each block of queries, the keys that any of them sees come first
    counts: Array  # [rows, blocks]: how many those are


def forest_mask(ends: Array, queries: int) -> Mask:
    keys, block = ends.shape[1], math.gcd(BLOCK, queries)
    starts = jnp.arange(keys - queries, keys, block)[:, None]
    seen = (jnp.arange(keys) < starts + block) & (ends[:, None] > starts)
    return Mask(ends, jnp.argsort(~seen, stable=True), seen.sum(-1))


def attention(q: Array, k: Array, v: Array, mask: Mask) -> Array:
    """q is [rows, queries, heads, size]; k and v are [rows, keys, kv heads, size]."""
    if not is_sharded():
        return _by_row(q, k, v, mask)
    # A device needs the keys of its own query heads, so with few KV heads several devices hold the same one.
    kv_heads = math.lcm(k.shape[2], shards("heads"))
    if q.shape[2] % kv_heads == 0:
        k, v = (jnp.repeat(x, kv_heads // x.shape[2], 2) for x in (k, v))
    heads, rows = partition(k.shape, ("batch", None, "heads", None)), partition(k.shape[:1], ("batch",))
    return jax.shard_map(_by_row, in_specs=(heads, heads, heads, rows), out_specs=heads, check_vma=False)(q, k, v, mask)


def _by_row(q: Array, k: Array, v: Array, mask: Mask) -> Array:
    return jax.lax.map(lambda row: _by_block(*row), (q, k, v, mask))


def _by_block(q: Array, k: Array, v: Array, mask: Mask) -> Array:
    """Each block of queries gathers the keys that it sees, so the work follows what is visible, not the row's square."""
    (queries, _, size), (keys, kv_heads, _), blocks = q.shape, k.shape, len(mask.counts)
    widths = ladder(keys, KEY_UNIT, steps=8)
    branches = [jax.checkpoint(functools.partial(_attend, width), prevent_cse=False) for width in widths]
    choices = (mask.counts[:, None] > jnp.array(widths)).sum(-1)
    indices = jnp.arange(keys - queries, keys).reshape(blocks, -1)
    q = q.reshape(blocks, queries // blocks, kv_heads, -1, size).transpose(0, 2, 3, 1, 4)
    k, v = (x.swapaxes(0, 1).reshape(-1, size) for x in (k, v))

    def run(block: tuple[Array, ...]) -> Array:
        choice, *own = block
        return jax.lax.switch(choice, branches, *own, k, v, mask.ends)

    mixed = jax.lax.map(run, (choices, q, indices, mask.order))
    return mixed.transpose(0, 3, 1, 2, 4).reshape(queries, -1, size)


def _attend(width: int, q: Array, indices: Array, order: Array, k: Array, v: Array, ends: Array) -> Array:
    """q is [kv heads, group, block, size]. Written so that XLA on a CPU fuses the products and the softmax."""
    chosen = order[:width]
    by_head = jnp.arange(len(q))[:, None] * len(ends) + chosen
    k, v = (x.at[by_head].get(mode="promise_in_bounds", unique_indices=True) for x in (k, v))
    visible = (chosen <= indices[:, None]) & (indices[:, None] < ends[chosen])
    bias = jnp.tile(jnp.where(visible, 0, MASKED), (q.shape[1], 1))
    flat = q.reshape(len(q), -1, q.shape[-1])
    flat, k, v, bias = jax.lax.optimization_barrier((flat, k, v, bias))
    scores = product("hqd,hkd->hqk", flat, k, q.dtype) + bias
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    mixed = product("hqk,hkd->hqd", weights, v, q.dtype) / weights.sum(-1, keepdims=True)
    return mixed.reshape(q.shape).astype(q.dtype)
