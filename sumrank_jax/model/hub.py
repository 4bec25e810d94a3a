"""Find a model's files, by hub name or folder, and fingerprint their content."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from etils import epath

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.files import cached_folder, cached_text
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model import random
from sumrank_jax.model.model_files import WEIGHTS, damaged

DESCRIPTIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "adapter_config.json",
    "sumrank.json",
)
BUILT_IN = "built-in:"
_ADAPTERS = epath.Path(__file__).parents[1] / "adapters"


def locate(name: str, weights: bool = True) -> epath.Path:
    """The folder of the model `name`: a local folder, a training output, or a hub name with an optional `@revision`.

    A model that was downloaded once opens without the network.
    """
    if name.startswith(random.PREFIX):
        return cached_folder(("random", name), lambda folder: random.write_descriptions(name, folder))
    if name.startswith(BUILT_IN):
        return _built_in(name.removeprefix(BUILT_IN))
    patterns = DESCRIPTIONS + WEIGHTS if weights else DESCRIPTIONS
    if epath.Path(name).is_dir():
        return _local_folder(epath.Path(name), patterns)
    listed = cached_text(
        f"models/{fingerprint(name, patterns)}",
        lambda: "\n".join(map(str, _download(name, patterns))),
        lambda text: all(Path(line).is_file() for line in text.split("\n")),
    )
    return epath.Path(listed.partition("\n")[0]).parent


def _download(name: str, patterns: Sequence[str]) -> list[Path]:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError

    repository, _, revision = name.partition("@")
    try:
        folder = Path(snapshot_download(repository, revision=revision or None, allow_patterns=list(patterns)))
    except HFValidationError:
        raise ModelError(f"model {name!r} is neither a folder nor a Hugging Face name") from None
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"model {name!r} is no folder, and downloading it failed: {cause}") from None
    if files := [file for pattern in patterns for file in folder.glob(pattern)]:
        return files
    raise ModelError(f"model {name!r} has no config.json or adapter_config.json")


def write_descriptions(texts: Mapping[str, str], folder: epath.PathLike) -> None:
    epath.Path(folder).mkdir(parents=True, exist_ok=True)
    for name in texts.keys() & DESCRIPTIONS:
        (epath.Path(folder) / name).write_text(texts[name])


def _built_in(name: str) -> epath.Path:
    shipped = {file.parent.name: file.parent for file in _ADAPTERS.glob("*/adapter_config.json")}
    if name not in shipped:
        raise ModelError(f"no built-in adapter {name!r}: choose from {', '.join(sorted(shipped))}")
    return shipped[name]


def _local_folder(folder: epath.Path, patterns: Sequence[str]) -> epath.Path:
    """`folder` itself, a local copy if it is in a bucket, or its checkpoint's config and tokenizer files."""
    if not (files := [file for pattern in patterns for file in folder.glob(pattern)]):
        from sumrank_jax.model.checkpoint import find_checkpoint

        if (checkpoint := find_checkpoint(str(folder))) is None:
            raise ModelError(f"{folder} has no config.json, adapter_config.json or finished checkpoint")
        return cached_folder(checkpoint.descriptions, lambda copy: write_descriptions(checkpoint.descriptions, copy))
    if Path(folder).is_dir():
        return folder

    def download(copy: Path) -> None:
        copy.mkdir()
        for file in files:
            file.copy(copy / file.name)

    return cached_folder([(str(file), file.stat().length, file.stat().mtime) for file in files], download)


def read_json(folder: epath.Path, name: str, required: bool = True) -> dict[str, Any]:
    path = folder / name
    if not path.exists():
        if required:
            raise ModelError(f"{folder} has no {name}")
        return {}
    try:
        described = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, str(error)) from None
    if not isinstance(described, dict):
        raise damaged(path, "it holds no JSON object")
    return described


def adapter_base(folder: epath.Path) -> str | None:
    """The name of the base model of the adapter in `folder`; None if it holds no adapter."""
    return read_json(folder, "adapter_config.json", required=False).get("base_model_name_or_path")


def content_fingerprint(files: Sequence[epath.Path]) -> str:
    return fingerprint([_digest(file) for file in files])


def folder_fingerprint(folder: epath.Path) -> str:
    """A digest of a model's weights, configuration and tokenizer."""
    return content_fingerprint([file for pattern in DESCRIPTIONS + WEIGHTS for file in sorted(folder.glob(pattern))])


def _digest(file: epath.Path) -> str:
    """A file's SHA-256, cached until the file changes, since hashing a 72B model's weights takes minutes."""

    def read() -> str:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    status = Path(file).stat()
    key = fingerprint(str(file.resolve()), status.st_size, status.st_ctime_ns)
    return cached_text(f"digests/{key}", read, re.compile("[0-9a-f]{64}").fullmatch)
