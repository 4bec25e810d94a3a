"""The ModernBERT encoder: rotary positions, a gated MLP, and local attention in most layers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from sumrank_jax.model.bert import Config, LayerNorm, attend, gelu, linear
from sumrank_jax.model.decoder import parameter, rotate


class ModernBertLayer(nnx.Module):
    """All layers, stacked. The norm before attention is held apart, since the first layer has none."""

    def __init__(self, config: Config, dtype: jnp.dtype):
        width, mlp, layers = config["hidden_size"], config["intermediate_size"], config["num_hidden_layers"]
        self.heads, self.dtype, source = config["num_attention_heads"], dtype, "model.layers.{}"
        self.qkv = linear(f"{source}.attn.Wqkv", 3 * width, width, layers, config.get("attention_bias", False))
        self.mix = linear(f"{source}.attn.Wo", width, width, layers, config.get("attention_bias", False))
        self.mlp_norm = LayerNorm(f"{source}.mlp_norm", config, layers, config.get("norm_bias", False))
        self.up = linear(f"{source}.mlp.Wi", 2 * mlp, width, layers, config.get("mlp_bias", False))
        self.down = linear(f"{source}.mlp.Wo", width, mlp, layers, config.get("mlp_bias", False))

    def __call__(self, x: Array, normed: Array, visible: Array, theta: Array) -> Array:
        q, k, v = self.qkv(normed, self.dtype).reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        x += self.mix(attend(_rotate(q, theta), _rotate(k, theta), v, visible, self.dtype), self.dtype)
        hidden, gate = jnp.split(self.up(self.mlp_norm(x), self.dtype), 2, -1)
        return x + self.down(gelu(hidden) * gate, self.dtype)


class ModernBert(nnx.Module):
    def __init__(self, config: Config, dtype: jnp.dtype):
        def norm(source: str) -> LayerNorm:
            return LayerNorm(f"model.{source}", config, bias=config.get("norm_bias", False))

        count, every = config["num_hidden_layers"], config.get("global_attn_every_n_layers", 3)
        kinds = config.get("layer_types") or [
            "sliding_attention" if i % every else "full_attention" for i in range(count)
        ]
        self.reaches = tuple(2**30 if kind == "full_attention" else config["local_attention"] // 2 for kind in kinds)
        self.thetas = tuple(_theta(config, kind) for kind in kinds)
        shape = config["vocab_size"], config["hidden_size"]
        self.words = parameter("model.embeddings.tok_embeddings.weight", shape, (None, None))
        self.norm, self.final_norm = norm("embeddings.norm"), norm("final_norm")
        # Layer i's output is normed for layer i + 1.
        self.next_norms = nnx.List([norm(f"layers.{layer}.attn_norm") for layer in range(1, count)])
        self.layers = ModernBertLayer(config, dtype)

    def __call__(self, tokens: Array, segments: Array, visible: Array, positions: int | None = None) -> Array:
        distances = np.abs(np.subtract.outer(*[np.arange(tokens.shape[1])] * 2))
        norms = [*self.next_norms, self.final_norm]
        stacked = jax.tree.unflatten(
            jax.tree.structure(self.final_norm), map(jnp.stack, zip(*map(jax.tree.leaves, norms), strict=True))
        )

        def run(state: tuple[Array, Array], layer: tuple[ModernBertLayer, LayerNorm, Array, Array]) -> tuple[Any, None]:
            block, norm, reach, theta = layer
            x = block(*state, visible[:, None] & (distances <= reach), theta)
            return (x, norm(x)), None

        x = self.norm(self.words[...][tokens])
        (_, normed), _ = jax.lax.scan(
            run, (x, x), (self.layers, stacked, jnp.array(self.reaches), jnp.array(self.thetas))
        )
        return normed[:, :positions]


class ModernBertHead(nnx.Module):
    def __init__(self, config: Config, labels: int, dtype: jnp.dtype):
        width, self.dtype = config["hidden_size"], dtype
        self.reads_every_token = config.get("classifier_pooling", "cls") == "mean"
        self.dense = linear("head.dense", width, width, bias=config.get("classifier_bias", False))
        self.norm = LayerNorm("head.norm", config, bias=config.get("norm_bias", False))
        self.classifier = linear("classifier", labels, width)

    def __call__(self, states: Array, visible: Array) -> Array:
        pooled = states[:, :1]
        if self.reads_every_token:
            pooled = (states * visible[..., None]).sum(1, keepdims=True) / jnp.maximum(visible.sum(1), 1)[:, None, None]
        return self.classifier(self.norm(gelu(self.dense(pooled, self.dtype))), self.dtype, exact=True)[:, 0]


def _theta(config: Config, kind: str) -> float:
    """transformers 5 writes `rope_parameters`; earlier versions write one key for each kind of layer."""
    older = (
        config.get("global_rope_theta", 160_000) if kind == "full_attention" else config.get("local_rope_theta", 10_000)
    )
    return float(config.get("rope_parameters", {}).get(kind, {}).get("rope_theta", older))


def _rotate(x: Array, theta: Array) -> Array:
    half = x.shape[-1] // 2
    turns = jnp.arange(x.shape[2])[:, None] * theta ** (-jnp.arange(half) / half)
    return rotate(x, jnp.cos(turns), jnp.sin(turns))
