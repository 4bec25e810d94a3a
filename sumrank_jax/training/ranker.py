"""Distil labels, or any ranker's orders, into a small listwise LLM."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from etils import epath
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.stored import Stored
from sumrank_jax.generation.engine import Engine
from sumrank_jax.model.config import DecoderConfig
from sumrank_jax.model.packing import Family
from sumrank_jax.rank.listwise import ListwiseOptions, ListwiseRanker
from sumrank_jax.rank.listwise_prompt import ListwisePrompt, ListwisePromptSettings
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.rank.simple import InputOrder
from sumrank_jax.summarize.settings import SummarizerSettings
from sumrank_jax.training.datasets import PAIRS_AT_ONCE, Cache, Summaries, ensure_dataset, in_batches
from sumrank_jax.training.dev import Dev
from sumrank_jax.training.judge import Judge, Patience
from sumrank_jax.training.lists import choose_documents
from sumrank_jax.training.loop import LoopSettings, Report, Stage, Step, Turn, train
from sumrank_jax.training.losses import CrossEntropy
from sumrank_jax.training.policy import TrainableSettings, start_from
from sumrank_jax.training.queries import Queries, Query
from sumrank_jax.training.trainer import Trainer
from sumrank_jax.training.variations import restyled, varied


class OrderSettings(Settings):
    summarizer: SummarizerSettings  # writes the passages
    teacher: RankerSettings = InputOrder()  # orders them; by default, as the first stage did
    labels_first: bool = True  # a higher grade comes first, whatever the teacher says
    queries: PositiveInt = 10_000
    min_size: int = Field(2, ge=2)
    max_size: int = Field(20, ge=2)  # sizes are log-uniform, since short lists teach more for their cost

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_size > self.max_size:
            raise ValueError("min_size is above max_size")
        return self


class DistillationSettings(OrderSettings):
    model: TrainableSettings
    prompt: ListwisePromptSettings = ListwisePromptSettings()
    discount: NonNegativeFloat = 1.0  # the loss on an answer's k-th identifier is multiplied by k ** -discount
    vary: bool = False  # augment the data: restyle queries and text
    sft: LoopSettings = LoopSettings()

    def orders(self) -> OrderSettings:
        return OrderSettings(**{key: getattr(self, key) for key in OrderSettings.model_fields})

    def reading(self) -> dict[str, Any]:
        """The options of the `listwise` ranker that are saved with the trained model."""
        return {"prompt": self.prompt.model_dump(mode="json")}


@dataclass(frozen=True)
class Ordered:
    query: str
    passages: tuple[str, ...]  # best first


def train_ranker(
    folder: epath.Path,
    settings: DistillationSettings,
    orders: Stored[Ordered],
    metadata: dict[str, Any],
    dev: Dev | None,
    seed: int,
) -> None:
    tokenizer = settings.model.tokenizer
    prompt = ListwisePrompt(
        settings.prompt, tokenizer, DecoderConfig.read(tokenizer.folder).context_length, settings.max_size
    )

    def begin(trainer: Trainer) -> Step:
        def step(turn: Turn) -> Report:
            families, weights = zip(*(example(index, turn.epoch) for index in turn.indices), strict=True)
            return Report(trainer.update(CrossEntropy(), families, weight=[[w / len(weights)] for w in weights]))

        return step

    def example(index: int, epoch: int) -> tuple[Family, np.ndarray]:
        """The passages are reshuffled in each epoch, so that their positions carry no signal."""
        ordered, generator = orders[index], random.Random(f"{seed} {epoch} {index}")
        shown = generator.sample(range(len(ordered.passages)), len(ordered.passages))
        if settings.vary:
            passages = (" ".join(restyled([passage], generator)) for passage in ordered.passages)
            ordered = Ordered(varied(ordered.query, generator), tuple(passages))
        order = np.argsort(shown).tolist()
        answer = [*prompt.answer(order), tokenizer.eos_id]
        ranks = 1 + np.searchsorted(
            [len(prompt.answer(order[:k])) for k in range(1, len(order))], range(len(answer)), "right"
        )
        family = Family(prompt.encode(ordered.query, [ordered.passages[i] for i in shown]), [answer])
        return family, ranks**-settings.discount

    def ranker(trainer: Trainer) -> ListwiseRanker:
        options = ListwiseOptions(mode="constrained", window=settings.max_size, prompt=settings.prompt)
        return ListwiseRanker(Engine(trainer.snapshot(), settings.model), options)

    inputs = {"data": orders.fingerprint, "prompt": fingerprint(settings.reading()), "discount": settings.discount}
    inputs |= {"vary": True} if settings.vary else {}
    score = dev.of_ranker(settings.summarizer.build(), ranker) if dev else None
    stage = Stage(folder, settings.sft, len(orders), seed, inputs, begin, score)
    train(stage, lambda: start_from(settings.model.load(seed), settings.reading() | metadata))


def make_orders(
    folder: epath.Path, settings: OrderSettings, queries: Queries, cache: Cache, seed: int
) -> Stored[Ordered]:
    summarizer = settings.summarizer.build()
    teacher = Judge(settings.teacher.build(), Patience())

    def choose(query: Query) -> list[str]:
        """The documents of the query's list, in the first stage's order."""
        generator = random.Random(f"{seed} {query.id}")
        size = int(settings.min_size * ((settings.max_size + 1) / settings.min_size) ** generator.random())
        places = {id: place for place, id in enumerate(query.candidates)}
        return sorted(choose_documents(query, size, 1, generator), key=lambda id: places.get(id, len(places)))

    def make() -> list[Ordered]:
        summaries = Summaries(cache.store(settings.summarizer), summarizer)

        def order(batch: Sequence[Query]) -> list[Ordered]:
            chosen = [(query, ids) for query in batch if (ids := choose(query))]
            texts = iter(summaries([(query.text, doc) for query, ids in chosen for doc in query.documents(ids)]))
            lists = [(query.text, [next(texts) for _ in ids]) for query, ids in chosen]
            made = []
            for (query, ids), (_, passages), taught in zip(chosen, lists, teacher.rank(lists), strict=True):
                grades = [query.grade(id) * settings.labels_first for id in ids]
                best = sorted(taught.indices, key=grades.__getitem__, reverse=True)
                if all(query.is_shown(id, passage) for id, passage in zip(ids, passages, strict=True)):
                    made.append(Ordered(query.text, tuple(passages[i] for i in best)))
            return made

        return in_batches("ordering", queries.draw(settings.queries, "ranker"), PAIRS_AT_ONCE // 8, order)

    own = settings.model_dump(include={"labels_first", "queries", "min_size", "max_size"})
    made_by = fingerprint(own, summarizer.fingerprint, teacher.fingerprint, queries.fingerprint, seed)
    return ensure_dataset(folder, Ordered, made_by, make)
