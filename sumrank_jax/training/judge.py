"""Rank the reward's lists, with retries. A ranker that keeps failing is an error, never a made-up reward."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from sumrank_jax.core.errors import BackendError
from sumrank_jax.core.settings import Settings
from sumrank_jax.rank.base import Order, Passages, Ranker, checked_orders
from sumrank_jax.training import hosts


class Patience(Settings):
    retries: NonNegativeInt = 3
    pause: NonNegativeFloat = 10  # seconds before the first retry after a failure; it doubles
    max_repaired: float = Field(0.5, ge=0, le=1)  # the share of a batch's answers that may need repair


class Judge:
    """Wraps a Ranker, and divides its lists among the hosts. A remote ranker runs in a thread, beside the device."""

    def __init__(self, ranker: Ranker, patience: Patience, remote: bool = False) -> None:
        self._ranker, self._patience = ranker, patience
        self._thread = ThreadPoolExecutor(1) if remote else None

    @property
    def fingerprint(self) -> str:
        return self._ranker.fingerprint

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        return self.start(lists)()

    def start(self, lists: Sequence[Passages]) -> Callable[[], list[Order]]:
        """Start ranking, and return a function that waits for the orders. Equal lists are ranked once."""
        keys = [(query, tuple(passages)) for query, passages in lists]
        distinct = list(dict.fromkeys(keys))
        wait = hosts.start_shared(self._rank_patiently, distinct, self._thread)

        def orders() -> list[Order]:
            by_list = dict(zip(distinct, wait(), strict=True))
            return [by_list[key] for key in keys]

        return orders

    def _rank_patiently(self, lists: Sequence[Passages]) -> list[Order]:
        orders: dict[int, Order] = {}
        pending, turn = list(range(len(lists))), 0
        for attempt in range(self._patience.retries + 1):
            try:
                orders |= zip(pending, self._rank_turned([lists[i] for i in pending], turn), strict=True)
            except BackendError as error:
                problem = str(error)
                if hosts.STOPPING.wait(self._patience.pause * 2**attempt * (attempt < self._patience.retries)):
                    raise
                continue
            answers, repaired, unusable = (
                sum(getattr(order, count) for order in orders.values()) for count in ("answers", "repaired", "unusable")
            )
            too_many = repaired > self._patience.max_repaired * answers
            pending = [i for i, order in orders.items() if order.unusable or (too_many and order.repaired)]
            if not pending:
                return [orders[i] for i in range(len(lists))]
            problem = f"of its {answers} answers, {repaired} needed repair and {unusable} named no passage"
            turn += 1
        raise BackendError(f"the ranker failed {self._patience.retries + 1} time(s): {problem}")

    def _rank_turned(self, lists: Sequence[Passages], turn: int) -> list[Order]:
        """Rank each list rotated by `turn` places, since greedy decoding would otherwise repeat a bad answer."""
        if not turn:
            return checked_orders(self._ranker, lists)
        turned = [(query, [texts[(i + turn) % len(texts)] for i in range(len(texts))]) for query, texts in lists]
        return [
            Order(tuple((i + turn) % len(o.indices) for i in o.indices), None, o.answers, o.repaired, o.unusable)
            for o in checked_orders(self._ranker, turned)
        ]
