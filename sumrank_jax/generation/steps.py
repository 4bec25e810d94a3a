"""The engine's device code: pure `prefill`, `insert` and `step`.

A slot holds one prompt and the members that continue it, such as GRPO's rollouts. Its pages hold the prompt but for its
last token, then each step's input of every member in turn. So the first step feeds that last token, and every token,
the first too, is chosen by the same code.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from sumrank_jax.generation.sampling import Choice, choose
from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.forward import Past, Weights, forward, target_logprobs
from sumrank_jax.model.packing import Rows
from sumrank_jax.model.paged_attention import PAGE, paged_attention
from sumrank_jax.model.sharding import constrain

type Cache = tuple[Array, Array]  # keys and values
POOL_AXES = (None, "batch", "heads", None, None)


class Occupancy(NamedTuple):
    """The host's account of the pool, sent with each step."""

    owners: Any  # [pages]: each page's slot, or -1
    offsets: Any  # [pages]: where in its slot each page begins
    prefilled: Any  # [slots]: tokens that prefill cached
    steps: Any  # [slots]: tokens that each member has written


def pool_shape(config: DecoderConfig, pages: int) -> tuple[int, ...]:
    return config.layers, pages, config.kv_heads, PAGE, config.head_size


@functools.partial(jax.jit, static_argnums=(0, 1))
def empty_pool(shape: tuple[int, ...], dtype: DTypeLike) -> Cache:
    return constrain(jnp.zeros(shape, dtype), *POOL_AXES), constrain(jnp.zeros(shape, dtype), *POOL_AXES)


@functools.partial(jax.jit, static_argnames="cache")
def prefill(weights: Weights, rows: Rows, past: Past | None, cache: DTypeLike | None) -> tuple[Cache | None, Array]:
    hidden, kept = forward(weights, rows, past, cache)
    return kept, constrain(target_logprobs(weights.decoder, hidden, rows))


@functools.partial(jax.jit, donate_argnames="pool")
def insert(pool: Cache, prefilled: Cache, row: Array, paths: Array, pages: Array, count: Array) -> Cache:
    """For each of the first `count` of `pages`, copy in the tokens that `paths` [pages, PAGE] lists in `row`."""

    def copy(i: Array, pool: Array, source: Array) -> Array:
        page = source[:, row, paths[i]].swapaxes(1, 2)
        return constrain(pool.at[:, pages[i]].set(page), *POOL_AXES)

    return jax.lax.fori_loop(0, count, lambda i, pool: jax.tree.map(functools.partial(copy, i), pool, prefilled), pool)


@functools.partial(jax.jit, donate_argnames="pool")
def step(
    weights: Weights, pool: Cache, tokens: Array, occupancy: Occupancy, choice: Choice
) -> tuple[Cache, Array, Array]:
    """Feed `tokens` [slots, members]; give the next ones and their log-probabilities."""
    (slots, members), (owners, offsets, prefilled, steps) = tokens.shape, occupancy
    member = jnp.arange(members)
    # Where each new token goes. An empty slot has no page, and its write is dropped.
    written = (prefilled + steps * members)[:, None] + member
    matches = (owners == jnp.arange(slots)[:, None, None]) & (offsets == (written // PAGE * PAGE)[..., None])
    page = jnp.where(matches.any(-1), matches.argmax(-1), len(owners))
    beyond = (offsets - prefilled[owners])[:, None, None] + jnp.arange(PAGE)
    visible = (beyond < 0) | ((beyond % members == member[:, None]) & (beyond // members <= steps[owners, None, None]))

    def attend(pool: Cache, layer: Array, q: Array, k: Array, v: Array) -> tuple[Cache, Array, None]:
        keys, values = (
            constrain(old.at[layer, page, :, written % PAGE].set(new.astype(old.dtype), mode="drop"), *POOL_AXES)
            for old, new in zip(pool, (k, v), strict=True)
        )
        return (keys, values), paged_attention(q, keys, values, layer, owners, visible), None

    positions = jnp.broadcast_to((prefilled + steps)[:, None], tokens.shape)
    hidden, pool, _ = weights.decoder(tokens, positions, attend, pool, weights.adapter)
    tokens, logprobs = choose(weights.decoder.logits(hidden), choice, steps)
    return pool, constrain(tokens), constrain(logprobs)
