"""The stored result of ranking one list."""

from dataclasses import dataclass

from sumrank_jax.data.records import Document


@dataclass(frozen=True)
class Usage:
    seconds: float
    tokens_in: int  # of language models: prompts, and continuations that were scored
    tokens_out: int

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.seconds + other.seconds, self.tokens_in + other.tokens_in, self.tokens_out + other.tokens_out)


@dataclass(frozen=True)
class Cost:
    summarizing: Usage
    ranking: Usage  # including the shortlist
    seconds: float  # of both, and of the pipeline's own work
    hardware: str  # stored work may be from another machine


@dataclass(frozen=True)
class StoredHit:
    """A hit without its document."""

    position: int  # its index in the input list
    score: float
    summary: str | None  # None if it is the whole document, to avoid storing a copy
    summarized: bool  # false if it missed the shortlist, or is blank
    refused: bool
    cut: bool

    def text(self, document: Document) -> str:
        return document.content if self.summary is None else self.summary


@dataclass(frozen=True)
class Outcome:
    hits: tuple[StoredHit, ...]  # best first
    answers: int
    repaired: int
    unusable: int
    cost: Cost | None  # None if it wasn't timed

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(hit.position for hit in self.hits)
