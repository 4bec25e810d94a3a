"""Put one query at a time through a pipeline, and store what came of it and what it cost."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from etils import epath

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.core.store import DiskStore, MemoryStore, Store
from sumrank_jax.data.records import Document
from sumrank_jax.experiments.meter import Meter, Usage
from sumrank_jax.experiments.trees import without
from sumrank_jax.pipeline import PipelineSettings, SumRank
from sumrank_jax.pipeline.shortlist import Shortlist
from sumrank_jax.rank.base import Order, Passages
from sumrank_jax.summarize.base import Pair, Summary
from sumrank_jax.summarize.extractive import WholeDocument

type Trial = Literal["first", "repeat", "shuffled"]

TOP = 10  # a move counts if it starts or ends within these ranks
_SHOWN_CHARACTERS = 700
_WHEREABOUTS = {"name", "adapter", "addresses", "key_variable", "timeout", "retries"}


@dataclass(frozen=True)
class Outcome:
    order: tuple[int, ...]  # positions in the first stage's list, best first
    moved: dict[int, str]  # by position, the summaries of the documents that moved
    summarizing: Usage
    ranking: Usage
    refused: int
    cut: int
    answers: int
    repaired: int
    unusable: int


class Trials:
    def __init__(self, settings: PipelineSettings, work: epath.Path) -> None:
        self.settings = settings
        # Whole documents aren't worth a second copy.
        folder = None if isinstance(settings.summarizer, WholeDocument) else work / "summaries"
        self.summarizer, self.ranker = _StoredSummarizer(settings.summarizer, folder), _TimedRanker(settings.ranker)
        self._first = settings.shortlist and _TimedRanker(settings.shortlist.ranker)
        shortlist = Shortlist(self._first, settings.shortlist) if self._first and settings.shortlist else None
        rules = settings.skip_refusals, settings.max_unusable
        self._pipeline = SumRank(self.summarizer, self.ranker, None, *rules, shortlist)
        key = fingerprint(
            self._pipeline.fingerprint, self.summarizer.key, self.ranker.key, self._first and self._first.key
        )
        self._outcomes = DiskStore(work / "rankings" / key, Outcome)

    def outcome(self, query: str, documents: Sequence[Document], trial: Trial = "first") -> Outcome:
        """A repeat makes its summaries again. A shuffled list has the first trial's."""
        key = fingerprint(trial, query, [(document.title, document.text) for document in documents])
        return self._outcomes.compute([key], str, lambda _: [self._run(query, documents, trial)])[0]

    def _run(self, query: str, documents: Sequence[Document], trial: Trial) -> Outcome:
        shown, generator = list(range(len(documents))), random.Random(query)
        while trial == "shuffled" and len(shown) > 1 and shown == sorted(shown):
            generator.shuffle(shown)
        self.summarizer.repeating = trial == "repeat"
        [ranking] = self._pipeline.rank_many([(query, [documents[position] for position in shown])])
        order = tuple(shown[hit.index] for hit in ranking)
        moved = {
            position: hit.summary[:_SHOWN_CHARACTERS] + "\u2026" * (len(hit.summary) > _SHOWN_CHARACTERS)
            for rank, (position, hit) in enumerate(zip(order, ranking, strict=True))
            if trial == "first" and rank != position and min(rank, position) < TOP
        }
        counts = ranking.refusals, sum(hit.cut for hit in ranking), ranking.answers, ranking.repaired, ranking.unusable
        ranking_usage = self.ranker.usage + self._first.usage if self._first else self.ranker.usage
        return Outcome(order, moved, self.summarizer.usage, ranking_usage, *counts)


class _Metered:
    usage: Usage  # of the last call

    def __init__(self, settings: Settings) -> None:
        self._meter = Meter(settings)
        self.fingerprint: str = self._meter.part.fingerprint
        # Times are stored too, so the settings that decide only the speed count. A model's folder or server may move.
        self.key = fingerprint(self.fingerprint, without(settings, _WHEREABOUTS))


class _TimedRanker(_Metered):
    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        orders, self.usage = self._meter.measure(lambda: self._meter.part.rank(lists))
        return orders


@dataclass(frozen=True)
class _Summaries:
    by_pair: dict[str, Summary]
    usage: Usage


class _StoredSummarizer(_Metered):
    """Summarizes a list once for all rankers. The list is the unit, since a batch's time can't be divided."""

    def __init__(self, settings: Settings, folder: epath.Path | None) -> None:
        super().__init__(settings)
        self._folder, self.repeating = folder, False

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        names = [fingerprint(query, document.title, document.text) for query, document in pairs]

        def make(_: list[str]) -> list[_Summaries]:
            summaries, usage = self._meter.measure(lambda: self._meter.part.summarize(pairs))
            return [_Summaries(dict(zip(names, summaries, strict=True)), usage)]

        key = fingerprint(sorted(names), self.repeating)
        # A store for each list, since one holds in memory all that it has.
        store: Store[_Summaries] = (
            DiskStore(self._folder / self.key / key, _Summaries) if self._folder else MemoryStore(0)
        )
        [stored] = store.compute([key], str, make)
        self.usage = stored.usage
        return [stored.by_pair[name] for name in names]
