"""A large answer that is never put together, and the watch on whoever reads it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO

import structlog

from router.core.budget import Room
from statestore.batching import next_turn

log = structlog.get_logger()

# So much is copied, signed or encrypted in about a millisecond.
_SLICE_BYTES = 128 * 1024
# A reader that takes nothing for this long is cut off.
STALL_SECONDS = 30.0
# While another user waits for its room, so is one that falls this far behind this pace.
GRACE_SECONDS = 5.0
_BYTES_PER_SECOND = 1_000_000
_CHECK_SECONDS = 0.5


class Pieces:
    """It is read once, and lets go of each piece as it does. Whoever is given one must close it."""

    def __init__(self, pieces: Iterable[bytes | memoryview]) -> None:
        self._pieces = deque(pieces)
        self._size = sum(map(len, self._pieces))
        self._room: Room | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._read_at = self._due_at = 0.0

    def __len__(self) -> int:
        return self._size

    @property
    def is_counted(self) -> bool:
        return self._room is not None

    def count_in(self, room: Room) -> None:
        self._room = room

    def take_start(self, byte_count: int) -> bytes:
        """From its first piece."""
        first = memoryview(self._pieces[0])
        self._pieces[0] = first[byte_count:]
        self._size -= byte_count
        return bytes(first[:byte_count])

    def slices(self) -> Iterator[bytes]:
        """Asking for the next one shows that the reader has taken the last."""
        while self._pieces:
            views, space = [], _SLICE_BYTES
            while self._pieces and space:
                view = memoryview(self._pieces.popleft())
                if len(view) > space:
                    self._pieces.appendleft(view[space:])
                views.append(view[:space])
                space -= len(views[-1])
            yield b"".join(views)
            self._read_at = asyncio.get_running_loop().time()
            self._due_at = min(self._due_at + (_SLICE_BYTES - space) / _BYTES_PER_SECOND, self._read_at + GRACE_SECONDS)

    async def joined(self) -> bytes:
        whole = BytesIO()
        for number, each in enumerate(self.slices(), 1):
            whole.write(each)
            if not number % 8:
                await next_turn()
        return whole.getvalue()

    def watch_reader(self, cut_off: Callable[[], object], unseen_seconds: float = 0) -> None:
        """A reader whose progress cannot be seen is taken to make some for `unseen_seconds`."""
        if self._room is not None:
            self._read_at = asyncio.get_running_loop().time() + unseen_seconds
            self._due_at = self._read_at + GRACE_SECONDS
            self._check(self._room, cut_off)

    def _check(self, room: Room, cut_off: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()
        if loop.time() > self._read_at + STALL_SECONDS or (loop.time() > self._due_at and room.is_in_the_way):
            log.warning("cutting off a slow reader of a large answer", user=room.user, bytes=self._size)
            cut_off()  # The room stays until the front end has let go of the bytes.
        else:
            self._watch = loop.call_later(_CHECK_SECONDS, self._check, room, cut_off)

    def close(self) -> None:
        self._pieces.clear()
        if self._watch is not None:
            self._watch.cancel()
        if self._room is not None:
            self._room.close()
