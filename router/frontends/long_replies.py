"""Writes one Hadoop RPC connection's long replies, a slice in each turn of the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import closing

from router.core.pieces import Pieces
from statestore.batching import next_turn


class LongReplies:
    """It lasts until all are written. A frame cannot be interrupted, so short replies go out between the long ones."""

    def __init__(self, transport: asyncio.Transport, writable: asyncio.Event, on_progress: Callable[[], None]) -> None:
        self._transport = transport
        self._writable = writable
        self._on_progress = on_progress
        self._long: deque[tuple[bytes, Pieces]] = deque()
        self._short = bytearray()
        self._uncounted_bytes = 0
        self._writing = asyncio.create_task(self._write_all())

    @property
    def is_done(self) -> bool:
        return not self._long

    @property
    def backlog_bytes(self) -> int:
        """Those that no room counts."""
        return self._uncounted_bytes + len(self._short)

    def add(self, head: bytes, answer: Pieces) -> None:
        self._long.append((head, answer))
        self._uncounted_bytes += 0 if answer.is_counted else len(answer)

    def add_short(self, frame: bytes) -> None:
        self._short += frame

    def close(self) -> None:
        self._writing.cancel()
        while self._long:
            self._long.pop()[1].close()

    async def _write_all(self) -> None:
        while self._long:
            head, answer = self._long[0]
            with closing(answer):
                answer.watch_reader(self._transport.abort)
                for each in answer.slices():
                    if self._transport.is_closing():
                        return
                    self._transport.write(head + each)
                    head = b""
                    await next_turn()
                    await self._writable.wait()
            self._long.popleft()
            self._uncounted_bytes -= 0 if answer.is_counted else len(answer)
            if self._short and not self._transport.is_closing():
                self._transport.write(bytes(self._short))
                self._short.clear()
            self._on_progress()
