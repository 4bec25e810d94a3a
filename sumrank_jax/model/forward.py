"""The decoder's pass over packed rows, which prefill, scoring, SFT and GRPO all use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from sumrank_jax.model.attention import attention
from sumrank_jax.model.buckets import bucket
from sumrank_jax.model.decoder import Decoder, run_layers
from sumrank_jax.model.lora import Adapter
from sumrank_jax.model.mask import forest_mask
from sumrank_jax.model.packing import Rows
from sumrank_jax.model.sharding import (
    RULES,
    constrain,
    is_sharded,
    partition,
    per_shard,
    shards,
    spec,
    where_divisible,
    without_fsdp,
)

LOGITS_AT_ONCE = 512  # tokens on a device; with Qwen's vocabulary each takes 0.6 MB


class Weights(NamedTuple):
    """An argument of every compiled step, so that adapters can share a base and new weights need no recompilation."""

    decoder: Decoder
    adapter: Adapter | None = None


class Past(NamedTuple):
    """The cached keys and values, [layers, room, kv width], of a `length`-token prefix that all rows share."""

    keys: Array
    values: Array
    length: Array


def forward(
    weights: Weights, rows: Rows, past: Past | None = None, cache: DTypeLike | None = None, remat: bool = False
) -> tuple[Array, tuple[Array, Array] | None]:
    """Hidden states and, given a `cache` type, the keys and values [layers, rows, past room + length, kv width]."""
    (count, length), split = rows.tokens.shape, rows.split
    ends = [rows.ends]  # for each key that a row attends to: ancestors in other rows, then the past, then its own
    if past is not None:
        before = jnp.where(jnp.arange(past.keys.shape[1]) < past.length, length, 0)
        ends.insert(0, jnp.broadcast_to(before, (count, len(before))))
    if split is not None:
        ends.insert(0, split.ends)
    joined = constrain(jnp.concatenate(ends, 1), "batch", None)
    mask = forest_mask(joined + joined.shape[1] - length, length)

    def extended(own: Array, earlier: Array | None) -> tuple[Array, Array]:
        """The keys or the values to attend to, and those to keep."""
        kept = own
        if earlier is not None:
            earlier = earlier.reshape(-1, *own.shape[2:]).astype(own.dtype)
            kept = jnp.concatenate([jnp.broadcast_to(earlier, (count, *earlier.shape)), own], 1)
        if split is None:
            return kept, kept
        parts = partition(own.shape, ("batch", None, "heads", None))
        borrowed = per_shard(_from_all_rows, (parts, spec("batch")), parts)(own, split.ancestors)
        return jnp.concatenate([borrowed, kept], 1), kept

    def attend(_: None, layer: Array, q: Array, k: Array, v: Array) -> tuple[None, Callable[[], Array], Any]:
        k, kept_keys = extended(k, past and past.keys[layer])
        v, kept_values = extended(v, past and past.values[layer])
        kept = None if cache is None else (keep(kept_keys), keep(kept_values))
        return None, lambda: attention(q, k, v, mask, causal=rows.chains is not None and past is None), kept

    def keep(x: Array) -> Array:
        return constrain(x.reshape(*x.shape[:2], -1).astype(cache), "batch", None, where_divisible("heads", x.shape[2]))

    x, angles = weights.decoder.embed(rows.tokens, rows.positions)
    layers, unscored = weights.decoder.layers, rows.targets.size == 0
    hidden, _, kept = run_layers(layers, weights.adapter, x, angles, attend, remat=remat, keys_only=unscored)
    return hidden, kept


def target_logprobs(decoder: Decoder, hidden: Array, rows: Rows, temperature: float | Array = 1.0) -> Array:
    """[rows, scored]. Logits are computed only for the scored tokens, in chunks of bounded size."""

    if not rows.targets.size:
        return jnp.zeros(rows.targets.shape)
    head = decoder.output_weight.get_value()
    if several := shards("batch") > 1:
        # Left to XLA, the head would be all-gathered, and its gradient reduced, once per chunk. The barrier keeps the
        # unsharded head and its gradient out of memory while the layers run.
        axes, (hidden, head) = decoder.output_weight.axes, jax.lax.optimization_barrier((hidden, head))
        head = constrain(constrain(head, *axes).astype(decoder.dtype), *without_fsdp(axes)).astype(head.dtype)

    def score(part: tuple[Any, ...]) -> Array:
        x, targets, allowed = part
        logits = decoder.logits(x, head)
        logits = jnp.where(logits == -jnp.inf, logits, logits / temperature)
        return token_logprobs(restrict(logits, allowed), targets)

    def in_parts(hidden: Array, sources: Array, *rest: Any) -> Array:
        (count, scored), wanted = sources.shape, (jnp.take_along_axis(hidden, sources[..., None], 1), *rest)
        if scored <= (part := max(1, LOGITS_AT_ONCE // bucket(count, 1, steps=1))):
            return score(wanted)
        parts = jax.tree.map(lambda x: x.reshape(count, -1, part, *x.shape[2:]).swapaxes(0, 1), wanted)
        return jax.lax.map(jax.checkpoint(score, prevent_cse=False), parts).swapaxes(0, 1).reshape(count, scored)

    run = per_shard(in_parts, spec("batch"), spec("batch"), only="batch") if several else in_parts
    logprobs = run(hidden, rows.sources, rows.targets, rows.allowed)
    return logprobs if rows.split is None else logprobs.ravel()[rows.split.order]


def restrict(logits: Array, allowed: Array | None) -> Array:
    """Mask the logits of all but the allowed tokens. The sampler and the loss both renormalise over the rest."""
    if allowed is None:
        return logits
    ids = jnp.where(allowed < 0, logits.shape[-1], allowed)
    chosen = jnp.put_along_axis(jnp.zeros(logits.shape, bool), ids, True, -1, inplace=False, mode="drop")
    return jnp.where(chosen | (allowed[..., :1] < 0), logits, -jnp.inf)


def token_logprobs(logits: Array, tokens: Array) -> Array:
    """Selects with a one-hot mask, since indexing would all-gather sharded logits onto every device."""
    chosen = jnp.where(jnp.arange(logits.shape[-1]) == tokens[..., None], logits, 0).sum(-1)
    return chosen - jax.nn.logsumexp(logits, -1)


def _from_all_rows(x: Array, indices: Array) -> Array:
    """On one shard: the tokens at flat `indices` of all shards' rows."""
    x = jax.lax.all_gather(x, RULES["batch"], tiled=True) if is_sharded() else x
    return x.reshape(-1, *x.shape[2:])[indices]
