"""One worker's memory for callers' bytes, and whose turn it is to use it.

Work that may bring large answers runs in a `Room`. Three rules keep the rooms within the budget:

1. Work starts when there is space for as much as the same question brought last time. Until then the RMs are not
   asked, so nothing piles up on their side either.
2. Work that outgrows its room, and finds no more space, drops all that it has and waits for a room of the right size.
   Nothing waits while it holds a part, so there is no deadlock, and no connection to an RM is left unread.
3. A room that is larger than the budget is given when there is no other. But work fails if the RMs' answers alone,
   before any copy is made, are larger than the budget.
"""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from weakref import WeakValueDictionary

from cachetools import LRUCache

from router.core.backlog import Backlog
from yarnproto.errors import reply_too_large

# Answers up to this size never wait. The limits on calls in flight bound them.
SMALL_BYTES = 65536
# The longest wait for a room.
TURN_SECONDS = 300.0
NO_ROOM = "other large answers have taken the router's memory (its limits.buffered_bytes)"
# The memory that each byte of RMs' answers takes: if they are passed on as they are, and if they are decoded.
AS_ENCODED, AS_DECODED = 1.5, 8.0

# Rooms leave this much of the budget to requests and small answers.
_SPARED_SHARE = 1 / 8
# A list is seldom exactly as long as last time.
_HEADROOM = 17 / 16
_NEW_QUESTIONS_PER_USER = 8
_SIZES_REMEMBERED = 20_000


class Outgrown(Exception):
    """The work must begin again in a larger room."""


class Room:
    """The answers that one piece of work holds."""

    def __init__(self, budget: Budget, user: str, growth: float) -> None:
        self._budget = budget
        self._growth = growth
        self.user = user
        self.held_bytes = 0
        self._copied_bytes = 0  # among those
        # With those for which there was no space.
        self.peak_bytes = 0
        self.is_open = True
        # No room would be large enough.
        self.is_over_limit = False

    @property
    def is_in_the_way(self) -> bool:
        """Whether another user waits for space."""
        return self._budget.blocked_user not in (None, self.user)

    def take(self, byte_count: int, *, is_copy: bool = False) -> bool:
        """Counts bytes of an answer, and says whether they may be kept."""
        self.held_bytes += byte_count
        self._copied_bytes += byte_count if is_copy else 0
        if self.held_bytes - self._copied_bytes > self._budget.most_bytes:
            self.is_open, self.is_over_limit = False, True
        self.peak_bytes = max(self.peak_bytes, self.held_bytes)
        self.is_open = self.is_open and self._budget.enlarge(self, self.space_for(self.held_bytes))
        return self.is_open

    def give_back(self, byte_count: int) -> None:
        self.held_bytes -= byte_count

    def note_copies(self, byte_count: int) -> None:
        """Of bytes that were held before it was known whose they were. The next room has space for them."""
        self.peak_bytes = max(self.peak_bytes, self.held_bytes + byte_count)

    def check(self) -> None:
        """Raises Outgrown if anything was not kept, or HadoopError if it never could be."""
        if self.is_over_limit:
            raise reply_too_large(self._budget.most_bytes, "The answer", "in the router's limits.buffered_bytes")
        if not self.is_open:
            raise Outgrown

    def space_for(self, byte_count: float) -> int:
        return int(byte_count * self._growth) if byte_count > SMALL_BYTES else 0

    def stand_aside(self) -> None:
        """The work is held for a sub-cluster or the store. No other work must wait for it meanwhile."""
        self._budget.end_scouting(self)
        self._budget.shrink(self, self.space_for(self.held_bytes))

    def shrink_to(self, byte_count: int) -> None:
        """The work is done, and only its result is left."""
        self.is_open = False
        self._budget.shrink(self, byte_count)

    def close(self) -> None:
        self.shrink_to(0)


_Turn = tuple[Room, int, "asyncio.Future[None]"]


class Budget:
    def __init__(self, most_bytes: int, largest_request: int = 0) -> None:
        """Such a request may come in however full the rooms are."""
        self.most_bytes = most_bytes
        self._spared = int(most_bytes * _SPARED_SHARE)
        self._rooms: dict[Room, int] = {}
        self._by_user: Counter[str] = Counter()
        self._in_rooms = 0
        self._pinned = 0
        least = max(self._spared, largest_request)
        self.backlog = Backlog(lambda: max(most_bytes - self._in_rooms - self._pinned, least))
        # Users take turns, in this order.
        self._queues: dict[str, deque[_Turn]] = {}
        # Whose turn it is, while there is no space for that user.
        self.blocked_user: str | None = None
        self.waiting_count = 0
        self._sizes: LRUCache[Hashable, int] = LRUCache(_SIZES_REMEMBERED)
        # Questions that are being asked for the first time.
        self._scouts: dict[Hashable, asyncio.Event] = {}
        self._allowances: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._scouting: dict[Room, tuple[int, asyncio.Semaphore]] = {}

    @property
    def used_bytes(self) -> int:
        return self._in_rooms + self._pinned + self.backlog.held_bytes

    async def run[T](
        self, user: str, question: Hashable, growth: float, work: Callable[[Room], Awaitable[T]], asker: str = ""
    ) -> tuple[T, Room]:
        """Whoever gets the room must close it. `work` may be begun several times, and must not ask for another room.

        A user asks only a few new questions at a time. Those of an `asker` are counted apart from the user's others.
        Work whose `question` is None begins at once, and waits for a room only if its answer has found no space.
        """
        least, shortfalls = 0, 0
        while True:
            room = Room(self, user, growth)
            try:
                async with (
                    nullcontext(0) if question is None else self._sized(asker or user, question, room) as expected
                ):
                    await self._turn(room, room.space_for(max(expected, least) * _HEADROOM))
                    return await work(room), room
            except Outgrown:
                room.close()
                # Work in several steps shows its size only bit by bit.
                least, shortfalls = room.peak_bytes << shortfalls, shortfalls + 1
            except BaseException:
                room.close()
                raise

    @asynccontextmanager
    async def _sized(self, user: str, question: Hashable, room: Room) -> AsyncIterator[int]:
        """Gives the size to expect. If none is known, one call finds it out while those like it wait."""
        key = hash(question)  # A request may be large, and a collision costs only a wrong guess.
        with self._waiting():
            while key not in self._sizes and room not in self._scouting:
                await (self._scouts[key].wait() if key in self._scouts else self._try_scouting(user, key, room))
        try:
            # An RM may show one user more than another.
            yield self._sizes.get((key, user), self._sizes.get(key, 0))
            self._sizes[key] = self._sizes[key, user] = room.peak_bytes
        except Exception:
            for each in (key, (key, user)):
                self._sizes[each] = max(self._sizes.get(each, 0), room.peak_bytes)
                if room.is_over_limit:  # The next such call must not have all other rooms cleared, only to fail.
                    del self._sizes[each]
            raise
        finally:
            self.end_scouting(room)

    async def _try_scouting(self, user: str, key: int, room: Room) -> None:
        allowance = self._allowances.setdefault(user, asyncio.Semaphore(_NEW_QUESTIONS_PER_USER))
        await allowance.acquire()
        if key in self._sizes or key in self._scouts:  # Another call has asked it meanwhile.
            allowance.release()
        else:
            self._scouts[key], self._scouting[room] = asyncio.Event(), (key, allowance)

    def end_scouting(self, room: Room) -> None:
        if room in self._scouting:
            key, allowance = self._scouting.pop(room)
            self._scouts.pop(key).set()
            allowance.release()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self.waiting_count += 1
        try:
            yield
        finally:
            self.waiting_count -= 1

    async def _turn(self, room: Room, size: int) -> None:
        if not size:
            return
        given = asyncio.get_running_loop().create_future()
        self._queues.setdefault(room.user, deque()).append((room, size, given))
        self._serve()
        with self._waiting():
            try:
                await given
            finally:
                self._serve()  # If it was cancelled, it may have been in the way.

    def _serve(self) -> None:
        while (user := self._next_user()) is not None:
            room, size, given = self._queues[user][0]
            if not given.cancelled():
                if not self._has_space(room, size):
                    break  # Smaller rooms must not pass it for ever.
                self._move_back(user)
                given.set_result(None)
                self._resize(room, size)
            self._queues[user].popleft()
            if not self._queues[user]:
                del self._queues[user]
        self.blocked_user = user

    def _move_back(self, user: str) -> None:
        if user in self._queues:
            self._queues[user] = self._queues.pop(user)

    def _next_user(self) -> str | None:
        for user, queue in self._queues.items():
            room, size, given = queue[0]
            if given.cancelled() or self._is_fair(room, size):
                return user
        return None

    def _has_space(self, room: Room, size: int) -> bool:
        in_others = self._in_rooms - self._rooms.get(room, 0)
        outside = self._pinned + max(self._spared, self.backlog.held_bytes)
        return not in_others or in_others + size + outside <= self.most_bytes

    def _is_fair(self, room: Room, size: int) -> bool:
        """A user's further rooms leave half of the space to others, since slow readers may keep them long."""
        in_others = self._by_user[room.user] - self._rooms.get(room, 0)
        return not in_others or in_others + size <= (self.most_bytes - self._spared) // 2

    def enlarge(self, room: Room, size: int) -> bool:
        if size <= self._rooms.get(room, 0):
            return True
        jumps_queue = room not in self._rooms and self.blocked_user is not None
        if jumps_queue or not self._has_space(room, size) or not self._is_fair(room, size):
            return False
        self._resize(room, size)
        return True

    def shrink(self, room: Room, size: int) -> None:
        if size < self._rooms.get(room, 0):
            self._resize(room, size)
            self._move_back(room.user)
            self._serve()

    def _resize(self, room: Room, size: int) -> None:
        change = size - self._rooms.pop(room, 0)
        self._in_rooms += change
        self._by_user[room.user] += change
        if size:
            self._rooms[room] = size
        elif not self._by_user[room.user]:
            del self._by_user[room.user]
        self.backlog.trim()

    def pin(self, byte_count: int) -> bool:
        """For bytes that cannot wait, such as a request's. Rooms make way. Says whether they fit the budget at all."""
        if self._pinned and self._pinned + byte_count > self.most_bytes:
            return False
        self._pinned += byte_count
        return True

    def unpin(self, byte_count: int) -> None:
        self._pinned -= byte_count
        self._serve()
