"""Which files hold a model's weights, and the error for a damaged file."""

import os
from pathlib import Path

from etils import epath

from sumrank_jax.core.errors import ModelError

WEIGHTS = ("model*.safetensors", "adapter_model.safetensors")


def weight_files(folder: epath.Path) -> list[epath.Path]:
    if files := sorted(file for pattern in WEIGHTS for file in folder.glob(pattern)):
        return files
    raise ModelError(f"{folder} has no safetensors weights")


def damaged(file: epath.Path, cause: str) -> ModelError:
    """A downloaded file is a symlink, and the hub's client fetches it again only if the link's target is gone."""
    target = Path(os.path.realpath(file))
    remedy = f"; delete {target} to have it downloaded again" if "blobs" in target.parts[-3:-1] else ""
    return ModelError(f"{file} is damaged: {cause}{remedy}")
