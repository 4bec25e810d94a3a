"""The pipeline's results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import overload

from sumrank_jax.data.blocks import ranked_blocks, split_text
from sumrank_jax.data.records import Document
from sumrank_jax.data.sentences import Span, overlapping
from sumrank_jax.pipeline.candidates import Candidate
from sumrank_jax.summarize.base import Summary


@dataclass(frozen=True)
class Hit:
    index: int  # the document's position in the input
    document: Document = field(repr=False)
    score: float  # in 0..1; hits are sorted by it
    summary: str
    quotes: tuple[Span, ...] = ()  # the summary's spans in the document's text; none if it was freely written
    refused: bool = False
    cut: bool = False  # an LLM summarizer had room for only a part of the document
    refusal_probability: float | None = None  # where the summarizer measures it

    @property
    def id(self) -> str:
        return self.document.id


@dataclass(frozen=True)
class Ranking(Sequence[Hit]):
    """Hits, best first, each document once."""

    hits: tuple[Hit, ...]
    failure: str | None = None  # why the order is a fallback's
    answers: int = 0  # permutations that an LLM wrote
    repaired: int = 0  # those that were malformed
    unusable: int = 0  # those among the repaired that named no passage

    @property
    def degraded(self) -> bool:
        return self.failure is not None

    @property
    def refusals(self) -> int:
        return sum(hit.refused for hit in self.hits)

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | Sequence[Hit]:
        return self.hits[index]

    def __len__(self) -> int:
        return len(self.hits)


def make_hit(query: str, candidate: Candidate, score: float) -> Hit:
    shown, cut = _shown(query, candidate), bool(candidate.summary and candidate.summary.cut)
    facts = candidate.is_refused, cut, candidate.refusal_probability
    return Hit(candidate.index, candidate.document, score, shown.text, tuple(shown.quotes), *facts)


def _shown(query: str, candidate: Candidate) -> Summary:
    """The summary that a hit shows. After a shortlist, it has text from the document even if that was refused.

    The last resort is the best-matching block.
    """
    document, summary = candidate.document, candidate.summary
    if summary is not None and not (summary.refused and candidate.of_document):
        if summary.with_evidence and summary.quotes and candidate.excerpt:
            return Summary.quoting(document, {*summary.quotes, *candidate.excerpt.quotes})
        return summary
    if candidate.excerpt is not None:
        return candidate.excerpt
    if blocks := ranked_blocks(query, document.text):
        return Summary.quoting(document, overlapping(split_text(document.text).sentences, *blocks[0]))
    return Summary(document.content.strip())
