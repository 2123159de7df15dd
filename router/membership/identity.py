"""Tells RMs apart, whatever names they are dialled by. One RM under two ids would count everything twice."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.homes.search import application_inquiry
from router.core.homes.twins import is_same_application
from router.core.members.endpoints import ask_once
from router.core.members.fanout import ask_all
from router.core.members.member import Member
from statestore.records import Home
from yarnproto import ids, pb
from yarnproto.errors import HadoopError

# Nothing is known of a new RM's latency. Three calls in a row must fit into the usual hold time.
_CALL_SECONDS = 9.0
APPLICATIONS_TO_TRY = 5
_NEW = "getNewApplication"


class NoActiveRm(ValueError):
    pass


def _id_in(answer: bytes) -> tuple[int, int]:
    new_id = pb.GetNewApplicationResponseProto.FromString(answer).application_id
    return new_id.cluster_timestamp, new_id.id


async def _next_id(federation: Federation, address: str) -> tuple[int, int]:
    try:
        return _id_in(await ask_once(federation.connect(address), _NEW, federation.router_caller, b"", _CALL_SECONDS))
    except Unavailable as error:
        raise NoActiveRm(str(error)) from None
    except HadoopError as error:
        raise ValueError(f"{address} answers, but with {error}") from None


async def answering(federation: Federation, addresses: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Each address that has an active RM, with an id from it. Raises NoAnswer if none has, or ValueError."""
    outcomes = await asyncio.gather(*(_next_id(federation, each) for each in addresses), return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException) and not isinstance(outcome, NoActiveRm):
            raise outcome
    found = {address: each for address, each in zip(addresses, outcomes, strict=True) if isinstance(each, tuple)}
    if not found:
        raise NoActiveRm(f"no active RM answers on its client port ({'; '.join(map(str, outcomes))})")
    return found


async def members_at(federation: Federation, addresses: Sequence[str], among: Sequence[Member] = ()) -> list[Member]:
    """The members whose RM is the one at these addresses. Raises ValueError unless they are of one RM or HA set."""
    (address, before), *others = (await answering(federation, addresses)).items()
    if others:
        raise ValueError(f"{address} and {others[0][0]} both answer, so they are not the RMs of one HA set")
    deadline = federation.now() + _CALL_SECONDS
    outcomes = await ask_all(among or federation.members, _NEW, federation.router_caller, b"", deadline)
    after = await _next_id(federation, address)
    await federation.refresh()
    if federation.issued_ids.includes(*before):
        raise ValueError(f"{address} is a router of this same federation")
    # Two RMs may have started in the same millisecond, but only one counter gives ids between these two.
    return [
        member
        for member, outcome in outcomes.items()
        if isinstance(outcome, bytes) and before[0] == after[0] and before < _id_in(outcome) < after
    ]


async def twins_of(federation: Federation, member: Member) -> list[Member]:
    """The other members with the same RM. Only those that started with it are asked, or each would ask all."""
    started = member.facts.cluster_timestamp
    if alike := [each for each in federation.members if each is not member and each.facts.cluster_timestamp == started]:
        with suppress(ValueError):
            return await members_at(federation, [member.active.address], alike)
    return []


async def has_any(federation: Federation, addresses: Sequence[str], homes: Sequence[Home]) -> bool:
    """Whether the RM at these addresses has one of the first few of these applications."""
    address, caller = min(await answering(federation, addresses)), federation.router_caller
    for home in [each for each in homes if not ids.is_reservation(each.id)][:APPLICATIONS_TO_TRY]:
        inquiry = application_inquiry(home.id)
        with suppress(Unavailable, HadoopError):
            answer = await ask_once(federation.connect(address), inquiry.method, caller, inquiry.request, _CALL_SECONDS)
            if (summary := inquiry.read(answer)) and is_same_application(home, summary):
                return True
    return False
