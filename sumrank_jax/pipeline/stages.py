"""The pipeline's stages. Each takes lists of candidates, and returns them with its results added."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from sumrank_jax.core.errors import BackendError, RejectionError
from sumrank_jax.data.records import Document, Evidence, ReadDocument
from sumrank_jax.data.sentences import Span
from sumrank_jax.pipeline.candidates import Candidate, CandidateList, Judgement
from sumrank_jax.pipeline.scores import log_odds
from sumrank_jax.rank.base import Order, Ranker, Reading, checked_orders
from sumrank_jax.summarize.base import Summarizer, Summary, checked_summaries

type Stage = Callable[[Sequence[CandidateList]], list[CandidateList]]


@dataclass(frozen=True)
class Summarize:
    summarizer: Summarizer

    def __call__(self, lists: Sequence[CandidateList]) -> list[CandidateList]:
        pairs = [(each.query, _with_evidence(c)) for each in lists for c in each.candidates if not c.is_blank]
        summaries = iter(checked_summaries(self.summarizer, pairs))
        return [
            replace(
                each,
                candidates=tuple(c if c.is_blank else replace(c, summary=next(summaries)) for c in each.candidates),
            )
            for each in lists
        ]


@dataclass(frozen=True)
class Rank:
    """Orders the summaries. Candidates that have no summary to rank go last."""

    ranker: Ranker
    role: str = "ranker"  # its key in the recipe
    max_unusable: float = 0.0
    skip_refusals: bool = True

    def __call__(self, lists: Sequence[CandidateList]) -> list[CandidateList]:
        shown = [[(c, text) for c in each.candidates if (text := self._passage(c)).strip()] for each in lists]
        passages = [(each.query, [text for _, text in pairs]) for each, pairs in zip(lists, shown, strict=True)]
        return list(map(self._apply, lists, shown, checked_orders(self.ranker, passages, self.role)))

    def _passage(self, candidate: Candidate) -> str:
        return (
            "" if candidate.summary is None or (self.skip_refusals and candidate.is_refused) else candidate.summary.text
        )

    def _judged(self, candidate: Candidate, judgement: Judgement, reading: Reading, passage: str) -> Candidate:
        """If the ranker returned quotes, narrow the summary to them, since its score is based on them."""
        summary = candidate.summary
        assert summary is not None
        first = summary.quotes[0][0] if summary.quotes else None
        if not summary.refused and (excerpt := _excerpt(candidate.document, passage, reading, first)):
            summary = replace(summary, text=excerpt.text, quotes=excerpt.quotes, tokens=None)
        return replace(candidate, of_summary=judgement, summary=summary)

    def _apply(self, listed: CandidateList, shown: list[tuple[Candidate, str]], order: Order) -> CandidateList:
        counts = {name: getattr(listed, name) + getattr(order, name) for name in ("answers", "repaired", "unusable")}
        if order.unusable > self.max_unusable * order.answers:
            failure = (
                f"{order.unusable} of the {self.role}'s {order.answers} answers named no passage, for the query "
                f"{listed.query[:80]!r}: set {self.role}.mode=constrained, or max_unusable to accept such answers"
            )
            return replace(listed, failure=failure, **counts)
        relevance, ranked = order.relevance(), []
        for rank, position in enumerate(order.indices, 1):
            judgement = Judgement(rank, None if relevance is None else float(relevance[position]))
            reading = order.readings[position] if order.readings else Reading()
            ranked.append(self._judged(shown[position][0], judgement, reading, shown[position][1]))
        seen = {candidate.index for candidate in ranked}
        others = (candidate for candidate in listed.candidates if candidate.index not in seen)
        return replace(listed, query=self._query(listed, order), candidates=(*ranked, *others), **counts)

    def _query(self, listed: CandidateList, order: Order) -> str:
        return listed.query


@dataclass(frozen=True)
class Read(Rank):
    """Orders whole documents. Later stages get its evidence, and the part of a long query that was answered."""

    def _passage(self, candidate: Candidate) -> str:
        return candidate.document.content

    def _judged(self, candidate: Candidate, judgement: Judgement, reading: Reading, passage: str) -> Candidate:
        title = candidate.document.text_start
        evidence = tuple(
            Evidence(max(start - title, 0), end - title, score) for start, end, score in reading.evidence if end > title
        )
        excerpt = _excerpt(candidate.document, passage, reading)
        return replace(
            candidate, of_document=judgement, evidence=evidence, excerpt=excerpt, unreadable=reading.unreadable
        )

    def _query(self, listed: CandidateList, order: Order) -> str:
        return order.focus or listed.query


@dataclass(frozen=True)
class Top:
    """Runs `stages` on the head of each list. If they fail, the list stays as it was."""

    depth: int
    stages: Sequence[Stage]
    skip_unreadable: bool = False
    # Take only candidates within this many log-odds of the best, and none unless there are at least two.
    margin: float | None = None

    def __call__(self, lists: Sequence[CandidateList]) -> list[CandidateList]:
        heads = [replace(each, candidates=self._head(each.candidates[: self.depth])) for each in lists]
        for stage in self.stages:
            heads = stage(heads)
        return list(map(self._merged, lists, heads))

    def _head(self, candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
        head = tuple(c for c in candidates if not (c.is_blank or (self.skip_unreadable and c.unreadable)))
        if self.margin is None or not all(c.of_document and c.of_document.relevance is not None for c in head):
            return head
        close = tuple(c for c in head if log_odds(c) >= log_odds(candidates[0]) - self.margin)
        return close if len(close) > 1 else ()

    def _merged(self, whole: CandidateList, head: CandidateList) -> CandidateList:
        if head.failure:
            return replace(head, candidates=whole.candidates)
        done = {candidate.index for candidate in head.candidates}
        return replace(head, candidates=(*head.candidates, *(c for c in whole.candidates if c.index not in done)))


def run(stages: Sequence[Stage], lists: Sequence[CandidateList], degrade: bool) -> list[CandidateList]:
    """A failure raises BackendError. With `degrade`, the failed list instead keeps its last good stage's result."""
    done = list(lists)
    for stage in stages:
        if sound := [index for index, each in enumerate(done) if not each.failure]:
            for index, result in zip(sound, _attempt(stage, [done[i] for i in sound], degrade), strict=True):
                if result.failure and not degrade:
                    raise BackendError(result.failure)
                done[index] = result
    return done


def _attempt(stage: Stage, lists: list[CandidateList], degrade: bool) -> list[CandidateList]:
    try:
        return stage(lists)
    except BackendError as error:
        if not degrade:
            raise
        if isinstance(error, RejectionError) and len(lists) > 1:  # one list's fault mustn't degrade the others
            return [_attempt(stage, [each], degrade)[0] for each in lists]
        return [replace(each, failure=str(error)) for each in lists]


def _with_evidence(candidate: Candidate) -> Document:
    document = candidate.document
    if not candidate.evidence:
        return document
    return ReadDocument(document.id, document.text, document.title, document.metadata, candidate.evidence)


def _excerpt(document: Document, passage: str, reading: Reading, first: int | None = None) -> Summary | None:
    """The reading's quotes, located in the document's text. None if they aren't found there.

    `first` is where in the text the passage starts, if that is known. Quotes can't point into the title, so if they are
    all there, the text's best sentence takes their place.
    """
    if not reading.quotes:
        return None
    for quotes in _choices(reading):
        if (spans := _located(document, passage, quotes, first)) is None:
            return None
        if spans:
            return Summary.quoting(document, spans)
    return Summary(document.title)


def _choices(reading: Reading) -> Iterator[Sequence[Span]]:
    """The quotes, and then each sentence, best first. The quotes nearly always do, so the rest is sorted on demand."""
    yield reading.quotes
    for sentence in sorted(reading.evidence, key=lambda sentence: -sentence.score):
        yield [sentence[:2]]


def _located(document: Document, passage: str, quotes: Sequence[Span], first: int | None) -> list[Span] | None:
    content, spans = document.content, list[Span]()
    title = document.text_start
    position = 0 if first is None else title + first
    for start, end in sorted(quotes):
        piece = passage[start:end]
        found = start if start >= position and content.startswith(piece, start) else content.find(piece, position)
        if found < 0:
            return None
        if (position := found + len(piece)) > title:
            spans.append((max(found - title, 0), position - title))
    return spans
