"""Cordoning, draining and removing members."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from router.admin.home_queries import describe_home
from router.admin.impact import impact_of, refuse_stranding
from router.admin.refusals import refused
from router.admin.sub_clusters import describe, named, revise
from router.core.calls import Call, Unavailable
from router.core.context import Core
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.unfinished import MOST_LISTED
from router.core.members.facts import ROOT_QUEUE
from router.core.members.fanout import ask_one
from router.core.members.member import Member
from router.drills import failover
from router.membership import identity
from router.sweep import Sweeper
from statestore.batching import in_turns
from statestore.records import Home, Intent, SubClusterInfo, SubClusterState
from yarnproto import errors, pb
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2 as api

# Kept of a call's time, for saying what it has changed.
_ANSWERING_SECONDS = 0.2


async def set_intent(sweeper: Sweeper, core: Core, call: Call[api.IntentChange]) -> api.MemberChanged:
    federation, request = core.federation, call.message
    if request.intent not in list(Intent):
        raise ValueError(f"{request.intent!r} is not one of {', '.join(Intent)}")
    intent = Intent(request.intent)
    member = await named(federation, call, request.id, even_removed=intent == Intent.REMOVED)
    changed = api.MemberChanged(stranded=await impact_of(federation, member, replace(member.info, intent=intent)))
    if not request.dry_run:
        if not request.force:
            refuse_stranding(changed.stranded)
        if intent == Intent.REMOVED:
            changed.declared_failed = await _remove(sweeper, core, call, member)
        else:
            await record_intent(federation, call, member, intent)
    changed.sub_cluster.CopyFrom(describe(member))
    return changed


async def record_intent(federation: Federation, call: Call, member: Member, intent: Intent) -> None:
    def change(info: SubClusterInfo) -> SubClusterInfo:
        if info.intent == Intent.REMOVED:
            raise refused(f"Sub-cluster {member.id} has just been removed.")
        # Whatever last spoke for the member may be gone, and the operator has the last word.
        return replace(info, intent=intent, state=SubClusterState.RUNNING if intent == Intent.ACTIVE else info.state)

    await revise(federation, call, member, intent.value, change)


async def _remove(sweeper: Sweeper, core: Core, call: Call[api.IntentChange], member: Member) -> int:
    """Gives the number of applications that it declared failed."""
    federation, stopped = core.federation, ""
    if call.message.confirm_stopped:
        seen = member.info
        await _refuse_if_answering(federation, member)
        stopped = f"Sub-cluster {member.id} is gone for good, and was removed by {summaries.text(call.caller.user)}."
        stopped = f"{stopped} {summaries.text(call.message.reason)}".rstrip()
    else:
        if member.info.intent == Intent.ACTIVE:
            # A claim checks the intent in the same atomic step, so none can slip in after this.
            await record_intent(federation, call, member, Intent.CORDONED)
        seen = member.info
        if not member.is_removed:
            await _refuse_unless_empty(sweeper, core, call, member)

    def remove(info: SubClusterInfo) -> SubClusterInfo:
        if info.changes != seen.changes:
            raise refused(f"Somebody else has just changed sub-cluster {member.id}.")
        return replace(info, intent=Intent.REMOVED, stopped=info.stopped or stopped)

    await revise(federation, call, member, "removed as stopped" if stopped else "removed", remove)
    return await core.homes.declare_all_failed(member)


async def _refuse_unless_empty(sweeper: Sweeper, core: Core, call: Call, member: Member) -> None:
    stays = f"It is now {member.info.intent}, and takes no new jobs until `subcluster uncordon {member.id}`."
    try:
        if not (work := await _work(sweeper, core, call, member)).total:
            async with _in_time(call, member):
                await sweeper.sweep_member(member)  # Once it is removed, only records can answer for its ended ones.
            work = await _work(sweeper, core, call, member)
    except HadoopError as error:
        raise HadoopError(error.class_name, f"{error.message}. {stays}") from None
    if work.total:
        example = f", such as {work.homes[0].id}" if work.homes else ", which its RM hides from the router's user"
        raise refused(f"Sub-cluster {member.id} still has {work.total} unfinished{example}. Drain it first. {stays}")


async def _refuse_if_answering(federation: Federation, member: Member) -> None:
    # Between two active RMs, only their admin ports answer.
    found = [
        each for each, role in (await failover.roles(federation, member)).items() if not isinstance(role, Unavailable)
    ]
    with suppress(identity.NoActiveRm):
        found += await identity.answering(federation, member.info.client_addresses)
    if found:
        raise refused(f"An RM of {member.id} still answers at {found[-1]}. Drain it, or stop it first.")


@asynccontextmanager
async def _in_time(call: Call, member: Member) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout_at(call.deadline - _ANSWERING_SECONDS):
            yield
    except (Unavailable, HadoopError, TimeoutError) as error:
        reason = str(error) or "no reply in time"
        raise HadoopError(
            errors.STANDBY, f"Try again later: {member.id} cannot say what runs there: {reason}"
        ) from None


async def _work(sweeper: Sweeper, core: Core, call: Call, member: Member) -> api.Homes:
    """Open claims and reservations, and whatever the RM itself lists, wherever that has its home."""
    federation, unlisted, oldest = core.federation, 0, list[Home]()
    async with _in_time(call, member):
        listed = await sweeper.unfinished(member)
        # A submit in flight has a record before the RM lists it, and that stays open until the application has ended.
        async for page in federation.store.pages_of_homes(member.id, closed=False):
            homes = [home for home in page if home.id not in listed.ids]
            unlisted += len(homes)
            oldest = heapq.nsmallest(MOST_LISTED, oldest + homes, key=lambda home: home.summary.start_ms)
        root = await ask_one(member, "getQueueInfo", federation.router_caller, ROOT_QUEUE, call.deadline)
    work = [describe_home(home) async for some in in_turns(oldest, 50) for home in some]
    work += (
        api.Home(
            id=home_id,
            sub_cluster=member.id,
            phase="live",
            user=found.user,
            queue=found.queue,
            name=found.name,
            start_ms=found.start_ms,
        )
        for home_id, found in listed.oldest
    )
    # An RM may filter its lists by user, but not its queues' counts.
    counts = pb.GetQueueInfoResponseProto.FromString(root).queueInfo.queueStatistics
    total = max(len(listed.ids) + unlisted, max(counts.numAppsPending, 0) + max(counts.numAppsRunning, 0))
    return api.Homes(homes=sorted(work, key=lambda home: home.start_ms)[:MOST_LISTED], total=total)


async def list_work(sweeper: Sweeper, core: Core, call: Call[api.MemberQuery]) -> api.Homes:
    return await _work(sweeper, core, call, await named(core.federation, call, call.message.id))
