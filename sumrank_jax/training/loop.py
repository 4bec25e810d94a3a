"""The one training loop: steps, dev scores, checkpoints, and stopping and resuming."""

import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import grain
from etils import epath
from pydantic import PositiveFloat, PositiveInt

from sumrank_jax.core.errors import BackendError, InputError, TrainingError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.model.checkpoint import latest_checkpoint
from sumrank_jax.model.loading import Model
from sumrank_jax.training import hosts
from sumrank_jax.training.checkpoints import Checkpoints, Progress, read_progress, restore
from sumrank_jax.training.monitor import Monitor
from sumrank_jax.training.policy import descriptions
from sumrank_jax.training.trainer import StepSettings, Trainer


class LoopSettings(StepSettings):
    epochs: PositiveInt = 1
    batch_size: PositiveInt = 32  # records in a step
    # These may change when a run resumes, as may the mesh, micro_batch_tokens and remat.
    save_minutes: PositiveFloat = 15
    dev_every: PositiveInt = 100  # steps

    def recipe(self) -> dict[str, Any]:
        """The settings that decide the result."""
        free = {"micro_batch_tokens", "remat", "save_minutes", "dev_every", "ranker", "patience"}
        return self.model_dump(mode="json", exclude=free)


class Report(NamedTuple):
    metrics: dict[str, float]
    samples: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True)
class Turn:
    """What one step works on."""

    step: int  # from 0
    epoch: int
    indices: Sequence[int]  # into the stage's records


type Step = Callable[[Turn], Report]


@dataclass(frozen=True)
class Stage:
    folder: epath.Path
    settings: LoopSettings
    records: int
    seed: int
    inputs: Mapping[str, Any]  # fingerprints of the data and of all else that decides the result
    metadata: dict[str, Any]  # what the trained model carries with it
    begin: Callable[[Trainer], Step]  # sees the weights as they were before the first step, on resuming too
    dev: Callable[[Model], Report] | None  # its "dev_ndcg" picks the best checkpoint
    updates_per_step: int = 1

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.records / self.settings.batch_size)

    def turn(self, step: int) -> Turn:
        epoch, position = divmod(step, self.steps_per_epoch)
        order = grain.MapDataset.range(self.records).shuffle(int(fingerprint(self.seed, epoch)[:7], 16))
        size = self.settings.batch_size
        return Turn(step, epoch, [order[i] for i in range(position * size, min((position + 1) * size, self.records))])


def train(stage: Stage, load: Callable[[], Model]) -> None:
    """Run whatever is left of `stage`, on the model that `load` gives."""
    if not stage.records:
        raise InputError(f"{stage.folder} has no records to train on")
    model = load()
    recipe = {**stage.settings.recipe(), **stage.inputs, "seed": stage.seed, "model": model.fingerprint}
    progress = Progress(stage.settings.epochs * stage.steps_per_epoch, recipe)
    if checkpoint := latest_checkpoint(stage.folder):
        progress = read_progress(checkpoint, recipe)
    if progress.step == progress.steps:
        return
    texts = descriptions(model, stage.metadata)
    trainer = Trainer(model, stage.settings, progress.steps * stage.updates_per_step)
    del model  # the trainer has its own copy
    step = stage.begin(trainer)
    if checkpoint:
        trainer.state = restore(checkpoint, trainer.state)
    with ExitStack() as stack:
        stack.enter_context(_stop_signals())
        checkpoints = stack.enter_context(closing(Checkpoints(stage.folder, texts)))
        monitor = None
        if hosts.is_leader():
            monitor = stack.enter_context(closing(Monitor(stage.folder, progress.step, progress.steps)))
        _Run(stage, trainer, step, progress, checkpoints, monitor).until_done()


@dataclass
class _Run:
    stage: Stage
    trainer: Trainer
    step: Step
    progress: Progress
    checkpoints: Checkpoints
    monitor: Monitor | None

    def until_done(self) -> None:
        saved_at = time.monotonic()
        while self.progress.step < self.progress.steps:
            try:
                dev = self._advance()
            except BackendError as error:  # it comes between updates, so the state is whole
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
            # A last step whose dev score fails isn't saved, so the one before it is.
            ending = self.progress.steps - self.progress.step <= (self.stage.dev is not None)
            if due or ending or dev is not None:
                self._save(dev)
                saved_at = time.monotonic()
            if stop:
                raise self._stop("it was told to stop")

    def _advance(self) -> float | None:
        """One step, and its dev score if that is due."""
        progress, started, tokens = self.progress, time.monotonic(), self.trainer.tokens
        metrics, samples = self.step(self.stage.turn(progress.step))
        metrics["tokens_per_second"] = (self.trainer.tokens - tokens) / (time.monotonic() - started)
        progress.step += 1
        try:
            if self.stage.dev and (
                progress.step % self.stage.settings.dev_every == 0 or progress.step == progress.steps
            ):
                report = self.stage.dev(self.trainer.snapshot())
                metrics, samples = metrics | report.metrics, [*samples, *report.samples]
                if progress.best is None or metrics["dev_ndcg"] >= progress.best["score"]:
                    progress.best = {"step": progress.step, "score": metrics["dev_ndcg"]}
        finally:
            hosts.on_leader(lambda: self.monitor.record(progress.step, metrics, samples) if self.monitor else None)
        return metrics.get("dev_ndcg")

    def _poll(self, due: bool) -> tuple[bool, bool]:
        self.checkpoints.check()
        return hosts.STOPPING.is_set(), due

    def _save(self, dev: float | None = None) -> None:
        hosts.on_leader(lambda: self.monitor.flush() if self.monitor else None)
        self.checkpoints.save(self.trainer.state, self.progress, dev)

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
