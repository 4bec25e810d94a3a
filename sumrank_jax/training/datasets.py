"""Make the datasets that pass between stages, resumably and on any number of hosts."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath

from sumrank_jax.core.code import code_of, folder_for
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.core.store import DiskStore, Store
from sumrank_jax.data.records import Document
from sumrank_jax.data.stored import Stored, is_stored, read_records, write_records
from sumrank_jax.summarize.base import Pair, Summarizer, checked_summaries, pair_key
from sumrank_jax.training import hosts

PAIRS_AT_ONCE = 256  # also the most work that an interruption can lose


def ensure_dataset[T](folder: epath.Path, record: type[T], made_by: str, make: Callable[[], Sequence[T]]) -> Stored[T]:
    """The dataset in `folder`, remade unless its fingerprint is `made_by`. Every host runs `make`, and one writes."""
    if not hosts.on_leader(lambda: is_stored(folder) and read_records(folder, record).fingerprint == made_by):
        records = make()
        hosts.on_leader(lambda: len(write_records(folder, record, records, made_by)))
    return read_records(folder, record)


@dataclass(frozen=True)
class Cache:
    """Model outputs that were computed for datasets, kept separately for each version of the model's code."""

    folder: epath.Path
    keep: bool = False

    def store(self, part: Any) -> Store[str]:
        """The store for outputs of the part that has these settings."""
        return _LeadersStore(hosts.on_leader(lambda: folder_for(self.folder, code_of(part), self.keep, quiet=True)))


class Summaries:
    """Calls a summarizer through a store, so that no pair is summarized twice."""

    def __init__(self, store: Store[str], summarizer: Summarizer, host_local: bool = True) -> None:
        """If `host_local`, each host summarizes its share of the pairs. Otherwise one model runs across all hosts."""
        self._store = store
        self._summarizer, self._host_local = summarizer, host_local
        self._fingerprint = summarizer.fingerprint

    def __call__(self, pairs: Sequence[Pair]) -> list[str]:
        return self._store.compute(pairs, self._key, self._summarize)

    def _key(self, pair: Pair) -> str:
        query, document = pair
        text_alone = type(document) is Document and not document.metadata
        return fingerprint(self._fingerprint, query, document.content if text_alone else [pair_key(pair)])

    def _summarize(self, pairs: Sequence[Pair]) -> list[str]:
        summarize = functools.partial(checked_summaries, self._summarizer)
        return [summary.text for summary in (hosts.share(summarize, pairs) if self._host_local else summarize(pairs))]


class _LeadersStore(Store[str]):
    """One host reads and writes for all, so that they agree on what is missing."""

    def __init__(self, folder: epath.Path) -> None:
        self._store = DiskStore(folder, str)

    def get(self, keys: Iterable[str]) -> dict[str, str]:
        return hosts.on_leader(lambda: self._store.get(keys))

    def put(self, values: Mapping[str, str]) -> None:
        hosts.on_leader(lambda: self._store.put(values))

    def __len__(self) -> int:
        return hosts.on_leader(lambda: len(self._store))


def in_batches[Item, Record](
    description: str, items: Sequence[Item], size: int, work: Callable[[Sequence[Item]], Sequence[Record]]
) -> list[Record]:
    records: list[Record] = []
    with progress(description, len(items), "item") as bar:
        for batch in itertools.batched(items, max(size, 1)):
            records += work(batch)
            bar.update(len(batch))
    return records
