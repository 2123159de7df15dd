"""Lists of applications and nodes. They can be huge, so only items that need it are ever decoded."""

import asyncio
import re
from collections.abc import Iterable, Sequence

from router.core.calls import Call
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.masters import Master, are_all_secondary, by_application
from router.core.members.state import Member
from router.core.merges.maps import merge_entries
from router.core.merges.parts import LARGE_BYTES, Parts
from statestore.records import Phase
from yarnproto import ids, pb, resources, states

# How `unmanaged_application = true` is encoded. Other bytes may look the same, which costs only time.
_UNMANAGED = pb.ApplicationReportProto(unmanaged_application=True).SerializeToString()
_find_unmanaged = re.compile(re.escape(_UNMANAGED)).search  # Faster than `in`, for so short a text.
_LIVE_NODE_STATES = {pb.NS_NEW, pb.NS_RUNNING, pb.NS_UNHEALTHY, pb.NS_DECOMMISSIONING}
# As many as an RM keeps by default.
_FINISHED_PER_MEMBER = 1000
# Other calls get a turn after this many items.
_TURN = 500
_ID_TURN = 5000


class CutTooShort(Exception):
    """Secondary masters have used up some of a member's limit."""


def _items(answer: bytes) -> Sequence[bytes]:
    return pb.EncodedList.FromString(answer).items


def _id_of(item: bytes) -> bytes:
    """Both kinds of item start with their id: one byte of tag, one of length, and that many more."""
    return item[: item[1] + 2] if len(item) > 1 and item[1] < 0x80 else item


async def _repeated_ids(answers: Iterable[bytes]) -> set[bytes]:
    seen: set[bytes] = set()
    repeated: set[bytes] = set()
    for answer in answers:
        items = _items(answer)
        for start in range(0, len(items), _ID_TURN):
            found = set(map(_id_of, items[start : start + _ID_TURN]))
            repeated |= seen & found
            seen |= found
            if len(items) > _TURN:
                await asyncio.sleep(0)
    return repeated


async def _has_unmanaged(answers: Iterable[bytes]) -> bool:
    for answer in answers:
        if _find_unmanaged(answer):
            return True
        if len(answer) > LARGE_BYTES:
            await asyncio.sleep(0)
    return False


async def _set_aside(
    parts: Parts, repeated: set[bytes], marker: bytes | None = None
) -> tuple[pb.EncodedList, dict[bytes, list[tuple[Member, bytes]]]]:
    """The items that need no attention, and by id those that are repeated or hold `marker`."""
    plain = pb.EncodedList()
    aside: dict[bytes, list[tuple[Member, bytes]]] = {}
    for member, answer in parts.answers.items():
        for item in _items(answer):
            if _id_of(item) in repeated or (marker and marker in item):
                aside.setdefault(_id_of(item), []).append((member, item))
            else:
                plain.items.append(item)
        await asyncio.sleep(0)
    return plain, aside


async def nodes(parts: Parts) -> bytes:
    """A node that was moved is still listed as dead by its old sub-cluster. Its newest report wins."""
    asked = set(parts.call.message.nodeStates)
    if (asked and asked <= _LIVE_NODE_STATES) or not (repeated := await _repeated_ids(parts.answers.values())):
        return await parts.joined_aside()

    def recency(item: bytes) -> tuple[bool, int]:
        node = pb.NodeReportProto.FromString(item)
        return node.node_state in _LIVE_NODE_STATES, node.last_health_report_time

    merged, aside = await _set_aside(parts, repeated)
    merged.items.extend(max((item for _, item in group), key=recency) for group in aside.values())
    return merged.SerializeToString()


async def applications(parts: Parts) -> bytes:
    request: pb.GetApplicationsRequestProto = parts.call.message
    repeated = await _repeated_ids(parts.answers.values())
    if repeated or await _has_unmanaged(parts.answers.values()):
        merged, aside = await _set_aside(parts, repeated, _UNMANAGED)
        for reports in await asyncio.gather(*(_reports_of_one_id(parts.federation, group) for group in aside.values())):
            merged.items.extend(report.SerializePartialToString() for report in reports)
        was_limited = pb.GetApplicationsRequestProto.FromString(parts.call.request).HasField("limit")
        is_short = was_limited and len(merged.items) < request.limit
        if is_short and any(len(_items(answer)) == request.limit for answer in parts.answers.values()):
            raise CutTooShort
    elif request.HasField("limit"):
        merged = pb.EncodedList.FromString(await parts.joined_aside())
    else:
        return await parts.joined_aside()
    if request.HasField("limit") and request.limit < len(merged.items):
        del merged.items[max(request.limit, 0) :]
    return merged.SerializeToString()


async def _reports_of_one_id(
    federation: Federation, group: list[tuple[Member, bytes]]
) -> list[pb.ApplicationReportProto]:
    found = [master_of(member, pb.ApplicationReportProto.FromString(item)) for member, item in group]
    application_id = ids.application_text(found[0].report.applicationId)
    return [
        fold_reports(masters)
        for masters in by_application(found)
        if not await are_all_secondary(federation, application_id, masters)
    ]


def master_of(member: Member, report: pb.ApplicationReportProto) -> Master[pb.ApplicationReportProto]:
    return Master(member, summaries.of_report(report), report)


def fold_reports(masters: Sequence[Master[pb.ApplicationReportProto]]) -> pb.ApplicationReportProto:
    """The application's own report, with the usage of its masters in other sub-clusters added in."""
    primary, *others = (each.report for each in masters)
    # Usage is -1 where the caller may not see it.
    usages = [other.app_resource_Usage for other in others if other.app_resource_Usage.num_used_containers >= 0]
    if primary.app_resource_Usage.num_used_containers >= 0:
        for usage in usages:
            _add_usage(primary.app_resource_Usage, usage)
    return primary


def _add_usage(total: pb.ApplicationResourceUsageReportProto, more: pb.ApplicationResourceUsageReportProto) -> None:
    def add_values(group: list[pb.StringLongMapProto]) -> None:
        group[0].value = sum(entry.value for entry in group)

    for field, value in more.ListFields():
        mine = getattr(total, field.name)
        if field.is_repeated:
            mine.extend(value)
            merge_entries(mine, lambda entry: entry.key, add_values)
        elif field.message_type:
            mine.CopyFrom(resources.total([mine, value]))
        else:
            setattr(total, field.name, mine + value)


async def reports_from_summaries(
    federation: Federation, call: Call, member: Member, request: pb.GetApplicationsRequestProto
) -> pb.GetApplicationsResponseProto:
    homes = await federation.store.list_homes(member.id, closed=False)
    if not request.application_states or not states.FINAL.isdisjoint(request.application_states):
        homes += await federation.store.list_homes(member.id, closed=True, limit=_FINISHED_PER_MEMBER)
    passes = summaries.list_filter(request, call.caller.short_name)
    note = f"Sub-cluster {member.id} is not answering. This is the router's summary, and may be out of date."
    response = pb.GetApplicationsResponseProto()
    # The two reads are not one, so an application that has just ended may be in both.
    for index, home in enumerate({home.id: home for home in homes}.values(), start=1):
        is_listed = home.phase not in (Phase.ABSENT, Phase.LOST) and not ids.is_reservation(home.id)
        if is_listed and passes(home.summary) and federation.access.may_see_summary(call.caller, home.summary.user):
            response.applications.append(summaries.as_report(home.id, home.summary, note))
        if index % _TURN == 0:
            await asyncio.sleep(0)
    return response


async def summaries_stand_in(federation: Federation, call: Call, member: Member) -> bytes:
    return (await reports_from_summaries(federation, call, member, call.message)).SerializeToString()
