"""Write a model as a Hugging Face folder, or its adapter as a PEFT one."""

import json
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from etils import epath
from flax import nnx
from safetensors.numpy import save

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import atomic_path
from sumrank_jax.model import hub
from sumrank_jax.model.loading import load_model
from sumrank_jax.model.reader import is_reader, load_parts
from sumrank_jax.model.sharding import MeshSettings
from sumrank_jax.model.weights import named_tensors
from sumrank_jax.training.policy import descriptions

SHARD_BYTES = 2**31
_ADAPTER_FILES = ("adapter_config.json", "sumrank.json")


def export(name: str, folder: epath.PathLike, adapter_only: bool = False, dtype: str = "float32") -> None:
    """A LoRA adapter is merged into its base model, unless `adapter_only` is set or the model is a reader."""
    folder = epath.Path(folder)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists and isn't an empty folder")
    adapter_only = adapter_only or is_reader(name)
    module, texts = _reader(name) if is_reader(name) else _decoder(name, adapter_only, dtype)
    tensors = ((key, np.ascontiguousarray(value, dtype)) for key, value in named_tensors(module))
    with atomic_path(folder) as temporary:
        hub.write_descriptions(texts, temporary)
        if adapter_only:
            _write(temporary / "adapter_model.safetensors", dict(tensors))
        else:
            files: dict[str, str] = {}
            for number, shard in enumerate(_shards(tensors), 1):
                _write(temporary / (file := f"model-{number:05d}.safetensors"), shard)
                files |= dict.fromkeys(shard, file)
            (temporary / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def _reader(name: str) -> tuple[nnx.Module, dict[str, str]]:
    texts = {file: (hub.locate(name) / file).read_text() for file in _ADAPTER_FILES}
    return load_parts(name, "float32")[1], texts


def _decoder(name: str, adapter_only: bool, dtype: str) -> tuple[nnx.Module, dict[str, str]]:
    model = load_model(name, MeshSettings().build(jax.devices("cpu")), "float32")
    (decoder, adapter), texts = model.weights, descriptions(model, dict(model.metadata))
    if adapter_only:
        if adapter is None:
            raise InputError(f"{name} was trained without LoRA, so it has no adapter")
        return adapter, {file: texts[file] for file in _ADAPTER_FILES}
    texts.pop("adapter_config.json", None)
    texts["config.json"] = json.dumps(json.loads(texts["config.json"]) | {"dtype": dtype, "torch_dtype": dtype})
    return decoder if adapter is None else adapter.merged_into(decoder), texts


def _write(path: epath.Path, tensors: dict[str, np.ndarray]) -> None:
    path.write_bytes(save(tensors, {"format": "pt"}))


def _shards(tensors: Iterable[tuple[str, np.ndarray]]) -> Iterator[dict[str, np.ndarray]]:
    shard: dict[str, np.ndarray] = {}
    for key, value in tensors:
        if shard and sum(held.nbytes for held in shard.values()) + value.nbytes > SHARD_BYTES:
            yield shard
            shard = {}
        shard[key] = value
    yield shard
