"""Find a model's files, by hub name or folder, and fingerprint their content."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from etils import epath
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.files import atomic_path, cache_folder, write_text
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model import random

DESCRIPTIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "adapter_config.json",
    "sumrank.json",
)
WEIGHTS = ("model*.safetensors", "adapter_model.safetensors")


def locate(name: str, weights: bool = True) -> epath.Path:
    """The folder that holds the model `name`: a folder, or a hub name with an optional `@revision`.

    A model that was downloaded once opens without the network.
    """
    if name.startswith(random.PREFIX):
        return _made_once(("random", name), lambda folder: random.write_descriptions(name, folder))
    if epath.Path(name).is_dir():
        return epath.Path(name)
    repository, _, revision = name.partition("@")
    patterns = DESCRIPTIONS + WEIGHTS if weights else DESCRIPTIONS
    downloaded = cache_folder() / "models" / fingerprint(name, patterns)
    if downloaded.exists():
        files = [Path(line) for line in downloaded.read_text().splitlines()]
        if all(file.exists() for file in files):
            return epath.Path(files[0].parent)
    try:
        folder = Path(snapshot_download(repository, revision=revision or None, allow_patterns=list(patterns)))
    except HFValidationError:
        raise ModelError(f"model {name!r} is neither a folder nor a Hugging Face name") from None
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        cause = str(error).strip().splitlines()[0]
        raise ModelError(f"model {name!r} is no folder, and downloading it failed: {cause}") from None
    if files := [file for pattern in patterns for file in folder.glob(pattern)]:
        write_text(downloaded, "\n".join(map(str, files)))
    return epath.Path(folder)


def _made_once(key: Any, make: Callable[[Path], None]) -> epath.Path:
    folder = cache_folder() / "models" / fingerprint(key)
    if not folder.exists():
        try:
            with atomic_path(folder) as temporary:
                make(Path(temporary))
        except OSError:
            if not folder.exists():  # otherwise another process made it meanwhile
                raise
    return epath.Path(folder)


def read_json(folder: epath.Path, name: str, required: bool = True) -> dict[str, Any]:
    path = folder / name
    if not path.exists():
        if required:
            raise ModelError(f"{folder} has no {name}")
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path}: {error}") from None


def weight_files(folder: epath.Path) -> list[epath.Path]:
    if files := sorted(file for pattern in WEIGHTS for file in folder.glob(pattern)):
        return files
    raise ModelError(f"{folder} has no safetensors weights")


def content_fingerprint(files: Sequence[epath.Path]) -> str:
    return fingerprint([_digest(file) for file in files])


def folder_fingerprint(folder: epath.Path) -> str:
    """A digest of a model's weights, configuration and tokenizer."""
    return content_fingerprint([file for pattern in DESCRIPTIONS + WEIGHTS for file in sorted(folder.glob(pattern))])


def _digest(file: epath.Path) -> str:
    """A file's SHA-256, remembered until the file changes: reading 72B's weights for it takes minutes."""
    local = Path(file)
    status = local.stat().st_ctime_ns if local.exists() else file.stat().mtime
    remembered = cache_folder() / "digests" / fingerprint(str(file.resolve()), file.stat().length, status)
    if not remembered.exists():
        with file.open("rb") as stream:
            write_text(remembered, hashlib.file_digest(stream, "sha256").hexdigest())  # type: ignore[arg-type]
    return remembered.read_text()
