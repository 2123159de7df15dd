"""Moves an HA set's active role, as `yarn rmadmin -transitionToActive --forcemanual` does."""

import asyncio

from router.core.calls import NotSent, Unavailable, Unreachable
from router.core.federation import Federation
from router.core.members.endpoints import ask_once
from router.core.members.member import Member
from yarnproto.errors import HadoopError
from yarnproto.pb import ha_pb2
from yarnproto.rpc.framing import HA_PROTOCOL

_STATUS_SECONDS = 3.0
# An RM that becomes active first reads all its applications.
_TRANSITION_SECONDS = 120.0
_STEP_DOWN_SECONDS = 20.0
# Both transitions take the same request.
_FORCED = ha_pb2.TransitionToActiveRequestProto(
    reqInfo=ha_pb2.HAStateChangeRequestInfoProto(reqSource=ha_pb2.REQUEST_BY_USER_FORCED)
).SerializeToString()

ACTIVE, STANDBY = "ACTIVE", "STANDBY"


async def _ask(federation: Federation, address: str, method: str, request: bytes, seconds: float) -> bytes:
    return await ask_once(federation.connect(address, HA_PROTOCOL), method, federation.router_caller, request, seconds)


async def roles(federation: Federation, member: Member) -> dict[str, str | Exception]:
    """By admin address: the RM's HA state, or why it does not say."""

    async def role(address: str) -> str | Exception:
        try:
            answer = await _ask(federation, address, "getServiceStatus", b"", member.latency.allowing(_STATUS_SECONDS))
        except (Unavailable, HadoopError) as error:
            return error
        return ha_pb2.HAServiceStateProto.Name(ha_pb2.GetServiceStatusResponseProto.FromString(answer).state)

    addresses = member.admin_addresses
    return dict(zip(addresses, await asyncio.gather(*map(role, addresses)), strict=True))


async def active_and_standby(federation: Federation, member: Member) -> tuple[str, str]:
    found = await roles(federation, member)
    by_role = {role: address for address, role in found.items()}
    if ACTIVE not in by_role or STANDBY not in by_role:
        states = "; ".join(f"{address}: {role}" for address, role in found.items()) or "no admin address is known"
        raise NotSent(f"{member.id} needs an active RM and a standby to fail over ({states})")
    return by_role[ACTIVE], by_role[STANDBY]


async def make_active(federation: Federation, member: Member, address: str) -> None:
    """Safe to repeat from any state. It steps an RM down only while the wanted one answers."""
    found = await roles(federation, member)
    if found.get(address) not in (ACTIVE, STANDBY):
        raise NotSent(f"{address} cannot become active: {found.get(address)}")
    for other, role in found.items():
        # An RM that takes no connection is down. One that does not reply may well be active.
        if other != address and role != STANDBY and not isinstance(role, Unreachable):
            await _ask(federation, other, "transitionToStandby", _FORCED, _STEP_DOWN_SECONDS)
    await _ask(federation, address, "transitionToActive", _FORCED, _TRANSITION_SECONDS)
