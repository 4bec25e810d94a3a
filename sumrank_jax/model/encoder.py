"""A BERT encoder, with the head of a cross-encoder or of ColBERT. A new one holds shapes alone."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from flax import nnx
from jax import Array

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model import hub, weights
from sumrank_jax.model.decoder import Linear, parameter
from sumrank_jax.model.precision import product
from sumrank_jax.model.sharding import MeshSettings

type Config = Mapping[str, Any]

_SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}


def _linear(source: str, outputs: int, inputs: int, layers: int = 0, bias: bool = True) -> Linear:
    return Linear(source, (outputs, inputs), ("mlp", "width"), layers, bias)


class LayerNorm(nnx.Module):
    def __init__(self, source: str, config: Config, layers: int = 0):
        self.weight = parameter(f"{source}.weight", (config["hidden_size"],), (None,), layers)
        self.bias = parameter(f"{source}.bias", (config["hidden_size"],), (None,), layers)
        self.epsilon = config.get("layer_norm_eps", 1e-12)

    def __call__(self, x: Array) -> Array:
        x -= x.mean(-1, keepdims=True)
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + self.epsilon) * self.weight[...] + self.bias[...]


class EncoderLayer(nnx.Module):
    def __init__(self, source: str, config: Config, dtype: jnp.dtype, layers: int = 0):
        width, mlp = config["hidden_size"], config["intermediate_size"]
        self.heads, self.dtype = config["num_attention_heads"], dtype
        self.query, self.key, self.value = (
            _linear(f"{source}.attention.self.{name}", width, width, layers) for name in ("query", "key", "value")
        )
        self.mix = _linear(f"{source}.attention.output.dense", width, width, layers)
        self.attention_norm = LayerNorm(f"{source}.attention.output.LayerNorm", config, layers)
        self.up = _linear(f"{source}.intermediate.dense", mlp, width, layers)
        self.down = _linear(f"{source}.output.dense", width, mlp, layers)
        self.mlp_norm = LayerNorm(f"{source}.output.LayerNorm", config, layers)

    def __call__(self, x: Array, visible: Array, positions: int | None = None) -> Array:
        """The output at the first `positions` positions, or at all."""
        dtype, wanted = self.dtype, x[:, :positions]
        q, k, v = (
            projection(source, dtype).reshape(*source.shape[:2], self.heads, -1).swapaxes(1, 2)
            for projection, source in ((self.query, wanted), (self.key, x), (self.value, x))
        )
        scores = product("bhqd,bhkd->bhqk", q * q.shape[-1] ** -0.5, k, dtype)
        scores += jnp.where(visible, 0, -1e30)[:, None, None]
        shares = jnp.exp(scores - scores.max(-1, keepdims=True))
        mixed = product("bhqk,bhkd->bhqd", shares, v, dtype) / shares.sum(-1, keepdims=True)
        x = self.attention_norm(wanted + self.mix(mixed.swapaxes(1, 2).reshape(wanted.shape), dtype))
        hidden = self.up(x, dtype)
        return self.mlp_norm(x + self.down(hidden * 0.5 * (1 + jax.lax.erf(hidden * 0.5**0.5)), dtype))


class Encoder(nnx.Module):
    def __init__(self, config: Config, prefix: str, dtype: jnp.dtype):
        def table(name: str, rows: int) -> nnx.Param:
            return parameter(
                f"{prefix}embeddings.{name}_embeddings.weight", (rows, config["hidden_size"]), (None, None)
            )

        self.words = table("word", config["vocab_size"])
        self.positions = table("position", config["max_position_embeddings"])
        self.segments = table("token_type", config["type_vocab_size"])
        self.norm = LayerNorm(f"{prefix}embeddings.LayerNorm", config)
        last = config["num_hidden_layers"] - 1
        self.layers = EncoderLayer(prefix + "encoder.layer.{}", config, dtype, last) if last else None
        self.last_layer = EncoderLayer(f"{prefix}encoder.layer.{last}", config, dtype)

    def __call__(self, tokens: Array, segments: Array, visible: Array, positions: int | None = None) -> Array:
        """Each argument is [rows, tokens]. Gives [rows, positions, width]."""
        x = self.norm(self.words[...][tokens] + self.segments[...][segments] + self.positions[: tokens.shape[1]])
        if self.layers is not None:
            x, _ = jax.lax.scan(lambda x, layer: (layer(x, visible), None), x, self.layers)
        return self.last_layer(x, visible, positions)


class Classifier(nnx.Module):
    """A cross-encoder: the log-odds that each row's two texts belong together."""

    spare = ("position_ids",)

    def __init__(self, config: Config, tensors: weights.Tensors, dtype: jnp.dtype):
        if "classifier.bias" not in tensors or len(tensors["classifier.bias"]) > 2:
            raise ModelError(f"{tensors.folder} is no cross-encoder: it has no classifier with one or two labels")
        self.encoder, self.dtype = Encoder(config, "bert.", dtype), dtype
        self.pooler = _linear("bert.pooler.dense", config["hidden_size"], config["hidden_size"])
        self.classifier = _linear("classifier", len(tensors["classifier.bias"]), config["hidden_size"])

    def __call__(self, tokens: Array, segments: Array, visible: Array) -> Array:
        pooled = jnp.tanh(self.pooler(self.encoder(tokens, segments, visible, positions=1), self.dtype))
        logits = self.classifier(pooled, self.dtype)[:, 0]
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]


class Embedder(nnx.Module):
    """A unit vector for each token, through ColBERT's projection if the checkpoint has one."""

    spare = ("position_ids", "pooler.dense.weight", "pooler.dense.bias")

    def __init__(self, config: Config, tensors: weights.Tensors, dtype: jnp.dtype):
        self.encoder, self.dtype = Encoder(config, _prefix(tensors), dtype), dtype
        size = len(tensors.get("linear.weight", ()))
        self.projection = _linear("linear", size, config["hidden_size"], bias=False) if size else None

    def __call__(self, tokens: Array, segments: Array, visible: Array) -> Array:
        x = self.encoder(tokens, segments, visible)
        x = x if self.projection is None else self.projection(x, self.dtype)
        return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


def load[Head: (Classifier, Embedder)](head: type[Head], folder: epath.Path, dtype: jnp.dtype) -> Head:
    """The checkpoint in `folder`, on this host's first device."""
    config = hub.read_json(folder, "config.json")
    for key, supported in _SUPPORTED.items():
        if config.get(key, supported) != supported:
            raise ModelError(f"{folder}: an encoder's {key} {config[key]!r} is not supported (only {supported})")
    tensors = weights.Tensors(folder)
    try:
        shapes = head(config, tensors, dtype)
    except KeyError as key:
        raise ModelError(f"{folder}: config.json has no {key}") from None
    mesh = MeshSettings(data=1, fsdp=1, tensor=1).build(jax.local_devices()[:1])
    return weights.fill(weights.place(shapes, jnp.float32, mesh), tensors.reader_for(shapes, head.spare))


def _prefix(names: Collection[str]) -> str:
    return "bert." if any(name.startswith("bert.") for name in names) else ""
