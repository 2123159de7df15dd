"""A large answer that is never put together, and the watch on whoever reads it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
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
# A reader whose progress cannot be seen is taken to be this fast, while another user waits.
_UNSEEN_BYTES_PER_SECOND = 10_000_000
_CHECK_SECONDS = 0.5


class Pieces:
    """It is read once, and lets go of each piece as it does. Whoever is given one must close it."""

    def __init__(self, pieces: Iterable[bytes | memoryview]) -> None:
        self._pieces = deque(pieces)
        self._size = sum(map(len, self._pieces))
        self._room: Room | None = None
        self._watch: asyncio.TimerHandle | None = None
        # These count checks and not time, and skip the wait for a turn: the router's own delays are no reader's fault.
        self._stalled_seconds = self._late_seconds = 0.0
        self._waits_for_turn = False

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

    def _slices(self) -> Iterator[bytes]:
        while self._pieces:
            views, space = [], _SLICE_BYTES
            while self._pieces and space:
                view = memoryview(self._pieces.popleft())
                if len(view) > space:
                    self._pieces.appendleft(view[space:])
                views.append(view[:space])
                space -= len(views[-1])
            yield b"".join(views)

    async def write_to(self, write: Callable[[bytes], Awaitable[object]]) -> None:
        """`write` returns when the reader can take more."""
        for each in self._slices():
            await write(each)
            self._stalled_seconds = 0
            self._late_seconds = max(self._late_seconds - len(each) / _BYTES_PER_SECOND, 0)
            self._waits_for_turn = True
            await next_turn()
            self._waits_for_turn = False

    async def joined(self) -> bytes:
        whole = BytesIO()
        for number, each in enumerate(self._slices(), 1):
            whole.write(each)
            if not number % 8:
                await next_turn()
        return whole.getvalue()

    def watch_reader(self, cut_off: Callable[[], object], keeping: Pieces | None = None) -> None:
        """For the sake of its own room, or else that of an answer which it is `keeping` from being sent."""
        room = self._room or (None if keeping is None else keeping._room)
        if room is not None and self._watch is None:
            self._watch = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._check, room, cut_off)

    def watch_unseen_reader(self, cut_off: Callable[[], object]) -> None:
        """For a front end that hands over the whole answer, and learns only when all of it has been read."""
        self._stalled_seconds = -self._size / _BYTES_PER_SECOND
        self._late_seconds = -self._size / _UNSEEN_BYTES_PER_SECOND
        self.watch_reader(cut_off)

    def _check(self, room: Room, cut_off: Callable[[], object]) -> None:
        if not self._waits_for_turn:
            self._stalled_seconds += _CHECK_SECONDS
            self._late_seconds += _CHECK_SECONDS
        if self._stalled_seconds > STALL_SECONDS or (self._late_seconds > GRACE_SECONDS and room.is_in_the_way):
            log.warning("cutting off a slow reader of a large answer", user=room.user, bytes=self._size)
            cut_off()  # The room stays until the front end has let go of the bytes.
        else:
            self._watch = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._check, room, cut_off)

    def close(self) -> None:
        self._pieces.clear()
        if self._watch is not None:
            self._watch.cancel()
        if self._room is not None:
            self._room.close()
