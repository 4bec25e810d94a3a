"""The Ranker seam."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

type Passages = tuple[str, Sequence[str]]  # a query and the texts to order


@dataclass(frozen=True)
class Order:
    indices: tuple[int, ...]  # best first, each passage once
    scores: tuple[float, ...] | None = None  # by input position; higher is better
    answers: int = 0  # permutations that an LLM wrote for this list
    repaired: int = 0  # those that were malformed
    unusable: int = 0  # those among the repaired with no valid identifier: a failure, not an order
    # By input position, in 0..1, from a ranker that can judge a passage on its own. They need not follow the order.
    probabilities: tuple[float, ...] | None = None
    excerpts: tuple[str, ...] | None = None  # by input position: the block that earned each passage its score
    unreadable: bool = False  # the ranker's model doesn't know the list's language, so block matching ordered it


class Ranker(Protocol):
    @property
    def fingerprint(self) -> str:
        """Covers whatever decides the output: weights, template and settings."""

    def rank(self, lists: Sequence[Passages]) -> list[Order]: ...
