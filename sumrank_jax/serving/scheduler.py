"""Runs requests on the one thread that uses the models. Small requests preempt large ones; abandoned ones stop."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from sumrank_jax.core.progress import interrupted_by

_SMALLER_BY = 4  # the size ratio needed to preempt; paused work keeps its memory, so this bounds the nesting
_LONGEST_TURN = 1.0  # seconds


class QueueFullError(Exception):
    pass


class _Abandoned(BaseException):
    """Not an Exception, so that the pipeline doesn't catch it and fall back."""


@dataclass(eq=False)
class _Job[Item, Result]:
    item: Item
    size: float
    future: Future[Result] = field(default_factory=Future)  # its caller can cancel it until it has a result


class Scheduler[Item, Result]:
    """Runs items in their order of arrival, in batches of at most `batch_size`. With 0, each runs alone.

    Whenever `function` reports progress, it is stopped if all its callers have left, or paused if a much smaller item
    is waiting. So it is never called from two threads, but it must be re-entrant.
    """

    def __init__(self, function: Callable[[list[Item]], Sequence[Result]], batch_size: float, max_waiting: int) -> None:
        self._function, self._batch_size, self._max_waiting = function, batch_size, max_waiting
        self._waiting: list[_Job[Item, Result]] = []
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "models")
        self._awake = False

    def __len__(self) -> int:
        return len(self._waiting)

    async def submit(self, item: Item, size: float) -> Result:
        job = _Job[Item, Result](item, size)
        with self._lock:
            if len(self._waiting) >= self._max_waiting:
                raise QueueFullError
            self._waiting.append(job)
            if not self._awake:
                self._awake = True
                self._thread.submit(self._work)
        try:
            return await asyncio.wrap_future(job.future)
        finally:
            job.future.cancel()
            with self._lock, suppress(ValueError):
                self._waiting.remove(job)

    def _work(self) -> None:
        while True:
            with self._lock:
                self._awake = bool(batch := self._take(math.inf))
            if not batch:
                return
            self._run(batch)

    def _take(self, limit: float) -> list[_Job[Item, Result]]:
        """The first waiting job within `limit`, and the later ones that fit in its batch. The lock must be held."""
        batch, room = [], limit
        for job in list(self._waiting):
            if job.size <= room:
                self._waiting.remove(job)
                batch.append(job)
                room = min(limit, self._batch_size) - sum(member.size for member in batch)
        return batch

    def _run(self, batch: list[_Job[Item, Result]]) -> None:
        try:
            with interrupted_by(self._interrupt(batch)):
                results = self._function([job.item for job in batch])
        except _Abandoned:
            return
        except BaseException as error:  # a panic in a Rust library is no Exception, and must not end this thread's loop
            if len(batch) > 1:  # one item's fault must not fail the others
                for job in batch:
                    self._run([job])
            else:
                with suppress(InvalidStateError):
                    batch[0].future.set_exception(error)
        else:
            for job, result in zip(batch, results, strict=True):
                with suppress(InvalidStateError):
                    job.future.set_result(result)

    def _interrupt(self, batch: list[_Job[Item, Result]]) -> Callable[[], None]:
        thread, limit, turn_ends = threading.current_thread(), sum(job.size for job in batch) / _SMALLER_BY, 0.0

        def interrupt() -> None:
            nonlocal turn_ends
            if all(job.future.cancelled() for job in batch):
                raise _Abandoned
            if threading.current_thread() is not thread or (start := time.monotonic()) < turn_ends:
                return
            with self._lock:
                smaller = self._take(limit)
            if smaller:
                self._run(smaller)
                # The batch then runs for half as long as it paused, so that a stream of small items can't starve it.
                end = time.monotonic()
                turn_ends = end + min((end - start) / 2, _LONGEST_TURN)

        return interrupt
