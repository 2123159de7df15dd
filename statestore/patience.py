"""How long an operation waits for the store.

The time runs from the store's last answer, so an operation of many round trips may take long on a distant server.
It is counted in ticks of the event loop, so a stall of the router's own, however long, counts as one second.
"""

import asyncio
from collections.abc import Coroutine
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from statestore.backend import StoreUnavailable

TIMEOUT_SECONDS = 5


@dataclass
class _Count:
    """Apart from `Patience`, so that a task's context makes no cycle, which would keep its result in memory."""

    allowed: float = TIMEOUT_SECONDS
    waited: int = 0


_current: ContextVar[_Count | None] = ContextVar("patience", default=None)


def renew_patience(seconds: float = TIMEOUT_SECONDS) -> None:
    """For a back end, within an operation: the store has answered, and has this long for its next answer."""
    if count := _current.get():
        count.allowed, count.waited = seconds, 0


class Patience[T]:
    """Runs an operation in a task of its own.

    A caller who leaves must not break off a transaction, and one whose time is up must not wait while a driver says
    goodbye to a server that hangs.
    """

    def __init__(self, operation: Coroutine[Any, Any, T]) -> None:
        self._loop = asyncio.get_running_loop()
        self._count = _Count()
        self._is_over = asyncio.Event()
        context = copy_context()
        context.run(_current.set, self._count)
        self.task = self._loop.create_task(operation, context=context)
        self.task.add_done_callback(self._end)
        self._timer = self._loop.call_later(1, self._tick)

    async def result(self) -> T:
        await self._is_over.wait()
        if not self.task.done() or self.task.cancelled():
            raise StoreUnavailable(f"no answer within {self._count.allowed:g} s")
        return self.task.result()

    def _tick(self) -> None:
        self._count.waited += 1
        if self._count.waited < self._count.allowed:
            self._timer = self._loop.call_later(1, self._tick)
        else:
            self.task.cancel()
            self._is_over.set()

    def _end(self, task: asyncio.Task[T]) -> None:
        self._timer.cancel()
        self._is_over.set()
        if not task.cancelled():
            task.exception()  # Nobody may be left to read it.
