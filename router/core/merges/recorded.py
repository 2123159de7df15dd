"""The applications that the store has for a silent member. All who ask within a moment share one read."""

import asyncio
from collections.abc import Callable
from weakref import WeakKeyDictionary

from router.core.members.member import Member
from statestore.batching import in_turns
from statestore.records import Phase, Summary
from statestore.store import StateStore
from yarnproto import ids

_KEPT_SECONDS = 2.0
_MOST_REWRITTEN = 1000
# As many as an RM keeps by default.
_MOST_ENDED = 1000


class Recorded:
    def __init__(self, summaries: dict[str, Summary]) -> None:
        self._summaries = summaries
        self._written: dict[str, dict[str, bytes]] = {}
        # One caller's list at a time, so that the first can be sent and freed while the others wait.
        self._listing = asyncio.Lock()

    async def listed(
        self, passes: Callable[[Summary], bool], encoding: str, write: Callable[[str, Summary], bytes]
    ) -> list[bytes]:
        """Each is written only once in each encoding, as that costs far more than all else."""
        written, items = self._written.setdefault(encoding, {}), []
        async with self._listing:
            async for some in in_turns(self._summaries.items(), 100):
                for home_id, summary in some:
                    if passes(summary):
                        if home_id not in written:
                            written[home_id] = write(home_id, summary)
                        items.append(written[home_id])
        return items


_reads: WeakKeyDictionary[Member, asyncio.Task[Recorded]] = WeakKeyDictionary()


async def recorded_for(member: Member, store: StateStore) -> Recorded:
    def forget_soon(read: asyncio.Task[Recorded]) -> None:
        if read.cancelled() or read.exception():
            del _reads[member]
        else:
            read.get_loop().call_later(_KEPT_SECONDS, _reads.pop, member)

    if member not in _reads:
        _reads[member] = asyncio.create_task(_read(member, store))
        _reads[member].add_done_callback(forget_soon)
    return await asyncio.shield(_reads[member])


async def _read(member: Member, store: StateStore) -> Recorded:
    summaries: dict[str, Summary] = {}

    async def take(closed: bool, limit: int | None = None) -> int:
        pages = 0
        async for page in store.pages_of_homes(member.id, closed=closed, limit=limit):
            pages += 1
            for home in page:
                if home.phase not in (Phase.ABSENT, Phase.LOST) and not ids.is_reservation(home.id):
                    summaries[home.id] = home.summary
        return pages

    if await take(closed=False) > 1:
        await take(closed=False, limit=_MOST_REWRITTEN)  # What was rewritten meanwhile has moved to the front.
    await take(closed=True, limit=_MOST_ENDED)
    return Recorded(summaries)
