"""Stage 1: cross-entropy on the teacher's summaries."""

import functools
from collections.abc import Sequence

from etils import epath

from sumrank_jax.data.records import Document
from sumrank_jax.data.stored import Stored
from sumrank_jax.model.packing import Family
from sumrank_jax.summarize.prompt import Prompt
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.loop import LoopSettings, Report, Stage, Step, train
from sumrank_jax.training.losses import CrossEntropy, token_weights
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.teach import Lesson
from sumrank_jax.training.trainer import Trainer


def sft(
    output: epath.Path,
    settings: LoopSettings,
    policy: PolicySettings,
    lessons: Stored[Lesson],
    dev: Dev | None,
    seed: int,
) -> None:
    reader = policy.reader()

    def begin(trainer: Trainer) -> Step:
        return lambda turn: Report(imitate(trainer, [example(lessons[i], reader, policy) for i in turn.indices]))

    inputs = {"data": lessons.fingerprint, "prompt": policy.reading_fingerprint(), "max_tokens": policy.max_tokens}
    inputs["dev"] = dev.fingerprint if dev else None
    score = functools.partial(dev.of_summarizer, policy) if dev else None
    stage = Stage(output / "sft", settings, len(lessons), seed, inputs, policy.metadata(), begin, score)
    train(stage, lambda: policy.load(seed))


def example(lesson: Lesson, reader: Prompt, policy: PolicySettings) -> Family:
    """The summary and its stop token follow the prompt. A summary that is cut doesn't teach stopping there."""
    [prompt] = reader.encode([(lesson.query, Document("", lesson.document))])
    summary = [*policy.tokenizer.encode(lesson.summary), policy.tokenizer.eos_id]
    return Family(prompt, [summary[: policy.max_tokens]])


def imitate(trainer: Trainer, examples: Sequence[Family]) -> dict[str, float]:
    """One update towards each prompt's one continuation."""
    weights = token_weights([len(example.continuations[0]) for example in examples], "token")
    return trainer.update(CrossEntropy(), examples, weight=[[weight] for weight in weights])
