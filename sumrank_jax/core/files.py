"""Atomic writes, and the user's cache folder."""

import atexit
import errno
import functools
import json
import logging
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from etils import epath

from sumrank_jax.core.fingerprint import fingerprint

_CONTENTS = ".contents.json"
_UNWRITABLE = {errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_FALLBACK_CACHES: dict[Path, Path] = {}  # unwritable cache folder -> the temporary one that replaces it


def cache_folder() -> Path:
    """Where compiled programs and other reproducible results are kept."""
    if chosen := os.environ.get("SUMRANK_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sumrank"


def absolute(path: epath.PathLike) -> epath.Path:
    """Like epath's `resolve`, which would mistake a bucket's URL for a relative path."""
    return epath.Path(path) if "://" in os.fspath(path) else epath.Path(path).resolve()


@contextmanager
def atomic_path(path: epath.PathLike) -> Iterator[epath.Path]:
    """A temporary path for a file or folder, which replaces `path` if the block succeeds."""
    path = epath.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.parent / f".{uuid.uuid4().hex[:8]}.{path.name}"
    try:
        yield temporary
        temporary.replace(path)
    finally:
        if temporary.is_dir():
            temporary.rmtree()
        else:
            temporary.unlink(missing_ok=True)


def write_text(path: epath.PathLike, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text)


def cached_folder(key: Any, make: Callable[[Path], None]) -> epath.Path:
    """A folder in the cache that `make` creates: once for each key, and again if it is found damaged."""

    def read(folder: Path) -> epath.Path | None:
        return epath.Path(folder) if _is_intact(folder) else None

    def write(folder: Path) -> epath.Path:
        try:
            with atomic_path(folder) as temporary:
                make(Path(temporary))
                contents = {name: _signature(temporary / name) for name in _files(Path(temporary))}
                (temporary / _CONTENTS).write_text(json.dumps(contents))
                if not _is_intact(folder):
                    shutil.rmtree(folder, ignore_errors=True)
        except OSError:
            if not _is_intact(folder):  # otherwise another process made it meanwhile
                raise
        return epath.Path(folder)

    return _cached(f"folders/{fingerprint(key)}", read, write)


def cached_text(entry: str, make: Callable[[], str], is_valid: Callable[[str], Any]) -> str:
    """The text at the relative path `entry` in the cache. If it is missing or invalid, `make` computes it."""
    made = functools.cache(make)

    def read(file: Path) -> str | None:
        text = file.read_text()
        return text if is_valid(text) else None

    def write(file: Path) -> str:
        write_text(file, made())
        return made()

    return _cached(entry, read, write)


def writable_cache() -> Path:
    """The cache folder. If that is read-only or full, a temporary folder that lasts as long as this process."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as probe:
            probe.write(bytes(1 << 16))
    except OSError as error:
        return _fallback_cache(error)
    return cache_folder()


def _cached[T](entry: str, read: Callable[[Path], T | None], write: Callable[[Path], T]) -> T:
    """Read an entry, or else write it. Entries of a read-only cache are still used."""
    for root in filter(None, (cache_folder(), _FALLBACK_CACHES.get(cache_folder()))):
        with suppress(OSError, ValueError):
            if (found := read(root / entry)) is not None:
                return found
    root = writable_cache()
    try:
        return write(root / entry)
    except OSError as error:
        if error.errno not in _UNWRITABLE or root != cache_folder():
            raise
        return write(_fallback_cache(error) / entry)


def _fallback_cache(error: OSError) -> Path:
    if (cache := cache_folder()) not in _FALLBACK_CACHES:
        _FALLBACK_CACHES[cache] = Path(tempfile.mkdtemp(prefix="sumrank-"))
        atexit.register(shutil.rmtree, _FALLBACK_CACHES[cache], ignore_errors=True)
        message = "the cache %s can't be written (%s), so this run adds nothing to it: set SUMRANK_CACHE to move it"
        logging.getLogger(__name__).warning(message, cache, error.strerror)
    return _FALLBACK_CACHES[cache]


def _is_intact(folder: Path) -> bool:
    try:
        if not (folder / _CONTENTS).exists():  # a folder of version 0.1 has no list of contents
            return bool(names := _files(folder)) and all((folder / name).stat().st_size for name in names)
        contents = json.loads((folder / _CONTENTS).read_bytes())
        return isinstance(contents, dict) and all(
            _signature(folder / name) == check for name, check in contents.items()
        )
    except (OSError, ValueError):
        return False


def _files(folder: Path) -> list[str]:
    return [str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]


def _signature(file: epath.PathLike) -> list[int]:
    """The file's size and a CRC of its first megabyte, which is fast even for model weights."""
    with open(file, "rb") as stream:
        return [os.path.getsize(file), zlib.crc32(stream.read(1 << 20))]
