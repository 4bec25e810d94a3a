"""What the pipeline answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload


@dataclass(frozen=True)
class Hit:
    index: int  # the document's position in the input
    id: str
    score: float  # in 0..1, and never above the hit before
    summary: str
    refused: bool = False
    cut: bool = False  # an LLM summarizer had room for only a part of the document
    refusal_probability: float | None = None  # where the summarizer measures it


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
