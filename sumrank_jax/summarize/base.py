"""The Summarizer seam."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from sumrank_jax.data.records import Document

type Pair = tuple[str, Document]  # a query and a document


@dataclass(frozen=True)
class Summary:
    text: str  # the bare refusal phrase, if refused
    refused: bool = False
    tokens: tuple[int, ...] | None = None  # as the model wrote them
    refusal_probability: float | None = None
    cut: bool = False  # the document was past an LLM's token budget, and was read only in part


class Summarizer(Protocol):
    @property
    def fingerprint(self) -> str:
        """Covers whatever decides the output: weights, template and settings."""

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]: ...
