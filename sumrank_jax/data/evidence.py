"""Read the marked evidence in a folder's evidence.jsonl, and check whether a summary holds it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from etils import epath
from pydantic import BaseModel, Field

from sumrank_jax.data.formats.fields import Id
from sumrank_jax.data.formats.lines import read_jsonl

type Spans = dict[tuple[str, str], list[tuple[int, int]]]  # (query id, document id) -> character offsets in its text

_COVERED_SHARE, _COVERED_CHARACTERS = 0.7, 150  # a summary holds a span if it covers either
_PHRASE_CHARACTERS = 20  # a shorter match may be chance
_PHRASE_WORDS = 8
# Separate from the pipeline's splitter, so that the measure doesn't share the faults of what it measures.
_BETWEEN_SENTENCES = re.compile(
    r"\u2026|\.\.\.|\n|(?<=[.!?])\s|(?<=[.!?][\"'\u201d\u2019)])\s|(?<=[\u3002\uff01\uff1f])"
)


@dataclass(frozen=True)
class Annotation:
    """What a dataset marks for one query in one document."""

    spans: list[tuple[int, int]] = field(default_factory=list)  # character offsets in the document's text
    answers: list[str] = field(default_factory=list)


class _Line(BaseModel, coerce_numbers_to_str=True):
    query: Id = Field(alias="query-id")
    document: Id = Field(alias="corpus-id")
    kind: str = "span"
    start: int | None = None
    end: int | None = None
    text: str | None = None


def read_annotations(folder: epath.PathLike) -> dict[tuple[str, str], Annotation]:
    """By query id and document id. Empty, if the folder has no evidence.jsonl."""
    annotations, path = defaultdict[tuple[str, str], Annotation](Annotation), epath.Path(folder) / "evidence.jsonl"
    for line in read_jsonl(path, _Line) if path.exists() else ():
        if line.start is not None and line.end is not None:
            annotations[line.query, line.document].spans.append((line.start, line.end))
        if line.kind == "answer" and line.text:
            annotations[line.query, line.document].answers.append(line.text)
    return dict(annotations)


def read_evidence(folder: epath.PathLike) -> Spans:
    """The marked spans alone."""
    return {pair: annotation.spans for pair, annotation in read_annotations(folder).items() if annotation.spans}


def holds_evidence(summary: str, text: str, annotation: Annotation) -> bool:
    """Whether a summary of `text` contains an answer, or else covers 70%, or 150 characters, of one marked span.

    The spans decide only where no answer occurs in the text. Case and spacing are ignored.
    """
    summary, whole = _plain(summary), _plain(text)
    if answers := [answer for answer in map(_plain, annotation.answers) if answer and answer in whole]:
        return any(answer in summary for answer in answers)
    copied = list(_copied(summary, whole))
    for start, end in annotation.spans:
        span, last = _plain(text[start:end]), len(_plain(text[:end]))
        enough, covered = min(_COVERED_SHARE * len(span), _COVERED_CHARACTERS), set[int]()
        for phrase in copied:
            if len(phrase) >= min(_PHRASE_CHARACTERS, enough):
                # A phrase that occurs several times, such as "Yes.", counts for only one occurrence.
                widest = max(_places(phrase, whole, last - len(span), last), key=len, default=range(0))
                covered.update(widest)
        if span and len(covered) >= enough:
            return True
    return False


def is_verbatim(summary: str, text: str) -> bool:
    """Whether the text has every sentence of the summary. Only the spacing may differ."""
    sentences = () if summary in text else map(str.strip, _BETWEEN_SENTENCES.split(summary))
    if missing := [sentence for sentence in sentences if sentence not in text]:
        whole = " ".join(text.split())
        return all(" ".join(sentence.split()) in whole for sentence in missing)
    return True


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _copied(summary: str, text: str) -> Iterator[str]:
    """Greedy string tiling: split the summary into the longest phrases that occur in the text."""
    while summary := summary.lstrip():
        length = bisect_left(range(len(summary)), True, key=lambda last: summary[: last + 1] not in text)
        yield summary[:length]
        summary = summary[max(length, 1) :]


def _places(phrase: str, text: str, start: int, end: int) -> Iterator[range]:
    """The part of text[start:end] that each occurrence of the phrase covers."""
    at = max(start - len(phrase), -1)
    while (at := text.find(phrase, at + 1, end + len(phrase))) >= 0:
        yield range(max(at, start), min(at + len(phrase), end))


def overlaps(excerpt: str, evidence: Sequence[str]) -> bool:
    """Whether `excerpt` shares a phrase with the evidence that is too long to be chance."""
    text = " ".join(excerpt.split())
    return any(
        " ".join(words[start : start + _PHRASE_WORDS]) in text
        for words in map(str.split, evidence)
        for start in range(max(len(words) - _PHRASE_WORDS, 0) + 1)
    )
