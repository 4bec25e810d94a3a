"""File locks between processes, on one host or on several that share a disk."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_QUIET_SECONDS = 2  # a shorter wait isn't logged


@contextmanager
def locked(file: Path, work: str) -> Iterator[None]:
    """Wait until no other process holds the lock `file`. A process that dies releases it.

    If the file can't be created, as in a read-only folder, the block runs without the lock.
    """
    with ExitStack() as held:
        with suppress(OSError):
            lock = FileLock(file, is_singleton=True)  # makes it re-entrant
            try:
                held.enter_context(lock.acquire(timeout=_QUIET_SECONDS))
            except Timeout:
                logging.getLogger(__name__).warning("waiting for another process that is %s", work)
                held.enter_context(lock.acquire())
        yield
