"""Stage 1: cross-entropy on the teacher's summaries."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from etils import epath
from pydantic import PositiveFloat

from sumrank_jax.data.records import Document
from sumrank_jax.data.stored import Stored
from sumrank_jax.model.packing import Family
from sumrank_jax.summarize.prompt import Prompt
from sumrank_jax.summarize.refusal import is_refusal
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.loop import LoopSettings, Report, Stage, Step, Turn, train
from sumrank_jax.training.losses import CrossEntropy, token_weights
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.teach import Lesson
from sumrank_jax.training.trainer import Trainer


class SftSettings(LoopSettings):
    # None of these is in the paper. They let a small model learn from little data when to refuse.
    first_token_weight: PositiveFloat = 1.0  # the first token decides whether to refuse, and where a copy starts
    paired: bool = False  # a batch holds whole queries, and only those with both a summary and a refusal
    from_ranker: bool = False  # start from the weights of the `ranker` stage


def sft(
    output: epath.Path,
    settings: SftSettings,
    policy: PolicySettings,
    lessons: Stored[Lesson],
    dev: Dev | None,
    seed: int,
) -> None:
    reader = policy.reader()
    groups = _by_query(lessons) if settings.paired else [[index] for index in range(len(lessons))]

    def begin(trainer: Trainer) -> Step:
        def step(turn: Turn) -> Report:
            examples = [example(lessons[i], reader, policy) for group in turn.indices for i in groups[group]]
            return Report(imitate(trainer, examples, settings.first_token_weight))

        return step

    inputs = {"data": lessons.fingerprint, "prompt": policy.reading_fingerprint(), "max_tokens": policy.max_tokens}
    inputs["dev"] = dev.fingerprint if dev else None
    score = functools.partial(dev.of_summarizer, policy) if dev else None
    stage = Stage(output / "sft", settings, len(groups), seed, inputs, policy.metadata(), begin, score)
    train(stage, lambda: policy.load(seed, output / "ranker" if settings.from_ranker else None))


def _by_query(lessons: Sequence[Lesson]) -> list[list[int]]:
    """Side by side in a batch, a query's lessons leave its documents as the only thing that explains a refusal."""
    refused: dict[str, dict[int, bool]] = defaultdict(dict)
    for index, lesson in enumerate(lessons):
        refused[lesson.query][index] = is_refusal(lesson.summary)
    return [list(group) for group in refused.values() if len(set(group.values())) == 2]


def example(lesson: Lesson, reader: Prompt, policy: PolicySettings) -> Family:
    """The summary and its stop token follow the prompt. A summary that is cut doesn't teach stopping there."""
    [prompt] = reader.encode([(lesson.query, Document("", lesson.document))])
    summary = [*policy.tokenizer.encode(lesson.summary), policy.tokenizer.eos_id]
    return Family(prompt, [summary[: policy.max_tokens]])


def imitate(trainer: Trainer, examples: Sequence[Family], first_token_weight: float = 1.0) -> dict[str, float]:
    """One update towards each prompt's one continuation."""
    weights = token_weights([len(example.continuations[0]) for example in examples], "token")
    for weight in weights:
        weight[0] *= first_token_weight
    return trainer.update(CrossEntropy(), examples, weight=[[weight] for weight in weights])
