"""Run lists through a system's pipeline, and store each one's result and cost."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from sumrank_jax.core.code import code_of
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.store import DiskStore
from sumrank_jax.data.records import Document
from sumrank_jax.experiments.meter import hardware
from sumrank_jax.experiments.outcome import Cost, Outcome, StoredHit, Usage
from sumrank_jax.experiments.parts import RankerPart, SummarizerPart, Work
from sumrank_jax.pipeline import Hit, PipelineSettings

type QueryDocuments = tuple[str, Sequence[Document]]  # a query and its documents


class SystemRunner:
    def __init__(self, settings: PipelineSettings, work: Work, timed: bool) -> None:
        self.settings, self.timed = settings.model_copy(update={"fallback": None}), timed
        self.summarizer = SummarizerPart(settings.summarizer, work, timed)
        self.ranker = RankerPart(settings.ranker, work, timed)
        self._parts: list[SummarizerPart | RankerPart] = [self.summarizer, self.ranker]
        parts: dict[str, Any] = {"summarizer": self.summarizer, "ranker": self.ranker}
        if settings.shortlist:
            self._parts.append(first := RankerPart(settings.shortlist.ranker, work, timed))
            parts["shortlist"] = settings.shortlist.model_copy(update={"ranker": first})
        self._pipeline = self.settings.model_copy(update=parts).build()
        self.fingerprint = fingerprint(self._pipeline.fingerprint, code_of(self.settings))
        key = fingerprint(self._pipeline.fingerprint, [part.key for part in self._parts])
        self._outcomes = DiskStore(work.of("outcomes", key, self.settings), Outcome)

    def outcomes(self, lists: Sequence[QueryDocuments], repeat: bool = False) -> list[Outcome]:
        """When timed, lists are ranked one at a time. With `repeat`, their summaries are computed again."""
        return self._outcomes.compute(
            lists, lambda each: fingerprint(each, repeat), lambda new: self._run(new, repeat), 1 if self.timed else None
        )

    def _run(self, lists: list[QueryDocuments], repeat: bool) -> list[Outcome]:
        for part in self._parts:
            part.start(repeat)
        start = perf_counter()
        rankings = self._pipeline.rank_many(lists)
        cost = self._cost(perf_counter() - start) if self.timed else None
        return [
            Outcome(
                tuple(self._stored_hit(query, documents[hit.index], hit) for hit in ranking),
                ranking.answers,
                ranking.repaired,
                ranking.unusable,
                cost,
            )
            for (query, documents), ranking in zip(lists, rankings, strict=True)
        ]

    def _cost(self, elapsed: float) -> Cost:
        summarizing, *ranking = (part.usage for part in self._parts)
        seconds = elapsed + sum(part.usage.seconds - part.spent for part in self._parts)
        return Cost(summarizing, sum(ranking, Usage(0.0, 0, 0)), seconds, hardware())

    def _stored_hit(self, query: str, document: Document, hit: Hit) -> StoredHit:
        summary = None if hit.summary == document.content else hit.summary
        summarized = self.summarizer.has_read(query, document)
        return StoredHit(hit.index, float(hit.score), summary, summarized, hit.refused, hit.cut)
