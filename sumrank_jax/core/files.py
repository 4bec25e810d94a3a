"""Writes that appear whole or not at all, and the user's cache folder."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from etils import epath

from sumrank_jax.core.fingerprint import fingerprint


def cache_folder() -> Path:
    """Where compiled programs and other results that can be made again are kept."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sumrank"
    return Path(os.environ.get("SUMRANK_CACHE") or default)


def absolute(path: epath.PathLike) -> epath.Path:
    """epath's own `resolve` takes a bucket's address for a relative path."""
    return epath.Path(path) if "://" in os.fspath(path) else epath.Path(path).resolve()


@contextmanager
def atomic_path(path: epath.PathLike) -> Iterator[epath.Path]:
    """A temporary path, for a file or a folder, that takes the place of `path` when the block succeeds."""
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
    """A folder in the cache that `make` creates, once for each key."""
    folder = cache_folder() / "folders" / fingerprint(key)
    if not folder.exists():
        try:
            with atomic_path(folder) as temporary:
                make(Path(temporary))
        except OSError:
            if not folder.exists():  # otherwise another process made it meanwhile
                raise
    return epath.Path(folder)
