"""Read the checkpoints that training writes (docs/training.md describes the format)."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from flax import nnx
from pydantic import BaseModel, TypeAdapter, ValidationError

from sumrank_jax.core.errors import ModelError
from sumrank_jax.core.files import absolute
from sumrank_jax.model.weights import map_parameters, parameters

FORMAT_VERSION = 1
STEPS = "checkpoints"  # the folder, within a stage's, that has one checkpoint for each kept step
_STAGES = ("grpo", "sft", "ranker", "reader")  # a training folder resolves to the first of these that it has


class _Best(BaseModel):
    step: int


class _Progress(BaseModel):
    format_version: int
    steps: int
    step: int
    updates: int
    recipe: dict[str, Any]
    best: _Best | None


@dataclass(frozen=True)
class Checkpoint:
    folder: epath.Path

    @property
    def progress(self) -> dict[str, Any]:
        progress = self._json("progress", dict[str, Any])
        if (found := progress.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ModelError(f"{self.folder} has format {found}, and this version reads {FORMAT_VERSION}: upgrade")
        self._json("progress", _Progress)
        return progress

    @property
    def descriptions(self) -> dict[str, str]:
        """The text of each file in the model's folder, except the weights."""
        _ = self.progress
        return self._json("descriptions", dict[str, str])

    def restore[M: nnx.Module](self, placed: M, item: str = "weights") -> M:
        """Load the values for the shapes in `placed`, with their sharding and dtype."""
        import orbax.checkpoint as ocp

        try:
            with _abandoned_reads_silenced(), ocp.StandardCheckpointer() as checkpointer:
                values = checkpointer.restore(absolute(self.folder / item), by_key(placed))
        except Exception as error:  # Orbax wraps TensorStore's errors in a bare Exception
            raise self._damaged(item, error) from None
        if broken := [key for key, finite in jax.device_get(_finite(values)).items() if not finite]:
            raise self._damaged(item, f"{broken[0]} holds NaN or infinity")
        return map_parameters(lambda weight: values[_key(weight)], placed)

    def _json[T](self, item: str, schema: type[T]) -> T:
        try:
            return TypeAdapter(schema).validate_python(json.loads((self.folder / item / "metadata").read_bytes()))
        except ValidationError as error:
            first = error.errors()[0]
            raise self._damaged(f"{item}/metadata", " ".join(map(str, (*first["loc"], first["msg"])))) from None
        except (OSError, ValueError) as error:
            raise self._damaged(f"{item}/metadata", error) from None

    def _damaged(self, part: str, cause: object) -> ModelError:
        line = str(cause).strip().partition("\n")[0].partition(" [")[0]  # TensorStore appends its source's lines
        line = line.replace(f"{absolute(self.folder)}/", "")
        return ModelError(
            f"{self.folder / part} can't be read: {line[:400]}. "
            f"Copy the checkpoint again, or remove {self.folder} to use an earlier one"
        )


@contextmanager
def _abandoned_reads_silenced() -> Iterator[None]:
    """When one read fails, Orbax closes its event loop, and every pending read then prints a traceback."""
    previous = sys.unraisablehook

    def hook(lost: "sys.UnraisableHookArgs") -> None:
        if not str(lost.exc_value).startswith(("Event loop is closed", "Encountered error while reading array")):
            previous(lost)

    sys.unraisablehook = hook
    try:
        yield
    except Exception:  # those reads can end at any time before the process does, so the hook stays
        logging.getLogger("asyncio").addFilter(lambda record: "/orbax/" not in record.getMessage())
        warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
        raise
    sys.unraisablehook = previous


@jax.jit
def _finite(values: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """Computed on the devices, so that every host gets the same answer."""
    return {key: jnp.isfinite(value).all() for key, value in values.items()}


def by_key(module: nnx.Module) -> dict[str, Any]:
    """Keys come from Hugging Face's tensor names, so that the format doesn't depend on our class structure."""
    return {_key(weight): weight.get_value() for weight in parameters(module)}


def latest_checkpoint(stage: epath.Path) -> Checkpoint | None:
    if not (stage / STEPS).is_dir():
        return None
    import orbax.checkpoint as ocp

    steps = ocp.utils.checkpoint_steps(stage / STEPS)
    return Checkpoint(stage / STEPS / str(max(steps))) if steps else None


def find_checkpoint(name: str) -> Checkpoint | None:
    """The checkpoint at `name`. For a stage's or a training folder: the best on dev, or else the latest."""
    folder = epath.Path(name)
    if (folder / "progress").is_dir():
        return Checkpoint(folder)
    for stage in (folder, *(folder / stage for stage in _STAGES)):
        if latest := latest_checkpoint(stage):
            best = latest.progress["best"]
            return Checkpoint(stage / STEPS / str(best["step"])) if best else latest
    return None


def stage_or_whole(name: str, stage: str) -> str:
    """A training folder holds a model for each job. This names the one that `stage` trained, if there is one."""
    folder = epath.Path(name) / stage
    return str(folder) if (folder / STEPS).is_dir() else name


def _key(weight: nnx.Param) -> str:
    return weight.source.replace("{}.", "").replace(".", "-")
