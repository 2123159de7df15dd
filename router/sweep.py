"""The sweep: keeps summaries current, adopts what no router placed, and lets old records go.

One router at a time does it. Every write is a compare-and-set, so an overlap only wastes effort.
"""

import asyncio
from collections.abc import AsyncIterator, Container, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import structlog
from msgspec.structs import replace

from router.core.calls import Caller, Unavailable
from router.core.context import Core
from router.core.homes import summaries
from router.core.homes.ledger import may_have_twin
from router.core.homes.mixed_traffic import QueueTraffic
from router.core.homes.search import Sighting, application_inquiry, reservation_inquiry, search
from router.core.homes.twins import is_same_application
from router.core.homes.unfinished import Unfinished
from router.core.members.facts import LAST_KNOWN_FACTS, Facts
from router.core.members.member import Member
from router.core.members.slots import Slot
from router.core.merges.in_parts import PartedList
from statestore.backend import StoreUnavailable
from statestore.batching import in_turns
from statestore.records import Home, Phase, Summary
from statestore.store import Swap
from yarnproto import ids, pb, states
from yarnproto.errors import HadoopError

log = structlog.get_logger()

T = TypeVar("T")

_CALL_SECONDS = 60.0
# With this many members at a time, a claim waits behind at most one commit of the sweep's writes.
_MEMBERS_AT_ONCE, _PAGE = 2, 200
_REPORTS_IN_A_TURN = 25
# An RM stamps an application's finish time a little before it shows a final state.
_FINISH_SLACK_MS = 60_000
# On a large federation sweeps are spaced out, so that they take at most this share of the time.
_BUSY_SHARE = 0.02
_LONGEST_PAUSE_SECONDS = 120.0
_TENDING_SECONDS = 3600.0
_NONE: dict[str, Any] = {}


class _Ended(NamedTuple):
    """How far a member's ended applications have been dealt with."""

    since_ms: int = 0  # the finish time from which the next sweep asks
    known: Container[str] = ()  # those that the last one was given
    latest_ms: int = 0  # the latest finish time so far
    latest_seen_at: float = 0.0  # when it was first seen, by this router's clock


@dataclass
class _Progress:
    """What is kept of one member from sweep to sweep."""

    unfinished_list: PartedList = field(default_factory=PartedList)
    ended_list: PartedList = field(default_factory=PartedList)
    ended: _Ended = field(default_factory=_Ended)
    saved_facts: object = None
    due: float = 0.0


class Sweeper:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._federation = core.federation
        self._homes = core.homes
        self._store = core.federation.store
        self._name = core.federation.new_nonce()
        self._progress: WeakKeyDictionary[Member, _Progress] = WeakKeyDictionary()
        self._slots = asyncio.Semaphore(_MEMBERS_AT_ONCE)
        self._starting = asyncio.Lock()
        self._sweeps: dict[Member, asyncio.Task[None]] = {}
        self._surveys: dict[Member, asyncio.Task[Unfinished]] = {}
        self._era = ""
        self._tending_due = 0.0

    async def run(self) -> None:
        """The lease is renewed by the clock, however long any member takes."""
        period = self._federation.options.sweep_seconds
        try:
            await asyncio.sleep(period / 10)  # A router that has just started has callers waiting.
            async with asyncio.TaskGroup() as rounds:
                while True:
                    with _logging_failure():
                        if not await self._store.hold_lease("sweep", self._name, 3 * period):
                            self._federation.counters.overtaking.clear()
                        elif not self._starting.locked():
                            rounds.create_task(self._sweep_what_is_due())
                    await asyncio.sleep(period)
        finally:
            for task in (*self._sweeps.values(), *self._surveys.values()):
                task.cancel()

    async def _sweep_what_is_due(self) -> None:
        with _logging_failure():
            await self.sweep(only_due=True)

    async def sweep(self, only_due: bool = False) -> None:
        federation, started = self._federation, []
        try:
            async with self._starting:
                await self._homes.twins.note_running_rms()
                for member in list(federation.by_id.values()):
                    if not only_due or self._progress_of(member).due <= federation.now():
                        await (slot := Slot(self._slots)).take()
                        if member in self._sweeps:
                            slot.release()
                        else:
                            started.append(self._start_sweep(member, slot))
            outcomes = await asyncio.gather(*started, return_exceptions=True)
        finally:
            for task in started:
                task.cancel()
        if federation.now() >= self._tending_due:
            self._tending_due = federation.now() + _LONGEST_PAUSE_SECONDS  # in case it fails
            await self._core.tokens.tend()
            await self._homes.experience.forget_old()
            self._tending_due = federation.now() + _TENDING_SECONDS
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, Unavailable | HadoopError):
                raise outcome

    async def sweep_member(self, member: Member) -> None:
        """Raises Unavailable or HadoopError unless the member gave its lists. It goes on if its caller leaves."""
        if member in self._sweeps:
            await asyncio.wait([self._sweeps[member]])  # That one may have begun too early.
        await asyncio.shield(self._sweeps.get(member) or self._start_sweep(member, Slot(asyncio.Semaphore())))

    async def unfinished(self, member: Member) -> Unfinished:
        """Brings its open records up to date, without the list of ended applications. Raises as `sweep_member` does.

        A long list may outlast a call, so the next caller joins in.
        """
        return await asyncio.shield(self._surveys.get(member) or _start(self._surveys, member, self._survey(member)))

    async def _survey(self, member: Member) -> Unfinished:
        slot, found, unseen = Slot(asyncio.Semaphore()), Unfinished(), await self._open_homes(member)
        async for listed in self._take_in_unfinished(member, slot, unseen):
            found.add(listed)
        await self._ask_about_all(member, slot, unseen)
        return found

    def _start_sweep(self, member: Member, slot: Slot) -> asyncio.Task[None]:
        task = _start(self._sweeps, member, self._sweep(member, slot))
        task.add_done_callback(lambda _: slot.release())
        return task

    async def _sweep(self, member: Member, slot: Slot) -> None:
        federation, started = self._federation, self._federation.now()
        try:
            if member.is_removed:
                await self._homes.declare_all_failed(member)
            else:
                await self._update_records(member, slot)
                await self._save_facts(member)
            await self._forget_old(member)
        except (Unavailable, HadoopError) as error:
            say = log.debug if member.silence else log.warning  # Its silence is in the log already.
            say("a sub-cluster was not swept", sub_cluster=member.id, reason=str(error))
            raise
        pause = (federation.now() - started) * len(federation.by_id) / _BUSY_SHARE
        self._progress_of(member).due = started + min(pause, federation.now() - started + _LONGEST_PAUSE_SECONDS)

    def _progress_of(self, member: Member) -> _Progress:
        return self._progress.setdefault(member, _Progress())

    async def _update_records(self, member: Member, slot: Slot) -> None:
        unseen, traffic = await self._open_homes(member), QueueTraffic()
        async for listed in self._take_in_unfinished(member, slot, unseen):
            for home_id, summary in listed.items():
                traffic.add(home_id, summary.queue)
        self._federation.counters.overtaking[member.id,] = 0 if member.facts.is_fair else sum(traffic.mixed.values())
        # In this order, an application that ends meanwhile is in at least one of the lists.
        await self._take_in_ended(member, slot, unseen)
        await self._ask_about_all(member, slot, unseen)

    async def _open_homes(self, member: Member) -> dict[str, Home]:
        """Records come first: what was accepted by then and is missing afterwards, the RM has forgotten.

        They lack their scores, which are most of a record's size, and so must never be written back.
        """
        if member.silence is not None:
            raise Unavailable(member.silence)
        if (era := await self._federation.era()) != self._era:  # The store may have lost what earlier sweeps wrote.
            self._era = era
            self._progress.clear()
        homes, incarnations = {}, {member.info.incarnation}
        async for page in self._store.pages_of_homes(member.id, closed=False):
            for home in page:
                homes[home.id] = replace(home, placement=replace(home.placement, scores=_NONE, rejected=_NONE))
                incarnations.add(home.incarnation)
        if len(incarnations) > 1:
            await self._federation.refresh()  # If another cluster has taken its id, it falls silent here.
        return homes

    async def _take_in_unfinished(
        self, member: Member, slot: Slot, unseen: dict[str, Home]
    ) -> AsyncIterator[dict[str, Summary]]:
        filters = pb.GetApplicationsRequestProto(application_states=states.UNFINISHED)
        pages = self._progress_of(member).unfinished_list.read(partial(self._list, member, slot), filters)
        async for page in pages:
            yield await self._take_in(member, slot, page, unseen)

    async def _take_in_ended(self, member: Member, slot: Slot, unseen: dict[str, Home]) -> None:
        progress, started = self._progress_of(member), self._federation.now()
        before = progress.ended
        known, latest_ms = set[str](), before.latest_ms
        filters = pb.GetApplicationsRequestProto(application_states=states.FINAL, finish_begin=before.since_ms)
        async for page in progress.ended_list.read(partial(self._list, member, slot), filters):
            listed = await self._take_in(member, slot, page, unseen, before.known)
            known.update(listed)
            latest_ms = max(latest_ms, *(summary.finish_ms for summary in listed.values()))
        seen_at = before.latest_seen_at if latest_ms == before.latest_ms else self._federation.now()
        # The RM's clock showed at least this when the first part was read. Whatever ended later may have been missed.
        read_ms = latest_ms + int((started - seen_at) * 1000)
        progress.ended = _Ended(
            max(min(read_ms - _FINISH_SLACK_MS, latest_ms + 1), 0) if latest_ms else 0, known, latest_ms, seen_at
        )

    @asynccontextmanager
    async def _list(self, member: Member, slot: Slot, request: pb.GetApplicationsRequestProto) -> AsyncIterator[bytes]:
        async with AsyncExitStack() as stack:
            listing = self._federation.listing(member, "getApplications", request, _CALL_SECONDS)
            yield await slot.wait_for(stack.enter_async_context(listing))

    async def _take_in(
        self, member: Member, slot: Slot, page: list[bytes], unseen: dict[str, Home], known: Container[str] = ()
    ) -> dict[str, Summary]:
        listed, changed = {}, []
        async for items in in_turns(page, _REPORTS_IN_A_TURN):
            for report in map(pb.ApplicationReportProto.FromString, items):
                home_id = ids.application_text(report.applicationId)
                summary = listed[home_id] = summaries.of_report(report)
                home = unseen.pop(home_id, None)
                if home is not None:
                    self._homes.experience.note_report(home, member, report, is_first=home.phase == Phase.CLAIMED)
                if (home is None and home_id not in known) or (home is not None and home.summary != summary):
                    changed.append(home_id)
        settled = await asyncio.gather(*(self._record(member, home_id, listed[home_id]) for home_id in changed))
        async for unsettled in in_turns((each for each, is_so in zip(changed, settled, strict=True) if not is_so), 10):
            await slot.wait_for(asyncio.gather(*map(self._adopt_where_it_belongs, unsettled)))
        return listed

    async def _record(self, member: Member, home_id: str, summary: Summary) -> bool:
        """False for an unmanaged master without a record, which may be the secondary of an application elsewhere."""
        if home := await self._store.get_home(home_id):
            if home.sub_cluster == member.id:
                await self._homes.record_seen(home, member.id, summary)
            elif not summary.unmanaged:
                await self._note_stray(home, Sighting(member, summary))
        elif summary.state in states.FINAL and summary.finish_ms < self._retention_cutoff_ms():
            pass  # Its record has already had its time.
        elif summary.unmanaged:
            return False
        else:
            await self._homes.adopt(home_id, Sighting(member, summary))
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

    async def _ask_about_all(self, member: Member, slot: Slot, unseen: dict[str, Home]) -> None:
        async for missing in in_turns(unseen.values(), _PAGE):
            homes = await asyncio.gather(*(self._store.get_home(each.id) for each in missing))
            untouched = (home for home, old in zip(homes, missing, strict=True) if home and home.nonce == old.nonce)
            await slot.wait_for(asyncio.gather(*(self._ask_about(member, home) for home in untouched)))

    async def _ask_about(self, member: Member, home: Home) -> None:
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
            if summary := await inquiry.ask(member, caller, self._deadline()):
                await self._homes.record_seen(home, member.id, summary)
            else:
                was_running = home.phase == Phase.LIVE and not ids.is_reservation(home.id)
                await self._homes.close(home, Phase.LOST if was_running else Phase.ABSENT)

    async def _forget_old(self, member: Member) -> None:
        cutoff = self._retention_cutoff_ms()
        while old := await self._store.list_homes(member.id, closed=True, limit=_PAGE, before_ms=cutoff):
            await asyncio.gather(*(self._store.swap_home(Swap(home.id, home.nonce, None)) for home in old))

    async def _save_facts(self, member: Member) -> None:
        facts, progress = member.facts, self._progress_of(member)
        if facts.known and not member.is_removed and (outline := _outline(facts)) != progress.saved_facts:
            await self._store.update(LAST_KNOWN_FACTS, member.id, lambda _: facts)
            progress.saved_facts = outline

    def _retention_cutoff_ms(self) -> int:
        return self._federation.store.now_ms() - int(self._federation.options.retention_seconds * 1000)

    def _deadline(self) -> float:
        return self._federation.now() + _CALL_SECONDS


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except StoreUnavailable:
        pass  # The supervisor reports the outage.
    except Exception:
        log.exception("the sweep failed")


def _start(running: dict[Member, asyncio.Task[T]], member: Member, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    def forget(task: asyncio.Task[T]) -> None:
        del running[member]
        if not task.cancelled():
            task.exception()  # Nobody may be left to read it.

    running[member] = asyncio.create_task(work)
    running[member].add_done_callback(forget)
    return running[member]


def _outline(facts: Facts) -> object:
    """The facts without the loads and numbers in them, which change all the time."""
    queues = {path: (queue.state, queue.capacity) for path, queue in facts.queues.items()}
    addresses = (facts.scheduler_addresses, facts.admin_addresses, facts.web_addresses, facts.proxy_address)
    return queues, facts.largest_container, facts.label_names, facts.resource_types, addresses, facts.cluster_timestamp
