"""A cascade: each ranker reorders the top of what the one before it gave."""

from collections.abc import Sequence
from dataclasses import dataclass

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.rank.base import Order, Passages, Ranker


@dataclass(frozen=True)
class Cascade:
    stages: Sequence[tuple[Ranker, int | None]]  # each ranker, and how many of the best it sees; None is all

    @property
    def fingerprint(self) -> str:
        return fingerprint("cascade", [(ranker.fingerprint, depth) for ranker, depth in self.stages])

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        orders = [Order(tuple(range(len(passages)))) for _, passages in lists]
        for ranker, depth in self.stages:
            tops = [
                (query, [passages[index] for index in order.indices[:depth]])
                for (query, passages), order in zip(lists, orders, strict=True)
            ]
            orders = [_refine(order, top) for order, top in zip(orders, ranker.rank(tops), strict=True)]
        return orders


def _refine(order: Order, top: Order) -> Order:
    """`order` with its head rearranged by `top`. Scores of two stages don't compare, so there are none."""
    head, tail = order.indices[: len(top.indices)], order.indices[len(top.indices) :]

    def overlay[T](earlier: tuple[T, ...] | None, later: tuple[T, ...] | None, blank: T) -> tuple[T, ...] | None:
        if later is None:
            return earlier
        latest = dict(enumerate(earlier or ())) | dict(zip(head, later, strict=True))
        return tuple(latest.get(index, blank) for index in range(len(order.indices)))

    # What a stage didn't see lies below all that it did, however hopeful an earlier stage was.
    floor = min(top.probabilities or (1.0,))
    capped = order.probabilities and tuple(min(probability, floor) for probability in order.probabilities)
    return Order(
        tuple(head[position] for position in top.indices) + tail,
        answers=order.answers + top.answers,
        repaired=order.repaired + top.repaired,
        unusable=order.unusable + top.unusable,
        probabilities=overlay(capped, top.probabilities, 0.0),
        excerpts=overlay(order.excerpts, top.excerpts, ""),
        unreadable=order.unreadable or top.unreadable,
    )
