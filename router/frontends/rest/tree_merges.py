"""How the members' REST answers become one, and what stands in for a silent member's."""

import asyncio
import re
from collections.abc import Callable, Sequence

from router.core.calls import Call, Unavailable
from router.core.federation import Federation
from router.core.homes.masters import Master, are_all_secondary, by_application
from router.core.members.state import Member
from router.core.merges.gather import gather
from router.core.merges.lists import CutTooShort, reports_from_summaries
from router.core.merges.parts import Merge, Parts, StandIn, unreadable
from router.core.web_answers import status_and_body, web_answer
from router.frontends.rest import shapes, totals
from router.frontends.rest.formats import Buffer, Format, content, format_for
from statestore.records import Summary
from yarnproto import pb
from yarnproto.pb.web_pb2 import WebRequest

_LIVE_NODE_STATES = ("NEW", "RUNNING", "UNHEALTHY", "DECOMMISSIONING")
_USAGE = re.compile(r"^(allocated|reserved|preempted|running|num.*Preempted)|Seconds$|UsagePercentage$")
_UNMANAGED = re.compile(rb'unmanagedApplication(?:": ?|>)true')
# Other calls get a turn after this many items. Larger bodies are taken apart in a thread.
_TURN = 2000
_LARGE_BYTES = 200_000


async def merged(
    federation: Federation, call: Call, members: Sequence[Member] | None, merge: Merge, stand_in: StandIn | None
) -> bytes:
    async def checked(parts: Parts) -> bytes:
        try:
            return await merge(parts)
        except ValueError as error:  # It would pass for a fault of the request.
            raise unreadable(error) from None

    return await gather(federation, call, members, checked, stand_in)


def _format(call: Call) -> Format:
    return format_for(call.message.wants_xml)


def _bodies(parts: Parts) -> dict[Member, Buffer]:
    return {member: status_and_body(answer)[1] for member, answer in parts.answers.items()}


async def strictest_access(parts: Parts) -> bytes:
    if parts.denials:
        raise parts.denials[0]
    if parts.call.missing:
        raise Unavailable(f"sub-cluster {parts.call.missing[0]} has the queue, and has not said who may use it")
    return max(parts.answers.values(), key=lambda answer: re.search(rb'allowed(": ?"?|>)false', answer) is not None)


async def added_up(parts: Parts) -> bytes:
    form, bodies = _format(parts.call), _bodies(parts)

    def merge() -> bytes:
        return web_answer(
            form.dump(totals.total([(each.total_memory or 1, form.load(bodies[each])) for each in bodies]))
        )

    return await asyncio.to_thread(merge) if sum(map(len, bodies.values())) > _LARGE_BYTES else merge()


async def _by_id(parts: Parts, outer: str, inner: str) -> dict[bytes, list[tuple[Member, Buffer]]]:
    form = _format(parts.call)
    groups: dict[bytes, list[tuple[Member, Buffer]]] = {}
    for member, body in _bodies(parts).items():
        for index, item in enumerate(form.items(body, outer, inner)):
            groups.setdefault(form.item_id(item), []).append((member, item))
            if index % _TURN == _TURN - 1:
                await asyncio.sleep(0)
    return groups


def node_recency(form: Format) -> Callable[[Buffer], tuple[bool, float]]:
    """A node that was moved is still listed as dead by its old sub-cluster. Its newest report wins."""

    def recency(item: Buffer) -> tuple[bool, float]:
        node = content(form.load_item(item), "id")
        return node.get("state") in _LIVE_NODE_STATES, totals.number(node.get("lastHealthUpdate")) or 0

    return recency


async def nodes(parts: Parts) -> bytes:
    form, groups = _format(parts.call), await _by_id(parts, "nodes", "node")
    items = [
        group[0][1] if len(group) == 1 else max((item for _, item in group), key=node_recency(form))
        for group in groups.values()
    ]
    return web_answer(form.joined(items, "nodes", "node"))


async def applications(parts: Parts) -> bytes:
    form, limit = _format(parts.call), totals.number(shapes.parameter(parts.call.message, "limit"))
    has_unmanaged = any(map(_UNMANAGED.search, parts.answers.values()))
    items: list[Buffer] = []
    groups = await _by_id(parts, "apps", "app")
    for application_id, group in groups.items():
        if len(group) == 1 and not (has_unmanaged and _UNMANAGED.search(group[0][1])):
            items.append(group[0][1])
        else:
            for masters in by_application(_master(form, *each) for each in group):
                if not await are_all_secondary(parts.federation, application_id.decode(), masters):
                    items.append(_folded(form, masters))
        if limit and len(items) >= limit:
            del items[int(limit) :]
            break
    else:
        is_cut = shapes.parameter(WebRequest.FromString(parts.call.request), "limit") and len(groups) >= (limit or 0)
        if is_cut:
            raise CutTooShort
    return web_answer(form.joined(items, "apps", "app"))


def _master(form: Format, member: Member, item: Buffer) -> Master[Buffer]:
    info = form.load_item(item)
    summary = Summary(
        shapes.text(info, "user"),
        name=shapes.text(info, "name"),
        start_ms=int(shapes.text(info, "startedTime") or 0),
        unmanaged=info.get("unmanagedApplication") in (True, "true"),
    )
    return Master(member, summary, item)


def _folded(form: Format, masters: Sequence[Master[Buffer]]) -> Buffer:
    """The application's own report, with the usage of its masters in other sub-clusters added in."""
    if len(masters) == 1:
        return masters[0].report
    primary, *others = (form.load_item(each.report) for each in masters)
    for other in others:
        for field in filter(_USAGE.search, primary):
            mine, more = totals.number(primary[field]), totals.number(other.get(field))
            if mine is not None and more is not None and min(mine, more) >= 0:  # -1 hides it from the caller
                primary[field] = mine + more
    return form.dump_item(primary, "app")


async def summaries_stand_in(federation: Federation, call: Call, member: Member) -> bytes:
    form, items = _format(call), []
    reports = (await reports_from_summaries(federation, call, member, shapes.list_request(call.message))).applications
    for start in range(0, len(reports), _TURN // 10):
        infos = shapes.application_infos(reports[start : start + _TURN // 10], call.message)
        items += [form.dump_item(info, "app") for info in infos]
        await asyncio.sleep(0)
    return web_answer(form.joined(items, "apps", "app"))


async def last_known_labels(federation: Federation, call: Call, member: Member) -> bytes:
    labels = pb.GetClusterNodeLabelsResponseProto.FromString(member.facts.node_labels).nodeLabels
    infos = [{"name": label.name, "exclusivity": label.isExclusive} for label in labels]
    return web_answer(_format(call).dump({"nodeLabelInfo": infos}, "nodeLabelsInfo"))
