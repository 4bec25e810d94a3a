"""Attention over packed rows: one function, with a back end for each kind of device."""

import math
import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.model.attention_gathered import gathered_attention
from sumrank_jax.model.attention_kernels import cudnn_attention, cudnn_causal_attention, splash_attention
from sumrank_jax.model.mask import Mask
from sumrank_jax.model.precision import compute_dtype
from sumrank_jax.model.sharding import is_sharded, partition, per_shard, shards

type Backend = Callable[[Array, Array, Array, Mask], Array]
BACKENDS: dict[str, Backend] = {"gathered": gathered_attention, "cudnn": cudnn_attention, "splash": splash_attention}


def attention(q: Array, k: Array, v: Array, mask: Mask, causal: bool = False) -> Array:
    """q, already scaled, is [rows, queries, heads, size]; k and v are [rows, keys, kv heads, size].

    `causal` promises that a plain causal mask gives the same result for every token that isn't padding.
    """
    name = backend_name(q.dtype, q.shape[-1])
    attend = cudnn_causal_attention if causal and name == "cudnn" else BACKENDS[name]
    if not is_sharded():
        return attend(q, k, v, mask)
    # Each device needs the KV heads of its own query heads, so KV heads are replicated if there are too few.
    kv_heads = math.lcm(k.shape[2], shards("heads"))
    if q.shape[2] % kv_heads == 0:
        k, v = (jnp.repeat(x, kv_heads // x.shape[2], 2) for x in (k, v))
    heads, rows = partition(k.shape, ("batch", None, "heads", None)), partition(k.shape[:1], ("batch",))
    return per_shard(attend, (heads, heads, heads, rows), heads)(q, k, v, mask)


def backend_name(dtype: jnp.dtype, head_size: int) -> str:
    if chosen := os.environ.get("SUMRANK_ATTENTION"):
        if chosen not in BACKENDS:
            raise RecipeError(f"SUMRANK_ATTENTION is {chosen!r}: choose from {', '.join(BACKENDS)}")
        return chosen
    if dtype == compute_dtype("auto") == jnp.bfloat16 and head_size in (64, 128):
        if jax.default_backend() == "tpu":
            return "splash"
        if "NVIDIA" in jax.devices()[0].device_kind:
            return "cudnn"
    return "gathered"
