"""The plain records that pass between layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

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
