"""How lists of applications and nodes are written in protobuf."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import chain
from typing import cast

from google.protobuf.message import DecodeError

from router.core.homes import summaries
from router.core.merges.lists import LIVE_NODE_STATES, PIECE_BYTES, Item
from router.core.merges.maps import merge_entries
from statestore.records import Summary
from yarnproto import errors, ids, pb, resources
from yarnproto.rpc import framing

# Other bytes may look the same, which costs only time. A search is faster than `in`, for so short a text.
_UNMANAGED = re.compile(re.escape(pb.ApplicationReportProto(unmanaged_application=True).SerializeToString()))
_ITEM_TAG = 0x0A
_HEADER_BYTES = 64


def _pieces(answer: bytes) -> Iterator[bytes]:
    """Cut between items, each of which is a tag, a length and that many bytes."""
    start = end = 0
    try:
        while len(answer) - start > 2 * PIECE_BYTES and answer[end] == _ITEM_TAG:
            end = framing.take_delimited(answer, end + 1)[1]
            if end - start > PIECE_BYTES:
                yield answer[start:end]
                start = end
    except framing.FramingError as error:
        raise DecodeError(str(error)) from None
    yield answer[start:]


def _fitting(pieces: Sequence[Item]) -> Sequence[Item]:
    """A Hadoop client would drop its connection, and ask for the same again."""
    if sum(map(len, pieces)) + _HEADER_BYTES > framing.MAX_FRAME_BYTES:
        raise errors.reply_too_large(framing.MAX_FRAME_BYTES, "The list")
    return pieces


class _ProtobufList:
    is_answer_a_run = True

    def items(self, answer: bytes) -> Iterable[Item]:
        return chain.from_iterable(pb.EncodedList.FromString(piece).items for piece in _pieces(answer))

    def id_of(self, item: Item) -> bytes:
        """Both kinds of item start with their id: one byte of tag, one of length, and that many more."""
        return cast(bytes, item[: item[1] + 2] if len(item) > 1 and item[1] < 0x80 else item)

    def run_of(self, items: Sequence[Item]) -> bytes:
        return pb.EncodedList(items=map(bytes, items)).SerializeToString()

    def enclosed(self, runs: Sequence[Item]) -> Sequence[Item]:
        return _fitting(runs)


class ProtobufNodes(_ProtobufList):
    def recency(self, item: Item) -> tuple[bool, float]:
        node = pb.NodeReportProto.FromString(bytes(item))
        state = pb.NodeStateProto.Name(node.node_state).removeprefix("NS_")
        return state in LIVE_NODE_STATES, node.last_health_report_time


class ProtobufApplications(_ProtobufList):
    encoding = "protobuf"

    def __init__(self, request: pb.GetApplicationsRequestProto) -> None:
        self._request = request
        self.limit = request.limit if request.HasField("limit") else None

    def with_limit(self, limit: int) -> bytes:
        request = copy(self._request)
        request.limit = limit
        return request.SerializeToString()

    def list_filter(self, user: str) -> Callable[[Summary], bool]:
        return summaries.list_filter(self._request, user)

    def may_hold_unmanaged(self, text: Item) -> bool:
        return _UNMANAGED.search(text) is not None

    def described(self, item: Item) -> tuple[str, Summary]:
        report = pb.ApplicationReportProto.FromString(bytes(item))
        return ids.application_text(report.applicationId), summaries.of_report(report)

    def folded(self, items: Sequence[Item]) -> Item:
        return _fold_reports(
            [pb.ApplicationReportProto.FromString(bytes(each)) for each in items]
        ).SerializePartialToString()

    def written(self, report: pb.ApplicationReportProto) -> bytes:
        return report.SerializeToString()


class QueueApplications(ProtobufApplications):
    """Those in an answer to getQueueInfo."""

    is_answer_a_run = False

    def items(self, answer: bytes) -> Iterable[Item]:
        return pb.EncodedQueue.FromString(answer).queue.applications

    def run_of(self, items: Sequence[Item]) -> bytes:
        return pb.EncodedQueue.Queue(applications=map(bytes, items)).SerializeToString()

    def enclosed(self, runs: Sequence[Item]) -> Sequence[Item]:
        """The queue's other fields count as a run."""
        return _fitting([bytes([_ITEM_TAG]), framing.varint(sum(map(len, runs))), *runs])


def _fold_reports(reports: Sequence[pb.ApplicationReportProto]) -> pb.ApplicationReportProto:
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
