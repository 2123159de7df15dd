"""Takes in RMs' long answers without copying them, and without keeping the event loop from other calls."""

import asyncio
from collections import deque
from collections.abc import Callable
from io import BytesIO
from weakref import WeakKeyDictionary

from router.core.budget import Room

_BYTES_PER_TURN = 2 << 20
_READERS_PER_TURN = 4


class LongAnswer:
    """It is counted in its room while it arrives. If there is no space, the rest is only counted."""

    def __init__(self, room: Room | None) -> None:
        self._room = room
        self._counted = 0
        self._buffer: BytesIO | None = BytesIO()

    def expect(self, byte_count: int) -> None:
        """Comes before the bytes themselves."""
        self._counted += byte_count
        if self._room is not None:
            self._room.take(byte_count)

    def add(self, piece: bytes | memoryview) -> None:
        if self._room is not None and not self._room.is_open:
            self._buffer = None
        if self._buffer is not None:
            self._buffer.write(piece)

    def end(self) -> bytes | None:
        """The answer, if it was kept. Whoever gets it counts it from here on."""
        buffer, self._buffer = self._buffer, None
        if buffer is not None and self._room is not None:
            self._room.give_back(self._counted)
        return None if buffer is None else buffer.getvalue()  # That hands over its own bytes, and no copy.


class Pace:
    """Hundreds of RMs may answer at once, and the event loop would read all that each has sent in one turn."""

    def __init__(self) -> None:
        self._read_bytes = 0
        self._paused: deque[Callable[[], object]] = deque()
        self._is_turn_due = False

    def must_pause(self, byte_count: int, resume: Callable[[], object]) -> bool:
        """Counts what has just been read. A reader that must pause is resumed within a few turns."""
        self._read_bytes += byte_count
        self._end_turn_soon()
        if must_pause := self._read_bytes > _BYTES_PER_TURN:
            self._paused.append(resume)
        return must_pause

    async def after(self, byte_count: int) -> None:
        resumed = asyncio.Event()
        if self.must_pause(byte_count, resumed.set):
            await resumed.wait()

    def _end_turn_soon(self) -> None:
        if not self._is_turn_due:
            self._is_turn_due = True
            asyncio.get_running_loop().call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self._read_bytes, self._is_turn_due = 0, False
        for _ in range(min(len(self._paused), _READERS_PER_TURN)):
            self._paused.popleft()()
        if self._paused:
            self._end_turn_soon()


_paces: WeakKeyDictionary[asyncio.AbstractEventLoop, Pace] = WeakKeyDictionary()


def pace() -> Pace:
    """The running event loop's."""
    loop = asyncio.get_running_loop()
    return _paces.get(loop) or _paces.setdefault(loop, Pace())
