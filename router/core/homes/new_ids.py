"""Application and reservation ids, made by the router so that they name no sub-cluster."""

import asyncio
from collections.abc import Iterator

from router.core.calls import Call, Unavailable
from router.core.federation import Federation
from router.core.retry import hold
from statestore.records import IssuedIds
from statestore.store import ISSUED_IDS, ONLY
from yarnproto import ids, pb, resources

# Small, because RMs order the waiting jobs of one minute by sequence number.
_BLOCK = 64
_MINUTE_MS = 60_000
# A block starts no lower than this many numbers for each millisecond of its minute. Routers take them more slowly,
# so a store that has forgotten some still hands out none of them again. An RM would drop such a job as a repeat.
_NUMBERS_PER_MS = 100
# More than routers can have taken since this one last read the store.
_UNSEEN_NUMBERS = 5000 * _NUMBERS_PER_MS
# An older id is asked for on all members first, like one that no router made.
_TRUSTED_MS = 60 * _MINUTE_MS


def _number_at(time_ms: int) -> tuple[int, int]:
    return time_ms - time_ms % _MINUTE_MS, time_ms % _MINUTE_MS * _NUMBERS_PER_MS


def _with_next_block(issued: IssuedIds | None, now_ms: int, era: str, highest_seen: tuple[int, int]) -> IssuedIds:
    issued = issued or IssuedIds(0, {})
    by_clock = _number_at(now_ms)
    if issued.era != era and highest_seen > by_clock:  # A standby's clock may be behind.
        highest_seen = (highest_seen[0], highest_seen[1] + _UNSEEN_NUMBERS)
    minute, taken = max(by_clock, issued.highest, highest_seen)
    if taken + _BLOCK > ids.MAX_SEQUENCE:
        minute, taken = minute + _MINUTE_MS, 0
    first, last = taken + 1, taken + _BLOCK
    recent = {each: numbers for each, numbers in issued.by_minute.items() if minute - each < _TRUSTED_MS}
    recent[minute] = (recent.get(minute, (first,))[0], last)
    first_of_era = issued.first_of_era if issued.era == era else (minute, first)
    return IssuedIds(max(last for _, last in recent.values()), recent, era, first_of_era)


def looks_minted(home_id: str) -> bool:
    return ids.timestamp_of(home_id) % _MINUTE_MS == 0


def may_be_trusted(home_id: str, now_ms: int) -> bool:
    """Whether an id like this could be placed without asking the members for it."""
    return looks_minted(home_id) and now_ms - ids.timestamp_of(home_id) < _TRUSTED_MS


async def is_of_this_era(federation: Federation, home_id: str) -> bool:
    """Whether a router made the id lately, and the store has lost nothing since. Its record is then the whole truth."""

    def is_included() -> bool:
        issued, eras = federation.issued_ids, federation.eras
        number = ids.timestamp_of(home_id), ids.sequence_of(home_id)
        first = max(issued.first_of_era, _number_at(eras.watched_since_ms))
        return not eras.is_behind and issued.era == eras.pulse.era and number >= first and issued.includes(*number)

    if not may_be_trusted(home_id, federation.store.now_ms()):
        return False
    if not is_included():
        await federation.refresh()  # Another router's block may be new.
        return is_included()
    return True


class IdIssuer:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._block: Iterator[int] = iter(())
        self._block_minute = 0
        self._block_era = ""
        self._reserving = asyncio.Lock()
        self._capabilities: list[bytes] = []
        self._largest = b""

    async def new_application(self, call: Call) -> bytes:
        self._federation.load_demand.expect_job(self._federation.members)

        async def attempt() -> bytes:
            largest = self._largest_container()
            timestamp, sequence = await self._mint()
            application_id = pb.ApplicationIdProto(cluster_timestamp=timestamp, id=sequence)
            return pb.GetNewApplicationResponseProto(application_id=application_id).SerializeToString() + largest

        return await hold(call, attempt)

    async def new_reservation(self, call: Call) -> bytes:
        timestamp, sequence = await hold(call, self._mint)
        reservation_id = pb.ReservationIdProto(cluster_timestamp=timestamp, id=sequence)
        return pb.GetNewReservationResponseProto(reservation_id=reservation_id).SerializeToString()

    async def _mint(self) -> tuple[int, int]:
        while True:
            era = await self._federation.era()
            is_current = era == self._block_era and self._federation.store.now_ms() < self._block_minute + _MINUTE_MS
            if is_current and (number := next(self._block, None)) is not None:
                return self._block_minute, number
            spent = self._block
            async with self._reserving:
                if self._block is spent:
                    await self._reserve(era)

    async def _reserve(self, era: str) -> None:
        federation, store = self._federation, self._federation.store
        issued = await store.update(
            ISSUED_IDS, ONLY, lambda stored: _with_next_block(stored, store.now_ms(), era, federation.highest_id)
        )
        federation.note_issued(issued)
        self._block_minute, last = issued.highest
        self._block, self._block_era = iter(range(last - _BLOCK + 1, last + 1)), era

    def _largest_container(self) -> bytes:
        """As its field of the response."""
        known = [member.facts for member in self._federation.members if member.facts.known]
        if not known:
            raise Unavailable("no sub-cluster has answered yet")
        capabilities = [facts.new_application for facts in known]
        if capabilities != self._capabilities:
            largest = resources.largest([facts.maximum_capability for facts in known])
            self._largest = pb.GetNewApplicationResponseProto(maximumCapability=largest).SerializeToString()
            self._capabilities = capabilities
        return self._largest
