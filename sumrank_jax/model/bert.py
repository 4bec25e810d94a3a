"""The BERT encoder, which XLM-RoBERTa uses too. A new instance holds only shapes, not values."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from sumrank_jax.model.decoder import Linear, parameter
from sumrank_jax.model.precision import product

type Config = Mapping[str, Any]

MATRIX_AXES = ("mlp", "width")


def linear(source: str, outputs: int, inputs: int, layers: int = 0, bias: bool = True) -> Linear:
    return Linear(source, (outputs, inputs), MATRIX_AXES, layers, bias)


def gelu(x: Array) -> Array:
    return x * 0.5 * (1 + jax.lax.erf(x * 0.5**0.5))


def attend(q: Array, k: Array, v: Array, visible: Array, dtype: jnp.dtype) -> Array:
    """[rows, queries, width], from q, k and v [rows, heads, tokens, head size] and `visible` [rows, queries, keys]."""
    scores = product("bhqd,bhkd->bhqk", q * q.shape[-1] ** -0.5, k, dtype) + jnp.where(visible, 0, -1e30)[:, None]
    shares = jnp.exp(scores - scores.max(-1, keepdims=True))
    mixed = product("bhqk,bhkd->bhqd", shares, v, dtype) / shares.sum(-1, keepdims=True)
    return mixed.swapaxes(1, 2).reshape(len(q), q.shape[2], -1)


class LayerNorm(nnx.Module):
    def __init__(self, source: str, config: Config, layers: int = 0, bias: bool = True):
        self.weight = parameter(f"{source}.weight", (config["hidden_size"],), (None,), layers)
        self.bias = parameter(f"{source}.bias", (config["hidden_size"],), (None,), layers) if bias else None
        self.epsilon = config.get("norm_eps", config.get("layer_norm_eps", 1e-12))

    def __call__(self, x: Array) -> Array:
        x -= x.mean(-1, keepdims=True)
        x *= jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self.epsilon) * self.weight[...]
        return x if self.bias is None else x + self.bias[...]


class EncoderLayer(nnx.Module):
    def __init__(self, source: str, config: Config, dtype: jnp.dtype, layers: int = 0):
        width, mlp = config["hidden_size"], config["intermediate_size"]
        self.heads, self.dtype = config["num_attention_heads"], dtype
        self.query, self.key, self.value = (
            linear(f"{source}.attention.self.{name}", width, width, layers) for name in ("query", "key", "value")
        )
        self.mix = linear(f"{source}.attention.output.dense", width, width, layers)
        self.attention_norm = LayerNorm(f"{source}.attention.output.LayerNorm", config, layers)
        self.up = linear(f"{source}.intermediate.dense", mlp, width, layers)
        self.down = linear(f"{source}.output.dense", width, mlp, layers)
        self.mlp_norm = LayerNorm(f"{source}.output.LayerNorm", config, layers)

    def __call__(self, x: Array, visible: Array, positions: int | None = None) -> Array:
        """The output at the first `positions` positions, or at every position if that is None."""
        dtype, wanted = self.dtype, x[:, :positions]
        q, k, v = (
            projection(source, dtype).reshape(*source.shape[:2], self.heads, -1).swapaxes(1, 2)
            for projection, source in ((self.query, wanted), (self.key, x), (self.value, x))
        )
        x = self.attention_norm(wanted + self.mix(attend(q, k, v, visible[:, None], dtype), dtype))
        return self.mlp_norm(x + self.down(gelu(self.up(x, dtype)), dtype))


class Bert(nnx.Module):
    def __init__(self, config: Config, prefix: str, dtype: jnp.dtype):
        def table(name: str, rows: int) -> nnx.Param:
            return parameter(
                f"{prefix}embeddings.{name}_embeddings.weight", (rows, config["hidden_size"]), (None, None)
            )

        self.words = table("word", config["vocab_size"])
        self.positions = table("position", config["max_position_embeddings"])
        self.segments = table("token_type", config["type_vocab_size"])
        self.first_position = first_position(config)
        self.norm = LayerNorm(f"{prefix}embeddings.LayerNorm", config)
        last = config["num_hidden_layers"] - 1
        self.layers = EncoderLayer(prefix + "encoder.layer.{}", config, dtype, last) if last else None
        self.last_layer = EncoderLayer(f"{prefix}encoder.layer.{last}", config, dtype)

    def __call__(self, tokens: Array, segments: Array, visible: Array, positions: int | None = None) -> Array:
        """Each argument is [rows, tokens]. Gives [rows, positions, width]."""
        places = self.positions[self.first_position : self.first_position + tokens.shape[1]]
        x = self.norm(self.words[...][tokens] + self.segments[...][segments] + places)
        if self.layers is not None:
            x, _ = jax.lax.scan(lambda x, layer: (layer(x, visible), None), x, self.layers)
        return self.last_layer(x, visible, positions)


class BertHead(nnx.Module):
    """From the first token's state to the labels' logits."""

    reads_every_token = False

    def __init__(self, config: Config, labels: int, dtype: jnp.dtype):
        is_bert, width, self.dtype = config["model_type"] == "bert", config["hidden_size"], dtype
        self.pooler = linear("bert.pooler.dense" if is_bert else "classifier.dense", width, width)
        self.classifier = linear("classifier" if is_bert else "classifier.out_proj", labels, width)

    def __call__(self, states: Array, visible: Array) -> Array:
        return self.classifier(jnp.tanh(self.pooler(states[:, :1], self.dtype)), self.dtype, exact=True)[:, 0]


def first_position(config: Config) -> int:
    """RoBERTa's position ids start after its padding token's id."""
    return config.get("pad_token_id", 1) + 1 if config["model_type"] == "xlm-roberta" else 0
