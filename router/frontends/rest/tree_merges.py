"""How the members' REST answers become one, and what stands in for a silent member's."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from copy import copy

from router.core.calls import Call, Unavailable
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.members.member import Member
from router.core.merges import lists
from router.core.merges.lists import Item
from router.core.merges.maps import keep_only
from router.core.merges.parts import Parts
from router.core.pieces import Pieces
from router.core.web_answers import status_and_body, web_answer
from router.frontends.rest import shapes, totals
from router.frontends.rest.formats import answer_with, content, format_for
from statestore.records import Summary
from yarnproto import pb
from yarnproto.pb.web_pb2 import WebRequest

_USAGE = re.compile(r"^(allocated|reserved|preempted|running|num.*Preempted)|Seconds$|UsagePercentage$")
_UNMANAGED = re.compile(rb'unmanagedApplication(?:": ?|>)true')
# Larger bodies are taken apart in a thread.
_LARGE_BYTES = 200_000


async def strictest_access(parts: Parts) -> bytes:
    if parts.denials:
        raise parts.denials[0]
    if parts.call.missing:
        raise Unavailable(f"sub-cluster {parts.call.missing[0]} has the queue, and has not said who may use it")
    return max(parts.answers.values(), key=lambda answer: re.search(rb'allowed(": ?"?|>)false', answer) is not None)


async def added_up(parts: Parts[WebRequest]) -> bytes:
    form = format_for(parts.call.message.wants_xml)
    bodies = {member: status_and_body(answer)[1] for member, answer in parts.answers.items()}

    def merge() -> bytes:
        return web_answer(
            form.dump(totals.total([(each.total_memory or 1, form.load(bodies[each])) for each in bodies]))
        )

    return await asyncio.to_thread(merge) if sum(map(len, bodies.values())) > _LARGE_BYTES else merge()


class _TreeList:
    is_answer_a_run = False

    def __init__(self, request: WebRequest, inner: str) -> None:
        self._request, self._form, self._inner = request, format_for(request.wants_xml), inner
        self.id_of = self._form.item_id

    def items(self, answer: bytes) -> Iterable[Item]:
        return self._form.items(status_and_body(answer)[1], f"{self._inner}s", self._inner)

    def run_of(self, items: Sequence[Item]) -> bytes:
        return self._form.separator.join(items)

    def enclosed(self, runs: Sequence[Item]) -> Sequence[Item]:
        return [web_answer(b""), *self._form.enclosed(runs, f"{self._inner}s", self._inner)]


class TreeNodes(_TreeList):
    def recency(self, item: Item) -> tuple[bool, float]:
        node = content(self._form.load_item(item), "id")
        return node.get("state") in lists.LIVE_NODE_STATES, totals.number(node.get("lastHealthUpdate")) or 0


async def nodes(parts: Parts[WebRequest]) -> Pieces:
    return await lists.nodes(TreeNodes(parts.call.message, "node"), parts)


class TreeApplications(_TreeList):
    def __init__(self, request: WebRequest) -> None:
        super().__init__(request, "app")
        self.limit = int(totals.number(shapes.parameter(request, "limit")) or 0) or None
        self.encoding = self._form.content_type

    def with_limit(self, limit: int) -> bytes:
        request = copy(self._request)
        keep_only(request.query, [each for each in request.query if each.name != "limit"])
        request.query.add(name="limit", value=str(limit))
        return request.SerializeToString()

    def list_filter(self, user: str) -> Callable[[Summary], bool]:
        passes = summaries.list_filter(shapes.list_request(self._request), user)
        if not (name := shapes.parameter(self._request, "finalStatus")):
            return passes
        final_status = pb.FinalApplicationStatusProto.Value(f"APP_{name}")
        return lambda summary: summary.final_status == final_status and passes(summary)

    def may_hold_unmanaged(self, text: Item) -> bool:
        return _UNMANAGED.search(text) is not None

    def described(self, item: Item) -> tuple[str, Summary]:
        info = self._form.load_item(item)
        user, name, started = (shapes.text(info, field) for field in ("user", "name", "startedTime"))
        is_unmanaged = info.get("unmanagedApplication") in (True, "true")
        return shapes.text(info, "id"), Summary(user, name=name, start_ms=int(started or 0), unmanaged=is_unmanaged)

    def folded(self, items: Sequence[Item]) -> Item:
        primary, *others = map(self._form.load_item, items)
        for other in others:
            for field in filter(_USAGE.search, primary):
                mine, more = totals.number(primary[field]), totals.number(other.get(field))
                if mine is not None and more is not None and min(mine, more) >= 0:  # -1 hides it from the caller
                    primary[field] = mine + more
        return self._form.dump_item(primary, "app")

    def written(self, report: pb.ApplicationReportProto) -> bytes:
        return self._form.dump_item(shapes.application_info(report), "app")


async def last_known_labels(federation: Federation, call: Call[WebRequest], member: Member) -> bytes:
    labels = pb.GetClusterNodeLabelsResponseProto.FromString(member.facts.node_labels).nodeLabels
    infos = [{"name": label.name, "exclusivity": label.isExclusive} for label in labels]
    return answer_with(call, {"nodeLabelInfo": infos}, "nodeLabelsInfo")
