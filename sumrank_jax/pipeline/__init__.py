"""SumRank: summarize each document for the query, then rank the summaries."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from etils import epath
from pydantic import Field, model_validator

from sumrank_jax.core.errors import BackendError, RejectionError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.recipes import load_recipe
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.records import Document
from sumrank_jax.pipeline.listed import Listed, summarize
from sumrank_jax.pipeline.ranking import Hit, Ranking
from sumrank_jax.pipeline.request import Candidates, check_request
from sumrank_jax.pipeline.shortlist import Shortlist, ShortlistSettings
from sumrank_jax.rank.base import Order, Ranker
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.base import Summarizer
from sumrank_jax.summarize.extractive import BestBlocks
from sumrank_jax.summarize.llm import LLMSummarizerSettings
from sumrank_jax.summarize.settings import SummarizerSettings

__all__ = ["Hit", "PipelineSettings", "Ranking", "SumRank"]


class PipelineSettings(Settings):
    """The top level of a recipe."""

    summarizer: SummarizerSettings
    ranker: RankerSettings
    fallback: RankerSettings | None = None  # without one, a degraded ranking has the input's order
    skip_refusals: bool = True  # refusals follow the rest without being ranked
    max_unusable: float = Field(default=0.0, ge=0, le=1)  # the share of a list's answers that may name no passage
    shortlist: ShortlistSettings | None = None

    @model_validator(mode="after")
    def _check_fusion(self) -> Self:
        fusion, summarizer = self.shortlist and self.shortlist.fusion, self.summarizer
        unmeasured = isinstance(summarizer, LLMSummarizerSettings) and not summarizer.probes(summarizer.model.abilities)
        if fusion and fusion.refusal and unmeasured:
            raise ValueError("shortlist.fusion.refusal needs a summarizer that measures its refusal's probability")
        return self

    def build(self) -> "SumRank":
        fallback = self.fallback.build() if self.fallback else None
        shortlist = Shortlist(self.shortlist.ranker.build(), self.shortlist) if self.shortlist else None
        parts = self.summarizer.build(), self.ranker.build()
        return SumRank(*parts, fallback, self.skip_refusals, self.max_unusable, shortlist)


@dataclass(frozen=True)
class SumRank:
    """To wrap or swap a part, use `dataclasses.replace`."""

    summarizer: Summarizer
    ranker: Ranker
    fallback: Ranker | None = None
    skip_refusals: bool = True
    max_unusable: float = 0.0
    shortlist: Shortlist | None = None

    @staticmethod
    def load(recipe: epath.PathLike = "default", overrides: Sequence[str] = ()) -> "SumRank":
        """From a recipe's name or YAML file, with `key=value` overrides."""
        return load_recipe(PipelineSettings, recipe, overrides).build()

    @property
    def fingerprint(self) -> str:
        """Covers whatever decides a ranking that isn't degraded."""
        parts = [part and part.fingerprint for part in (self.summarizer, self.ranker, self.shortlist)]
        return fingerprint(parts, self.skip_refusals, self.max_unusable)

    def rank(self, query: str, documents: Iterable[str | Document]) -> Ranking:
        """If a model's server fails or its answer is unusable, the ranking is the fallback's, and `degraded`."""
        return self.rank_many([(query, documents)], degrade=True)[0]

    def rank_many(self, requests: Iterable[Candidates], degrade: bool = False) -> list[Ranking]:
        """Rank several lists in shared batches. A failure raises BackendError, unless `degrade` allows the fallback."""
        lists = [Listed(*check_request(query, documents)) for query, documents in requests]
        return self._rank(lists, degrade)

    def _rank(self, lists: list[Listed], degrade: bool) -> list[Ranking]:
        try:
            if self.shortlist is not None:
                return self._rank_shortlisted(self.shortlist, lists, degrade)
            summarize(self.summarizer, lists)
            orders = self.ranker.rank([(listed.query, listed.passages(self.skip_refusals)) for listed in lists])
        except BackendError as error:
            if not degrade:
                raise
            if isinstance(error, RejectionError) and len(lists) > 1:  # one list's fault mustn't degrade the others
                return [self.rank(listed.query, listed.documents) for listed in lists]
            summarize(BestBlocks(), [listed for listed in lists if not listed.summaries])
            return [self._degrade(listed, str(error)) for listed in lists]
        return [self._accept(listed, order, degrade) for listed, order in zip(lists, orders, strict=True)]

    def _rank_shortlisted(self, shortlist: Shortlist, lists: list[Listed], degrade: bool) -> list[Ranking]:
        orders = shortlist.order(lists)
        failures = [self._failure(*pair, "shortlist.ranker", degrade) for pair in zip(lists, orders, strict=True)]
        rest = replace(self, shortlist=None, fallback=None)  # if that fails, the shortlist's order is the next best
        rankings = shortlist.refine(lists, orders, lambda tops: rest._rank(tops, degrade))
        summarize(BestBlocks(), list(itertools.compress(lists, failures)))
        return [
            replace(ranking, hits=self._degrade(listed, failure).hits, failure=failure) if failure else ranking
            for listed, ranking, failure in zip(lists, rankings, failures, strict=True)
        ]

    def _accept(self, listed: Listed, order: Order, degrade: bool) -> Ranking:
        failure = self._failure(listed, order, "ranker", degrade)
        hits = self._degrade(listed, failure).hits if failure else listed.hits(order, self.skip_refusals)
        return Ranking(hits, failure, order.answers, order.repaired, order.unusable)

    def _failure(self, listed: Listed, order: Order, part: str, degrade: bool) -> str | None:
        """Why `order` can't be used, which is an error unless `degrade`."""
        if order.unusable <= self.max_unusable * order.answers:
            return None
        failure = f"{order.unusable} of the {part}'s {order.answers} answers named no passage"
        if not degrade:
            remedy = f"set {part}.mode=constrained, or max_unusable to keep such windows in their order"
            raise BackendError(f"{failure}, for the query {listed.query[:80]!r}: {remedy}")
        return failure

    def _degrade(self, listed: Listed, failure: str) -> Ranking:
        if self.fallback is not None:
            try:
                [order] = self.fallback.rank([(listed.query, listed.passages(self.skip_refusals))])
                if not order.unusable:
                    return Ranking(listed.hits(order, self.skip_refusals), failure)
            except BackendError as error:
                failure += f"; the fallback failed too: {error}"
        return Ranking(listed.hits(Order(tuple(range(len(listed.passages(False))))), False), failure)
