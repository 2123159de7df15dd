"""Spreads a burst of short pieces of work over several turns of the event loop."""

import asyncio
from collections import deque


class Pace:
    def __init__(self, work_per_turn: int) -> None:
        self._work_per_turn = work_per_turn
        self._done = 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def turn_for(self, work: int) -> None:
        """Returns at once unless this turn of the loop has had its share."""
        if self._done < self._work_per_turn:
            self._count(work)
        else:
            self._waiting.append((work, turn := asyncio.get_running_loop().create_future()))
            await turn

    def _count(self, work: int) -> None:
        if work and not self._done:
            asyncio.get_running_loop().call_soon(self._begin_turn)
        self._done += work

    def _begin_turn(self) -> None:
        self._done = 0
        while self._waiting and self._done < self._work_per_turn:
            work, turn = self._waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                self._count(work)
