"""The store's applications in order of start, in a form that is quick to search."""

import heapq
from bisect import bisect_left, insort
from collections.abc import AsyncIterator, Callable, Iterable
from operator import attrgetter
from sys import intern

from msgspec import Struct

from statestore.batching import in_turns
from statestore.records import Home, Phase
from yarnproto import ids, pb

_STATE_NAMES = {int(number): name for name, number in pb.YarnApplicationStateProto.items()}
_STATUS_NAMES = {int(number): name.removeprefix("APP_") for name, number in pb.FinalApplicationStatusProto.items()}
_FREED_AT_ONCE = 1000
_order = attrgetter("start_ms", "id")


# The garbage collector would stall every call while it walked so many rows.
class ApplicationRow(Struct, frozen=True, gc=False):
    id: str
    name: str
    user: str
    queue: str
    type: str
    member: str
    state: str
    final_status: str
    start_ms: int
    finish_ms: int
    # Whether a policy chose its home. The rest were found there.
    is_placed: bool
    searched_text: str


def row_of(home: Home) -> ApplicationRow | None:
    """None for a record that is in no list."""
    if home.phase == Phase.ABSENT or ids.is_reservation(home.id):
        return None
    summary = home.summary
    return ApplicationRow(
        home.id,
        summary.name,
        intern(summary.user),
        intern(summary.queue),
        intern(summary.application_type),
        intern(home.sub_cluster),
        "UNKNOWN" if home.phase == Phase.LOST else _STATE_NAMES.get(summary.state, "UNKNOWN"),
        _STATUS_NAMES.get(summary.final_status, "UNDEFINED"),
        summary.start_ms,
        summary.finish_ms,
        bool(home.placement.rule),
        " ".join((home.id, summary.name, summary.user, summary.queue, summary.application_type, *summary.tags)).lower(),
    )


class SearchIndex:
    def __init__(self) -> None:
        self._by_id: dict[str, ApplicationRow] = {}
        self._oldest_first: list[ApplicationRow] = []

    async def fill(self, pages: AsyncIterator[list[Home]], before: SearchIndex | None) -> None:
        """Sorts each page and merges them, because one sort of everything could not be interrupted.

        Rows that have not changed are shared with the index that this one replaces.
        """
        runs, old_rows = [], before._by_id if before else {}
        async for page in pages:
            # Redis may give a record twice in one scan.
            fresh = {home.id: row for home in page if home.id not in self._by_id and (row := row_of(home))}
            kept = [old if (old := old_rows.get(row.id)) == row and old else row for row in fresh.values()]
            self._by_id.update((row.id, row) for row in kept)
            runs.append(sorted(kept, key=_order))
        async for rows in in_turns(heapq.merge(*runs, key=_order)):
            self._oldest_first += rows

    async def empty(self) -> None:
        """Freeing all rows at once would stall every call."""
        async for _ in in_turns(range(len(self._oldest_first)), _FREED_AT_ONCE):
            for row in self._oldest_first[-_FREED_AT_ONCE:]:
                del self._by_id[row.id]
            del self._oldest_first[-_FREED_AT_ONCE:]

    def update(self, homes: Iterable[Home]) -> None:
        for home in homes:
            old, new = self._by_id.get(home.id), row_of(home)
            if old == new:
                continue
            if old is not None:
                del self._by_id[home.id]
                del self._oldest_first[bisect_left(self._oldest_first, _order(old), key=_order)]
            if new is not None:
                self._by_id[home.id] = new
                insort(self._oldest_first, new, key=_order)

    async def newest_first(
        self, narrow: Callable[[list[ApplicationRow]], list[ApplicationRow]], since_ms: int = 0
    ) -> list[ApplicationRow]:
        """The rows that `narrow` keeps. It is given a few hundred at a time."""
        rows = self._oldest_first[bisect_left(self._oldest_first, (since_ms, ""), key=_order) :]
        return [row async for some in in_turns(reversed(rows)) for row in narrow(some)]
