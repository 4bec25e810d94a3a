"""Stage 1: cross-entropy on the teacher's summaries."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath
from pydantic import PositiveFloat

from sumrank_jax.data.stored import Stored
from sumrank_jax.model.packing import Family
from sumrank_jax.summarize.refusal import is_refusal
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.loop import LoopSettings, Report, Stage, Step, Turn, train
from sumrank_jax.training.losses import CrossEntropy, Loss, OwnLossSettings
from sumrank_jax.training.policy import PolicySettings, start_from
from sumrank_jax.training.prompting import Prompter
from sumrank_jax.training.rollouts import constrained, weights_of
from sumrank_jax.training.teach import Lesson
from sumrank_jax.training.trainer import Trainer


class SftSettings(LoopSettings):
    # None of these is in the paper. They help a small model to learn when to refuse, from little data.
    first_token_weight: PositiveFloat = 1.0  # the first token decides whether to refuse, and where a copy starts
    paired: bool = False  # a batch holds whole queries, and only those with both a summary and a refusal
    from_ranker: bool = False  # start from the weights of the `ranker` stage
    vary: bool = False  # augment the data: restyle queries and text, and insert distractors
    loss: OwnLossSettings | None = None


def sft(
    folder: epath.Path,
    settings: SftSettings,
    policy: PolicySettings,
    start: epath.Path | None,
    lessons: Stored[Lesson],
    metadata: dict[str, Any],
    dev: Dev | None,
    seed: int,
) -> None:
    """Fine-tune the model that an earlier stage left in `start`, or else the policy's named model."""
    prompter, loss = Prompter.of(policy), settings.loss.build() if settings.loss else CrossEntropy()
    groups = _by_query(lessons) if settings.paired else [[index] for index in range(len(lessons))]

    def lesson(index: int, epoch: int) -> Lesson:
        stored, generator = lessons[index], random.Random(f"{seed} {epoch} {index}")
        if not settings.vary:
            return stored
        return Lesson(*prompter.vary(stored.query, stored.document, stored.summary, generator))

    def begin(trainer: Trainer) -> Step:
        def step(turn: Turn) -> Report:
            chosen = [lesson(i, turn.epoch) for group in turn.indices for i in groups[group]]
            examples = [example(each, prompter) for each in chosen]
            return Report(imitate(trainer, examples, settings.first_token_weight, loss))

        return step

    inputs = {"data": lessons.fingerprint, **policy.inputs()}
    stage = Stage(folder, settings, len(groups), seed, inputs, begin, dev.of_summarizer(policy) if dev else None)
    train(stage, lambda: start_from(policy.load(seed, start), policy.metadata() | metadata))


def _by_query(lessons: Sequence[Lesson]) -> list[list[int]]:
    """Group the lessons by query. Within a group only the document differs, so only it can explain a refusal."""
    refused: dict[str, dict[int, bool]] = defaultdict(dict)
    for index, lesson in enumerate(lessons):
        refused[lesson.query][index] = is_refusal(lesson.summary)
    return [list(group) for group in refused.values() if len(set(group.values())) == 2]


def example(lesson: Lesson, prompter: Prompter) -> Family:
    task = prompter.task(lesson.query, lesson.document)
    return constrained(task.request, [task.answer(lesson.summary)])


def imitate(
    trainer: Trainer, examples: Sequence[Family], first_token_weight: float = 1.0, loss: Loss | None = None
) -> dict[str, float]:
    """One SFT update. Each example is a prompt with one continuation."""
    weights = weights_of(examples, "token")
    for [weight] in weights:
        weight[np.flatnonzero(weight)[:1]] *= first_token_weight
    return trainer.update(loss or CrossEntropy(), examples, weight=weights)
