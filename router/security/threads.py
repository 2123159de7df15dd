"""Threads for calls that wait on another server and cannot be interrupted: a KDC, DNS or a directory of users."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


class Threads:
    """The process does not wait for these when it exits, as it would for those of an executor."""

    def __init__(self, most: int) -> None:
        self._free = asyncio.Semaphore(most)

    async def run[T](self, work: Callable[[], T]) -> T:
        """If the caller gives up, the thread counts as busy until its work has ended."""
        await self._free.acquire()
        outcome: Future[T] = Future()

        def perform() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        try:
            threading.Thread(target=perform, daemon=True).start()
        except RuntimeError:
            self._free.release()
            raise
        ended = asyncio.wrap_future(outcome)
        ended.add_done_callback(self._release)
        await asyncio.wait([ended])  # which, unlike awaiting it, does not pass a cancellation on
        return ended.result()

    def _release[T](self, ended: asyncio.Future[T]) -> None:
        self._free.release()
        ended.exception()  # or asyncio would log a failure that nobody waits for
