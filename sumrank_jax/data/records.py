"""The plain records that pass between layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

type Qrels = dict[str, dict[str, int]]  # query id -> document id -> grade
type Run = dict[str, list[str]]  # query id -> document ids, best first


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    title: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def content(self) -> str:
        """What a model or an index reads."""
        return f"{self.title}\n{self.text}" if self.title else self.text

    @property
    def text_start(self) -> int:
        """Where the text starts in `content`."""
        return len(self.title) + 1 if self.title else 0


class Evidence(NamedTuple):
    """The span of a sentence that a ranker scored. Within a document, a higher score means a likelier answer."""

    start: int
    end: int
    score: float


@dataclass(frozen=True)
class ReadDocument(Document):
    """A document with the evidence that the shortlist's ranker found in its text, as a summarizer gets it."""

    evidence: tuple[Evidence, ...] = ()
