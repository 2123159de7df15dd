"""Calls about one application or reservation: find its home, send the call there, and judge "not found"."""

import asyncio
from collections import Counter
from collections.abc import Callable

from router.core.calls import Call, NoReply, NotSent, Outcome, Unavailable
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.ledger import CLAIM_GRACE_SECONDS, Ledger, may_have_twin
from router.core.homes.new_ids import is_of_this_era
from router.core.homes.search import Inquiry, Sighting, application_inquiry, is_secondary, reservation_inquiry, search
from router.core.homes.twins import ambiguous
from router.core.members.fanout import relay
from router.core.members.member import Member
from router.core.retry import hold
from statestore.backend import StoreUnavailable
from statestore.records import Home, Phase, Summary
from yarnproto import errors, ids
from yarnproto.errors import HadoopError


async def _unless_unheard(call: Call, member: Member) -> bytes:
    """For a call about an ended application, which changes nothing, and which the record can answer instead."""
    await member.until_answering(call)
    call.goes_to(member.id)
    outcome = (await relay([member], call, call.deadline, waits_out_pause=False))[member]
    if isinstance(outcome, bytes):
        return outcome
    raise outcome


def _in_place_of(member: Member, call: Call, recall: Callable[[str], bytes]) -> bytes:
    call.goes_to(member.id)
    call.lacks([member.id])
    return recall("is not answering")


class Forwarder:
    def __init__(self, federation: Federation, homes: Ledger) -> None:
        self._federation = federation
        self._homes = homes
        self.submits_in_flight: Counter[str] = Counter()

    async def locate(self, call: Call, home_id: str, inquiry: Inquiry) -> Home | None:
        """The record, made now if a member turns out to have the id. None if none has."""
        return await self._reservation_record(call, home_id) or await self._verified(call, home_id, None, inquiry)

    async def _reservation_record(self, call: Call, home_id: str) -> Home | None:
        """The store may have lost the write that moved its claim, so unless that is ruled out all members are asked."""
        home = await self._homes.get(home_id)
        if home is None or home.phase.was_accepted:
            return home
        await self._federation.refresh()
        if await is_of_this_era(self._federation, home_id):
            return home
        inquiry, owner = reservation_inquiry(home_id, home.summary.queue), home.summary.user

        def read(answer: bytes | HadoopError) -> Summary | None:
            found = inquiry.read(answer)
            return found if found and found.user == owner else None  # Two RMs may have given out the same id.

        return await self._verified(call, home_id, home, inquiry._replace(read=read))

    async def recover(self, call: Call, home_id: str, inquiry: Callable[[], Inquiry]) -> Home | None:
        """Before a submit. Gives the record of an earlier run that the store alone might not show."""
        federation = self._federation
        if await is_of_this_era(federation, home_id):
            return None
        # A submit whose claim the store has lost may still be on its way to an RM.
        now_ms, pulse = federation.store.now_ms(), federation.eras.pulse
        pause = CLAIM_GRACE_SECONDS + max(
            min(pulse.era_ms - now_ms, 0) / 1000,
            min(pulse.went_back_ms - now_ms, 0) / 1000 + federation.options.hold_seconds,
        )
        while True:
            recorded = await self._homes.get(home_id)
            home = await self._verified(call, home_id, recorded, inquiry())
            if home is not None and (home is not recorded or home.phase.was_accepted):
                return home
            if pause <= 0:
                return None
            call.waits_for(f"the state store may have lost an earlier submit of {home_id}")
            await asyncio.sleep(pause)
            pause = 0

    async def _verified(self, call: Call, home_id: str, home: Home | None, inquiry: Inquiry) -> Home | None:
        """Asks all members. It gives `home` itself unless one of them has the id."""
        if home is not None and home.phase.was_accepted:
            return home
        call.waits_for(f"not every sub-cluster has said whether it has {home_id}")
        found = await search(self._federation, inquiry, call.caller, call.deadline)
        if found is None or (home and is_secondary(found.summary, home.summary) and not home.summary.unmanaged):
            return home
        current = await (self._homes.correct(home, found) if home else self._homes.adopt(home_id, found))
        if current is None or not (current.phase.was_accepted or current.sub_cluster == found.member.id):
            raise Unavailable(f"the record of {home_id} has just changed")
        return current

    async def reservation_home(self, call: Call, home_id: str) -> Member | None:
        if not ids.is_reservation(home_id):
            return None
        home = await hold(call, lambda: self._reservation_record(call, home_id))
        return self._federation.by_id.get(home.sub_cluster) if home else None

    async def forward(self, call: Call, hinted: Outcome | None = None) -> bytes:
        """`hinted` is the failure of a first attempt at the cached home, if one was made."""
        if isinstance(hinted, NoReply) and not call.method.safe_to_resend:
            call.may_have_run()
            raise hinted
        refusal = hinted if isinstance(hinted, HadoopError) and not hinted.is_not_found else None
        refused_by = call.member_id
        if isinstance(hinted, Unavailable):
            call.waits_for(f"sub-cluster {call.member_id} did not reply")

        async def attempt() -> bytes:
            if call.method.ends_it and call.key in self.submits_in_flight:
                raise Unavailable(f"{call.key} is still being submitted")
            member, home = await self._find(call)
            if member is None:
                return await self._without_home(call)
            if refusal is not None and member.id == refused_by:
                raise refusal
            return await self._send(call, member, home)

        return await hold(call, attempt)

    async def _find(self, call: Call) -> tuple[Member | None, Home | None]:
        if ids.is_reservation(call.key):
            home = await self._reservation_record(call, call.key)
            self._refuse_ambiguous_reservation(call, home)
            return await self._federation.home_of(home) if home else None, home
        try:
            return await self._find_application(call, await self._homes.get(call.key))
        except StoreUnavailable:
            found = await self._among_twins(call, None)
            found = found or await search(self._federation, application_inquiry(call.key), call.caller, call.deadline)
            if found is None:
                raise  # Its record may still have its end to tell.
            return found.member, None

    async def _find_application(self, call: Call, home: Home | None) -> tuple[Member | None, Home | None]:
        if found := await self._among_twins(call, home):
            return found.member, home or await self._homes.adopt(call.key, found)
        home = home or await self._verified(call, call.key, None, application_inquiry(call.key))
        return await self._federation.home_of(home) if home else None, home

    async def _among_twins(self, call: Call, home: Home | None) -> Sighting | None:
        twins = self._homes.twins
        if twins.sharers(call.key) or (call.method.changes_state and may_have_twin(call.key, home)):
            return await twins.meant_by(call, home)
        return None

    def _refuse_ambiguous_reservation(self, call: Call, home: Home | None) -> None:
        """A reservation cannot be looked for without its queue, so only the caller's own record settles it."""
        is_own = home is not None and home.summary.user == call.caller.short_name
        if not is_own and (sharers := self._homes.twins.sharers(call.key)):
            raise ambiguous(call.key, " and ".join(f"one in {member_id}" for member_id in sorted(sharers)))

    async def _send(self, call: Call, member: Member, home: Home | None) -> bytes:
        if member.is_removed and home is not None:
            return await self._at_removed_home(call, member, home)
        recall = self._recall_at(member, call, home)
        if recall and member.is_unheard:
            return _in_place_of(member, call, recall)
        try:
            answer = await (_unless_unheard(call, member) if recall else member.forward(call, call.request))
        except HadoopError as error:
            if not error.is_not_found:
                raise
            self._homes.hints.pop(call.key, None)
            if home is None or home.sub_cluster != member.id:
                raise Unavailable(f"{call.key} has just left sub-cluster {member.id}") from None
            return await self._not_at_home(call, home, error)
        if home is not None and ids.is_reservation(call.key):
            if call.method.ends_it:
                self._federation.in_background(self._homes.close(home, Phase.ABSENT))
        else:
            self._homes.note_answer(call, self._homes.remember(call.key, member, home), answer)
        return answer

    async def _not_at_home(self, call: Call, home: Home, not_found: HadoopError) -> bytes:
        # The claim may have moved while this call waited for its old home.
        current = await self._homes.get(home.id)
        if current is None or (current.sub_cluster, current.phase) != (home.sub_cluster, home.phase):
            raise Unavailable(f"the record of {home.id} has just changed")
        if not home.phase.was_accepted:
            await self._heal(call, home)
        # `home` was read before the RM was asked, so what it had seen accepted the RM has forgotten.
        if home.phase == Phase.LIVE:
            self._federation.in_background(self._homes.close(home, Phase.LOST))
        elif call.method.ends_it and self._homes.may_be_in_flight(home):
            raise Unavailable(f"{call.key} is still being submitted")
        return self._from_record(call, home, not_found)

    async def _at_removed_home(self, call: Call, member: Member, home: Home) -> bytes:
        if not home.phase.was_accepted:
            await self._heal(call, home)
        home = await self._homes.declare_failed(home, member) or home
        gone = f"Sub-cluster {member.id}, the home of {home.id}, was removed."
        if not home.phase.is_closed:
            raise Unavailable(gone)
        class_name = errors.YARN if ids.is_reservation(home.id) else errors.APPLICATION_NOT_FOUND
        return self._from_record(call, home, HadoopError(class_name, gone))

    def stand_in(self, call: Call, member: Member, home: Home | None) -> bytes | None:
        """The record's answer, if it has one, to a call that waits for this member."""
        recall = self._recall_at(member, call, home)
        return _in_place_of(member, call, recall) if recall else None

    def _recall_at(self, member: Member, call: Call, home: Home | None) -> Callable[[str], bytes] | None:
        return self._recall_for(call, home) if home and home.sub_cluster == member.id else None

    def _recall_for(self, call: Call, home: Home) -> Callable[[str], bytes] | None:
        """If the record can answer this caller. It takes what is the matter with the home."""
        recall, access = call.method.recall, self._federation.access
        if home.phase != Phase.FINISHED or recall is None or not access.may_see_summary(call.caller, home.summary.user):
            return None

        def answer(matter: str) -> bytes:
            note = f"Sub-cluster {home.sub_cluster} {matter}. This is the router's summary."
            return recall(call, summaries.as_report(home.id, home.summary, note))

        return answer

    def _from_record(self, call: Call, home: Home, not_found: HadoopError) -> bytes:
        if (recall := self._recall_for(call, home)) is None:
            raise not_found
        return recall("no longer keeps this application")

    async def _heal(self, call: Call, home: Home) -> None:
        """The store may have lost the write that moved this claim, so the other members are asked too."""
        await self._federation.refresh()
        if ids.is_reservation(home.id) or await is_of_this_era(self._federation, home.id):
            return
        if await self._verified(call, home.id, home, application_inquiry(home.id)) is not home:
            raise Unavailable(f"{home.id} has just been found")

    async def _without_home(self, call: Call) -> bytes:
        if not ids.is_reservation(call.key):
            # No member has it. Any of them says so in its own words, which differ by method.
            return await self._federation.random.choice(self._federation.members).forward(call, call.request)
        # A reservation can be looked up only by its queue, which this call does not name. So all
        # members get the call, and those that do not have the reservation refuse it.
        call.may_have_run()
        outcomes = await relay(self._federation.members, call, call.deadline)
        for outcome in outcomes.values():
            if isinstance(outcome, bytes):
                return outcome
        call.may_have_run(any(isinstance(outcome, NoReply) for outcome in outcomes.values()))
        failures = [outcome for outcome in outcomes.values() if isinstance(outcome, Exception)]
        raise max(
            failures,
            key=lambda failure: isinstance(failure, Unavailable),
            default=NotSent("the federation has no sub-clusters"),
        )
