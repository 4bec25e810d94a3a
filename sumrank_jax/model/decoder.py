"""The one decoder (Qwen2.5, Qwen3, Llama) behind prefill, decoding and training.

A new Decoder holds only shapes; `weights.fill` loads its values. The layers are stacked along a leading axis in one
Layer and scanned, so compile time doesn't grow with depth. The caller supplies the attention function, and with it any
KV cache.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.layout import Layout, with_layout_constraint

from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.mask import COSTLY
from sumrank_jax.model.projection import project, project_int8
from sumrank_jax.model.rope import Angles, rotate
from sumrank_jax.model.runtime import on_cpu
from sumrank_jax.model.sharding import constrain, shards

# (carry, layer index, queries, keys, values), the last three [rows, tokens, heads, head size]
# -> (carry, a function that computes the attention output, a per-layer output to keep)
type Attend = Callable[[Any, Array, Array, Array, Array], tuple[Any, Callable[[], Array], Any]]
type Updates = dict[str, Callable[[Array], Array]]  # an adapter's addition to each projection, by name


def parameter(source: str, shape: tuple[int, ...], axes: tuple[str | None, ...], layers: int = 0) -> nnx.Param:
    """`source` is the tensor's name in a checkpoint, with `{}` for the layer's number where `layers` are stacked."""
    if layers:
        shape, axes = (layers, *shape), (None, *axes)
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32), source=source, axes=axes)


class Linear(nnx.Module):
    def __init__(self, source: str, shape: tuple[int, int], axes: tuple[str, str], layers: int, bias: bool = False):
        self.weight = parameter(f"{source}.weight", shape, axes, layers)  # [out, in]
        self.bias = parameter(f"{source}.bias", shape[:1], axes[:1], layers) if bias else None
        self.scale: nnx.Param | None = None  # one for each row, if the weight is int8

    def __call__(self, x: Array, dtype: jnp.dtype, exact: bool = False) -> Array:
        """With `exact`, the result is never rounded to `dtype`, which would make different scores tie."""
        rounded = not exact and (shards("mlp") > 1 or not on_cpu())
        if self.scale is None:
            y = project(x, self.weight[...], dtype, rounded)
        else:
            y = project_int8(x, self.weight[...], self.scale[...], dtype, rounded)
        return y if self.bias is None else y + self.bias[...]


class Norm(nnx.Module):
    def __init__(self, source: str, size: int, epsilon: float, layers: int = 0):
        self.weight = parameter(f"{source}.weight", (size,), (None,), layers)
        self.epsilon = epsilon

    def __call__(self, x: Array) -> Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self.epsilon) * self.weight[...]


class Layer(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: jnp.dtype):
        self.config, self.dtype = config, dtype
        layers, width, mlp = config.layers, config.width, config.mlp_width
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size

        def linear(name: str, shape: tuple[int, int], axes: tuple[str, str], bias: bool = False) -> Linear:
            return Linear("model.layers.{}." + name, shape, axes, layers, bias)

        def norm(name: str, size: int) -> Norm:
            return Norm("model.layers.{}." + name, size, config.norm_epsilon, layers)

        self.attention_norm = norm("input_layernorm", width)
        self.q_proj = linear("self_attn.q_proj", (queries, width), ("heads", "width"), config.qkv_bias)
        self.k_proj = linear("self_attn.k_proj", (keys, width), ("heads", "width"), config.qkv_bias)
        self.v_proj = linear("self_attn.v_proj", (keys, width), ("heads", "width"), config.qkv_bias)
        self.o_proj = linear("self_attn.o_proj", (width, queries), ("width", "heads"))
        self.q_norm = norm("self_attn.q_norm", config.head_size) if config.qk_norm else None
        self.k_norm = norm("self_attn.k_norm", config.head_size) if config.qk_norm else None
        self.mlp_norm = norm("post_attention_layernorm", width)
        self.gate_proj = linear("mlp.gate_proj", (mlp, width), ("mlp", "width"))
        self.up_proj = linear("mlp.up_proj", (mlp, width), ("mlp", "width"))
        self.down_proj = linear("mlp.down_proj", (width, mlp), ("width", "mlp"))

    def heads(self, x: Array, angles: Angles, updates: Updates) -> tuple[Array, Array, Array]:
        """The queries, already scaled for the softmax, and the keys and values of x."""
        x = self.attention_norm(x).astype(self.dtype)
        q, k, v = (
            self._project(name, x, updates).reshape(*x.shape[:2], -1, self.config.head_size)
            for name in ("q_proj", "k_proj", "v_proj")
        )
        if self.q_norm is not None and self.k_norm is not None:
            q, k = self.q_norm(q), self.k_norm(k)
        q, k = rotate(q, *angles) * self.config.head_size**-0.5, rotate(k, *angles)
        return q.astype(self.dtype), k.astype(self.dtype), v.astype(self.dtype)

    def finish(self, x: Array, mixed: Array, updates: Updates) -> Array:
        """The layer's output, from its input `x` and the attention output `mixed`."""
        x += self._project("o_proj", mixed.reshape(*x.shape[:2], -1).astype(self.dtype), updates)
        normed = self.mlp_norm(constrain(x, "batch", None, None)).astype(self.dtype)
        hidden = jax.nn.silu(self._project("gate_proj", normed, updates)) * self._project("up_proj", normed, updates)
        x += self._project("down_proj", constrain(hidden.astype(self.dtype), "batch", None, "mlp"), updates)
        return constrain(x, "batch", None, None)

    def _project(self, name: str, x: Array, updates: Updates) -> Array:
        y = getattr(self, name)(x, self.dtype)
        y = y + updates[name](x) if name in updates else y
        return checkpoint_name(y.astype(self.dtype), COSTLY).astype(y.dtype)


class Decoder(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: jnp.dtype, tokens: int):
        """`dtype` is the dtype of matrix products; `tokens` counts the embedding rows that are real tokens."""
        self.config, self.dtype, self.tokens = config, dtype, tokens
        table = (config.vocab_size, config.width), ("vocab", "width")
        self.embedding = parameter("model.embed_tokens.weight", *table)
        self.layers = Layer(config, dtype)
        self.norm = Norm("model.norm", config.width, config.norm_epsilon)
        self.head = None if config.tied else parameter("lm_head.weight", *table)

    def embed(self, tokens: Array, positions: Array) -> tuple[Array, Angles]:
        x = constrain(self.embedding[...][tokens].astype(self.dtype).astype(jnp.float32), "batch", None, None)
        return x, self.config.rope.angles(positions)

    def multiplying_in(self, dtype: jnp.dtype) -> "Decoder":
        """The same arrays, with another type for matrix products."""
        copy = jax.tree.map(lambda array: array, self)
        copy.dtype = copy.layers.dtype = dtype
        return copy

    @property
    def output_weight(self) -> nnx.Param:
        return self.embedding if self.head is None else self.head

    def logits(self, x: Array, head: Array | None = None) -> Array:
        """[rows, tokens, vocabulary]. `head` may be a copy of the output weight. The vocabulary's padding gets -inf."""
        x, head = _rounded(self.norm, self.dtype)(x), self.output_weight[...] if head is None else head
        logits = constrain(project(constrain(x, "batch", None, None), head, self.dtype), "batch", None, "vocab")
        if self.tokens < self.config.vocab_size:
            logits = jnp.where(jnp.arange(self.config.vocab_size) < self.tokens, logits, -jnp.inf)
        return logits


def run_layers(
    layers: Layer,
    adapter: Any,
    x: Array,
    angles: Angles,
    attend: Attend,
    carry: Any = None,
    *,
    remat: bool = False,
    keys_only: bool = False,
) -> tuple[Array, Any, Any]:
    """The last layer's output [rows, tokens, width], attention's last carry, and its outputs stacked by layer.

    With `keys_only` the hidden states aren't needed, so the last layer stops after its keys and values.
    """
    count = layers.attention_norm.weight.shape[0]

    def run(state: tuple[Array, Any], inputs: tuple[Array, Layer, Any]) -> tuple[tuple[Array, Any], Any]:
        (x, carry), (index, layer, adapter) = state, inputs
        layer = _rounded(jax.tree.map(_as_stored, layer), layer.dtype)
        updates = {} if adapter is None else adapter.updates(layer.dtype)
        carry, mix, output = attend(carry, index, *layer.heads(x, angles, updates))

        def finish() -> Array:
            return layer.finish(x, mix(), updates)

        return (jax.lax.cond(index < count - 1, finish, lambda: x) if keys_only else finish(), carry), output

    # Even without `remat`, the backward pass recomputes cheap values, since storing them takes longer.
    kept = None if remat else jax.checkpoint_policies.save_only_these_names(COSTLY)
    body = jax.checkpoint(run, prevent_cse=False, policy=kept)
    (x, carry), outputs = jax.lax.scan(body, (x, carry), (jnp.arange(count), layers, adapter))
    return x, carry, outputs


def _rounded[M: nnx.Module](module: M, dtype: jnp.dtype) -> M:
    """Cast weights to `dtype`, so that float32 training weights give exactly the results of their bfloat16 copy."""
    return jax.tree.map(lambda weight: weight if weight.dtype == jnp.int8 else weight.astype(dtype), module)


def _as_stored(weight: Array) -> Array:
    """Pin the layout, or XLA on a GPU keeps a transposed copy of all layers to all-gather one along its columns."""
    is_gathered = weight.ndim == 2 and shards("width") > 1 and jax.default_backend() == "gpu"
    return with_layout_constraint(weight, Layout((0, 1))) if is_gathered else weight
