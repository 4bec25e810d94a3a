"""A cascade: each ranker reorders the top of the previous ranker's order."""

from collections.abc import Sequence
from dataclasses import dataclass

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.rank.base import Order, Passages, Ranker, Reading, checked_orders, falling


@dataclass(frozen=True)
class Cascade:
    """A Ranker rather than a series of pipeline stages, so that it can also be a reward, a teacher or a fallback."""

    stages: Sequence[tuple[Ranker, int | None]]  # each ranker, and how many top passages it sees; None means all

    @property
    def fingerprint(self) -> str:
        return fingerprint("cascade", [(ranker.fingerprint, depth) for ranker, depth in self.stages])

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        orders = [Order(tuple(range(len(passages)))) for _, passages in lists]
        for number, (ranker, depth) in enumerate(self.stages, 1):
            tops = [
                (query, [passages[index] for index in order.indices[:depth]])
                for (query, passages), order in zip(lists, orders, strict=True)
            ]
            orders = list(map(_refine, orders, checked_orders(ranker, tops, f"cascade's ranker {number}")))
        return orders


def _refine(order: Order, top: Order) -> Order:
    """`order` with its head rearranged by `top`."""
    head, tail = order.indices[: len(top.indices)], order.indices[len(top.indices) :]
    positions, earlier, later = range(len(order.indices)), order.relevance(), top.relevance()
    probabilities = readings = None
    indices = tuple(head[position] for position in top.indices) + tail
    if earlier is not None or later is not None:
        own = dict(enumerate(earlier or ())) | dict(zip(head, later or (), strict=False))
        scores = dict(zip(indices, falling(own.get(index, 0.0) for index in indices), strict=True))
        probabilities = tuple(scores[index] for index in positions)
    if order.readings or top.readings:
        latest = dict(enumerate(order.readings or ())) | dict(zip(head, top.readings or (), strict=False))
        readings = tuple(latest.get(i, Reading()) for i in positions)
    counts = order.answers + top.answers, order.repaired + top.repaired, order.unusable + top.unusable
    return Order(indices, None, *counts, probabilities, readings, top.focus or order.focus)
