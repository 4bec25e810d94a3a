"""One query's documents on their way through the pipeline."""

import dataclasses
import itertools
from dataclasses import dataclass

from sumrank_jax.data.records import Document
from sumrank_jax.pipeline.ranking import Hit
from sumrank_jax.rank.base import Order
from sumrank_jax.summarize.base import Summarizer, Summary


@dataclass
class Listed:
    query: str
    documents: list[Document]
    summaries: list[Summary] = dataclasses.field(default_factory=list)

    def passages(self, skip_refusals: bool) -> list[str]:
        return [self.summaries[index].text for index in self._ranked(skip_refusals)]

    def hits(self, order: Order, skip_refusals: bool) -> tuple[Hit, ...]:
        """The ranked summaries, then the skipped refusals with the least sure first, then whatever is blank."""
        ranked = self._ranked(skip_refusals)
        skipped = sorted(
            set(range(len(self.documents))) - set(ranked), key=lambda i: (-self._hope(i), self._blank(i), i)
        )
        excerpts = dict(zip(ranked, order.excerpts or (), strict=False))
        scores = itertools.accumulate([*self._scores(ranked, order), *map(self._hope, skipped)], min)
        hits = []
        for index, score in zip([ranked[position] for position in order.indices] + skipped, scores, strict=True):
            summary = self.summaries[index]
            shown = excerpts.get(index) or summary.text
            facts = summary.refused, summary.cut, summary.refusal_probability
            hits.append(Hit(index, self.documents[index].id, score, shown, *facts))
        return tuple(hits)

    def _scores(self, ranked: list[int], order: Order) -> list[float]:
        """By rank. Where relevance can be told, the k-th hit gets the k-th highest probability."""
        if order.probabilities is not None:
            return sorted(order.probabilities, reverse=True)
        if all(self.summaries[index].refusal_probability is not None for index in ranked):
            return sorted(map(self._hope, ranked), reverse=True)
        kept = sum(not self.summaries[index].refused for index in ranked)
        return [1 / (place + 2) if place < kept else 0.0 for place in range(len(ranked))]

    def _ranked(self, skip_refusals: bool) -> list[int]:
        return [
            i for i, summary in enumerate(self.summaries) if not (self._blank(i) or (skip_refusals and summary.refused))
        ]

    def _blank(self, index: int) -> bool:
        return not self.summaries[index].text.strip()

    def _hope(self, index: int) -> float:
        """The chance of no refusal, where that is known."""
        probability = self.summaries[index].refusal_probability
        return 0.0 if probability is None or self._blank(index) else max(1 - probability, 0.0)


def summarize(summarizer: Summarizer, lists: list[Listed]) -> None:
    """Give every list its summaries, from one batch. Blank documents need none, and equal pairs share one."""
    keys = [[(listed.query, document.title, document.text) for document in listed.documents] for listed in lists]
    pairs = {
        key: (listed.query, document)
        for listed, listed_keys in zip(lists, keys, strict=True)
        for key, document in zip(listed_keys, listed.documents, strict=True)
        if document.text.strip() or document.title.strip()
    }
    summaries = dict(zip(pairs, summarizer.summarize(list(pairs.values())), strict=True))
    for listed, listed_keys in zip(lists, keys, strict=True):
        listed.summaries = [summaries.get(key, Summary("")) for key in listed_keys]
