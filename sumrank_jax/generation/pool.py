"""The pool of key-value pages on the devices, and how a prefilled prompt is copied into it.

Each batch shard of the mesh has its own slots and pages, so decoding never moves a page between devices.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh, Mesh, PartitionSpec
from jax.typing import DTypeLike

from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.paged_attention import PAGE
from sumrank_jax.model.programs import stored_jit
from sumrank_jax.model.sharding import RULES, constrain, is_sharded, per_shard, shards, spec, where_divisible

type Cache = tuple[Array, Array]  # keys and values
type Pool = list[Cache]  # for each stack of layers
POOL_AXES = (None, "batch", "heads", None, None)


class Copies(NamedTuple):
    """Pages to fill from a prefill pass. If `count` is given, only that many entries are copied, one at a time."""

    tokens: Any  # [entries, PAGE]: flat indices into the pass's rows
    pages: Any  # [entries]; -1 marks an unused entry
    remote: Any  # [entries]: whether any of the tokens is on another shard than the page
    count: Any


def pool_shape(config: DecoderConfig, pages: int, stacks: int = 1) -> tuple[int, ...]:
    return config.layers // stacks, pages, config.kv_heads, PAGE, config.head_size


def pool_shards(config: DecoderConfig, mesh: Mesh | AbstractMesh) -> int:
    """The number of shards of the pool. KV heads that the mesh doesn't divide are replicated instead of sharded."""
    heads = shards("heads", mesh)
    return shards("batch", mesh) * (heads if config.kv_heads % heads == 0 else 1)


@stored_jit(static_argnames=("shape", "dtype"))
def empty_cache(shape: tuple[int, ...], dtype: DTypeLike) -> Cache:
    return constrain(jnp.zeros(shape, dtype), *POOL_AXES), constrain(jnp.zeros(shape, dtype), *POOL_AXES)


@stored_jit(donate_argnames="cache")
def insert(cache: Cache, stack: int, prefilled: Cache, copies: Copies) -> Cache:
    """`prefilled` is [all layers, rows, tokens, kv width], and `cache` holds the layers of stack number `stack`."""
    heads = where_divisible("heads", cache[0].shape[2])
    pool, source = spec(None, "batch", heads), spec(None, "batch", None, heads)
    return per_shard(_insert, (pool, PartitionSpec(), source, PartitionSpec()), pool)(cache, stack, prefilled, copies)


def _insert(cache: Cache, stack: Array, prefilled: Cache, copies: Copies) -> Cache:
    (layers, pages, heads, _, size), (_, rows, length, _) = cache[0].shape, prefilled[0].shape
    shard = jax.lax.axis_index(RULES["batch"]) if is_sharded() else 0

    def copy(entries: Copies, pool: Array, source: Array) -> Array:
        row, column = jnp.divmod(entries.tokens, length)
        new = source[stack * layers + jnp.arange(layers)[:, None, None], row % rows, column]
        if shards("batch") > 1:
            new = jnp.where((row // rows == shard)[..., None], new, 0)
            new = jax.lax.cond(entries.remote.any(), lambda part: jax.lax.psum(part, RULES["batch"]), lambda p: p, new)
        targets = jnp.where(entries.pages // pages == shard, entries.pages % pages, pages)
        return pool.at[:, targets].set(new.reshape(layers, -1, PAGE, heads, size).swapaxes(2, 3), mode="drop")

    def copy_one(i: Array, cache: Cache) -> Cache:
        entry = jax.tree.map(lambda values: values[i][None], copies._replace(count=None))
        return jax.tree.map(functools.partial(copy, entry), cache, prefilled)

    if copies.count is None:
        return jax.tree.map(functools.partial(copy, copies), cache, prefilled)
    return jax.lax.fori_loop(0, copies.count, copy_one, cache)
