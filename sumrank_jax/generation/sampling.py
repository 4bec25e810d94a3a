"""Choose each sequence's next token: greedily, or from the plain softmax with no top-k, top-p or penalty."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sumrank_jax.model.forward import restrict, token_logprobs


class Choice(NamedTuple):
    temperatures: Any  # [slots, run, samples]; 0 is greedy
    seeds: Any  # [slots, run, samples, 2] uint32
    banned: Any  # [slots, run, samples]: a token that may not come first, or -1
    allowed: Any = None  # [slots, run, samples, any number] of token ids, padded with -1; all -1 allows any token


def choose(logits: Array, choice: Choice, steps: Array) -> tuple[Array, Array]:
    """Tokens and their log-probabilities among the allowed ones. A draw depends only on its own seed and step."""
    sampled = choice.temperatures > 0
    logits = restrict(logits / jnp.where(sampled, choice.temperatures, 1)[..., None], choice.allowed)
    banned = jnp.where(steps == 0, choice.banned, -1)
    candidates = jnp.where(jnp.arange(logits.shape[-1]) == banned[..., None], -jnp.inf, logits)

    def draw(logits: Array, seed: Array, step: Array) -> Array:
        return jax.random.categorical(jax.random.fold_in(jax.random.wrap_key_data(seed), step), logits)

    # On a CPU, argmax takes over twice as long as these two reductions.
    is_best = candidates == candidates.max(-1, keepdims=True)
    greedy = (
        jnp.where(is_best, jnp.arange(logits.shape[-1], dtype=jnp.float32), logits.shape[-1] - 1).min(-1).astype(int)
    )
    draws = jnp.vectorize(draw, signature="(v),(k),()->()")
    tokens = jax.lax.cond(
        sampled.any(), lambda: jnp.where(sampled, draws(candidates, choice.seeds, steps), greedy), lambda: greedy
    )
    return tokens, token_logprobs(logits, tokens)
