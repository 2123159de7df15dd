"""Calls about the whole federation. The answer is whole, or lacks only members known to be silent, or is an error."""

from collections.abc import Sequence

from google.protobuf.message import DecodeError

from router.core.calls import Call, Outcome, Request, RouterFault, Unavailable, keep_in_room
from router.core.federation import Federation
from router.core.members.fanout import relay
from router.core.members.member import Member
from router.core.merges.empty_parts import denies_the_user, has_none
from router.core.merges.parts import Merge, Parts, StandIn, unreadable
from router.core.pieces import Pieces
from router.core.retry import hold
from router.core.web_answers import WebRefusal
from yarnproto import errors
from yarnproto.errors import HadoopError


async def gather(
    federation: Federation,
    call: Call[Request],
    members: Sequence[Member] | None,
    merge: Merge[Request],
    stand_in: StandIn[Request] | None = None,
    request: bytes | None = None,
) -> bytes | Pieces:
    """Asks `members`, or all if that is None. They get the call's own request unless another is given."""
    # Kept between attempts, so that waiting for one member costs the others nothing.
    outcomes: dict[Member, Outcome] = {}

    async def attempt() -> bytes | Pieces:
        asked = federation.members if members is None else members
        try:
            await relay(_unheard(asked, outcomes), call, call.deadline, request, on_outcome=outcomes.__setitem__)
        finally:  # The call's deadline cancels the wait, and the caller is then told who kept it.
            call.waits_for(_waiting_for(_unheard(asked, outcomes), outcomes) or call.obstacle)
        _raise_any_failure(call, {member: outcomes[member] for member in asked})
        unheard = _unheard(asked, outcomes)
        if awaited := [member for member in unheard if member.silence is None]:
            raise Unavailable(_waiting_for(awaited, outcomes))

        answers = {member: each for member in asked if isinstance(each := outcomes[member], bytes)}
        refusals = {member: each for member in asked if isinstance(each := outcomes[member], HadoopError)}
        denials = {member: each for member, each in refusals.items() if denies_the_user(each)}
        if refusals and not answers:
            # The members that the caller may use speak first.
            refusal = min(refusals.values(), key=denies_the_user)
            # A silent member might have answered otherwise. But clients must be able to go on without a
            # feature, and a denial is not worth a wait.
            if not unheard or refusal.is_denial or refusal.class_name == errors.FEATURE_NOT_ENABLED:
                raise refusal
        for member in unheard:
            if stand_in and (known := await stand_in(federation, call, member)) is not None:
                answers[member] = known
                keep_in_room(call.caller, len(known))
        if not answers:
            raise Unavailable(_waiting_for(unheard, outcomes) or "the federation has no sub-clusters")

        call.lacks(member.id for member in asked if member in unheard or member in denials)
        if len(asked) == 1 and not unheard:
            return answers[asked[0]]
        in_order = {member: answers[member] for member in asked if member in answers}
        try:
            return await merge(Parts(federation, call, in_order, tuple(denials.values())))
        except (DecodeError, ValueError) as error:
            raise unreadable(error) from None

    try:
        return await hold(call, attempt)
    finally:
        outcomes.clear()  # An exception in it refers back to this frame, which would keep large answers.


def _unheard(members: Sequence[Member], outcomes: dict[Member, Outcome]) -> list[Member]:
    return [member for member in members if not isinstance(outcomes.get(member), bytes | HadoopError)]


def _waiting_for(members: Sequence[Member], outcomes: dict[Member, Outcome]) -> str:
    reasons = {member.id: outcomes.get(member, "no reply in time") for member in members}
    return "; ".join(f"the answer needs sub-cluster {name} ({reason!s})" for name, reason in reasons.items())


def _raise_any_failure(call: Call, outcomes: dict[Member, Outcome]) -> None:
    """A member that has a part for this caller and will not give it fails the call."""
    for member, outcome in outcomes.items():
        if isinstance(outcome, RouterFault):
            raise HadoopError(errors.YARN, f"Sub-cluster {member.id} gave no part of the answer: {outcome}.")
        if isinstance(outcome, HadoopError) and not has_none(outcome) and not denies_the_user(outcome):
            call.lacks([member.id])
            if isinstance(outcome, WebRefusal) or all(isinstance(each, HadoopError) for each in outcomes.values()):
                raise outcome
            message = f"Sub-cluster {member.id} gave no part of the answer: {outcome.message}"
            raise HadoopError(outcome.class_name, message)
