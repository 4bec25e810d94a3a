"""The slow, plain twin of the packed pass and the engine: one sequence, a full mask, no cache."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from sumrank_jax.generation.local import LocalSettings
from sumrank_jax.model.decoder import run_layers
from sumrank_jax.model.packing import Family, pack

CHECKPOINTS = Path(__file__).parent / "checkpoints"


@functools.cache
def tiny(name="qwen2", **settings):
    return LocalSettings(name=str(CHECKPOINTS / name), **{"dtype": "float32"} | settings).build()


def causal_logits(weights, tokens):
    def attend(carry, layer, q, k, v):
        return None, lambda: jax.nn.dot_product_attention(q, k, v, scale=1.0, is_causal=True), None

    x, angles = weights.decoder.embed(tokens, jnp.arange(tokens.shape[1])[None])
    hidden, _, _ = run_layers(weights.decoder.layers, weights.adapter, x, angles, attend)
    return weights.decoder.logits(hidden)


_compiled = jax.jit(causal_logits)


def plain_logits(weights, tokens):
    padded = np.zeros((1, -(-len(tokens) // 512) * 512), np.int32)  # what follows a token can't change it
    padded[0, : len(tokens)] = tokens
    return np.asarray(_compiled(weights, padded))[0, : len(tokens)]


def plain_logprobs(weights, prompt, continuation, temperature=1.0):
    logits = plain_logits(weights, [*prompt, *continuation])[len(prompt) - 1 : -1].astype(np.float64) / temperature
    return (logits - np.logaddexp.reduce(logits, -1, keepdims=True))[np.arange(len(continuation)), list(continuation)]


def is_greedy(weights, prompt, continuation):
    logits = plain_logits(weights, [*prompt, *continuation])[len(prompt) - 1 : -1]
    return list(logits.argmax(-1)) == list(continuation)


def plain_attention(q, k, v, ends):
    keys, queries = jnp.arange(k.shape[1]), jnp.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None]
    return jax.nn.dot_product_attention(q, k, v, mask=((keys <= queries) & (queries < ends[:, None]))[:, None], scale=1)


def forest(past, heads=4, kv_heads=2, size=8):
    """q, k, v and ends of two rows of 512 tokens, after `past` earlier ones."""
    generator = np.random.default_rng(0)

    def text(length):
        return generator.integers(0, 99, length).tolist()

    [batch] = pack([Family([1, 2, 3, *text(n)], [text(30), text(9)]) for n in (300, 250, 100, 60)], 1024, 2)
    ends = np.concatenate([np.full((2, past), 512 + past), batch.rows.ends + past], 1)
    shapes = (2, 512, heads, size), *[(2, 512 + past, kv_heads, size)] * 2
    return *(generator.standard_normal(shape, np.float32) for shape in shapes), ends


def with_gradients(attend, q, k, v, ends):
    def run(q, k, v):
        mixed, backward = jax.vjp(lambda *inputs: attend(*inputs, ends), q, k, v)
        return mixed, *backward(jnp.sin(q))

    return jax.jit(run)(q, k, v)
