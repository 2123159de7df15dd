"""Work on a few members at a time, in which one that is slow to answer holds up no other."""

import asyncio
from collections.abc import Awaitable

_PATIENCE_SECONDS = 0.25


class Slot:
    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots = slots
        self._is_held = False

    async def take(self) -> None:
        if not self._is_held:
            await self._slots.acquire()
            self._is_held = True

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            self._slots.release()

    async def wait_for[T](self, answer: Awaitable[T]) -> T:
        """If the answer is slow to come, others have the slot meanwhile."""
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self.release)
        try:
            result = await answer
        finally:
            timer.cancel()
        await self.take()
        return result
