"""Work in batches: operations that share a commit, and long lists that let other calls through."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import islice

from statestore.backend import StoreUnavailable

_MAX_BATCH = 500


@lru_cache(maxsize=4)
def _queue_for_turns(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


async def next_turn() -> None:
    """Lets other calls through. Long jobs go on one at a time, so that fifty hold the loop no longer than one."""
    async with _queue_for_turns(asyncio.get_running_loop()):
        await asyncio.sleep(0)


async def in_turns[Item](items: Iterable[Item], size: int = 500) -> AsyncIterator[list[Item]]:
    """A few hundred at a time. Other calls get a turn of the event loop in between."""
    remaining = iter(items)
    while some := list(islice(remaining, size)):
        if len(some) == size:
            await next_turn()
        yield some


class Batcher[Item, Result]:
    """A lone item waits for no timer. Two items with the same key never share a batch."""

    def __init__(
        self,
        run: Callable[[Sequence[Item]], Awaitable[Sequence[Result]]],
        key: Callable[[Item], Hashable] | None = None,
    ) -> None:
        self._run = run
        self._key = key
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._worker: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return future

    async def drain(self) -> None:
        if self._worker is not None:
            await self._worker

    async def _work(self) -> None:
        while self._waiting:
            if batch := self._take_batch():
                await self._settle(batch)

    def _take_batch(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        batch: dict[Hashable, tuple[Item, asyncio.Future[Result]]] = {}
        repeats = []
        while self._waiting and len(batch) < _MAX_BATCH:
            item, future = entry = self._waiting.popleft()
            key = self._key(item) if self._key else len(batch)
            if key in batch:
                repeats.append(entry)
            elif not future.cancelled():
                batch[key] = entry
        self._waiting.extendleft(reversed(repeats))
        return list(batch.values())

    async def _settle(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        try:
            results = await self._run([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, StoreUnavailable):
                # One bad item must fail only its own caller.
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
