"""Storage for JAX's persistent compilation cache. JAX still makes the keys and the entries.

JAX's own store writes in place, so a full disk or a kill leaves an entry that warns on every later run and is never
made again. It also writes from process 0 only, which leaves the other hosts of a pod compiling at every start.
JAX has no public way to replace either, so `install` is tested on the oldest and the newest JAX that we allow.
"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache, compiler

from sumrank_jax.core.files import atomic_path, cache_folder


class Entries:
    """Entries are written atomically. A damaged one counts as missing, and a failed write is ignored."""

    def __init__(self, folder: str) -> None:
        self._path = Path(folder)  # JAX reads this name

    def get(self, key: str) -> bytes | None:
        with suppress(Exception):  # each compression library has an error type of its own
            entry = (self._path / key).read_bytes()
            return entry if compilation_cache.decompress_executable(entry) else None
        return None

    def put(self, key: str, entry: bytes) -> None:
        with suppress(OSError), atomic_path(self._path / key) as temporary:
            temporary.write_bytes(entry)


def install() -> None:
    """Use the cache folder, unless the user has chosen a place for JAX's own cache."""
    if jax.config.jax_compilation_cache_dir is not None:
        return
    # JAX's compression depends on the version of Python, and its keys don't.
    folder = cache_folder() / "compiled" / sys.implementation.cache_tag
    jax.config.update("jax_compilation_cache_dir", str(folder))
    compilation_cache.get_file_cache = lambda path: (Entries(path), path)  # type: ignore[assignment, return-value]
    compiler._cache_write = _write  # type: ignore[assignment]


def _write(key: str, seconds: float, name: str, backend: Any, executable: Any, callbacks: Any = ()) -> None:
    if not callbacks:
        with suppress(jax.errors.JaxRuntimeError):  # not every program can be serialized
            compilation_cache.put_executable_and_time(key, name, executable, backend, int(seconds))
