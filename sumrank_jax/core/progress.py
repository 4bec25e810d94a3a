"""Progress bars on stderr. They show only on a terminal or in a notebook, and only after two seconds.

A bar's updates are also the points at which long work can be interrupted, so no lock may be held across one.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm.auto import tqdm

_interrupt = ContextVar[Callable[[], None] | None]("interrupt", default=None)


def progress(description: str, total: int | None, unit: str, done: int = 0) -> tqdm:
    if interrupt := _interrupt.get():
        interrupt()
        return _Interrupting(interrupt)
    return _Bar(desc=description, total=total, unit=unit, initial=done, delay=2, leave=False, disable=None)


@contextmanager
def interrupted_by(interrupt: Callable[[], None]) -> Iterator[None]:
    """Bars that this thread starts show nothing, and call `interrupt` at their start and at each update."""
    token = _interrupt.set(interrupt)
    try:
        yield
    finally:
        _interrupt.reset(token)


class _Bar(tqdm):
    pass


_Bar.set_lock(threading.RLock())  # tqdm's default is a multiprocessing lock, which starts a resource tracker process


class _Interrupting(_Bar):
    def __init__(self, interrupt: Callable[[], None]) -> None:
        super().__init__(disable=True)
        self._interrupt = interrupt

    def update(self, n: Any = 1) -> None:
        self._interrupt()
