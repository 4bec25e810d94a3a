"""The engine's passes through the model: pure `prefill` and `step`.

A slot holds one prompt and the samples that continue it, such as GRPO's rollouts. Its pages hold the prompt without its
last token, followed by the samples' input tokens, interleaved. The first step feeds that last prompt token, so the same
code chooses every output token, including the first. A step can feed each sample a run of tokens, of which all but the
first are a draft. The next step overwrites what a rejected draft left in the pages.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike

from sumrank_jax.generation.pool import Cache, Pool
from sumrank_jax.generation.sampling import Choice, choose
from sumrank_jax.model.decoder import Decoder, Layer, run_layers
from sumrank_jax.model.forward import Past, Weights, forward, target_logprobs
from sumrank_jax.model.lora import Adapter
from sumrank_jax.model.mask import MASKED
from sumrank_jax.model.packing import Rows
from sumrank_jax.model.paged_attention import PAGE, paged_attention
from sumrank_jax.model.programs import stored_jit
from sumrank_jax.model.rope import Angles
from sumrank_jax.model.runtime import COMPILER_OPTIONS, on_one_cpu
from sumrank_jax.model.sharding import constrain, per_shard, spec, where_divisible, without_fsdp
from sumrank_jax.model.weights import map_parameters

type Stack = tuple[Layer, Adapter | None]

_NO_PAGE = 2**30  # a write to it is dropped


class PageTable(NamedTuple):
    """The pages that a step reads. Entries are grouped by shard, and page and slot numbers are local to the shard."""

    pages: Any  # [entries]; None if the entries are the whole pool
    owners: Any  # [entries]: each page's slot, or -1
    offsets: Any  # [entries]: where in its slot each page begins
    prefilled: Any  # [slots]: tokens that prefill cached
    written: Any  # [slots]: tokens that each sample has generated


class _Plan(NamedTuple):
    """The page indices and attention mask of a step, which all layers share."""

    pages: Array | None
    owners: Array
    bias: Array
    steps: Array  # [slots, run x samples]: generated tokens that come before the one that each column predicts
    page: Array  # [slots, run x samples]: where each new token goes
    offset: Array


def gather_weights(weights: Weights) -> Weights:
    """A copy that is all-gathered over `fsdp`, and cast to the compute dtype if that is narrower.

    Each array has a program of its own, so that only one is in transit at a time.
    """

    def whole(weight: nnx.Param, widest: DTypeLike) -> Array:
        dtype = min(weight.dtype, jnp.dtype(widest), key=lambda each: each.itemsize)
        return gather_array(weight.get_value(), tuple(without_fsdp(weight.axes)), dtype)

    decoder = map_parameters(lambda weight: whole(weight, weights.decoder.dtype), weights.decoder)
    return Weights(
        decoder, weights.adapter and map_parameters(lambda weight: whole(weight, "float32"), weights.adapter)
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def gather_array(array: Array, axes: tuple[str | None, ...], dtype: DTypeLike) -> Array:
    return constrain(array.astype(dtype), *axes)


def stacks(weights: Weights) -> list[Stack]:
    """The layers, in the groups that a step runs as one program.

    XLA on a CPU copies a layer out of its stack before using it, which would double the time of a step. There, each
    layer is a stack of its own, as a view of the same memory, and one small program runs once for each.
    """
    whole = weights.decoder.layers, weights.adapter
    if not on_one_cpu():
        return [whole]
    leaves, structure = jax.tree.flatten(whole)
    views = [[np.asarray(leaf)[i : i + 1] for leaf in leaves] for i in range(weights.decoder.config.layers)]
    return [jax.tree.unflatten(structure, view) for view in jax.device_put(views, leaves[0].sharding, may_alias=True)]


@stored_jit(static_argnames="cache", compiler_options=COMPILER_OPTIONS)
def prefill(weights: Weights, rows: Rows, past: Past | None, cache: DTypeLike | None) -> tuple[Cache | None, Array]:
    hidden, kept = forward(weights, rows, past, cache)
    return kept, constrain(target_logprobs(weights.decoder, hidden, rows))


def step(
    decoder: Decoder, stacks: list[Stack], pool: Pool, tokens: Array, table: PageTable, choice: Choice
) -> tuple[Pool, Array, Array]:
    """Feed `tokens` [slots, run, samples], and return the pool, each one's next token and its log-probability.

    The fields of `choice` have the same leading shape as `tokens`.
    """
    (x, angles, plan), written = _begin(decoder, tokens, table), []
    for stack, cache in zip(stacks, pool, strict=True):
        x, cache = _run(stack, cache, x, angles, plan)
        written.append(cache)
    tokens, logprobs = _end(decoder, x, choice, plan.steps)
    return written, tokens, logprobs


@stored_jit()
def _begin(decoder: Decoder, tokens: Array, table: PageTable) -> tuple[Array, Angles, _Plan]:
    _, run, samples = tokens.shape
    plan = per_shard(functools.partial(_plan, run, samples), spec("batch"), spec("batch"))(table)
    return *decoder.embed(tokens.reshape(len(tokens), -1), table.prefilled[:, None] + plan.steps), plan


def _plan(run: int, samples: int, table: PageTable) -> _Plan:
    pages, owners, offsets, prefilled, written = table
    ahead, sample = jnp.divmod(jnp.arange(run * samples), samples)
    steps = written[:, None] + ahead
    place = prefilled[:, None] + steps * samples + sample
    matches = (owners == jnp.arange(len(written))[:, None, None]) & (offsets == (place // PAGE * PAGE)[..., None])
    page = jnp.where(matches.any(-1), matches.argmax(-1) if pages is None else pages[matches.argmax(-1)], _NO_PAGE)
    beyond = (offsets - prefilled[owners])[:, None, None] + jnp.arange(PAGE)
    visible = (beyond < 0) | ((beyond % samples == sample[:, None]) & (beyond // samples <= steps[owners, :, None]))
    return _Plan(pages, owners, jnp.where(visible, 0, MASKED), steps, page, place % PAGE)


@stored_jit(donate_argnames="cache")
def _run(stack: Stack, cache: Cache, x: Array, angles: Angles, plan: _Plan) -> tuple[Array, Cache]:
    heads = where_divisible("heads", cache[0].shape[2])
    pool, tokens = spec(None, "batch", heads), spec("batch", None, heads)
    on_each = per_shard(_attend, (pool, PartitionSpec(), tokens, spec("batch")), (pool, tokens))

    def attend(cache: Cache, layer: Array, *heads: Array) -> tuple[Cache, Callable[[], Array], None]:
        cache, mixed = on_each(cache, layer, heads, plan)
        return cache, lambda: mixed, None

    return run_layers(*stack, x, angles, attend, cache)[:2]


def _attend(cache: Cache, layer: Array, heads: tuple[Array, ...], plan: _Plan) -> tuple[Cache, Array]:
    """Write the new keys and values to their pages, then attend."""
    keys, values = (
        old.at[layer, plan.page, :, plan.offset].set(new.astype(old.dtype), mode="drop")
        for old, new in zip(cache, heads[1:], strict=True)
    )
    read = layer if plan.pages is None else (layer, plan.pages)
    return (keys, values), paged_attention(heads[0], keys[read], values[read], plan.owners, plan.bias)


@stored_jit()
def _end(decoder: Decoder, x: Array, choice: Choice, steps: Array) -> tuple[Array, Array]:
    shape = choice.temperatures.shape
    tokens, logprobs = choose(decoder.logits(x).reshape(*shape, -1), choice, steps.reshape(shape))
    return constrain(tokens), constrain(logprobs)
