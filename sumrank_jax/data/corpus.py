"""Documents that are streamed or read by id, and never all held in memory."""

import hashlib
import itertools
import json
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import IO, Any, Protocol

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import writable_cache
from sumrank_jax.core.progress import progress
from sumrank_jax.data.formats.fields import DocumentFields
from sumrank_jax.data.formats.lines import Line, json_values, peek, read_lines
from sumrank_jax.data.formats.tables import Columns, cell_id, is_filler, join_rows, split_cells, trimmed
from sumrank_jax.data.formats.trec import DOCUMENT_ID_NAMES
from sumrank_jax.data.records import Document

_NAMES = {
    "id": ("id", "corpusid", *DOCUMENT_ID_NAMES, ""),
    "text": ("text", "segment", "contents", "content", "body", "passage", "document", "doc", "abstract", "title"),
}
_OPTIONAL_NAMES = {"title": ("title",)}


class Corpus(Protocol):
    @property
    def fingerprint(self) -> str: ...

    def __iter__(self) -> Iterator[Document]: ...

    def find(self, ids: Iterable[str]) -> dict[str, Document]:
        """The documents with these ids. Unknown ids are left out."""


class FileCorpus:
    """A corpus in a JSON or table file. Only each document's offset is held in memory.

    Documents that can't be read back by offset (gzipped, not UTF-8, or on several lines) are copied to a temporary
    file.
    """

    def __init__(self, path: epath.PathLike) -> None:
        self._path = epath.Path(path)
        self._lock = threading.Lock()

    @property
    def fingerprint(self) -> str:
        return self._index[1]

    def __iter__(self) -> Iterator[Document]:
        _ = self._index  # reports a bad line before any slow work on the good ones
        lines, parse = _records(self._path)
        return map(parse, lines)

    def find(self, ids: Iterable[str]) -> dict[str, Document]:
        with self._lock:
            offsets = self._index[0]
            return {id: self._read(id, offsets[id]) for id in ids if id in offsets}

    @cached_property
    def _index(self) -> tuple[dict[str, int], str, Callable[[Line], Document]]:
        """Each document's offset (~offset if it is in the copy), the fingerprint, and the parser of one record."""
        offsets: dict[str, int] = {}
        digest = hashlib.sha256()
        lines, parse = _records(self._path)
        with progress(f"Reading {self._path.name}", None, "doc") as bar:
            for line in lines:
                document = parse(line)
                if document.id in offsets:
                    raise line.error(f"document {document.id!r} is listed twice")
                offsets[document.id] = ~self._copy.tell() if line.offset is None else line.offset
                if line.offset is None:
                    self._copy.write(f"{json.dumps(line.text, ensure_ascii=False)}\n".encode())
                for part in (document.id, document.title, document.text):
                    digest.update(f"{len(part)}:{part}".encode())
                bar.update()
        if not offsets:
            raise InputError(f"{self._path}: the file has no documents")
        return offsets, digest.hexdigest()[:32], parse

    @cached_property
    def _file(self) -> IO[Any]:
        return self._owned(self._path.open("rb"))

    @cached_property
    def _copy(self) -> IO[Any]:
        return self._owned(tempfile.TemporaryFile(dir=writable_cache()))  # /tmp may be too small for a corpus

    def _owned(self, file: IO[Any]) -> IO[Any]:
        weakref.finalize(self, file.close)
        return file

    def _read(self, id: str, offset: int) -> Document:
        file = self._file if offset >= 0 else self._copy
        file.seek(max(offset, ~offset))
        try:
            data = file.readline()
            text = data.partition(b"\r")[0].decode("utf-8-sig").rstrip("\n") if offset >= 0 else json.loads(data)
            if (document := self._index[2](Line(str(self._path), 0, text, None))).id == id:
                return document
        except ValueError:
            pass
        raise InputError(f"{self._path}: the file changed while it was being read")


def _records(path: epath.Path) -> tuple[Iterator[Line], Callable[[Line], Document]]:
    if ".json" in path.name.lower():
        return json_values(read_lines(path)), _from_json
    first, lines = peek(itertools.dropwhile(is_filler, read_lines(path, prose=True)), path)
    if (columns := Columns.from_header(first.text, _NAMES, _OPTIONAL_NAMES)) is not None:
        next(lines)
        return join_rows(lines, columns.delimiter), partial(_from_row, columns)
    delimiter = "\t" if "\t" in first.text else min(",;", key=lambda mark: (first.text + mark).index(mark))
    first, rows = peek(join_rows(lines, delimiter), path)
    return rows, partial(_from_row, _unnamed_columns(first, delimiter))


def _unnamed_columns(first: Line, delimiter: str) -> Columns:
    cells = split_cells(first.text, delimiter)
    if len(trimmed(cells)) == 2:
        return Columns(delimiter, {"id": 0, "text": 1}, 2, "id text")
    if delimiter == "\t" and 4 in (len(cells), len(trimmed(cells))):
        return Columns(delimiter, {"id": 0, "title": 2, "text": 3}, 4, "id url title text")
    raise first.error(
        "expected `id text`, `id url title text`, or a header that names the columns `id`, `title` and `text`"
    )


def _from_json(line: Line) -> Document:
    fields = line.parse(DocumentFields)
    return fields.document(fields.id)


def _from_row(columns: Columns, line: Line) -> Document:
    fields = columns.pick(line, split_cells(line.text, columns.delimiter))
    return Document(cell_id(line, fields["id"], "document"), fields["text"], fields.get("title", ""))
