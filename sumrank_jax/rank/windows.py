"""Strategies for ordering a long list with a judge that sees only a few candidates at a time.

A plan is a generator: it yields windows that can be judged in parallel, receives them back reordered, and finally
returns the order of the whole list.
"""

import collections
import itertools
from collections.abc import Callable, Generator, Sequence

type Window = list[int]
type Plan = Generator[list[Window], list[Window], list[int]]


def sliding(candidates: list[int], size: int, step: int) -> Plan:
    """Slide one window from the bottom of the list to the top, carrying the best candidates upward."""
    order = list(candidates)
    for end in range(len(order), 0, -step):
        start = max(end - size, 0)
        [order[start:end]] = yield [order[start:end]]
        if start == 0:
            break
    return order


def top_down(candidates: list[int], size: int) -> Plan:
    """Top-down partitioning.

    Order the top window and take its middle candidate as the pivot. Compare all remaining candidates with the pivot in
    parallel, then repeat on those that beat it.
    """
    settled: list[int] = []
    while True:
        [head] = yield [candidates[:size]]
        middle = (size - 1) // 2
        if len(candidates) <= size:
            return head + settled
        pivot, above, below = head[middle], head[:middle], head[middle + 1 :]
        for window in (yield [[pivot, *rest] for rest in itertools.batched(candidates[size:], size - 1)]):
            above += window[: window.index(pivot)]
            below += window[window.index(pivot) + 1 :]
        settled = [pivot, *below, *settled]
        if len(above) == middle:
            return above + settled
        candidates = above


def quicksort(candidates: list[int], top: int) -> Plan:
    """Sort the first `top` ranks by judging pairs. Each round partitions every unsorted run that overlaps them."""
    runs = [candidates]
    while True:
        starts = itertools.accumulate(map(len, runs), initial=0)
        pivots = {i: run[len(run) // 2] for i, run in enumerate(runs) if next(starts) < top and len(run) > 1}
        if not pivots:
            return list(itertools.chain(*runs))
        pairs = [sorted((other, pivot)) for i, pivot in pivots.items() for other in runs[i] if other != pivot]
        winners = {winner for winner, _ in (yield pairs)}
        for i, pivot in reversed(pivots.items()):
            others = [other for other in runs[i] if other != pivot]
            runs[i : i + 1] = [c for c in others if c in winners], [pivot], [c for c in others if c not in winners]


def all_pairs(candidates: list[int]) -> Plan:
    """Judge every pair, and order by wins."""
    wins = collections.Counter(winner for winner, _ in (yield list(map(list, itertools.combinations(candidates, 2)))))
    return sorted(candidates, key=lambda candidate: -wins[candidate])


def by_mean_rank(orders: Sequence[Sequence[int]]) -> list[int]:
    """Aggregate orders by Borda count. The first order breaks ties."""
    places = [{candidate: place for place, candidate in enumerate(order)} for order in orders]
    return sorted(orders[0], key=lambda candidate: sum(place[candidate] for place in places))


def run_plans(plans: Sequence[Plan], judge: Callable[[list[tuple[int, Window]]], list[Window]]) -> list[list[int]]:
    """Run plans in lockstep, so that `judge` gets one batch of (plan index, window) pairs per round."""
    results: dict[int, list[int]] = {}
    replies: dict[int, list[Window] | None] = dict.fromkeys(range(len(plans)))
    while replies:
        asked = {}
        for position, reply in replies.items():
            try:
                asked[position] = next(plans[position]) if reply is None else plans[position].send(reply)
            except StopIteration as finished:
                results[position] = finished.value
        batch = [(position, window) for position, windows in asked.items() for window in windows if len(window) > 1]
        judged = iter(judge(batch) if batch else ())
        replies = {
            position: [next(judged) if len(w) > 1 else w for w in windows] for position, windows in asked.items()
        }
    return [results[position] for position in range(len(plans))]
