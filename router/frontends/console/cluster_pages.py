"""What a caller may see of the members: health and load, queues and nodes."""

import asyncio
import heapq
from operator import attrgetter

from aiohttp import web

from router.admin.sub_clusters import health_of
from router.core.dispatch import Dispatcher
from router.core.homes.summaries import text
from router.core.members.facts import QUEUE_TREE, Facts
from router.core.members.member import Member
from router.frontends.console import links
from router.frontends.console.denials import Denials
from router.frontends.console.json_api import Json, ask_member, page_of
from router.frontends.http import CALLER
from statestore.batching import in_turns, next_turn
from statestore.records import DrillPhase
from yarnproto import pb
from yarnproto.errors import HadoopError
from yarnproto.json_form import to_dict

# A large RM takes a while over its list of nodes.
_QUEUES_PER_TURN = 2
_NODES_SECONDS = 3.0
# The rest of a member's health is figures that its RM has given.
_OWN_FINDINGS = ("status", "detail", "active_address")


async def status(dispatcher: Dispatcher, denials: Denials, request: web.Request) -> Json:
    """The figures are from memory, so it comes whatever is down."""
    federation, caller = dispatcher.federation, request[CALLER]
    members = federation.members
    kept_out = await asyncio.gather(*(denials.keeps_out(caller, member) for member in members))
    return {
        "now_ms": federation.store.now_ms(),
        "user": caller.user,
        "is_administrator": federation.access.is_administrator(caller),
        "sees_all": federation.access.may_see_summary(caller, ""),
        "is_store_down": not federation.store.breaker.is_up,
        "is_drill_on": federation.drill is not None and federation.drill.phase != DrillPhase.DONE,
        "members": [
            {name: value for name, value in to_dict(health_of(member)).items() if name in _OWN_FINDINGS or not hides}
            | {
                "id": member.id,
                "intent": member.info.intent,
                "labels": member.info.labels,
                "obstacle": member.obstacle,
                "is_silent": member.silence is not None,
                "page": links.rm_page(member, "/cluster"),
            }
            for member, hides in zip(members, kept_out, strict=True)
        ],
    }


def _gaps(failures: dict[Member, HadoopError]) -> Json:
    """Whose part a page lacks, and why if the member is not silent."""
    members = sorted(failures, key=attrgetter("id"))
    return {
        "missing": [member.id for member in members],
        "problems": [f"{member.id}: {failures[member].headline}" for member in members if member.silence is None],
    }


async def queues(dispatcher: Dispatcher, denials: Denials, request: web.Request) -> Json:
    caller = request[CALLER]
    wanted = request.query.get("search", "").strip().lower()
    seen: set[str] = set()
    runs: list[list[str]] = []
    trees: dict[Member, Facts] = {}
    failures: dict[Member, HadoopError] = {}
    stale = []

    async def add(member: Member) -> None:
        try:
            facts = Facts(queue_tree=await denials.ask(caller, member, "getQueueInfo", QUEUE_TREE))
        except HadoopError as error:
            failures[member] = error
            # An RM that answers is the judge of who sees its queues.
            if member.silence is None or await denials.keeps_out(caller, member):
                return
            facts = member.facts
            stale.append(member.id)
        await next_turn()
        trees[member] = facts
        new = [path for path in facts.queue_shares if path not in seen and wanted in path.lower()]
        seen.update(new)
        runs.append(sorted(new, key=_tree_order))

    def part(path: str, member: Member) -> Json:
        described = _describe_queue(trees[member].queues[path], *trees[member].queue_shares[path])
        return described | {"member": member.id, "is_stale": member in failures}

    await asyncio.gather(*map(add, dispatcher.federation.members))
    paths = [path async for some in in_turns(heapq.merge(*runs, key=_tree_order)) for path in some]
    members = sorted(trees, key=attrgetter("id"))
    shown, paging = page_of(request, paths)
    rows = []
    async for some in in_turns(shown, _QUEUES_PER_TURN):
        for path in some:
            parts = [part(path, member) for member in members if path in trees[member].queues]
            rows.append({"path": path, "parts": parts})
    return {
        "queues": rows,
        "paging": paging,
        "stale": sorted(stale),
        **_gaps(failures),
    }


def _tree_order(path: str) -> list[str]:
    return path.split(".")


def _describe_queue(queue: pb.QueueInfoProto, guaranteed: float, most: float) -> Json:
    load = queue.queueStatistics
    return {
        "state": pb.QueueStateProto.Name(queue.state).removeprefix("Q_"),
        "guaranteed": guaranteed,
        "most": most,
        "used": queue.currentCapacity,
        "used_memory_mb": load.allocatedMemoryMB,
        "running": load.numAppsRunning,
        "pending": load.numAppsPending,
    }


async def nodes(dispatcher: Dispatcher, request: web.Request) -> Json:
    state, only, search = (request.query.get(name, "").strip() for name in ("state", "member", "search"))
    query = pb.GetClusterNodesRequestProto(nodeStates=[pb.NodeStateProto.Value(f"NS_{state}")] if state else [])
    members = [member for member in dispatcher.federation.members if only in ("", member.id)]
    failures: dict[Member, HadoopError] = {}

    async def listed(member: Member) -> list[tuple[Member, str, bytes]]:
        try:
            answer = await ask_member(dispatcher, member, "getClusterNodes", request[CALLER], query, _NODES_SECONDS)
        except HadoopError as error:
            failures[member] = error
            return []
        found = []
        async for items in in_turns(pb.EncodedList.FromString(answer).items):
            for item in items:
                node_id = pb.NodeReportProto.FromString(item).nodeId
                if search.lower() in (name := f"{text(node_id.host)}:{node_id.port}").lower():
                    found.append((member, name, item))
        return sorted(found, key=lambda node: (len(node[1]), node[1]))  # node9 comes before node10

    parts = await asyncio.gather(*map(listed, members))
    shown, paging = page_of(request, [node for part in parts for node in part])
    return {
        "nodes": [_describe_node(*node) for node in shown],
        "paging": paging,
        **_gaps(failures),
    }


def _describe_node(member: Member, name: str, encoded: bytes) -> Json:
    node = pb.NodeReportProto.FromString(encoded)
    # A node reports no scheme, but one policy sets it for all of a cluster's daemons.
    scheme = links.rm_page(member, "").partition(":")[0] or "http"
    return {
        "member": member.id,
        "name": name,
        "page": links.web_url(f"{scheme}://{text(node.httpAddress)}/node") if node.httpAddress else "",
        "state": pb.NodeStateProto.Name(node.node_state).removeprefix("NS_"),
        "rack": text(node.rackName),
        "labels": [text(label) for label in node.node_labels],
        "containers": node.numContainers,
        "memory_mb": node.capability.memory,
        "used_memory_mb": node.used.memory,
        "vcores": node.capability.virtual_cores,
        "used_vcores": node.used.virtual_cores,
        "health_report": text(node.health_report),
    }
