"""The sweep: keeps summaries current, adopts what no router placed, and lets old records go.

One router at a time does it. Every write is a compare-and-set, so an overlap only wastes effort.
"""

import asyncio
from contextlib import suppress
from weakref import WeakKeyDictionary

import structlog

from router.core.calls import Caller, Unavailable
from router.core.context import Core
from router.core.homes import summaries
from router.core.homes.ledger import may_have_twin
from router.core.homes.mixed_traffic import QueueTraffic
from router.core.homes.search import Sighting, application_inquiry, reservation_inquiry, search
from router.core.homes.twins import is_same_application
from router.core.members.facts import LAST_KNOWN_FACTS, Facts
from router.core.members.member import Member
from statestore.backend import StoreUnavailable
from statestore.batching import in_turns
from statestore.records import Home, Phase, Summary
from statestore.store import Swap
from yarnproto import ids, pb, states
from yarnproto.errors import HadoopError

log = structlog.get_logger()

_CALL_SECONDS = 60.0
_PAGE = 250
# An RM stamps an application's finish time a little before it shows a final state.
_FINISH_SLACK_MS = 60_000
# On a large federation sweeps are spaced out, so that they take at most this share of the time.
_BUSY_SHARE = 0.02
_LONGEST_PAUSE_SECONDS = 120.0
_TENDING_SECONDS = 3600.0


class Sweeper:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._federation = core.federation
        self._homes = core.homes
        self._store = core.federation.store
        self._name = core.federation.new_nonce()
        # Per member: id -> finish time of the ended applications that the last sweep dealt with.
        self._ended: WeakKeyDictionary[Member, dict[str, int]] = WeakKeyDictionary()
        self._saved_facts: WeakKeyDictionary[Member, object] = WeakKeyDictionary()
        self._era = ""
        self._tending_due = 0.0

    async def run(self) -> None:
        pause = self._federation.options.sweep_seconds
        await asyncio.sleep(pause / 10)  # A router that has just started has callers waiting.
        while True:
            started = self._federation.now()
            try:
                if await self._store.hold_lease("sweep", self._name, 3 * pause):
                    await self.sweep()
                else:
                    self._federation.counters.overtaking.clear()
            except StoreUnavailable:
                pass  # The supervisor reports the outage.
            except Exception:
                log.exception("the sweep failed")
            spaced = min((self._federation.now() - started) / _BUSY_SHARE, _LONGEST_PAUSE_SECONDS)
            pause = max(self._federation.options.sweep_seconds, spaced)
            await asyncio.sleep(pause)

    async def sweep(self) -> None:
        await self._homes.twins.note_running_rms()
        # One member at a time, so that only one list is in memory.
        for member in list(self._federation.by_id.values()):
            try:
                if member.is_removed:
                    await self._homes.declare_all_failed(member)
                else:
                    await self.sweep_member(member)
                    await self._save_facts(member)
                await self._forget_old(member)
            except (Unavailable, HadoopError) as error:
                say = log.debug if member.silence else log.warning  # Its silence is in the log already.
                say("a sub-cluster was not swept", sub_cluster=member.id, reason=str(error))
        if self._federation.now() >= self._tending_due:
            await self._core.tokens.tend()
            await self._homes.experience.forget_old()
            self._tending_due = self._federation.now() + _TENDING_SECONDS

    async def sweep_member(self, member: Member) -> None:
        """Raises Unavailable or HadoopError unless the member gave its lists."""
        if member.silence is not None:
            raise Unavailable(member.silence)
        if (era := await self._federation.era()) != self._era:  # The store may have lost what earlier sweeps wrote.
            self._era = era
            self._ended.clear()
            self._saved_facts.clear()
        # Records first: what was accepted by then and is missing afterwards, the RM has forgotten.
        unseen = {home.id: home for home in await self._store.list_homes(member.id, closed=False)}
        if any(home.incarnation != member.info.incarnation for home in unseen.values()):
            await self._federation.refresh()  # If another cluster has taken its id, it falls silent here.
        traffic, unfinished = QueueTraffic(), pb.GetApplicationsRequestProto(application_states=states.UNFINISHED)
        await self._take_in(member, unfinished, unseen, {}, traffic)
        self._federation.counters.overtaking[member.id,] = 0 if member.facts.is_fair else sum(traffic.mixed.values())
        known = self._ended.get(member, {})
        since = max(max(known.values(), default=0) - _FINISH_SLACK_MS, 0)
        ended = pb.GetApplicationsRequestProto(application_states=states.FINAL, finish_begin=since)
        dealt_with = await self._take_in(member, ended, unseen, known)
        if era == self._era:  # A drain may sweep at the same time.
            self._ended[member] = dealt_with
        async for missing in in_turns(unseen.values(), _PAGE):
            await asyncio.gather(*(self._ask_about(member, home) for home in missing))

    async def _take_in(
        self,
        member: Member,
        request: pb.GetApplicationsRequestProto,
        unseen: dict[str, Home],
        known: dict[str, int],
        traffic: QueueTraffic | None = None,
    ) -> dict[str, int]:
        """Records one list, and gives the finish times of the ended applications in it."""
        answer = await self._federation.ask(member, "getApplications", request, _CALL_SECONDS)
        ended = {}
        async for items in in_turns(pb.EncodedList.FromString(answer).items, _PAGE):
            writes = []
            for item in items:
                report = pb.ApplicationReportProto.FromString(item)
                home_id, summary = ids.application_text(report.applicationId), summaries.of_report(report)
                home = unseen.pop(home_id, None)
                if home is not None:
                    self._homes.experience.note_report(home, member, report, is_first=home.phase == Phase.CLAIMED)
                if traffic is not None:
                    traffic.add(home_id, summary.queue)
                if summary.state in states.FINAL:
                    ended[home_id] = summary.finish_ms
                if (home is None and home_id not in known) or (home is not None and home.summary != summary):
                    writes.append(self._record(member, home_id, home, summary))
            await asyncio.gather(*writes)
        return ended

    async def _record(self, member: Member, home_id: str, home: Home | None, summary: Summary) -> None:
        if home := home or await self._store.get_home(home_id):
            if home.sub_cluster == member.id:
                await self._homes.record_seen(home, member.id, summary)
            elif not summary.unmanaged:
                await self._note_stray(home, Sighting(member, summary))
        elif summary.state in states.FINAL and summary.finish_ms < self._retention_cutoff_ms():
            pass  # Its record has already had its time.
        elif not summary.unmanaged:
            await self._homes.adopt(home_id, Sighting(member, summary))
        else:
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
        facts = member.facts
        if facts.known and not member.is_removed and (outline := _outline(facts)) != self._saved_facts.get(member):
            await self._store.update(LAST_KNOWN_FACTS, member.id, lambda _: facts)
            self._saved_facts[member] = outline

    def _retention_cutoff_ms(self) -> int:
        return self._federation.store.now_ms() - int(self._federation.options.retention_seconds * 1000)

    def _deadline(self) -> float:
        return self._federation.now() + _CALL_SECONDS


def _outline(facts: Facts) -> object:
    """The facts without the loads and numbers in them, which change all the time."""
    queues = {path: (queue.state, queue.capacity) for path, queue in facts.queues.items()}
    addresses = (facts.scheduler_addresses, facts.admin_addresses, facts.web_addresses, facts.proxy_address)
    return queues, facts.largest_container, facts.label_names, facts.resource_types, addresses, facts.cluster_timestamp
