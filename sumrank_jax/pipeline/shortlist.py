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

    def rank(self, lists: list[Listed], refine: Callable[[list[Listed]], list[Ranking]]) -> list[Ranking]:
        """`refine` summarizes and ranks the best of each list."""
        present = [[i for i, doc in enumerate(listed.documents) if doc.content.strip()] for listed in lists]
        read = [
            Listed(each.query, [each.documents[i] for i in kept]) for each, kept in zip(lists, present, strict=True)
        ]
        orders = self.ranker.rank([(each.query, [document.content for document in each.documents]) for each in read])
        tops = [
            Listed(each.query, [each.documents[i] for i in order.indices[: self._depth(order)]])
            for each, order in zip(read, orders, strict=True)
        ]
        return [self._merge(*parts) for parts in zip(lists, present, orders, refine(tops), strict=True)]

    def _depth(self, order: Order) -> int:
        return 0 if order.unreadable and self.settings.skip_unreadable else self.settings.depth

    def _merge(self, listed: Listed, present: list[int], order: Order, top: Ranking) -> Ranking:
        """The shortlist, then the rest, then whatever is blank. A document with no summary shows its best block."""

        def excerpt(place: int) -> str:
            chosen = order.indices[place]
            given = order.excerpts and order.excerpts[chosen]
            return given or best_blocks(listed.query, listed.documents[present[chosen]].content, 1)

        head = [] if top.degraded else self._fused(order, top)
        hits = [replace(hit, summary=excerpt(hit.index)) if hit.refused else hit for hit in head]
        hits += [Hit(place, "", 0.0, excerpt(place)) for place in range(len(head), len(present))]
        hits = [replace(hit, index=present[order.indices[hit.index]]) for hit in hits]
        hits += [Hit(index, "", 0.0, "") for index in sorted(set(range(len(listed.documents))) - set(present))]
        scores = itertools.chain(sorted(order.probabilities or [hit.score for hit in top])[::-1], itertools.repeat(0.0))
        scored = (replace(hit, id=listed.documents[hit.index].id, score=next(scores)) for hit in hits)
        return replace(top, hits=tuple(scored))

    def _fused(self, order: Order, top: Ranking) -> list[Hit]:
        if (fusion := self.settings.fusion) is None:
            return list(top)

        def score(rank: int, hit: Hit) -> float:
            first = order.scores[order.indices[hit.index]] if order.scores else -math.log(hit.index + 1)
            return first - fusion.penalty(hit, rank)

        return [hit for _, hit in sorted(enumerate(top, 1), key=lambda pair: -score(*pair))]
