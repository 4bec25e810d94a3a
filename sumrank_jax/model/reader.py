"""A reader: a cross-encoder with a LoRA adapter and a sentence head, stored in PEFT's format."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model import hub
from sumrank_jax.model.decoder import parameter
from sumrank_jax.model.encoder import Classifier, EncoderModel, is_matrix, load_encoder, one_device
from sumrank_jax.model.int8 import to_int8
from sumrank_jax.model.loading import read_weights
from sumrank_jax.model.precision import Precision, product
from sumrank_jax.model.programs import stored_jit
from sumrank_jax.model.weights import map_parameters, parameters, place

MARK = "reader"  # the key in sumrank.json that marks a folder as a reader


class ReaderAdapter(nnx.Module):
    """What training adds to a cross-encoder: a low-rank change to each of its layers' matrices, and the head."""

    def __init__(self, base: Classifier, rank: int, alpha: float):
        self.rank, self.alpha = rank, alpha
        self.pairs = nnx.data(
            {_key(weight): _pair(weight, rank) for weight in parameters(base.encoder) if is_matrix(weight)}
        )
        self.sentence_head = parameter("sentence_head.weight", (1, base.encoder.words.shape[1]), (None, None))

    def to_peft(self, base: str) -> dict[str, Any]:
        targets = {down.source.removesuffix(".lora_A.weight").rpartition(".")[2] for down, _ in self.pairs.values()}
        config = {"r": self.rank, "lora_alpha": self.alpha, "target_modules": sorted(targets)}
        return config | {"peft_type": "LORA", "task_type": "SEQ_CLS", "base_model_name_or_path": base}


class Reader(nnx.Module):
    """Returns [rows, tokens]: the row's log-odds of relevance at position 0, then each token's evidence logit."""

    def __init__(self, base: Classifier, adapter: ReaderAdapter):
        def merged(weight: nnx.Param) -> Array:
            value = weight.get_value()
            if _key(weight) in adapter.pairs:
                down, up = adapter.pairs[_key(weight)]
                value += adapter.alpha / adapter.rank * product("...or,...ri->...oi", up[...], down[...], jnp.float32)
            return value.astype(base.dtype) if is_matrix(weight) else value

        self.classifier, self.sentence_head = map_parameters(merged, base), adapter.sentence_head

    def __call__(self, tokens: Array, segments: Array, visible: Array) -> Array:
        states = self.classifier.encoder(tokens, segments, visible)
        logits = (states * self.sentence_head[...]).sum(-1)
        return logits.at[:, 0].set(self.classifier.log_odds(states, visible))


@stored_jit()
def merge(base: Classifier, adapter: ReaderAdapter) -> Reader:
    return Reader(base, adapter)


def is_reader(name: str) -> bool:
    return MARK in hub.read_json(hub.locate(name, weights=False), "sumrank.json", required=False)


def load_parts(name: str, precision: Precision) -> tuple[EncoderModel[Classifier], ReaderAdapter]:
    """A reader's base, in float32, and its adapter."""
    folder = hub.locate(name)
    config = hub.read_json(folder, "adapter_config.json")
    if missing := [key for key in ("base_model_name_or_path", "r", "lora_alpha") if not config.get(key)]:
        raise ModelError(f"{folder / 'adapter_config.json'} has no {missing[0]!r}")
    base = load_encoder(Classifier, config["base_model_name_or_path"], precision, exact=True)
    shapes = place(ReaderAdapter(base.network, config["r"], config["lora_alpha"]), "float32", one_device())
    return base, read_weights(shapes, name)


def load_reader(name: str, precision: Precision) -> EncoderModel[Reader]:
    base, adapter = load_parts(name, precision)
    identity = fingerprint(base.fingerprint, hub.folder_fingerprint(hub.locate(name)))
    reader = merge(base.network, adapter)
    if precision == "int8":
        reader.classifier.encoder = to_int8(reader.classifier.encoder)
    return EncoderModel(reader, base.tokenizer, identity)


def _key(weight: nnx.Param) -> str:
    return weight.source.replace("{}", "n")


def _pair(weight: nnx.Param, rank: int) -> tuple[nnx.Param, nnx.Param]:
    *layers, outputs, inputs = weight.shape
    source = "base_model.model." + weight.source.removesuffix(".weight")
    down = parameter(f"{source}.lora_A.weight", (rank, inputs), (None, None), *layers)
    return down, parameter(f"{source}.lora_B.weight", (outputs, rank), (None, None), *layers)
