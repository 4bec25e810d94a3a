"""The one training loop: steps, dev scores, checkpoints, and stopping and resuming."""

import functools
import logging
import math
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import grain
from etils import epath
from pydantic import PositiveFloat, PositiveInt

from sumrank_jax.core.errors import BackendError, InputError, TrainingError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model.checkpoint import latest_checkpoint
from sumrank_jax.training import hosts
from sumrank_jax.training.checkpoints import Checkpoints, Progress, read_progress, restore
from sumrank_jax.training.monitor import Monitor, WandbSettings
from sumrank_jax.training.trainer import State, StepSettings


class LoopSettings(StepSettings):
    epochs: PositiveInt = 1
    max_steps: PositiveInt | None = None  # in place of epochs
    batch_size: PositiveInt = 32  # records in a step
    # These may change when a run resumes, as may the mesh, micro_batch_tokens and remat.
    save_minutes: PositiveFloat = 15
    dev_every: PositiveInt = 100  # steps
    wandb: WandbSettings | None = None

    def recipe(self, defaults: bool = True) -> dict[str, Any]:
        """The settings that decide the result."""
        free = {"micro_batch_tokens", "remat", "save_minutes", "dev_every", "wandb", "ranker", "patience"}
        return self.model_dump(mode="json", exclude=free, exclude_defaults=not defaults)


class Report(NamedTuple):
    metrics: dict[str, float]
    samples: Sequence[Mapping[str, Any]] = ()


def means(**columns: Sequence[float]) -> dict[str, float]:
    """The mean of each column that isn't empty."""
    return {name: statistics.fmean(column) for name, column in columns.items() if column}


@dataclass(frozen=True)
class Turn:
    """What one step works on."""

    step: int  # from 0
    steps: int
    epoch: int
    indices: Sequence[int]  # into the stage's records


type Step = Callable[[Turn], Report]


class Learner(Protocol):
    """A model in training, of any architecture."""

    state: State
    tokens: int  # trained on so far by this process


@dataclass(frozen=True)
class Start[L: Learner]:
    """The model before its first step."""

    fingerprint: str
    descriptions: Mapping[str, str]  # the trained model's files other than its weights, including sumrank.json
    learner: Callable[[StepSettings, int], L]  # given the number of updates


@dataclass(frozen=True)
class DevScore[L: Learner]:
    score: Callable[[L], Report]
    fingerprint: str  # recorded in checkpoints, since scores of different dev settings can't be compared
    metric: str = "dev_ndcg"  # the checkpoint where this is highest is the best


@dataclass(frozen=True)
class Stage[L: Learner]:
    folder: epath.Path
    settings: LoopSettings
    records: int
    seed: int
    inputs: Mapping[str, Any]  # fingerprints of the data and of all else that decides the result
    begin: Callable[[L], Step]  # called with the initial weights, even when resuming
    dev: DevScore[L] | None
    updates_per_step: int = 1

    @property
    def steps(self) -> int:
        return self.settings.max_steps or self.settings.epochs * self.steps_per_epoch

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.records / self.settings.batch_size)

    def turn(self, step: int) -> Turn:
        epoch, position = divmod(step, self.steps_per_epoch)
        order = grain.MapDataset.range(self.records).shuffle(int(fingerprint(self.seed, epoch)[:7], 16))
        size = self.settings.batch_size
        places = range(position * size, min((position + 1) * size, self.records))
        return Turn(step, self.steps, epoch, [order[place] for place in places])


def train[L: Learner](stage: Stage[L], load: Callable[[], Start[L]]) -> None:
    """Run whatever is left of `stage`, on the model that `load` gives."""
    if not stage.records:
        raise InputError(f"{stage.folder} has no records to train on")
    start = load()
    recipe = {**stage.settings.recipe(), **stage.inputs, "seed": stage.seed, "model": start.fingerprint}
    recipe["dev_score"] = stage.dev and stage.dev.fingerprint
    progress = Progress(stage.steps, recipe)
    if checkpoint := latest_checkpoint(stage.folder):
        progress = read_progress(checkpoint, recipe, stage.settings.recipe(defaults=False))
    if progress.step < progress.steps:
        texts, learner = start.descriptions, start.learner(stage.settings, progress.steps * stage.updates_per_step)
        del start  # the learner has its own copy
        step = stage.begin(learner)
        if checkpoint:
            learner.state = restore(checkpoint, learner.state)
        with ExitStack() as stack:
            stack.enter_context(_stop_signals())
            checkpoints = stack.enter_context(closing(Checkpoints(stage.folder, texts)))
            monitor, done = None, progress.step if checkpoint else None
            if hosts.is_leader():
                monitor = Monitor(stage.folder, done, progress.steps, recipe, stage.settings.wandb)
                stack.enter_context(closing(monitor))
            _Run(stage, learner, step, progress, checkpoints, monitor).until_done()
    if progress.best and progress.best["step"] == 0:
        logging.getLogger(__name__).warning(
            f"{stage.folder}: training only lowered the dev score, so its best model is the one that it started from"
        )


@dataclass
class _Run[L: Learner]:
    stage: Stage[L]
    learner: L
    step: Step
    progress: Progress
    checkpoints: Checkpoints
    monitor: Monitor | None

    def until_done(self) -> None:
        if self.stage.dev and self.checkpoints.last is None:  # step 0 can be the best checkpoint, if training does harm
            self._save(self._record(Report({}), self.stage.dev))
        saved_at = time.monotonic()
        while self.progress.step < self.progress.steps:
            try:
                dev = self._advance()
            except BackendError as error:  # raised only between updates, so the state is safe to save
                raise self._stop(str(error)) from None
            except TrainingError as error:
                kept = (
                    "there is no checkpoint yet" if (last := self.checkpoints.last) is None else f"step {last} is saved"
                )
                raise TrainingError(
                    f"{self.stage.folder}: at step {self.progress.step + 1}, {error} ({kept})"
                ) from None
            due = time.monotonic() - saved_at > 60 * self.stage.settings.save_minutes
            stop, due = map(any, zip(*hosts.on_each(functools.partial(self._poll, due)), strict=True))
            # The last step isn't saved if its dev evaluation fails, so save the step before it too.
            ending = self.progress.steps - self.progress.step <= (self.stage.dev is not None)
            if due or ending or dev is not None:
                self._save(dev)
                saved_at = time.monotonic()
            if stop:
                raise self._stop("it was told to stop")

    def _advance(self) -> float | None:
        """Take one step. Returns the dev score, if one is due."""
        progress, started, tokens = self.progress, time.monotonic(), self.learner.tokens
        report = self.step(self.stage.turn(progress.step))
        report.metrics["tokens_per_second"] = (self.learner.tokens - tokens) / (time.monotonic() - started)
        progress.step += 1
        due = progress.step % self.stage.settings.dev_every == 0 or progress.step == progress.steps
        return self._record(report, self.stage.dev if due else None)

    def _record(self, report: Report, dev: DevScore[L] | None) -> float | None:
        """Record the step's report. With `dev`, also evaluate the model and return its score."""
        (metrics, samples), progress = report, self.progress
        try:
            if dev is None:
                return None
            scored = dev.score(self.learner)
            metrics, samples = metrics | scored.metrics, [*samples, *scored.samples]
            if progress.best is None or metrics[dev.metric] >= progress.best["score"]:
                progress.best = {"step": progress.step, "score": metrics[dev.metric]}
            return metrics[dev.metric]
        finally:
            hosts.on_leader(lambda: self.monitor.record(progress.step, metrics, samples) if self.monitor else None)

    def _poll(self, due: bool) -> tuple[bool, bool]:
        self.checkpoints.check()
        return hosts.STOPPING.is_set(), due

    def _save(self, dev: float | None = None) -> None:
        hosts.on_leader(lambda: self.monitor.flush() if self.monitor else None)
        self.checkpoints.save(self.learner.state, self.progress, dev)

    def _stop(self, cause: str) -> TrainingError:
        if self.progress.step not in (self.checkpoints.last, self.progress.steps):
            self._save()
        return TrainingError(
            f"{self.stage.folder}: {cause}. Step {self.checkpoints.last or 0} is saved: the same command resumes"
        )


@contextmanager
def _stop_signals() -> Iterator[None]:
    """SIGTERM and Ctrl-C ask for a stop at the step's end. A second Ctrl-C stops at once."""
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()

    def ask(number: int, _: Any) -> None:
        hosts.STOPPING.set()
        if number == signal.SIGINT:
            signal.signal(number, usual[number])

    usual = {int(number): signal.signal(number, ask) for number in numbers}
    try:
        yield
    finally:
        hosts.STOPPING.clear()
        for number, handler in usual.items():
            signal.signal(number, handler)
