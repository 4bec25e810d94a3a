"""Each file's text and terms, kept in the cache until the file changes."""

import importlib.metadata
import json
import os
import stat
import time
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import cache_folder
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data import documents
from sumrank_jax.data.formats.encoding import decode
from sumrank_jax.data.records import Document
from sumrank_jax.data.search import passages
from sumrank_jax.data.search.table import FileTable, Row

_LIBRARIES = ("chardet", "inscriptis", "mammoth", "pypdfium2", "pystemmer", "striprtf")
_CLOCK_STEP = 2  # seconds, the coarsest mtime resolution: a newer file could change again unnoticed


class FileIndex:
    def __init__(self, cache: bool = True) -> None:
        self._table = FileTable(cache_folder() / "search" / "files.sqlite" if cache else None)
        self._version = _version()
        self._pipes: dict[str, Document] = {}

    def terms(self, path: str) -> np.ndarray:
        """The `term_ids` of the file's name and text. Raises InputError if the file can't be read."""
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # it can be read only once
            self._pipes[path] = documents.read_document(path)
            return passages.term_ids(self._pipes[path].content)
        key, stamp = _key(path), self._stamp(status)
        if (found := self._table.terms(key, stamp)) is None:
            is_settled = abs(time.time() - status.st_mtime) > _CLOCK_STEP
            row = _read(path, key, stamp)
            if is_settled:
                self._table.put(row)
            found = row.problem, row.terms
        problem, terms = found
        if problem:
            raise InputError(f"{path}: {problem}")
        return np.frombuffer(terms, np.uint32, len(terms) // 4)

    def document(self, path: str) -> Document:
        if path in self._pipes:
            return self._pipes[path]
        with suppress(zlib.error):
            stored = self._table.document(_key(path), self._stamp(os.stat(path)))
            return Document(path, **json.loads(zlib.decompress(stored or b"")))
        return documents.read_document(path)

    def close(self) -> None:
        self._table.close()

    def _stamp(self, status: os.stat_result) -> str:
        """Includes ctime, which reveals a change that kept the size and restored the mtime, as `cp -p` may."""
        return f"{self._version} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _key(path: str) -> bytes:
    return os.fsencode(os.path.abspath(path))


def _read(path: str, key: bytes, stamp: str) -> Row:
    try:
        document = documents.read_document(path)
    except InputError as error:
        return Row(key, stamp, str(error).removeprefix(f"{path}: "), b"", b"")
    terms = passages.term_ids(f"{Path(path).stem}\n{document.content}")
    fields = json.dumps({"text": document.text, "title": document.title, "metadata": document.metadata})
    return Row(key, stamp, "", terms.tobytes(), zlib.compress(fields.encode(), 1))


def _version() -> str:
    """A digest of the code and libraries that turn a file into a row."""
    sources = [*sorted(Path(documents.__file__).parent.glob("*.py")), Path(__file__)]
    sources += [Path(function.__code__.co_filename) for function in (decode, passages.terms, passages.term_ids)]
    libraries = [importlib.metadata.version(name) for name in _LIBRARIES]
    return fingerprint([zlib.crc32(source.read_bytes()) for source in sources], libraries)
