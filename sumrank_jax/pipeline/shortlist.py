"""A cheap ranker reads every document, and only its best few are summarized and ranked again."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import NonNegativeFloat, PositiveInt

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.blocks import best_blocks
from sumrank_jax.pipeline.listed import Listed
from sumrank_jax.pipeline.ranking import Hit, Ranking
from sumrank_jax.rank.base import Order, Ranker
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.base import Summary

_SUREST = 1e-4  # no refusal's probability counts as nearer to 0 or 1


class Fusion(Settings):
    """What is taken off a document's score from the shortlist's ranker."""

    refusal: NonNegativeFloat = 0.0  # times the log-odds of the summarizer's refusal
    rank: NonNegativeFloat = 0.0  # times the log of its summary's rank

    def penalty(self, hit: Hit, rank: int) -> float:
        chance = 0.5 if hit.refusal_probability is None else min(max(hit.refusal_probability, _SUREST), 1 - _SUREST)
        return self.refusal * math.log(chance / (1 - chance)) + self.rank * math.log(rank)


class ShortlistSettings(Settings):
    ranker: RankerSettings
    depth: PositiveInt = 10
    fusion: Fusion | None = None  # without it, the summaries alone order the shortlist
    skip_unreadable: bool = False  # summarize nothing of a list whose language the ranker can't read


@dataclass(frozen=True)
class Shortlist:
    ranker: Ranker
    settings: ShortlistSettings

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.ranker.fingerprint, self.settings.model_dump(exclude={"ranker"}))

    def order(self, lists: list[Listed]) -> list[Order]:
        """Of each list's documents that aren't blank."""
        return self.ranker.rank([(listed.query, _whole(listed).passages(False)) for listed in lists])

    def refine(
        self, lists: list[Listed], orders: list[Order], rank: Callable[[list[Listed]], list[Ranking]]
    ) -> list[Ranking]:
        """`rank` summarizes and ranks the best of each list."""
        firsts = [_hits(_whole(listed), order) for listed, order in zip(lists, orders, strict=True)]
        tops = [
            Listed(listed.query, [listed.documents[hit.index] for hit in first[: self._depth(order)]])
            for listed, order, first in zip(lists, orders, firsts, strict=True)
        ]
        return [self._merge(*parts) for parts in zip(orders, firsts, rank(tops), strict=True)]

    def _depth(self, order: Order) -> int:
        return 0 if order.unreadable and self.settings.skip_unreadable else min(self.settings.depth, len(order.indices))

    def _merge(self, order: Order, first: tuple[Hit, ...], top: Ranking) -> Ranking:
        """`first` with its head in a new order. A refused document keeps its excerpt."""
        head = [
            replace(hit, index=first[hit.index].index, summary=(first[hit.index] if hit.refused else hit).summary)
            for hit in ([] if top.degraded else self._fused(order, top))
        ]
        scores = itertools.chain((hit.score for hit in (first if order.probabilities else top)), itertools.repeat(0.0))
        hits = tuple(replace(hit, score=next(scores)) for hit in (*head, *first[len(head) :]))
        counts = top.answers + order.answers, top.repaired + order.repaired, top.unusable + order.unusable
        return Ranking(hits, top.failure, *counts)

    def _fused(self, order: Order, top: Ranking) -> list[Hit]:
        if (fusion := self.settings.fusion) is None:
            return list(top)

        def score(rank: int, hit: Hit) -> float:
            first = order.scores[order.indices[hit.index]] if order.scores else -math.log(hit.index + 1)
            return first - fusion.penalty(hit, rank)

        return [hit for _, hit in sorted(enumerate(top, 1), key=lambda pair: -score(*pair))]


def _whole(listed: Listed) -> Listed:
    return replace(listed, summaries=[Summary(document.content.strip()) for document in listed.documents])


def _hits(whole: Listed, order: Order) -> tuple[Hit, ...]:
    """Each shows the block that earned its score, or else the one that matches best."""
    given = itertools.zip_longest(order.excerpts or (), whole.passages(False))
    excerpts = tuple(excerpt or best_blocks(whole.query, text, 1) for excerpt, text in given)
    return whole.hits(replace(order, excerpts=excerpts), False)
