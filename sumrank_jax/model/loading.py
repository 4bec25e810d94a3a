"""Load a model by name: a Hugging Face checkpoint, a PEFT adapter, or what training wrote."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from etils import epath
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from jax.typing import DTypeLike

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model import hub, runtime
from sumrank_jax.model.checkpoint import find_checkpoint
from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.decoder import Decoder
from sumrank_jax.model.forward import Weights
from sumrank_jax.model.int8 import fill_int8, to_int8
from sumrank_jax.model.lora import Adapter, LoraSettings
from sumrank_jax.model.precision import Precision, compute_dtype, has_fast_int8, storage_dtype
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.model.weights import Tensors, fill, place, random_reader

_DECODERS: weakref.WeakValueDictionary[Any, Decoder] = weakref.WeakValueDictionary()  # so that models share a base
_TOKENIZERS: weakref.WeakValueDictionary[Any, Tokenizer] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Model:
    weights: Weights
    tokenizer: Tokenizer
    mesh: Mesh
    precision: Precision
    fingerprint: str
    metadata: Mapping[str, Any]
    base: str  # the name that the decoder was loaded from
    lora: LoraSettings | None = None


def load_model(
    name: str, mesh: Mesh, precision: Precision = "auto", adapter: str | None = None, dtype: DTypeLike | None = None
) -> Model:
    """`dtype` overrides the dtype of the decoder's weights, which otherwise follows from `precision`."""
    runtime.prepare()
    described = hub.locate(name, weights=False)
    if base := hub.adapter_base(described):
        if adapter:
            raise ModelError(f"{name} is an adapter, so it can't take the adapter {adapter}")
        return load_model(base, mesh, precision, name, dtype)
    DecoderConfig.read(described)  # refuses what is unsupported before its weights are downloaded
    folder = hub.locate(name)
    content, dtype = hub.folder_fingerprint(folder), np.dtype(dtype or storage_dtype(precision))
    if (tokenizer := _TOKENIZERS.get((content, folder))) is None:
        tokenizer = _TOKENIZERS[content, folder] = Tokenizer(folder)
    identity = fingerprint(content, str(compute_dtype(precision)), str(storage_dtype(precision)), str(dtype))
    identity = fingerprint(identity, "int8", has_fast_int8()) if precision == "int8" else identity
    if (decoder := _DECODERS.get((identity, mesh))) is None:
        shapes = decoder_shapes(tokenizer, precision, dtype, mesh)
        decoder = _DECODERS[identity, mesh] = read_weights(shapes, name, int8=precision == "int8")
    metadata = hub.read_json(folder, "sumrank.json", required=False)
    model = Model(Weights(decoder), tokenizer, mesh, precision, identity, metadata, name)
    return _adapt(model, adapter) if adapter else model


def decoder_shapes(tokenizer: Tokenizer, precision: Precision, dtype: DTypeLike, mesh: Mesh | AbstractMesh) -> Decoder:
    """The decoder of the folder that holds `tokenizer`, without values."""
    return place(
        Decoder(DecoderConfig.read(tokenizer.folder), compute_dtype(precision), tokenizer.vocab_size), dtype, mesh
    )


def with_new_adapter(model: Model, lora: LoraSettings, seed: int) -> Model:
    """The model with a fresh LoRA adapter, which leaves its output unchanged until it is trained."""
    fresh = fill(place(Adapter(model.weights.decoder, lora), "float32", model.mesh), random_reader(seed))
    identity = fingerprint(model.fingerprint, lora.to_peft(""), seed)
    return replace(model, weights=Weights(model.weights.decoder, fresh), fingerprint=identity, lora=lora)


def _adapt(model: Model, name: str) -> Model:
    folder = hub.locate(name)
    settings = LoraSettings.from_peft(hub.read_json(folder, "adapter_config.json"), str(folder / "adapter_config.json"))
    adapter = read_weights(place(Adapter(model.weights.decoder, settings), "float32", model.mesh), name)
    return replace(
        model,
        weights=Weights(model.weights.decoder, adapter),
        fingerprint=fingerprint(model.fingerprint, hub.folder_fingerprint(folder)),
        metadata=hub.read_json(folder, "sumrank.json", required=False),
        lora=settings,
    )


def read_weights[M: nnx.Module](shapes: M, name: str, int8: bool = False) -> M:
    folder = hub.locate(name)
    if folder != epath.Path(name) and (checkpoint := find_checkpoint(name)):
        return to_int8(checkpoint.restore(shapes)) if int8 else checkpoint.restore(shapes)
    if (seed := hub.read_json(folder, "config.json", required=False).get("random_seed")) is not None:
        read = random_reader(seed)
    else:  # some checkpoints also store a tied head, or the rotary frequencies
        read = Tensors(folder).reader_for(shapes, spare=("lm_head.weight", "rotary_emb.inv_freq"))
    return fill_int8(shapes, read) if int8 else fill(shapes, read)
