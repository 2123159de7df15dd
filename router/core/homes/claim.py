"""The rules that give an id one home, whatever crashes, times out or is sent twice.

1. The home is claimed durably before a byte is sent.
2. Only the inserter moves or deletes a claim, and by compare-and-set, so not after anyone else has touched the record.
   It must provably have sent nothing, or else the only copy was refused in the reply and the RM does not have it.
3. Whoever finds a record bumps it, which takes that right from the inserter, and sends only there.
4. A record, or the lack of one, is believed only for an id of the store's present era. For any other id, all members
   are asked first. A claim fails if the era has ended.

Loosening any of them lets an application run twice.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from msgspec.structs import replace

from router.core.calls import Call, Caller, NoReply, NotSent, Unavailable
from router.core.federation import Federation
from router.core.homes.forward import Forwarder
from router.core.homes.ledger import Ledger
from router.core.homes.placement import described
from router.core.homes.search import Inquiry
from router.core.members.member import Member
from router.core.retry import hold
from statestore.backend import Premise, StoreUnavailable
from statestore.records import Home, Intent, Phase, Placement, Summary
from statestore.store import Swap
from yarnproto import errors, ids
from yarnproto.errors import HadoopError

ACCEPTED = b""  # Both kinds of submit have an empty response.


# The best member but for those that did not take the call or have refused it, or else the one named last if the policy
# allows it.
# Raises Unavailable, or HadoopError if none ever could take the job.
ChooseHome = Callable[[Collection[str], Mapping[str, HadoopError], Member | None], tuple[Member, Placement]]


@dataclass(frozen=True)
class Submission:
    """An application or reservation that needs a home."""

    id: str
    summary: Summary
    place: ChooseHome
    turn_to_place: Callable[[], Awaitable[None]]
    request_for: Callable[[Member], bytes]
    inquiry: Callable[[], Inquiry]
    # Called once the call has ended, if an RM has or may have taken its request: with True if that surely started it.
    on_sent: Callable[[bool], None] | None = None
    on_refused: Callable[[Member], None] = lambda member: None
    # Called once an RM has taken it, with the refusals of others. A job that all refuse says nothing about them.
    on_moved: Callable[[Mapping[str, HadoopError]], None] = lambda refusals: None


class Claimant:
    """Carries one submit call to its end."""

    def __init__(
        self, federation: Federation, homes: Ledger, forwarder: Forwarder, call: Call, submission: Submission
    ) -> None:
        self._federation = federation
        self._homes = homes
        self._forwarder = forwarder
        self._call = call
        self._submission = submission
        self._era: str | None = None  # in which rule 4 was applied
        self._unused_record: Home | None = None  # another user's, for a job that never ran
        self._unsent_claim: Home | None = None  # our own insert, while rule 2 lets us move it
        self._claim_under_way: Home | None = None
        self._fixed_home: Home | None = None
        self._is_only_sender = False  # of a record that had been closed
        self._passed_over: set[str] = set()
        self._refusals: dict[str, HadoopError] = {}
        self._first_refused: Home | None = None
        self._has_opened_claim = False  # An RM says yes to a repeat too, so only this shows that it was none.
        self._may_be_taken = False
        self._has_started_it = False

    async def run(self) -> bytes:
        try:
            answer = await hold(self._call, self._attempt)
            if self._refusals:
                self._submission.on_moved(self._refusals)
            return answer
        except HadoopError:
            if self._refusals and self._unsent_claim:
                # The id stays with the best candidate, and not with the last resort.
                refused, self._unsent_claim = self._unsent_claim, None
                await self._close_as_refused(
                    replace(self._first_refused or refused, nonce=refused.nonce, version=refused.version)
                )
            raise
        finally:
            for claim in filter(None, (self._unsent_claim, self._claim_under_way)):
                self._federation.in_background(self._release(claim))
            if self._may_be_taken and self._submission.on_sent:
                self._submission.on_sent(self._has_started_it)

    async def _attempt(self) -> bytes:
        found = None
        if (era := await self._federation.era()) != self._era:
            found = await self._forwarder.recover(self._call, self._submission.id, self._submission.inquiry)
            if found is None and (sent := self._fixed_home):  # If the store has lost that claim, it goes back in.
                found = await self._federation.store.swap_home(Swap(sent.id, None, sent))
                if found and found.sub_cluster != sent.sub_cluster:
                    raise Unavailable(f"{sent.id} may have reached {sent.sub_cluster}, which is not its recorded home")
            self._era, self._fixed_home = era, None
        while self._fixed_home is None:
            home, is_ours = (found, False) if found else await self._claim()
            self._has_opened_claim = is_ours
            if not is_ours:
                self._unsent_claim = found = None
                if home.summary.user != self._submission.summary.user:
                    self._unused_record = await self._if_unused(home)
                    continue
                home = await self._join(home)
                if home.phase != Phase.CLAIMED:
                    return await self._confirm(home)
                self._fixed_home = home
                break
            self._unsent_claim = None
            try:
                return await self._send(home, wait=False)
            except NotSent:
                self._unsent_claim = home
                if self._federation.eras.pulse.era != self._era:
                    raise
                self._passed_over.add(home.sub_cluster)
            except NoReply:
                self._fixed_home = home
                raise
            except HadoopError as refusal:
                self._refusals[home.sub_cluster] = refusal
                self._submission.on_refused(await self._federation.home_of(home))
                if not await self._has_left_no_trace(home):
                    await self._close_as_refused(home)
                    raise
                self._unsent_claim, self._first_refused = home, self._first_refused or home
        return await self._send_again(self._fixed_home)

    async def _has_left_no_trace(self, home: Home) -> bool:
        """An RM keeps some jobs that it refuses, as FAILED. The caller may not even be allowed to ask."""
        try:
            return not await self._is_at(home, self._federation.router_caller)
        except Unavailable, HadoopError:
            return False

    async def _close_as_refused(self, home: Home) -> None:
        placement = replace(home.placement, rejected=home.placement.rejected | described(self._refusals))
        with suppress(StoreUnavailable):  # The sweep makes up for it.
            await self._homes.close(replace(home, placement=placement), Phase.ABSENT)

    async def _claim(self) -> tuple[Home, bool]:
        """The record now in place, and whether this very write put it there."""
        await self._submission.turn_to_place()
        submission, old, self._unused_record = self._submission, self._unsent_claim or self._unused_record, None
        try:
            member, placement = submission.place(self._passed_over, self._refusals, None)
        except Unavailable, HadoopError:
            self._passed_over.clear()
            # A repeat needs no placement, and must not be refused for want of one.
            if old is None and (existing := await self._homes.get(submission.id)):
                return existing, False
            raise
        nonce, version = self._federation.new_nonce(), old.version + 1 if old else 1
        claim = Home(submission.id, member.id, nonce, version, Phase.CLAIMED, submission.summary, placement)
        claim = self._claim_under_way = replace(claim, incarnation=member.info.incarnation)
        home = await self._swap(Swap(claim.id, old.nonce if old else None, claim, self._premise(member)))
        self._claim_under_way = None
        if home is None or (old and home.nonce == old.nonce):
            self._unsent_claim = self._unsent_claim and home
            await self._catch_up(member)
        return home, home.nonce == nonce

    def _premise(self, member: Member | None) -> Premise:
        return Premise(member.info.incarnation if member else None, self._era or "", self._federation.eras.version)

    async def _catch_up(self, member: Member) -> NoReturn:
        """After a write whose premise did not hold."""
        await self._federation.refresh()
        raise Unavailable(f"sub-cluster {member.id} has just stopped taking new work, or the state store has changed")

    async def _if_unused(self, home: Home) -> Home:
        """A job that never reached an RM keeps its id from nobody. Otherwise anyone could spoil the next ids."""
        member = await self._federation.home_of(home)
        is_worth_asking = home.phase == Phase.CLAIMED or member.silence is None
        if home.phase.was_accepted or (is_worth_asking and await self._is_at(home)):
            self._refuse("belongs to another user")
        if self._homes.may_be_in_flight(home):
            raise Unavailable(f"another user is submitting {home.id}")
        return home

    async def _join(self, home: Home) -> Home:
        """Rule 3. A record that is past the claim needs no bump, because nobody can move it."""
        if self._homes.has_news(home.id):
            home = await self._homes.get(home.id) or home
        while True:
            if home.summary.user != self._submission.summary.user:
                raise Unavailable(f"another user has just submitted {home.id}")
            if home.phase.was_accepted:
                return home
            member = await self._federation.home_of(home)
            if home.phase == Phase.CLAIMED and home.incarnation != member.info.incarnation:
                self._refuse(f"may have reached the cluster that was {member.id} before")
            bumped = replace(home, version=home.version + 1, phase=Phase.CLAIMED, incarnation=member.info.incarnation)
            summary = self._submission.summary
            is_other_job = home.placement.rule and replace(home.summary, start_ms=summary.start_ms) != summary
            if home.phase == Phase.ABSENT or is_other_job:
                bumped = replace(bumped, summary=summary, placement=self._place_at(member))
            # Reopening a closed record is new work, which a member that is being drained must not get.
            premise = self._premise(member if home.phase == Phase.ABSENT else None)
            swap = self._homes.rewrite(home, bumped)._replace(premise=premise)
            current = await self._swap(swap)
            if current is None:
                raise Unavailable("an earlier submit of this id has just given up")
            if swap.new is not None and current.nonce == swap.new.nonce:
                self._has_opened_claim = self._is_only_sender = home.phase == Phase.ABSENT
                return current
            if current.nonce == home.nonce:
                await self._catch_up(member)
            home = current

    def _place_at(self, member: Member) -> Placement:
        """An id keeps its home, but is no way around the policy for another job."""
        if member.info.intent != Intent.ACTIVE:
            self._refuse(f"is bound to sub-cluster {member.id}, which takes no new work")
        try:
            return self._submission.place((), {}, member)[1]
        except HadoopError as error:
            self._refuse(f"is bound to sub-cluster {member.id}. {error.message.removesuffix('.')}")

    async def _confirm(self, home: Home) -> bytes:
        """It was accepted before. Sending it again would run it again if the RM has forgotten it."""
        if home.phase == Phase.FINISHED:
            return ACCEPTED
        if await self._is_at(home):
            return ACCEPTED
        if home.phase == Phase.LIVE and self._federation.by_id[home.sub_cluster].is_removed:
            return ACCEPTED  # A poll will say how it ended.
        if home.phase == Phase.LIVE:
            await self._homes.close(home, Phase.LOST)
        # Success would not do: a stock client would poll, hear "not found" and resubmit without end.
        self._refuse(f"has already run in sub-cluster {home.sub_cluster}, which no longer knows how it ended")

    async def _send_again(self, home: Home) -> bytes:
        try:
            return await self._send(home, wait=True)
        except NoReply:
            self._is_only_sender = False
            raise
        except HadoopError:
            # An RM refuses the second of two submits that race, though the application is there.
            if not ids.is_reservation(home.id) and await self._is_at(home):
                return ACCEPTED
            if self._is_only_sender:
                self._federation.in_background(self._homes.close(home, Phase.ABSENT))
            raise

    async def _send(self, home: Home, wait: bool) -> bytes:
        member = await self._federation.home_of(home)
        if not wait and member.silence is not None:
            raise NotSent(member.silence)
        if wait:
            await member.until_answering(self._call)
        if self._federation.eras.pulse.era != self._era or member.info.incarnation != home.incarnation:
            raise NotSent("the state store has changed since the claim was made")
        request = self._submission.request_for(member)
        earlier, self._may_be_taken = self._may_be_taken, True
        try:
            answer = await member.forward(self._call, request)
        except NotSent, HadoopError:
            self._may_be_taken = earlier
            raise
        self._has_started_it = self._has_opened_claim
        self._federation.counters.placements[member.id, home.placement.policy] += 1
        if not ids.is_reservation(home.id):
            self._homes.remember(home.id, member, home)
        return answer

    async def _is_at(self, home: Home, caller: Caller | None = None) -> bool:
        member = await self._federation.home_of(home)
        if member.is_removed:
            return False
        await member.until_answering(self._call)
        return (
            await self._submission.inquiry().ask(member, caller or self._call.caller, self._call.deadline) is not None
        )

    async def _swap(self, swap: Swap) -> Home | None:
        async def write() -> Home | None:
            await self._federation.era()  # An outage must have ended the era before the premise is checked.
            home = await self._federation.store.swap_home(swap)
            if swap.premise and swap.premise.pulse_version != self._federation.eras.version:
                # The write was under way during a beat, so its premise would also hold in a store that has lost it.
                await self._federation.refresh()
            return home

        # The very same write is repeated until its outcome is known, which its nonce then shows.
        return await hold(self._call, write)

    async def _release(self, claim: Home) -> None:
        await self._federation.store.swap_home(Swap(claim.id, claim.nonce, None))

    def _refuse(self, reason: str) -> NoReturn:
        raise HadoopError(errors.YARN, f"{self._submission.id} {reason}. Ask for a new id.")
