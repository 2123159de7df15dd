"""The doctor's checks on what makes placement harder."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial

from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.homes.mixed_traffic import QueueTraffic
from router.core.homes.summaries import text
from router.core.members.member import Member
from router.core.merges.in_parts import PartedList
from yarnproto import ids, pb, states
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2 as api
from yarnproto.resources import MEMORY

Finding = api.Diagnosis.Finding

_CALL_SECONDS = 5.0
_QUEUES_SHOWN = 10


def container_sizes(members: list[Member]) -> Iterator[Finding]:
    sizes = {each.id: largest[MEMORY] for each in members if (largest := each.view.largest_container)}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{member_id} {size} MB" for member_id, size in sizes.items())
        yield Finding(
            level="warning",
            subject="largest containers",
            text=f"They differ ({listed}), and clients are told the largest. A job's workers may not fit its home.",
            fix="Make yarn.scheduler.maximum-allocation-mb the same, or declare sizes with worker_size in the policy.",
        )


async def of_member(federation: Federation, member: Member) -> AsyncIterator[Finding]:
    if member.silence is not None or member.refusal is not None:
        return
    if not member.are_limits_known:
        yield Finding(
            level="warning",
            subject=member.id,
            text="The router has not read its page /ws/v1/cluster/scheduler, so it does not know its queues' limits.",
            fix="Let the router's user read the RM's REST API.",
        )
    if not member.facts.is_fair and (mixed := await _mixed_queues(federation, member)):
        shown = ", ".join(sorted(mixed)[:_QUEUES_SHOWN]) + " and more" * (len(mixed) > _QUEUES_SHOWN)
        yield Finding(
            level="warning",
            subject=member.id,
            text=f"Jobs that went straight to its RM overtake routed ones that wait in the same queue: {shown}.",
            fix="Send those clients through the router, or give them queues of their own.",
        )


async def _mixed_queues(federation: Federation, member: Member) -> dict[str, int]:
    traffic, request = QueueTraffic(), pb.GetApplicationsRequestProto(application_states=states.UNFINISHED)
    with suppress(Unavailable, HadoopError):
        ask = partial(federation.listing, member, "getApplications", seconds=member.latency.allowing(_CALL_SECONDS))
        async for items in PartedList().read(ask, request):
            for report in map(pb.ApplicationReportProto.FromString, items):
                traffic.add(ids.application_text(report.applicationId), text(report.queue))
    return traffic.mixed
