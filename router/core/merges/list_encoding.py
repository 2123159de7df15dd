"""How lists of applications and nodes are written in protobuf."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from typing import cast

from router.core.homes import summaries
from router.core.merges.lists import LIVE_NODE_STATES, Item
from router.core.merges.maps import merge_entries
from router.core.merges.parts import Parts
from statestore.records import Summary
from yarnproto import ids, pb, resources

# Other bytes may look the same, which costs only time. A search is faster than `in`, for so short a text.
_UNMANAGED = re.compile(re.escape(pb.ApplicationReportProto(unmanaged_application=True).SerializeToString()))
_LARGE_BYTES = 4_000_000


class _ProtobufList:
    def items(self, answer: bytes) -> Sequence[Item]:
        return pb.EncodedList.FromString(answer).items

    def id_of(self, item: Item) -> bytes:
        """Both kinds of item start with their id: one byte of tag, one of length, and that many more."""
        return cast(bytes, item[: item[1] + 2] if len(item) > 1 and item[1] < 0x80 else item)

    async def joined(self, items: Iterable[Item], whole: Parts | None = None) -> bytes:
        if whole is None:
            return pb.EncodedList(items=map(bytes, items)).SerializeToString()
        # Python lets other threads run while it joins large bytes.
        is_large = sum(map(len, whole.answers.values())) > _LARGE_BYTES
        return await asyncio.to_thread(whole.joined) if is_large else whole.joined()


class ProtobufNodes(_ProtobufList):
    def recency(self, item: Item) -> tuple[bool, float]:
        node = pb.NodeReportProto.FromString(bytes(item))
        state = pb.NodeStateProto.Name(node.node_state).removeprefix("NS_")
        return state in LIVE_NODE_STATES, node.last_health_report_time


class ProtobufApplications(_ProtobufList):
    def __init__(self, request: pb.GetApplicationsRequestProto) -> None:
        self._request = request
        self.limit = request.limit if request.HasField("limit") else None

    def without_limit(self) -> bytes:
        self._request.ClearField("limit")
        return self._request.SerializeToString()

    def filters(self) -> pb.GetApplicationsRequestProto:
        return self._request

    def may_hold_unmanaged(self, text: Item) -> bool:
        return _UNMANAGED.search(text) is not None

    def described(self, item: Item) -> tuple[str, Summary]:
        report = pb.ApplicationReportProto.FromString(bytes(item))
        return ids.application_text(report.applicationId), summaries.of_report(report)

    def folded(self, items: Sequence[Item]) -> Item:
        return fold_reports(
            [pb.ApplicationReportProto.FromString(bytes(each)) for each in items]
        ).SerializePartialToString()

    def written(self, reports: Iterable[pb.ApplicationReportProto]) -> Iterable[Item]:
        return (report.SerializeToString() for report in reports)


def fold_reports(reports: Sequence[pb.ApplicationReportProto]) -> pb.ApplicationReportProto:
    """The application's own report, with the usage of its masters in other sub-clusters added in."""
    total = reports[0].app_resource_Usage
    for other in reports[1:]:
        # Usage is -1 where the caller may not see it.
        if min(total.num_used_containers, other.app_resource_Usage.num_used_containers) >= 0:
            _add_usage(total, other.app_resource_Usage)
    return reports[0]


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
