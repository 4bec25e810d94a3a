"""Wrappers for a pipeline's summarizer and rankers, which either time them or share their results between systems."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from time import perf_counter
from typing import Any, Self

from etils import epath
from pydantic import TypeAdapter

from sumrank_jax.core.code import code_of, folder_for
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.core.store import DiskStore
from sumrank_jax.data.records import Document
from sumrank_jax.experiments.meter import Meter
from sumrank_jax.experiments.outcome import Usage
from sumrank_jax.experiments.trees import without
from sumrank_jax.rank.base import Order, Passages, checked_orders
from sumrank_jax.summarize.base import Pair, Summary, checked_summaries, pair_key
from sumrank_jax.summarize.extractive import WholeDocument

_ORDER, _SUMMARY = TypeAdapter(Order), TypeAdapter(Summary)
_LOCATION_KEYS = {"name", "adapter", "addresses", "key_variable", "timeout", "retries"}


@dataclass(frozen=True)
class Work:
    """Where an experiment stores what it has done."""

    folder: epath.Path
    keep: bool = False  # use stored work although the code that made it has changed

    def of(self, kind: str, key: str, settings: Settings) -> epath.Path:
        return folder_for(self.folder / kind / key, code_of(settings), self.keep)


@dataclass(frozen=True)
class _Summaries:
    by_pair: dict[str, Summary]
    usage: Usage


class _Part:
    """Replaces a part's settings in a recipe. Its `build` returns the wrapper itself."""

    kind_of_work: str  # its folder

    def __init__(self, settings: Any, work: Work, timed: bool) -> None:
        self._settings, self._meter = settings, Meter(settings) if timed else None
        self._part = self._meter.part if self._meter else settings.build()
        # Stored times also depend on the settings that affect only speed, but not on where a model or server is.
        self.key = fingerprint(self._part.fingerprint, timed and without(settings, _LOCATION_KEYS))
        self._folder = cache(lambda: work.of(self.kind_of_work, self.key, settings))
        self._store = cache(lambda value_type: DiskStore(self._folder(), value_type))
        self.start()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._part, name)

    def build(self) -> Self:
        return self

    def start(self, repeat: bool = False) -> None:
        """Reset the usage for a new batch of lists. With `repeat`, the first run's stored results aren't reused."""
        self._repeat = repeat
        self.usage = Usage(0.0, 0, 0)  # the work's cost when it was computed, perhaps in an earlier run
        self.spent = 0.0  # wall seconds in this wrapper, including warm-up and storage

    def _charge(self, usage: Usage, start: float) -> None:
        self.usage += usage
        self.spent += perf_counter() - start


class RankerPart(_Part):
    kind_of_work = "orders"

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        if self._meter is None:
            return self._store(Order).compute(lists, lambda each: fingerprint(each, self._repeat), self._rank)
        start = perf_counter()
        orders, usage = self._meter.measure(lambda: checked_orders(self._part, lists))
        self._charge(usage, start)
        return orders

    def _rank(self, lists: Sequence[Passages]) -> list[Order]:
        return [_storable(order, _ORDER) for order in checked_orders(self._part, lists)]


class SummarizerPart(_Part):
    kind_of_work = "summaries"

    def start(self, repeat: bool = False) -> None:
        super().start(repeat)
        self._asked: set[tuple[str, str, str]] = set()

    def has_read(self, query: str, document: Document) -> bool:
        """Whether the pair has been summarized since `start`."""
        return (query, document.title, document.text) in self._asked

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        start = perf_counter()
        self._asked.update((query, document.title, document.text) for query, document in pairs)
        if isinstance(self._settings, WholeDocument):  # not worth a second copy
            return self._part.summarize(pairs)
        if (meter := self._meter) is None:
            return self._store(Summary).compute(pairs, self._name, self._summarize)
        names = list(map(self._name, pairs))

        def make(_: list[str]) -> list[_Summaries]:
            summaries, usage = meter.measure(lambda: self._summarize(pairs))
            return [_Summaries(dict(zip(names, summaries, strict=True)), usage)]

        # Stored by list, since a batch's time can't be divided. Each list has its own store, to bound memory.
        key = fingerprint(sorted(names))
        [stored] = DiskStore(self._folder() / key, _Summaries).compute([key], str, make)
        self._charge(stored.usage, start)
        return [stored.by_pair[name] for name in names]

    def _summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        return [_storable(summary, _SUMMARY) for summary in checked_summaries(self._part, pairs)]

    def _name(self, pair: Pair) -> str:
        return fingerprint(pair_key(pair), self._repeat)


def _storable[T: (Order, Summary)](value: T, adapter: TypeAdapter[T]) -> T:
    """Convert NumPy numbers, which a user's part may return, to Python's."""
    return adapter.validate_python(asdict(value))
