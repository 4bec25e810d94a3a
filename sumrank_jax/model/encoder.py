"""Load an encoder, with the head of a cross-encoder or of ColBERT."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.sharding import Mesh

from sumrank_jax.core.errors import ModelError
from sumrank_jax.model import hub, runtime, weights
from sumrank_jax.model.bert import MATRIX_AXES, Bert, BertHead, Config, linear
from sumrank_jax.model.encoder_batches import run_encoder
from sumrank_jax.model.encoder_tokenizer import EncoderTokenizer, Row
from sumrank_jax.model.int8 import to_int8
from sumrank_jax.model.modernbert import ModernBert, ModernBertHead
from sumrank_jax.model.precision import Precision, compute_dtype, has_fast_int8
from sumrank_jax.model.sharding import MeshSettings

_SUPPORTED = {
    "model_type": ("bert", "xlm-roberta", "modernbert"),
    "hidden_act": ("gelu",),
    "hidden_activation": ("gelu",),
    "classifier_activation": ("gelu",),
    "position_embedding_type": ("absolute", "sans_pos"),
}


class Classifier(nnx.Module):
    """A cross-encoder: for each row, the log-odds that its second text is relevant to its first."""

    spare = ("position_ids", "roberta.pooler.dense.weight", "roberta.pooler.dense.bias")

    def __init__(self, config: Config, tensors: weights.Tensors, dtype: jnp.dtype):
        labels = len(tensors.get("classifier.bias", tensors.get("classifier.out_proj.bias", ())))
        if labels not in (1, 2):
            raise ModelError(f"{tensors.folder} is no cross-encoder: it has no classifier with one or two labels")
        self.encoder, self.dtype = _encoder(config, tensors, dtype), dtype
        self.head = (ModernBertHead if config["model_type"] == "modernbert" else BertHead)(config, labels, dtype)

    def __call__(self, tokens: Array, segments: Array, visible: Array) -> Array:
        positions = None if self.head.reads_every_token else 1
        return self.log_odds(self.encoder(tokens, segments, visible, positions), visible)

    def log_odds(self, states: Array, visible: Array) -> Array:
        logits = self.head(states, visible)
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]


class Embedder(nnx.Module):
    """A unit vector for each token, through ColBERT's projection if the checkpoint has one."""

    spare = ("position_ids", "pooler.dense.weight", "pooler.dense.bias")

    def __init__(self, config: Config, tensors: weights.Tensors, dtype: jnp.dtype):
        self.encoder, self.dtype = _encoder(config, tensors, dtype), dtype
        size = len(tensors.get("linear.weight", ()))
        self.projection = linear("linear", size, config["hidden_size"], bias=False) if size else None

    def __call__(self, tokens: Array, segments: Array, visible: Array) -> Array:
        x = self.encoder(tokens, segments, visible)
        x = x if self.projection is None else self.projection(x, self.dtype)
        return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


@dataclass(frozen=True)
class EncoderModel[Network]:
    network: Network
    tokenizer: EncoderTokenizer
    fingerprint: str

    def __call__(self, rows: Sequence[Row]) -> list[np.ndarray]:
        return run_encoder(self.network, rows, self.tokenizer.max_tokens)


def load_encoder[Head: (Classifier, Embedder)](
    head: type[Head], name: str, precision: Precision, exact: bool = False
) -> EncoderModel[Head]:
    """Load onto this host's first device. Matrices are stored in the compute dtype, or in float32 if `exact`."""
    runtime.prepare()
    described, dtype = hub.locate(name, weights=False), compute_dtype(precision)
    config = {"model_type": "bert"} | hub.read_json(described, "config.json")
    for key, supported in _SUPPORTED.items():
        if config.get(key, supported[0]) not in supported:
            raise ModelError(
                f"{name}: an encoder's {key} {config[key]!r} is not supported (only {', '.join(supported)})"
            )
    tensors = weights.Tensors(folder := hub.locate(name))
    try:
        shapes = head(config, tensors, dtype)
    except KeyError as key:
        raise ModelError(f"{folder}: config.json has no {key}") from None
    placed = weights.place(shapes, jnp.float32, one_device())
    if not exact and precision != "int8":
        placed = weights.map_parameters(lambda weight: _for_products(weight, dtype), placed)
    network = weights.fill(placed, tensors.reader_for(shapes, head.spare))
    if precision == "int8" and not exact:
        network.encoder = to_int8(network.encoder)
    types = f"{dtype}-int8-{has_fast_int8()}" if precision == "int8" else dtype
    return EncoderModel(network, EncoderTokenizer(folder), f"{hub.folder_fingerprint(folder)}-{types}")


def one_device() -> Mesh:
    return MeshSettings(data=1, fsdp=1, tensor=1).build(jax.local_devices()[:1])


def is_matrix(weight: nnx.Param) -> bool:
    return weight.axes[-2:] == MATRIX_AXES


def _for_products(weight: nnx.Param, dtype: jnp.dtype) -> Any:
    return weight.get_value().update(dtype=dtype) if is_matrix(weight) else weight.get_value()


def _encoder(config: Config, tensors: weights.Tensors, dtype: jnp.dtype) -> Bert | ModernBert:
    if config["model_type"] == "modernbert":
        return ModernBert(config, dtype)
    prefixes = (prefix for prefix in ("bert.", "roberta.") if any(name.startswith(prefix) for name in tensors))
    return Bert(config, next(prefixes, ""), dtype)
