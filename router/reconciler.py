"""Brings one member's records in line with its RM's lists, and adopts what no router placed."""

import asyncio
from collections.abc import AsyncIterator, Container, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from router.core.calls import Caller, Unavailable
from router.core.context import Core
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.ledger import may_have_twin
from router.core.homes.mixed_traffic import QueueTraffic
from router.core.homes.search import Sighting, application_inquiry, reservation_inquiry, search
from router.core.homes.twins import is_same_application
from router.core.homes.unfinished import Unfinished
from router.core.members.member import Member
from router.core.members.slots import Slot
from router.core.merges.in_parts import PartedList
from statestore.batching import in_turns
from statestore.records import Home, Phase, Summary
from yarnproto import ids, pb, states
from yarnproto.errors import HadoopError

WRITTEN_AT_ONCE = 200
_CALL_SECONDS = 60.0
_REPORTS_IN_A_TURN = 25
# An RM stamps an application's finish time a little before it shows a final state.
_FINISH_SLACK_MS = 60_000
_decode_home = msgpack.Decoder(Home).decode


def retention_cutoff_ms(federation: Federation) -> int:
    return federation.store.now_ms() - int(federation.options.retention_seconds * 1000)


class _Unseen:
    """The open records that no list has shown yet, kept small. They lack their scores, and must not be written back."""

    def __init__(self) -> None:
        self._encoded: dict[str, bytes] = {}

    def add(self, home: Home) -> None:
        placement = replace(home.placement, scores={}, rejected={})
        self._encoded[home.id] = msgpack.encode(replace(home, placement=placement))

    def take(self, home_id: str) -> Home | None:
        return _decode_home(encoded) if (encoded := self._encoded.pop(home_id, None)) else None

    def __iter__(self) -> Iterator[Home]:
        return map(_decode_home, self._encoded.values())


class _Ended(NamedTuple):
    """How far a member's ended applications have been dealt with."""

    since_ms: int = 0  # the finish time from which the next sweep asks
    known: Container[str] = ()  # those that the last one was given
    latest_ms: int = 0  # the latest finish time so far
    latest_seen_at: float = 0.0  # when it was first seen, by this router's clock


class Reconciler:
    """What it remembers holds for one era of the store. Its methods raise Unavailable or HadoopError."""

    def __init__(self, core: Core, member: Member) -> None:
        self._federation = core.federation
        self._homes = core.homes
        self._store = core.federation.store
        self._member = member
        self._unfinished_list, self._ended_list = PartedList(), PartedList()
        self._ended = _Ended()

    async def survey(self, slot: Slot) -> Unfinished:
        """Like `update_records`, but without the list of ended applications."""
        found, unseen = Unfinished(), await self._open_homes()
        async for listed in self._take_in_unfinished(slot, unseen):
            found.add(listed)
        await self._ask_about_all(slot, unseen)
        return found

    async def update_records(self, slot: Slot) -> None:
        unseen, traffic = await self._open_homes(), QueueTraffic()
        async for listed in self._take_in_unfinished(slot, unseen):
            for home_id, summary in listed.items():
                traffic.add(home_id, summary.queue)
        overtaking = 0 if self._member.facts.is_fair else sum(traffic.mixed.values())
        self._federation.counters.overtaking[self._member.id,] = overtaking
        # In this order, an application that ends meanwhile is in at least one of the lists.
        await self._take_in_ended(slot, unseen)
        await self._ask_about_all(slot, unseen)

    async def _open_homes(self) -> _Unseen:
        """Records come first: what was accepted by then and is missing afterwards, the RM has forgotten."""
        homes, incarnations = _Unseen(), {self._member.info.incarnation}
        async for page in self._store.pages_of_homes(self._member.id, closed=False):
            for home in page:
                homes.add(home)
                incarnations.add(home.incarnation)
        if len(incarnations) > 1:
            await self._federation.refresh()  # If another cluster has taken its id, it falls silent here.
        return homes

    async def _take_in_unfinished(self, slot: Slot, unseen: _Unseen) -> AsyncIterator[dict[str, Summary]]:
        filters = pb.GetApplicationsRequestProto(application_states=states.UNFINISHED)
        async with aclosing(self._unfinished_list.read(partial(self._list, slot), filters)) as pages:
            async for page in pages:
                yield await self._take_in(slot, page, unseen)

    async def _take_in_ended(self, slot: Slot, unseen: _Unseen) -> None:
        before, started = self._ended, self._federation.now()
        known, latest_ms = set[str](), before.latest_ms
        filters = pb.GetApplicationsRequestProto(application_states=states.FINAL, finish_begin=before.since_ms)
        async with aclosing(self._ended_list.read(partial(self._list, slot), filters)) as pages:
            async for page in pages:
                listed = await self._take_in(slot, page, unseen, before.known)
                known.update(listed)
                latest_ms = max(latest_ms, *(summary.finish_ms for summary in listed.values()))
        seen_at = before.latest_seen_at if latest_ms == before.latest_ms else self._federation.now()
        # The RM's clock showed at least this when the first part was read. Whatever ended later may have been missed.
        read_ms = latest_ms + int((started - seen_at) * 1000)
        since_ms = max(min(read_ms - _FINISH_SLACK_MS, latest_ms + 1), 0)
        self._ended = _Ended(since_ms, known, latest_ms, seen_at)

    @asynccontextmanager
    async def _list(self, slot: Slot, request: pb.GetApplicationsRequestProto) -> AsyncIterator[bytes]:
        async with AsyncExitStack() as stack:
            listing = self._federation.listing(self._member, "getApplications", request, _CALL_SECONDS)
            yield await slot.wait_for(stack.enter_async_context(listing))

    async def _take_in(
        self, slot: Slot, page: list[bytes], unseen: _Unseen, known: Container[str] = ()
    ) -> dict[str, Summary]:
        listed, changed = {}, []
        async for items in in_turns(page, _REPORTS_IN_A_TURN):
            for report in map(pb.ApplicationReportProto.FromString, items):
                home_id = ids.application_text(report.applicationId)
                summary = listed[home_id] = summaries.of_report(report)
                home = unseen.take(home_id)
                if home is not None:
                    self._homes.experience.note_report(home, self._member, report, is_first=home.phase == Phase.CLAIMED)
                if (home is None and home_id not in known) or (home is not None and home.summary != summary):
                    changed.append(home_id)
        settled = await asyncio.gather(*(self._record(home_id, listed[home_id]) for home_id in changed))
        async for unsettled in in_turns((each for each, is_so in zip(changed, settled, strict=True) if not is_so), 10):
            await slot.wait_for(asyncio.gather(*map(self._adopt_where_it_belongs, unsettled)))
        return listed

    async def _record(self, home_id: str, summary: Summary) -> bool:
        """False for an unmanaged master without a record, which may be the secondary of an application elsewhere."""
        if home := await self._store.get_home(home_id):
            if home.sub_cluster == self._member.id:
                await self._homes.record_seen(home, self._member.id, summary)
            elif not summary.unmanaged:
                await self._note_stray(home, Sighting(self._member, summary))
        elif summary.state in states.FINAL and summary.finish_ms < retention_cutoff_ms(self._federation):
            pass  # Its record has already had its time.
        elif summary.unmanaged:
            return False
        else:
            await self._homes.adopt(home_id, Sighting(self._member, summary))
        return True

    async def _adopt_where_it_belongs(self, home_id: str) -> None:
        with suppress(Unavailable, HadoopError):
            inquiry = application_inquiry(home_id)
            if found := await search(self._federation, inquiry, self._federation.router_caller, self._deadline()):
                await self._homes.adopt(home_id, found)

    async def _note_stray(self, home: Home, found: Sighting) -> None:
        """An application whose record names another member."""
        if home.phase == Phase.ABSENT:
            await self._homes.correct(home, found)
        elif may_have_twin(home.id, home) and not is_same_application(home, found.summary):
            await self._homes.twins.note(ids.timestamp_of(home.id), (home.sub_cluster, found.member.id))

    async def _ask_about_all(self, slot: Slot, unseen: _Unseen) -> None:
        async for missing in in_turns(unseen, WRITTEN_AT_ONCE):
            homes = await asyncio.gather(*(self._store.get_home(each.id) for each in missing))
            untouched = (home for home, old in zip(homes, missing, strict=True) if home and home.nonce == old.nonce)
            await slot.wait_for(asyncio.gather(*(self._ask_about(home) for home in untouched)))

    async def _ask_about(self, home: Home) -> None:
        """A list may hide an application from the router's user, so only a direct "no" closes a record."""
        if self._homes.may_be_in_flight(home):
            return
        caller = self._federation.router_caller
        if not ids.is_reservation(home.id):
            inquiry = application_inquiry(home.id)
        elif home.phase == Phase.LIVE and home.summary.finish_ms > self._federation.store.now_ms():
            return
        else:
            inquiry, caller = reservation_inquiry(home.id, home.summary.queue), Caller(home.summary.user)
        with suppress(HadoopError):
            if summary := await inquiry.ask(self._member, caller, self._deadline()):
                await self._homes.record_seen(home, self._member.id, summary)
            else:
                was_running = home.phase == Phase.LIVE and not ids.is_reservation(home.id)
                await self._homes.close(home, Phase.LOST if was_running else Phase.ABSENT)

    def _deadline(self) -> float:
        return self._federation.now() + _CALL_SECONDS
