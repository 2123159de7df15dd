"""`yarn rmadmin`: passes a call on to one member or all, in the administrator's own name."""

import asyncio

from google.protobuf.message import Message

from router.admin.refusals import refused
from router.admin.sub_clusters import named
from router.core.calls import Call, NotSent, ToldToWait, Unavailable
from router.core.context import Core
from router.core.federation import Federation
from router.core.members.endpoints import ask_once
from router.core.members.member import Member
from yarnproto.errors import HadoopError
from yarnproto.pb import rm_admin_pb2
from yarnproto.rpc.framing import ADMIN_PROTOCOL


async def _addressed(federation: Federation, call: Call, must_choose: bool) -> list[Member]:
    if wanted := getattr(call.message, "sub_cluster_id", ""):
        await federation.refresh()
        return federation.members if federation.means_all(wanted) else [await named(federation, call, wanted)]
    if len(federation.members) > 1 and must_choose:
        raise refused(
            "Nothing was changed, because the call names no sub-cluster. "
            f"Give -subClusterId ID, or -subClusterId '{federation.word_for_all}' for every one. "
            "The client sends that option only with yarn.federation.enabled=true and "
            "yarn.federation.failover.enabled=false in its settings. "
            "If your command has no such option, send it to the sub-cluster's own RM."
        )
    return federation.members


async def forward(core: Core, call: Call, must_choose: bool = False) -> Message:
    federation = core.federation
    members = await _addressed(federation, call, must_choose)
    outcomes = await asyncio.gather(*(_ask_active(federation, call, member) for member in members))
    failures = {member.id: each for member, each in zip(members, outcomes, strict=True) if not isinstance(each, bytes)}
    if len(members) == 1 and isinstance(outcomes[0], HadoopError):
        raise outcomes[0]
    if failures or not members:
        done = ", ".join(member.id for member in members if member.id not in failures) or "no sub-cluster"
        raise refused(f"Done on {done}. " + " ".join(f"{name}: {failure}." for name, failure in failures.items()))
    response = call.method.response_type.FromString(b"".join(each for each in outcomes if isinstance(each, bytes)))
    if isinstance(response, rm_admin_pb2.GetGroupsForUserResponseProto):
        response.groups[:] = dict.fromkeys(response.groups)
    return response


async def _ask_active(federation: Federation, call: Call, member: Member) -> bytes | Exception:
    failure: Exception = NotSent("its admin address is not known; give it with `subcluster update --admin`")
    for address in member.admin_addresses:
        # Time is kept for saying which members have done it.
        seconds = (call.deadline - federation.now()) * 0.8
        try:
            endpoint = federation.connect(address, ADMIN_PROTOCOL)
            return await ask_once(endpoint, call.method.name, call.caller, call.request, seconds)
        except (NotSent, ToldToWait) as error:  # a dead RM or a standby
            failure = error
        except (Unavailable, HadoopError) as error:
            return error
    return failure
