"""Home records: the hints that spare a look-up, and the updates that the homes' answers lead to."""

import asyncio
import sys
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import structlog
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from router.core.calls import Call
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.experience import Experience
from router.core.homes.new_ids import looks_minted
from router.core.homes.search import Sighting, application_inquiry
from router.core.homes.twins import Twins
from router.core.members.fanout import ask_one
from router.core.members.member import Member
from statestore.backend import StoreUnavailable
from statestore.batching import in_turns
from statestore.records import Home, Phase, Placement, Summary
from statestore.store import Swap
from yarnproto import ids, pb, states

log = structlog.get_logger()

REPORT = "getApplicationReport"
KILL = "forceKillApplication"

KILL_COMPLETED = pb.KillApplicationResponseProto(is_kill_completed=True).SerializeToString()
_read_state = pb.ReportedState.FromString
_ADOPTED = Placement("found running there; no router placed it")
# What polls have seen within this time shares one commit.
_NOTE_DELAY_SECONDS = 0.25
# Reports are large, and the store may be down.
_MOST_ENDINGS = 1000
# Claims wait behind these.
_WRITTEN_AT_ONCE = 200
# An RM may still be working through a submit for a while after its sender gave up.
CLAIM_GRACE_SECONDS = 5.0


class Hint:
    __slots__ = ("home", "may_have_twin", "member", "state", "state_over_http")

    def __init__(self, member: Member, may_have_twin: bool, home: Home | None) -> None:
        self.member = member
        # Until the job is seen accepted. A client that hears of its failure may submit again at once.
        self.home = home if home and home.phase == Phase.CLAIMED else None
        self.may_have_twin = may_have_twin  # so a change must first ask the other members
        self.state = 0  # as last seen in a report
        self.state_over_http = 0


def may_have_twin(home_id: str, home: Home | None) -> bool:
    """Whether an RM may have made the id. Another RM may then have made it too."""
    return not looks_minted(home_id) or (home is not None and home.placement == _ADOPTED)


def _phase_of(summary: Summary) -> Phase:
    if summary.state in states.FINAL:
        return Phase.FINISHED
    return Phase.CLAIMED if summary.state in states.ARRIVING else Phase.LIVE


class Ledger:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._store = federation.store
        # The oldest goes first. Reordering on each use would cost more than the rare look-up that it saves.
        self.hints: OrderedDict[str, Hint] = OrderedDict()
        self._unwritten: dict[str, tuple[str, Summary]] = {}
        self._endings: dict[str, tuple[Member, pb.ApplicationReportProto]] = {}  # of some of those
        self._is_writing = False
        self.twins = Twins(federation)
        self.experience = Experience(federation)
        federation.on_new_shared_timestamp = self.hints.clear

    def remember(self, home_id: str, member: Member, home: Home | None) -> Hint:
        hint = self.hints.get(home_id)
        if hint is None or hint.member is not member:
            hint = Hint(member, may_have_twin(home_id, home), home)
            if hint.may_have_twin and (self.twins.sharers(home_id) or (home and home.sub_cluster != member.id)):
                return hint  # Where its calls go depends on who makes them.
            self.hints[sys.intern(home_id)] = hint
            if len(self.hints) > self._federation.options.cached_homes:
                self.hints.popitem(last=False)
        return hint

    async def get(self, home_id: str) -> Home | None:
        """The record, with whatever this router has seen since it was written."""
        seen = self._unwritten.get(home_id)
        home = await self._store.get_home(home_id)
        return await self.record_seen(home, *seen) if home and seen else home

    def has_news(self, home_id: str) -> bool:
        return home_id in self._unwritten

    def note_answer(self, call: Call, hint: Hint, response: bytes) -> None:
        """On the hot path: learns from a passing answer that its application was accepted or has ended."""
        if hint.state in states.FINAL:
            return
        method = call.method.name
        if method == REPORT:
            self._note_report(call.key, hint, response)
        elif method == KILL and response == KILL_COMPLETED:
            self._federation.in_background(self._ask_for_report(call, hint))
        elif call.method.state_in and (state := call.method.state_in(response)) != hint.state_over_http:
            hint.state_over_http = state
            self._federation.in_background(self._ask_for_report(call, hint))

    async def _ask_for_report(self, call: Call, hint: Hint) -> None:
        """The answer showed a change, but not all that a summary needs."""
        request = application_inquiry(call.key).request
        deadline = self._federation.now() + CLAIM_GRACE_SECONDS
        self._note_report(call.key, hint, await ask_one(hint.member, REPORT, call.caller, request, deadline))

    def _note_report(self, home_id: str, hint: Hint, response: bytes) -> None:
        try:
            state = _read_state(response).report.state
            if state == hint.state:
                return
            report = pb.GetApplicationReportResponseProto.FromString(response).application_report
        except DecodeError:
            return  # The caller has the bytes, and will say so.
        if len(self._unwritten) < self._federation.options.cached_homes:
            hint.state = state
            if state not in states.ARRIVING:
                if hint.home is not None:
                    self.experience.note_report(hint.home, hint.member, report, is_first=True)
                    hint.home = None
                elif state in states.FINAL and len(self._endings) < _MOST_ENDINGS:
                    self._endings[home_id] = hint.member, report
                self._unwritten[home_id] = (hint.member.id, summaries.of_report(report))
                if not self._is_writing:
                    self._is_writing = True
                    self._federation.in_background(self._write_notes())

    async def _write_notes(self) -> None:
        """Notes wait out an outage of the store."""
        try:
            while self._unwritten:
                is_last_try = self._federation.is_closing
                await asyncio.sleep(0 if is_last_try else _NOTE_DELAY_SECONDS)
                if self._store.breaker.outage is None:
                    with suppress(StoreUnavailable):
                        await self._write(dict(self._unwritten))
                if is_last_try:
                    break
        finally:
            self._is_writing = False

    async def _write(self, notes: dict[str, tuple[str, Summary]]) -> None:
        homes = await asyncio.gather(*map(self._store.get_home, notes))
        for home_id, home in zip(notes, homes, strict=True):
            if (ending := self._endings.pop(home_id, None)) and home and home.sub_cluster == ending[0].id:
                self.experience.note_report(home, *ending, is_first=home.phase == Phase.CLAIMED)
        await asyncio.gather(*(self.record_seen(home, *notes[home.id]) for home in homes if home))
        self._unwritten = {key: note for key, note in self._unwritten.items() if notes.get(key) is not note}

    async def record_seen(self, home: Home, member_id: str, summary: Summary) -> Home | None:
        """Only the home's own answers count, and nothing changes a final state."""

        def advance(home: Home) -> Home | None:
            phase = _phase_of(summary)
            is_stale = phase == Phase.CLAIMED and home.phase != Phase.ABSENT
            if home.sub_cluster != member_id or home.phase == Phase.FINISHED or is_stale:
                return None
            return (
                None if (home.phase, home.summary) == (phase, summary) else replace(home, phase=phase, summary=summary)
            )

        return await self.change(home, advance)

    async def declare_failed(self, home: Home, member: Member) -> Home | None:
        """Ends an open record if an operator has confirmed that its home is gone for good."""

        def fail(home: Home) -> Home | None:
            if home.phase.is_closed or home.sub_cluster != member.id or not member.info.stopped:
                return None
            if ids.is_reservation(home.id):
                return replace(home, phase=Phase.ABSENT)
            ending = {"state": pb.FAILED, "final_status": pb.APP_FAILED, "finish_ms": self._store.now_ms()}
            summary = replace(home.summary, declared=member.info.stopped, **ending)
            return replace(home, phase=Phase.FINISHED, summary=summary)

        if fail(home) is not None:
            await self._federation.refresh()  # The record may be newer than our view, and the member back.
        return await self.change(home, fail)

    async def declare_all_failed(self, member: Member) -> int:
        count = 0
        if member.info.stopped:
            async for page in self._store.pages_of_homes(member.id, closed=False):
                count += len(page)
                async for homes in in_turns(page, _WRITTEN_AT_ONCE):
                    await asyncio.gather(*(self.declare_failed(home, member) for home in homes))
        return count

    async def adopt(self, home_id: str, found: Sighting) -> Home:
        """Records something that no router placed. A record that came first wins."""
        home = self._adopted(home_id, found)
        stored = await self._store.swap_home(Swap(home_id, None, home)) or home
        if stored.nonce == home.nonce and looks_minted(home_id):
            log.warning("repaired a home that the store did not have", id=home_id, sub_cluster=home.sub_cluster)
        return stored

    async def correct(self, home: Home, found: Sighting) -> Home | None:
        """For a record that may have missed a write, as its application turns out to be at `found`."""
        corrected = self._adopted(home.id, found)
        if found.member.id == home.sub_cluster:
            corrected = replace(corrected, version=home.version + 1, placement=home.placement)
        else:
            log.warning("repaired a home", id=home.id, was=home.sub_cluster, sub_cluster=found.member.id)
        return await self._store.swap_home(Swap(home.id, home.nonce, corrected))

    def _adopted(self, home_id: str, found: Sighting) -> Home:
        member, summary = found
        nonce, incarnation = self._federation.new_nonce(), member.info.incarnation
        return Home(home_id, member.id, nonce, 1, _phase_of(summary), summary, _ADOPTED, incarnation=incarnation)

    async def close(self, home: Home, phase: Phase) -> None:
        """Closes the record only if nothing has touched it since `home` was read."""
        await self._store.swap_home(self.rewrite(home, replace(home, phase=phase)))

    async def change(self, home: Home | None, revise: Callable[[Home], Home | None]) -> Home | None:
        """Applies `revise` atomically, again if another writer came first. None from it means "leave it"."""
        while home is not None and (revised := revise(home)) is not None:
            swap = self.rewrite(home, revised)
            home = await self._store.swap_home(swap)
            if home is not None and swap.new is not None and home.nonce == swap.new.nonce:
                break
        return home

    def rewrite(self, old: Home, new: Home) -> Swap:
        return Swap(old.id, old.nonce, replace(new, nonce=self._federation.new_nonce(), written_ms=0))

    def may_be_in_flight(self, home: Home) -> bool:
        """Whether some router may still be sending this claim's submit."""
        age = (self._federation.store.now_ms() - home.written_ms) / 1000
        return home.phase == Phase.CLAIMED and age < self._federation.options.hold_seconds + CLAIM_GRACE_SECONDS
