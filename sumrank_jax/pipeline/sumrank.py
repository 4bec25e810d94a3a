"""SumRank: summarize each document for the query, then rank the summaries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from etils import epath
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.recipes import load_recipe
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.records import Document
from sumrank_jax.model.runtime import check_not_forked
from sumrank_jax.pipeline import scores
from sumrank_jax.pipeline.candidates import Candidate, CandidateList
from sumrank_jax.pipeline.ranking import Ranking, make_hit
from sumrank_jax.pipeline.request import Candidates, check_request, check_top_n
from sumrank_jax.pipeline.stages import Rank, Read, Stage, Summarize, Top, run
from sumrank_jax.rank.base import Ranker
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.rank.simple import InputOrder
from sumrank_jax.summarize.base import Summarizer
from sumrank_jax.summarize.extractive import BestBlocks
from sumrank_jax.summarize.llm import LLMSummarizerSettings
from sumrank_jax.summarize.settings import SummarizerSettings


class ShortlistSettings(Settings):
    """A cheap ranker reads every document, and only its best few are summarized and ranked again."""

    ranker: RankerSettings
    depth: PositiveInt = 10
    margin: NonNegativeFloat | None = None  # summarize only documents within this many log-odds of the best
    fusion: scores.Fusion | None = None  # without it, the summaries alone order the shortlist
    skip_unreadable: bool = False  # summarize no document whose language the ranker can't read


@dataclass(frozen=True)
class Shortlist:
    ranker: Ranker
    settings: ShortlistSettings

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.ranker.fingerprint, self.settings.model_dump(exclude={"ranker"}))


class PipelineSettings(Settings):
    """The top level of a recipe."""

    summarizer: SummarizerSettings
    ranker: RankerSettings
    fallback: RankerSettings | None = None  # without one, a degraded ranking has the input's order
    skip_refusals: bool = True  # refusals go last without being ranked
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
        """A digest of everything that determines a ranking that isn't degraded."""
        parts = [part and part.fingerprint for part in (self.summarizer, self.ranker, self.shortlist)]
        return fingerprint(parts, self.skip_refusals, self.max_unusable)

    @property
    def stages(self) -> list[Stage]:
        main: list[Stage] = [
            Summarize(self.summarizer),
            Rank(self.ranker, "ranker", self.max_unusable, self.skip_refusals),
        ]
        if self.shortlist is None:
            return main
        settings = self.shortlist.settings
        read = Read(self.shortlist.ranker, "shortlist.ranker", self.max_unusable)
        # The main stages can be skipped only if they would just adjust the shortlist's scores and add to its quotes.
        optional = settings.fusion and getattr(self.summarizer, "with_evidence", False)
        return [read, Top(settings.depth, main, settings.skip_unreadable, settings.margin if optional else None)]

    def rank(self, query: str, documents: Iterable[str | Document], top_n: int | None = None) -> Ranking:
        """If a model's server fails or its answer is unusable, the ranking is the fallback's, and `degraded`."""
        return self.rank_many([(query, documents)], degrade=True, top_n=top_n)[0]

    def rank_many(
        self, requests: Iterable[Candidates], degrade: bool = False, top_n: int | None = None
    ) -> list[Ranking]:
        """Rank several lists in shared batches. A failure raises BackendError, unless `degrade` allows the fallback."""
        check_not_forked()
        check_top_n(top_n)
        checked = [check_request(query, documents) for query, documents in requests]
        lists = [CandidateList(query, tuple(Candidate(*each) for each in enumerate(docs))) for query, docs in checked]
        return [self._ranking(each, top_n) for each in run(self.stages, lists, degrade)]

    def _ranking(self, listed: CandidateList, top_n: int | None) -> Ranking:
        if listed.failure and not any(candidate.of_document for candidate in listed.candidates):
            listed = self._fall_back(listed)
        settings = self.shortlist and self.shortlist.settings
        if settings and settings.fusion and not listed.failure:
            scored = scores.fused(listed.candidates, settings.fusion, settings.depth)
        else:
            scored = scores.in_order(listed.candidates)
        hits = tuple(make_hit(listed.query, candidate, score) for candidate, score in scored[:top_n])
        return Ranking(hits, listed.failure, listed.answers, listed.repaired, listed.unusable)

    def _fall_back(self, failed: CandidateList) -> CandidateList:
        """Order a list that no ranker has ordered. If it has no summaries, the best-matching blocks replace them."""
        listed, failure = replace(failed, failure=None), failed.failure
        if not any(candidate.summary for candidate in listed.candidates):
            [listed] = Summarize(BestBlocks())([listed])
        if self.fallback is not None:
            [ranked] = run([Rank(self.fallback, "fallback", 0, self.skip_refusals)], [listed], degrade=True)
            if not ranked.failure:
                return replace(failed, candidates=ranked.candidates)
            failure = f"{failure}; the fallback failed too: {ranked.failure}"
        [ranked] = Rank(InputOrder(), skip_refusals=False)([listed])
        return replace(failed, candidates=ranked.candidates, failure=failure)
