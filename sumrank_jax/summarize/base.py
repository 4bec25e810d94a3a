"""The Summarizer interface, and the summaries that it returns."""

import hashlib
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sumrank_jax.core.contracts import checked
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.records import Document, ReadDocument
from sumrank_jax.data.sentences import Span, quote

type Pair = tuple[str, Document]  # a query and a document


@dataclass(frozen=True)
class Summary:
    text: str  # the bare refusal phrase, if refused
    refused: bool = False
    tokens: tuple[int, ...] | None = None  # as the model wrote them
    refusal_probability: float | None = None
    cut: bool = False  # the document was past an LLM's token budget, and was read only in part
    quotes: tuple[Span, ...] = ()  # where in the document's text the summary's sentences are; none if freely written
    with_evidence: bool = False  # its hit also shows the sentences that a shortlist's ranker chose

    @staticmethod
    def quoting(document: Document, spans: Iterable[Span]) -> "Summary":
        """A summary that consists of these spans of the document's text."""
        quotes = tuple(sorted(spans))
        return Summary(quote(document.text, quotes), quotes=quotes)

    @staticmethod
    def of_content(document: Document, spans: Sequence[Span]) -> "Summary":
        """A summary of these spans of the document's title and text. It has no quotes if a span starts in the title."""
        title = document.text_start
        if any(start < title for start, _ in spans):
            return Summary(quote(document.content, spans))
        return Summary.quoting(document, [(start - title, end - title) for start, end in spans])


class Summarizer(Protocol):
    @property
    def fingerprint(self) -> str:
        """A digest of everything that determines the output: weights, template and settings."""

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]: ...


def pair_key(pair: Pair) -> str:
    """A digest of everything in a pair that a summarizer can read, except the document's id."""
    query, document = pair
    # Hashed separately, since escaping megabytes of text as JSON would take longer.
    text = hashlib.sha256(document.text.encode(errors="surrogatepass")).hexdigest()
    evidence = document.evidence if isinstance(document, ReadDocument) else ()
    return fingerprint(query, document.title, text, repr(dict(document.metadata)), evidence)


def checked_summaries(summarizer: Summarizer, pairs: Sequence[Pair], role: str = "summarizer") -> list[Summary]:
    """The summarizer's summaries, or a PartError if they aren't what `Summary` promises."""
    promise = f"one Summary for each of {len(pairs)} pair(s)"
    return checked(summarizer, role, pairs, summarizer.summarize(pairs), promise, _problem)


def _problem(summary: Any, pair: Pair) -> str | None:
    if not (isinstance(summary, Summary) and isinstance(summary.text, str)):
        return f"it must return Summaries of text, and returned {summary!r:.80}"
    probability, text = summary.refusal_probability, pair[1].text
    if probability is not None and not (isinstance(probability, numbers.Real) and 0 <= probability <= 1):
        return f"a refusal_probability must lie in 0..1, and is {probability!r}"
    if not all(isinstance(span, Sequence) and len(span) == 2 for span in summary.quotes):
        return f"quotes must be pairs of a start and an end, and are {summary.quotes!r:.80}"
    offsets = [offset for span in summary.quotes for offset in span]
    if offsets != sorted(offsets) or any(not 0 <= offset <= len(text) for offset in offsets):
        return f"quotes must lie in the document's text, in order, and are {summary.quotes!r:.80}"
    if offsets and _letters(summary.text) != _letters(quote(text, summary.quotes)):
        return f"the summary {summary.text!r:.80} isn't the text of its quotes"
    return None


def _letters(text: str) -> str:
    return "".join(text.replace("…", "").split())
