"""Writes one Hadoop RPC connection's long replies, a slice in each turn of the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress

from router.core.pieces import Pieces


class LongReplies:
    """It lasts until all are written. A frame cannot be interrupted, so short replies go out between the long ones."""

    def __init__(self, transport: asyncio.Transport, writable: asyncio.Event, on_progress: Callable[[], None]) -> None:
        self._transport = transport
        self._writable = writable
        self._on_progress = on_progress
        self._long: deque[tuple[bytes, Pieces]] = deque()
        self._head = b""  # of the reply that is being written, until it goes out with the first slice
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
        self._watch_reader()

    def add_short(self, frame: bytes) -> None:
        self._short += frame

    def close(self) -> None:
        self._writing.cancel()
        while self._long:
            self._long.pop()[1].close()

    def _watch_reader(self) -> None:
        """The first reply may have no room, such as a long report, and yet keep one that has."""
        counted = next((answer for _, answer in self._long if answer.is_counted), None)
        self._long[0][1].watch_reader(self._transport.abort, keeping=counted)

    async def _write_all(self) -> None:
        with closing(self), suppress(ConnectionError):
            while self._long:
                self._head, answer = self._long[0]
                self._watch_reader()
                await answer.write_to(self._write)
                self._long.popleft()
                self._uncounted_bytes -= 0 if answer.is_counted else len(answer)
                answer.close()
                if self._short and not self._transport.is_closing():
                    self._transport.write(bytes(self._short))
                    self._short.clear()
                self._on_progress()

    async def _write(self, data: bytes) -> None:
        if self._transport.is_closing():
            raise ConnectionError
        self._transport.write(self._head + data)
        self._head = b""
        await self._writable.wait()
