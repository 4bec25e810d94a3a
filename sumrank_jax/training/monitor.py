"""Show a stage's progress, and record its metrics and sample summaries."""

import contextlib
import json
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from etils import epath
from tensorboardX import SummaryWriter
from tqdm.auto import tqdm

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.files import write_text
from sumrank_jax.core.settings import Settings

_SHOWN = ("loss", "reward", "dev_ndcg", "dev_model_labelled_ndcg")
_SECONDS_BETWEEN_WRITES = 10


class WandbSettings(Settings):
    project: str = "sumrank"
    entity: str | None = None
    mode: Literal["offline", "online"] = "offline"


class Monitor:
    """Resumes after step `done`, or starts anew if it is None. Records of later steps are dropped."""

    def __init__(
        self, folder: epath.Path, done: int | None, steps: int, recipe: dict[str, Any], wandb: WandbSettings | None
    ) -> None:
        self._paths, first = (folder / "metrics.jsonl", folder / "samples.jsonl"), 0 if done is None else done + 1
        self._metrics, self._samples = (
            [line for line in path.read_bytes().decode(errors="replace").splitlines() if _step_of(line) < first]
            if path.exists()
            else []
            for path in self._paths
        )
        self._wandb = wandb and _start_wandb(wandb, folder, recipe)
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=first)
        pause = 0.1 if sys.stderr.isatty() else 30  # a batch job's log shows progress too, but less often
        self._bar = tqdm(desc=folder.name, total=steps, initial=done or 0, unit="step", mininterval=pause)
        self._shown: dict[str, float] = {}
        self._written = time.monotonic()

    def record(self, step: int, metrics: Mapping[str, float], samples: Sequence[Mapping[str, Any]]) -> None:
        self._metrics.append(json.dumps({"step": step, **metrics}))
        self._samples += [json.dumps({"step": step, **sample}) for sample in samples]
        for name, value in metrics.items():
            self._board.add_scalar(name, value, step)
        if self._wandb:
            self._wandb.log(dict(metrics), step=step)
        self._shown |= {name: metrics[name] for name in _SHOWN if name in metrics}
        self._bar.set_postfix(self._shown, refresh=False)
        self._bar.update(step - self._bar.n)
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def flush(self) -> None:
        """Rewrite the files whole, since a bucket can't append."""
        for path, lines in zip(self._paths, (self._metrics, self._samples), strict=True):
            if lines:
                write_text(path, "".join(f"{line}\n" for line in lines))
        self._written = time.monotonic()

    def close(self) -> None:
        self._bar.close()
        self._board.close()
        if self._wandb:
            self._wandb.finish()
        with contextlib.suppress(OSError):  # a full disk has been reported already
            self.flush()


def _step_of(line: str) -> float:
    """A damaged line counts as later than every step, so that it is dropped."""
    try:
        return float(json.loads(line)["step"])
    except (ValueError, TypeError, KeyError):
        return math.inf


def _start_wandb(settings: WandbSettings, folder: epath.Path, recipe: dict[str, Any]) -> Any:
    """Start a W&B run. It gets the recipe and the metrics, and never the text of a query or document."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    try:
        import wandb
    except ImportError:
        raise RecipeError("train.wandb needs an extra: pip install 'sumrank-jax[wandb]'") from None
    names = {"group": folder.parent.name, "job_type": folder.name, "name": f"{folder.parent.name}/{folder.name}"}
    try:
        return wandb.init(
            **settings.model_dump(),
            **names,
            config=recipe,
            dir=None if "://" in str(folder) else str(folder),
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True),
        )
    except wandb.Error as error:
        raise RecipeError(f"train.wandb: {error}") from None
