"""Lines of text and of JSON, gzipped or not."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, count
from typing import Any, NamedTuple

from etils import epath
from pydantic import TypeAdapter, ValidationError

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import atomic_path
from sumrank_jax.data.formats.encoding import stream_encoding

MAX_LINE_CHARACTERS = 250_000_000

_PEEKED_BYTES = 1 << 18  # more than chardet reads, so that it allows for a character cut at the end
_JSON_VALUE = re.compile(r"[^\s,]")
_DESCRIPTOR = re.compile(r"/dev/std(?:(out)|err)|/(?:dev|proc/self)/fd/([0-9]{1,9})")

_adapter: Callable[[Any], TypeAdapter] = cache(TypeAdapter)


class Line(NamedTuple):
    path: str
    number: int
    text: str  # without its line break or a byte order mark
    offset: int | None  # its byte offset, if the file stores it as one line of uncompressed UTF-8

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.path}:{self.number}: {cause}")

    def parse[T](self, schema: type[T]) -> T:
        """The line's JSON as `schema`: a dataclass, a pydantic model, `dict`, or any other type that pydantic knows."""
        try:
            return _adapter(schema).validate_json(self.text)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            key = ".".join(map(str, problem["loc"]))
            cause = problem["msg"].removeprefix("Value error, ").replace("at line 1 column", "at column")
            raise self.error(f"{key}: {cause}" if key else cause) from None


def is_gzipped(path: epath.PathLike) -> bool:
    return os.fspath(path).lower().endswith(".gz")


def is_stream(path: epath.PathLike) -> bool:
    """A pipe or a device, which can be read only once and must not be replaced."""
    if os.fspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):  # even if redirected to a file
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def link_target(path: epath.PathLike) -> epath.Path:
    return epath.Path(os.path.realpath(path) if os.path.islink(path) else path)


def read_lines(path: epath.PathLike, prose: bool = False) -> Iterator[Line]:
    """The lines that aren't blank. The file must be Unicode, unless `prose` allows 8-bit encodings too."""
    name, offset = os.fspath(path), 0
    with _open_text(path, prose) as (stream, in_place):
        for number in count(1):
            if not (raw := stream.readline(MAX_LINE_CHARACTERS + 1)):
                return
            line = Line(name, number, raw.lstrip("\ufeff").rstrip("\r\n"), offset if in_place else None)
            if len(raw) > MAX_LINE_CHARACTERS:
                raise line.error(f"the line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            try:
                offset += len(raw.encode())
            except UnicodeEncodeError:
                raise line.error(f"not {stream.encoding.upper()} text: save the file as UTF-8") from None
            if line.text.strip():
                yield line


def peek(lines: Iterator[Line], path: epath.PathLike) -> tuple[Line, Iterator[Line]]:
    """The first line, and an iterator over all lines including it."""
    if (first := next(lines, None)) is None:
        raise InputError(f"{path}: the file is empty")
    return first, chain([first], lines)


def join_lines(lines: Iterable[Line]) -> Line:
    """Consecutive lines as one, with the blank ones between them put back."""
    rest = iter(lines)
    first = last = next(rest)
    parts, size = [first.text], len(first.text)
    for line in rest:
        parts += ["\n" * (line.number - last.number), line.text]
        if (size := size + len(line.text)) > MAX_LINE_CHARACTERS:
            raise first.error(f"what starts here is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
        last = line
    return first if last is first else first._replace(text="".join(parts), offset=None)


def json_values(lines: Iterator[Line]) -> Iterator[Line]:
    """Each JSON object as one Line. JSONL is streamed; indented objects and arrays are read into memory whole."""
    if (first := next(lines, None)) is None:
        return
    lines, start = chain([first], lines), first.text.strip()
    if start.startswith("[") or (start.startswith("{") and not start.endswith("}")):
        lines = _split_json(join_lines(lines))
    yield from lines


def read_jsonl[T](path: epath.PathLike, schema: type[T]) -> Iterator[T]:
    return (line.parse(schema) for line in json_values(read_lines(path)))


def _split_json(whole: Line) -> Iterator[Line]:
    text, number, counted = whole.text.strip(), whole.number, 0
    if is_array := text.startswith("["):
        if not text.endswith("]"):
            raise whole.error("Invalid JSON: the array that starts here has no `]` at the end of the file")
        text = text[:-1]
    decoder, end = json.JSONDecoder(), int(is_array)
    while value := _JSON_VALUE.search(text, end):
        start = value.start()
        number, counted = number + text.count("\n", counted, start), start
        try:
            _, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise whole._replace(number=whole.number + error.lineno - 1).error(f"Invalid JSON: {error.msg}") from None
        except (RecursionError, ValueError):
            raise whole._replace(number=number).error("Invalid JSON: nested too deeply, or too long a number") from None
        yield Line(whole.path, number, text[start:end], None)


@contextmanager
def _open_text(path: epath.PathLike, prose: bool) -> Iterator[tuple[io.TextIOWrapper, bool]]:
    """The text stream, and whether the file is uncompressed UTF-8, so that byte offsets apply."""
    try:
        with epath.Path(path).open("rb") as raw:
            file: Any = _Peeked(raw)
            if packed := is_gzipped(path) or file.start.startswith(b"\x1f\x8b"):
                file = _Peeked(gzip.GzipFile(fileobj=file))
            if file.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise InputError(f"{path}: a workbook or an archive, not text: save it as CSV, or unpack it")
            encoding = stream_encoding(file.start, prose)
            # Bad bytes are let through the decoder, which reads ahead, so that the error can name their line.
            stream = io.TextIOWrapper(io.BufferedReader(file), encoding, "surrogateescape", newline="")
            yield stream, encoding == "utf-8" and not packed
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: damaged gzip file: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{path}: damaged text: {error}") from None


class _Peeked(io.RawIOBase):
    """A file whose first bytes can be inspected before it is read, even if it is a pipe that can't seek."""

    def __init__(self, file: Any) -> None:
        self.start: bytes = file.read(_PEEKED_BYTES)
        self._unread, self._file = io.BytesIO(self.start), file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._unread.readinto(buffer) or self._file.readinto(buffer)


def write_lines(path: epath.PathLike, lines: Iterable[str]) -> None:
    with ExitStack() as stack:
        if is_stream(path):
            file: Any = stack.enter_context(_open_stream(path))
        else:
            file = stack.enter_context(stack.enter_context(atomic_path(link_target(path))).open("wb"))
        if is_gzipped(path):
            file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0))
        for line in lines:
            file.write(f"{line}\n".encode())


def _open_stream(path: epath.PathLike) -> Any:
    """Reuse an inherited descriptor. Reopening /dev/stdout would give a second file position, so writes overlap."""
    if not (match := _DESCRIPTOR.fullmatch(os.fspath(path))):
        return open(path, "ab")
    sys.stdout.flush()
    return open(int(match[2] or (1 if match[1] else 2)), "wb", closefd=False)


def write_jsonl(path: epath.PathLike, values: Iterable[Any]) -> None:
    write_lines(path, map(json.dumps, values))
