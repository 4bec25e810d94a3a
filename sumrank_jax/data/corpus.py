"""Documents that are streamed or read by id, and never all held in memory."""

import hashlib
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO, Any, Protocol

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import cache_folder
from sumrank_jax.core.progress import progress
from sumrank_jax.data.formats.fields import DocumentFields
from sumrank_jax.data.formats.lines import Line, is_gzipped, open_bytes, read_lines
from sumrank_jax.data.records import Document


class Corpus(Protocol):
    @property
    def fingerprint(self) -> str: ...

    def __iter__(self) -> Iterator[Document]: ...

    def find(self, ids: Iterable[str]) -> dict[str, Document]:
        """Those of the documents that exist."""


class FileCorpus:
    """A document on each line, as JSON or in MS MARCO's columns. Memory holds only where each one starts."""

    def __init__(self, path: epath.PathLike) -> None:
        self._path = epath.Path(path)
        self._parse = _from_columns if ".tsv" in self._path.suffixes else _from_json
        self._lock = threading.Lock()

    @property
    def fingerprint(self) -> str:
        return self._survey[1]

    def __iter__(self) -> Iterator[Document]:
        _ = self._survey  # a bad line is reported before any slow work on the good ones
        return map(self._parse, read_lines(self._path))

    def find(self, ids: Iterable[str]) -> dict[str, Document]:
        with self._lock:
            offsets = self._survey[0]
            return {id: self._read(id, offsets[id]) for id in ids if id in offsets}

    @cached_property
    def _survey(self) -> tuple[dict[str, int], str]:
        offsets: dict[str, int] = {}
        digest = hashlib.sha256()
        with progress(f"Reading {self._path.name}", None, "doc") as bar:
            for line in read_lines(self._path):
                document = self._parse(line)
                if offsets.setdefault(document.id, line.offset) != line.offset:
                    raise line.error(f"document {document.id!r} is listed twice")
                for part in (document.id, document.title, document.text):
                    digest.update(f"{len(part)}:{part}".encode())
                bar.update()
        if not offsets:
            raise InputError(f"{self._path}: the file is empty")
        return offsets, digest.hexdigest()[:32]

    @cached_property
    def _file(self) -> IO[Any]:
        if is_gzipped(self._path):  # seeking back would unpack it again from its start
            cache_folder().mkdir(parents=True, exist_ok=True)
            file: IO[Any] = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
            with open_bytes(self._path) as source:
                shutil.copyfileobj(source, file)
        else:
            file = self._path.open("rb")
        weakref.finalize(self, file.close)
        return file

    def _read(self, id: str, offset: int) -> Document:
        self._file.seek(offset)
        try:
            text = self._file.readline().partition(b"\r")[0].decode("utf-8-sig").rstrip("\n")
            if (document := self._parse(Line(str(self._path), 0, text, offset))).id == id:
                return document
        except ValueError:
            pass
        raise InputError(f"{self._path}: the file changed while it was being read")


def _from_json(line: Line) -> Document:
    fields = line.parse(DocumentFields)
    return fields.document(fields.id)


def _from_columns(line: Line) -> Document:
    match line.text.split("\t"):
        case [id, text]:
            return Document(id.strip(), text)
        case [id, _, title, text]:
            return Document(id.strip(), text, title)
    raise line.error("expected `id text` or `id url title text`, separated by tabs")
