"""Stage 2: for each query, a shuffled list of positives and negatives, with a background summary of each."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from etils import epath
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.stored import Stored
from sumrank_jax.summarize.base import Summarizer
from sumrank_jax.summarize.settings import SummarizerSettings
from sumrank_jax.training.datasets import PAIRS_AT_ONCE, Cache, Summaries, ensure_dataset, in_batches
from sumrank_jax.training.policy import PolicySettings
from sumrank_jax.training.prompting import Prompter
from sumrank_jax.training.queries import Queries, Query


class ListSettings(Settings):
    queries: PositiveInt = 2500
    size: int = Field(10, ge=2)  # N
    injected: PositiveInt = 1  # k: if the top N has no positive, or no negative, its last k are replaced by some
    background: SummarizerSettings | None = None  # by default, the policy as it is before GRPO
    temperature: NonNegativeFloat = 1.0  # of the policy, when it writes the background

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.injected >= self.size:
            raise ValueError("injected must be less than size")
        return self


@dataclass(frozen=True)
class RankedList:
    query: str
    documents: tuple[str, ...]  # the excerpt of each that the policy reads
    grades: tuple[int, ...]
    background: tuple[str, ...]


def choose_documents(query: Query, size: int, injected: int, generator: random.Random) -> list[str]:
    """The top `size` candidates, shuffled, with a positive and a negative among them. Empty if there can't be both."""
    top = list(query.candidates[:size])
    for kind in (query.positives, query.negatives):
        if set(kind).isdisjoint(top):
            added = generator.sample(kind, min(injected, len(kind)))
            top = top[: size - len(added)] + added
    generator.shuffle(top)
    return top if len({query.grade(id) >= 1 for id in top}) == 2 else []


def make_lists(
    folder: epath.Path,
    settings: ListSettings,
    policy: PolicySettings,
    queries: Queries,
    writer: Summarizer,
    cache: Cache,
    seed: int,
) -> Stored[RankedList]:
    """`writer` writes the background summaries."""
    prompter = Prompter.of(policy)
    # Only excerpts carry the shortlist's evidence.
    from_excerpts = policy.shortlist is not None and settings.background is None

    def make() -> list[RankedList]:
        summaries = Summaries(
            cache.store(settings.background or type(writer)), writer, host_local=settings.background is not None
        )

        def build(batch: Sequence[Query]) -> list[RankedList]:
            generators = (random.Random(f"{seed} {query.id}") for query in batch)
            chosen = [
                (query, query.documents(ids))
                for query, generator in zip(batch, generators, strict=True)
                if (ids := choose_documents(query, settings.size, settings.injected, generator))
            ]
            pairs = [(query.text, document) for query, documents in chosen for document in documents]
            excerpts = iter(prompter.excerpts(pairs, cache))
            read = [(query, {document: next(excerpts) for document in documents}) for query, documents in chosen]
            read = [(query, own) for query, own in read if all(query.is_shown(d.id, text) for d, text in own.items())]
            pairs = [
                (query.text, prompter.document(excerpt) if from_excerpts else document)
                for query, own in read
                for document, excerpt in own.items()
            ]
            texts = iter(summaries(pairs))
            return [
                RankedList(
                    query.text,
                    tuple(own.values()),
                    tuple(query.grade(document.id) for document in own),
                    tuple(next(texts) for _ in own),
                )
                for query, own in read
            ]

        return in_batches(
            "making lists", queries.draw(settings.queries, "lists"), PAIRS_AT_ONCE // settings.size, build
        )

    own = settings.model_dump(exclude={"background"})
    made_by = fingerprint(own, writer.fingerprint, prompter.fingerprint, queries.fingerprint, seed)
    return ensure_dataset(folder, RankedList, made_by, make)


def refreshed(
    folder: epath.Path, lists: Sequence[RankedList], prompter: Prompter, writer: Summarizer, made_by: str
) -> Stored[RankedList]:
    """The same lists with new background summaries."""

    def rewrite(batch: Sequence[RankedList]) -> list[RankedList]:
        texts = iter(
            writer.summarize([(each.query, prompter.document(text)) for each in batch for text in each.documents])
        )
        return [replace(each, background=tuple(next(texts).text for _ in each.documents)) for each in batch]

    size = PAIRS_AT_ONCE // len(lists[0].documents)
    return ensure_dataset(folder, RankedList, made_by, lambda: in_batches("refreshing", lists, size, rewrite))
