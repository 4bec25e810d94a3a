"""The Ranker interface, and the orders that it returns."""

import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sumrank_jax.core.contracts import checked
from sumrank_jax.data.records import Evidence
from sumrank_jax.data.sentences import Span

type Passages = tuple[str, Sequence[str]]  # a query and the texts to order


@dataclass(frozen=True)
class Reading:
    """What a ranker found in one passage. Offsets are into that passage."""

    evidence: tuple[Evidence, ...] = ()
    quotes: tuple[Span, ...] = ()  # the sentences that best show why it has its score
    unreadable: bool = False  # the ranker's own model doesn't know its language


@dataclass(frozen=True)
class Order:
    indices: tuple[int, ...]  # best first, each passage once
    scores: tuple[float, ...] | None = None  # by input position; non-increasing along `indices`
    answers: int = 0  # permutations that an LLM wrote for this list
    repaired: int = 0  # those that were malformed
    unusable: int = 0  # those among the repaired with no valid identifier: a failure, not an order
    probabilities: tuple[float, ...] | None = None  # the scores in 0..1, if they are comparable across queries
    readings: tuple[Reading, ...] | None = None  # by input position
    focus: str | None = None  # the part of a long query that the best passage answers

    def relevance(self) -> Sequence[float] | None:
        """Scores in 0..1 by input position, non-increasing along `indices`. None if the ranker gave only an order."""
        scores = self.scores if self.probabilities is None else self.probabilities
        if scores is None or all(0 <= score <= 1 for score in scores):
            return scores
        return [0.5 + math.atan(score) / math.pi for score in scores]  # a sigmoid would round large scores to ties


class Ranker(Protocol):
    @property
    def fingerprint(self) -> str:
        """A digest of everything that determines the output: weights, template and settings."""

    def rank(self, lists: Sequence[Passages]) -> list[Order]: ...


def falling(scores: Iterable[float]) -> list[float]:
    """Make scores non-increasing: one that exceeds its predecessor is lowered to just below it."""
    return list(itertools.accumulate(scores, lambda above, own: own if own <= above else 0.99 * above))


def checked_orders(ranker: Ranker, lists: Sequence[Passages], role: str = "ranker") -> list[Order]:
    """The ranker's orders, or a PartError if they aren't what `Order` promises."""
    return checked(ranker, role, lists, ranker.rank(lists), f"one Order for each of {len(lists)} list(s)", _problem)


def _problem(order: Any, listed: Passages) -> str | None:
    count = len(listed[1])
    if not isinstance(order, Order):
        return f"it must return Orders, and returned {order!r:.80}"
    if not _all_are(order.indices, count, numbers.Integral) or sorted(order.indices) != list(range(count)):
        return f"an order must have each of {count} passages once, and is {order.indices!r:.80}"
    if order.readings is not None and not _all_are(order.readings, count, Reading):
        return f"its readings must be {count} Readings"
    for name, values in (("scores", order.scores), ("probabilities", order.probabilities)):
        if values is None:
            continue
        if not _all_are(values, count, numbers.Real) or any(map(math.isnan, values)):
            return f"its {name} must be {count} numbers, and are {values!r:.80}"
        if any(values[above] < values[below] for above, below in itertools.pairwise(order.indices)):
            return f"its {name}, which are by input position, must fall along its order"
    return None


def _all_are(values: Any, count: int, kind: type) -> bool:
    return hasattr(values, "__len__") and len(values) == count and all(isinstance(value, kind) for value in values)
