"""Asking many members at once, without waiting for one that is or falls silent."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from router.core.calls import Call, Caller, NoReply, NotSent, Outcome, counted
from router.core.members.endpoints import Endpoint
from router.core.members.member import Member
from statestore.batching import next_turn

# A call over HTTP takes half a millisecond to begin.
_ASKED_IN_A_TURN = 25


async def ask_all(
    members: Sequence[Member],
    method: str,
    caller: Caller,
    request: bytes,
    deadline: float,
    *,
    safe_to_resend: bool = True,
    over_http: bool = False,
    waits_out_pause: bool = True,
    is_enough: Callable[[Outcome], bool] | None = None,
    on_outcome: Callable[[Member, Outcome], None] | None = None,
) -> dict[Member, Outcome]:
    """Each member's outcome, in the order given. One for which `is_enough` holds ends the wait early.

    `on_outcome` gets each as it comes, and so has them even if the wait is cancelled.
    """
    finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    outcomes: dict[Member, Outcome] = {}

    def settle(member: Member, outcome: Outcome) -> None:
        if not finished.done() and member not in outcomes:
            outcomes[member] = outcome = counted(caller, outcome)
            if on_outcome is not None:
                on_outcome(member, outcome)
            is_in_vain = caller.room is not None and caller.room.is_over_limit
            if len(outcomes) == len(members) or is_in_vain or (is_enough is not None and is_enough(outcome)):
                finished.set_result(None)

    def give_up(member: Member) -> None:
        settle(member, NoReply(f"sub-cluster {member.id} is not answering ({member.silence or 'paused'})"))

    def send(member: Member, may_resend: bool) -> None:
        endpoint = member.web if over_http else member.active
        endpoint.send(method, caller, request, deadline, partial(receive, member, endpoint, may_resend))

    def receive(member: Member, endpoint: Endpoint, may_resend: bool, outcome: Outcome) -> None:
        # A connection that the RM has just closed is no reason to leave its part out.
        in_time = finished.get_loop().time() < deadline and not finished.done()
        if isinstance(outcome, NoReply) and may_resend and in_time and member.silence is None:
            send(member, False)
        else:
            settle(member, outcome)
            member.note_outcome(endpoint, outcome)

    try:
        for number, member in enumerate(members, 1):
            if member.silence is None:
                member.watch_silence(give_up, or_pause=not waits_out_pause)
                send(member, safe_to_resend)
            else:
                settle(member, NotSent(f"sub-cluster {member.id} is not answering ({member.silence})"))
            if not number % _ASKED_IN_A_TURN:
                await next_turn()
        if members:
            await finished
        if caller.room is not None:
            caller.room.check()
        return {member: outcomes[member] for member in members if member in outcomes}
    finally:
        for member in members:
            member.unwatch_silence(give_up)
        # The closures above refer to each other, and must not keep large answers until the next collection.
        outcomes.clear()


async def relay(
    members: Sequence[Member], call: Call, deadline: float, request: bytes | None = None, **options: Any
) -> dict[Member, Outcome]:
    """`ask_all` with a caller's call, or with another request in its name."""
    method, request = call.method, call.request if request is None else request
    options = {"safe_to_resend": method.safe_to_resend, "over_http": method.over_http} | options
    return await ask_all(members, method.name, call.caller, request, deadline, **options)


async def ask_one(member: Member, method: str, caller: Caller, request: bytes, deadline: float) -> bytes:
    """Raises HadoopError or Unavailable, the latter as soon as the member is silent."""
    outcome = (await ask_all([member], method, caller, request, deadline))[member]
    if isinstance(outcome, bytes):
        return outcome
    raise outcome
