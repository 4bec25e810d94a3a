"""Read the checkpoints that training writes (docs/training.md describes the format)."""

import json
from dataclasses import dataclass
from typing import Any

from etils import epath
from flax import nnx

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.files import absolute
from sumrank_jax.model.weights import map_parameters, parameters

FORMAT_VERSION = 1
STEPS = "checkpoints"  # the folder, within a stage's, that has one checkpoint for each kept step
_STAGES = ("grpo", "sft", "ranker")  # a training folder stands for the first of these that it has


@dataclass(frozen=True)
class Checkpoint:
    folder: epath.Path

    @property
    def progress(self) -> dict[str, Any]:
        progress = self._json("progress")
        if progress.get("format_version") != FORMAT_VERSION:
            found = progress.get("format_version")
            raise ModelError(f"{self.folder} has format {found}, and this version reads {FORMAT_VERSION}: upgrade")
        return progress

    @property
    def descriptions(self) -> dict[str, str]:
        """The text of each file of a model's folder but the weights."""
        _ = self.progress
        return self._json("descriptions")

    def restore[M: nnx.Module](self, placed: M, item: str = "weights") -> M:
        """Values for a module's shapes, on whatever mesh and in whatever type those have."""
        import orbax.checkpoint as ocp

        try:
            with ocp.StandardCheckpointer() as checkpointer:
                values = checkpointer.restore(absolute(self.folder / item), by_key(placed))
        except (OSError, ValueError, KeyError) as error:
            raise ModelError(f"{self.folder / item} can't be read: {str(error).splitlines()[0]}") from None
        return map_parameters(lambda weight: values[_key(weight)], placed)

    def _json(self, item: str) -> dict[str, Any]:
        try:
            return json.loads((self.folder / item / "metadata").read_bytes())
        except (OSError, ValueError) as error:
            raise ModelError(f"{self.folder} is damaged: {error}") from None


def by_key(module: nnx.Module) -> dict[str, Any]:
    """Keys come from Hugging Face's tensor names, so that the format doesn't follow our classes."""
    return {_key(weight): weight.get_value() for weight in parameters(module)}


def latest_checkpoint(stage: epath.Path) -> Checkpoint | None:
    if not (stage / STEPS).is_dir():
        return None
    import orbax.checkpoint as ocp

    steps = ocp.utils.checkpoint_steps(stage / STEPS)
    return Checkpoint(stage / STEPS / str(max(steps))) if steps else None


def find_checkpoint(name: str) -> Checkpoint | None:
    """A checkpoint itself, or the best on dev (else the latest) of a stage's folder or a training folder."""
    folder = epath.Path(name)
    if (folder / "progress").is_dir():
        return Checkpoint(folder)
    for stage in (folder, *(folder / stage for stage in _STAGES)):
        if latest := latest_checkpoint(stage):
            best = latest.progress["best"]
            return Checkpoint(stage / STEPS / str(best["step"])) if best else latest
    return None


def _key(weight: nnx.Param) -> str:
    return weight.source.replace("{}.", "").replace(".", "-")
