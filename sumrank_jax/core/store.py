"""The key-value store behind every cache and every resumed run: bounded in memory, or durable in a folder."""

import itertools
import json
import logging
import pickle
import threading
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import cachetools
from etils import epath
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from sumrank_jax.core.files import write_text

_TRIES = 100


class Store[V](ABC):
    """Values by key. A key should be a `fingerprint` of everything that decides its value."""

    @abstractmethod
    def get(self, keys: Iterable[str]) -> dict[str, V]:
        """The values of those keys that are stored."""

    @abstractmethod
    def put(self, values: Mapping[str, V]) -> None: ...

    @abstractmethod
    def __len__(self) -> int: ...

    def compute[Item](
        self,
        items: Sequence[Item],
        key: Callable[[Item], str],
        function: Callable[[list[Item]], Sequence[V]],
        batch_size: int | None = None,
        keep: Callable[[V], bool] = lambda value: True,
    ) -> list[V]:
        """The value of each item. `function` gets only the items that are missing, and equal keys once.

        Each batch is stored as it ends, so an interruption loses one batch at most. A value that `keep` rejects is
        returned but not stored.
        """
        keys = [key(item) for item in items]
        values = self.get(keys)
        missing = {name: item for name, item in zip(keys, items, strict=True) if name not in values}
        for names in itertools.batched(missing, batch_size or len(missing) or 1):
            computed = dict(zip(names, function([missing[name] for name in names]), strict=True))
            self.put({name: value for name, value in computed.items() if keep(value)})
            values |= computed
        return [values[name] for name in keys]


class MemoryStore[V](Store[V]):
    """An LRU cache of at most `max_bytes`. It is thread-safe."""

    _ENTRY_BYTES = 400  # a key and the cache's own bookkeeping

    def __init__(self, max_bytes: int = 64 << 20) -> None:
        # Values are held pickled, so that their size is known and no caller can change them.
        self._cache = cachetools.LRUCache[str, bytes](max_bytes, lambda value: len(value) + self._ENTRY_BYTES)
        self._lock = threading.Lock()

    def get(self, keys: Iterable[str]) -> dict[str, V]:
        with self._lock:
            return {key: pickle.loads(self._cache[key]) for key in keys if key in self._cache}

    def put(self, values: Mapping[str, V]) -> None:
        with self._lock:
            for key, value in values.items():
                if self._cache.getsizeof(pickled := pickle.dumps(value)) <= self._cache.maxsize:
                    self._cache[key] = pickled

    def __len__(self) -> int:
        return len(self._cache)


class DiskStore[V](Store[V]):
    """Values of one type, as JSON in a folder. Every `put` adds one file, atomically.

    So it survives a kill at any moment, and needs no locks, which buckets and network disks lack. It doesn't see what
    other processes add after it was opened. A damaged value counts as missing.
    """

    def __init__(self, folder: epath.PathLike, value_type: type[V]) -> None:
        self._folder = epath.Path(folder)
        self._adapter = TypeAdapter(value_type)
        self._lock = threading.Lock()
        self._texts: dict[str, str] = {}
        self._files = sorted(self._folder.glob("part-*.tsv")) if self._folder.exists() else []
        for file in self._files:
            with suppress(FileNotFoundError):  # another process has finished the same work, and deleted it
                self._read(file)

    def _read(self, file: epath.Path) -> None:
        *lines, unfinished = file.read_bytes().split(b"\n")
        entries = [entry for line in lines if (entry := _parse(line))]
        self._texts.update(entries)
        if unfinished or len(entries) < max(len(lines), 1):
            logging.getLogger(__name__).warning("%s is damaged, so the work that it lost is done again", file)

    def get(self, keys: Iterable[str]) -> dict[str, V]:
        values = {}
        for key in keys:
            if key in self._texts:
                with suppress(ValueError):
                    values[key] = self._adapter.validate_python(json.loads(self._texts[key]))
        return values

    def put(self, values: Mapping[str, V]) -> None:
        if not values:
            return
        texts = {key: json.dumps(self._adapter.dump_python(v), default=to_jsonable_python) for key, v in values.items()}
        lines = "".join(_line(key, text) for key, text in texts.items())
        with self._lock:
            file = self._folder / f"part-{len(self._files):08d}-{uuid.uuid4().hex[:8]}.tsv"
            for tries_left in reversed(range(_TRIES)):
                try:
                    write_text(file, lines)
                    break
                except (FileNotFoundError, FileExistsError):  # another process deleted the folder just then
                    if not tries_left:
                        raise
            self._files.append(file)
            self._texts |= texts

    def __len__(self) -> int:
        return len(self._texts)

    def delete(self) -> None:
        """Remove the folder, once the work that it was kept for is finished."""
        with self._lock:
            with suppress(OSError):  # another process may be filling or deleting it
                self._folder.rmtree(missing_ok=True)
            self._files, self._texts = [], {}


def _line(key: str, text: str) -> str:
    entry = f"{json.dumps(key)}\t{text}"
    return f"{entry}\t#{zlib.crc32(entry.encode()):08x}\n"


def _parse(line: bytes) -> tuple[str, str] | None:
    """A line's key and its value's JSON, unless it is damaged. Version 0.1 wrote no checksum."""
    with suppress(ValueError):
        quoted, text, *checksum = line.decode().split("\t")
        key = json.loads(quoted)
        if isinstance(key, str) and (not checksum or _line(key, text).encode() == line + b"\n"):
            return key, text
    return None
