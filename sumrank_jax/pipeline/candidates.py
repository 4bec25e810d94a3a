"""The one record that passes through the pipeline's stages."""

from dataclasses import dataclass
from typing import NamedTuple

from sumrank_jax.data.records import Document, Evidence
from sumrank_jax.summarize.base import Summary


class Judgement(NamedTuple):
    """One ranker's result for one candidate."""

    rank: int  # from 1
    relevance: float | None  # in 0..1, from a ranker that gives more than an order


@dataclass(frozen=True)
class Candidate:
    index: int  # the document's position in the input
    document: Document
    evidence: tuple[Evidence, ...] = ()  # in the document's text
    excerpt: Summary | None = None  # the sentences that the shortlist's ranker chose to show
    summary: Summary | None = None  # the summarizer's
    unreadable: bool = False  # the shortlist's ranker doesn't know its language
    of_document: Judgement | None = None  # by the shortlist's ranker
    of_summary: Judgement | None = None

    @property
    def is_blank(self) -> bool:
        return not (self.document.text.strip() or self.document.title.strip())

    @property
    def is_refused(self) -> bool:
        return self.summary is not None and self.summary.refused

    @property
    def refusal_probability(self) -> float | None:
        return self.summary.refusal_probability if self.summary else None


@dataclass(frozen=True)
class CandidateList:
    query: str
    candidates: tuple[Candidate, ...]  # best first, by the last stage that ordered them
    failure: str | None = None  # why a stage failed, if one did
    answers: int = 0  # permutations that an LLM wrote
    repaired: int = 0  # those that were malformed
    unusable: int = 0  # those among the repaired that named no passage
