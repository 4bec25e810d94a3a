"""Lines of UTF-8 text and of JSON, gzipped if the name ends in .gz."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from etils import epath
from pydantic import TypeAdapter, ValidationError

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import atomic_path

MAX_LINE_CHARACTERS = 250_000_000

_adapter: Callable[[Any], TypeAdapter] = cache(TypeAdapter)


class Line(NamedTuple):
    path: str
    number: int
    text: str  # without its line break or a byte order mark
    offset: int  # in bytes, after decompression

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
    return os.fspath(path).endswith(".gz")


def is_stream(path: epath.PathLike) -> bool:
    """A pipe or a device, which can be read only once and must not be replaced."""
    if os.fspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):  # even if redirected to a file
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def link_target(path: epath.PathLike) -> epath.Path:
    return epath.Path(os.path.realpath(path) if os.path.islink(path) else path)


@contextmanager
def open_bytes(path: epath.PathLike) -> Iterator[Any]:
    try:
        with epath.Path(path).open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if is_gzipped(path) else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: damaged gzip file: {error}") from None


def read_lines(path: epath.PathLike) -> Iterator[Line]:
    """The lines that aren't blank."""
    name, offset = os.fspath(path), 0
    # Bad bytes are let through the decoder, which reads ahead, so that the error can name their line.
    with open_bytes(path) as file, io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="") as stream:
        for number in count(1):
            if not (raw := stream.readline(MAX_LINE_CHARACTERS + 1)):
                return
            line = Line(name, number, raw.lstrip("\ufeff").rstrip("\r\n"), offset)
            if len(raw) > MAX_LINE_CHARACTERS:
                raise line.error(f"the line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            try:
                offset += len(raw.encode())
            except UnicodeEncodeError:
                raise line.error("not UTF-8 text: save the file as UTF-8") from None
            if line.text.strip():
                yield line


def read_jsonl[T](path: epath.PathLike, schema: type[T]) -> Iterator[T]:
    return (line.parse(schema) for line in read_lines(path))


def write_lines(path: epath.PathLike, lines: Iterable[str]) -> None:
    with ExitStack() as stack:
        if is_stream(path):
            file: Any = stack.enter_context(open(path, "ab"))
        else:
            file = stack.enter_context(stack.enter_context(atomic_path(link_target(path))).open("wb"))
        if is_gzipped(path):
            file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0))
        for line in lines:
            file.write(f"{line}\n".encode())


def write_jsonl(path: epath.PathLike, values: Iterable[Any]) -> None:
    write_lines(path, map(json.dumps, values))
