"""Detect a file's format, and read it."""

import gzip
import io
import os
import re
from dataclasses import replace

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.documents import limits
from sumrank_jax.data.documents.limits import check_limit
from sumrank_jax.data.formats.encoding import decode
from sumrank_jax.data.records import Document

_HTML_NAME = re.compile(r"\.x?html?(\.gz)?$", re.IGNORECASE)
_HTML_START = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|html)\b", re.IGNORECASE)


def read_document(path: epath.PathLike) -> Document:
    """The file's text, with its path as the id. An InputError says why a file can't be read."""
    name = os.fspath(path)
    with epath.Path(path).open("rb") as file:
        if file.seekable():
            _check_size(name, file.seek(0, os.SEEK_END))
            file.seek(0)
        return parse_document(name, file.read(limits.MAX_FILE_BYTES + 1))


def parse_document(name: str, data: bytes) -> Document:
    """Like `read_document`, for a file in memory.

    The format is detected from the content; only HTML may need `name`.
    """
    _check_size(name, len(data))
    try:
        document = _extract(name, _gunzip(data) if data.startswith(b"\x1f\x8b") else data)
        check_limit(len(document.title) + len(document.text), limits.MAX_DOCUMENT_CHARACTERS, "characters")
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except Exception as error:  # each library has its own errors for a damaged file, and lists none of them
        if isinstance(error, ImportError | MemoryError):
            raise
        raise InputError(f"{name}: the file is damaged ({str(error) or type(error).__name__:.200})") from error
    return replace(document, id=name)


def _check_size(name: str, size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than the limit of {limits.MAX_FILE_BYTES:,} bytes")


def _gunzip(data: bytes) -> bytes:
    data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.MAX_UNPACKED_BYTES + 1)
    check_limit(len(data), limits.MAX_UNPACKED_BYTES, "bytes when unpacked")
    return data


def _extract(name: str, data: bytes) -> Document:
    """Each format's library is imported when a file needs it."""
    if data[:1024].lstrip().startswith(b"%PDF-") or (name.lower().endswith(".pdf") and b"%PDF-" in data[:1024]):
        from sumrank_jax.data.documents.pdf import from_pdf

        return from_pdf(data)
    if data.startswith(b"PK\x03\x04"):
        from sumrank_jax.data.documents.word import from_docx

        return from_docx(data)
    if data.startswith(b"{\\rtf"):
        from sumrank_jax.data.documents.word import from_rtf

        return from_rtf(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("an Office file that has a password or the old format: save it as DOCX or PDF, without one")
    text = decode(data).replace("\r\n", "\n").replace("\r", "\n")
    if _HTML_NAME.search(name) or _HTML_START.match(text):
        from sumrank_jax.data.documents.html import from_html

        check_limit(len(data), limits.MAX_MARKUP_BYTES, "bytes of markup")
        return from_html(text)
    return Document("", text)
