"""Requests that arrive while the model is busy share its next batch."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


class QueueFullError(Exception):
    pass


class Batcher[Item, Result]:
    """Runs `function` on one thread, as models need. An item whose caller has left is dropped if it still waits."""

    def __init__(
        self,
        function: Callable[[list[Item]], Sequence[Result]],
        size: Callable[[Item], int],
        batch_size: int,
        max_waiting: int,
    ) -> None:
        self._function, self._size, self._batch_size, self._max_waiting = function, size, batch_size, max_waiting
        self._waiting: dict[asyncio.Future[Result], Item] = {}
        self._thread = ThreadPoolExecutor(1, "batches")
        self._runner: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    async def submit(self, item: Item) -> Result:
        if len(self._waiting) >= self._max_waiting:
            raise QueueFullError
        future = asyncio.get_running_loop().create_future()
        self._waiting[future] = item
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._run())
        try:
            return await future
        finally:
            self._waiting.pop(future, None)

    async def _run(self) -> None:
        while self._waiting:
            batch, size = {}, 0
            while self._waiting and size < self._batch_size:
                future = next(iter(self._waiting))
                batch[future] = self._waiting.pop(future)
                size += self._size(batch[future])
            await self._settle(batch)

    async def _settle(self, batch: dict[asyncio.Future[Result], Item]) -> None:
        try:
            results = await asyncio.wrap_future(self._thread.submit(self._function, list(batch.values())))
        except Exception as error:
            for future, item in batch.items():
                if future.done():
                    continue
                if len(batch) == 1:
                    future.set_exception(error)
                else:  # one item's fault must not fail the others
                    await self._settle({future: item})
        else:
            for future, result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
