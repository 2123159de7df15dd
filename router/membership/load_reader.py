"""The calls of one probe. An RM answers getClusterMetrics from counters, but audits each getQueueInfo."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from router.core.federation import Federation
from router.core.members import endpoints
from router.core.members.endpoints import Endpoint
from router.core.members.facts import QUEUE_TREE, ROOT_QUEUE
from router.core.members.load_demand import IDLE_SECONDS
from router.core.members.member import Member
from yarnproto import pb
from yarnproto.errors import HadoopError

# A slow answer still counts, so that an overloaded RM is not cut off from its applications.
CALL_SECONDS = 30.0
# The whole queue tree takes the root's place in each reading of a small RM, and every 20 s with 1,000 queues.
_QUEUES_PER_SECOND = 50
_QUEUE_TREE = QUEUE_TREE.SerializeToString()


class LoadReader:
    def __init__(self, federation: Federation, member: Member) -> None:
        self._federation = federation
        self._member = member
        self._load_time = float("-inf")

    async def read(self, endpoint: Endpoint) -> None:
        """Raises HadoopError or Unavailable."""
        member, started = self._member, self._federation.now()
        # A member without nodes is probed more often, and has no load until they come.
        is_wanted = self._federation.load_demand.is_busy and (member.active_nodes or member.is_elastic)
        is_old = started - self._load_time >= IDLE_SECONDS
        if is_wanted or is_old or not member.is_load_known or endpoint is not member.active:
            nodes, (root, tree) = await asyncio.gather(self._nodes(endpoint), self._queues(endpoint))
        elif (nodes := await self._nodes(endpoint)) != member.active_nodes:
            root, tree = await self._queues(endpoint)
        else:
            return
        self._load_time, now = started, self._federation.now()
        if endpoint is not member.active:
            member.lose_count()
        member.note_load(nodes, root, now)
        if tree is not None:
            member.note_facts(replace(member.facts, queue_tree=tree))
            member.note_queue_counts(now)

    async def _nodes(self, endpoint: Endpoint) -> int:
        answer = await self._ask(endpoint, "getClusterMetrics", b"")
        return pb.GetClusterMetricsResponseProto.FromString(answer).cluster_metrics.num_active_nms

    async def _queues(self, endpoint: Endpoint) -> tuple[pb.QueueStatisticsProto, bytes | None]:
        """The root's figures, and the tree if it was read."""
        member, tree = self._member, None
        queues, age = len(member.facts.queues), self._federation.now() - member.queues_time
        if member.is_load_known and member.facts.known and queues <= max(age, 1) * _QUEUES_PER_SECOND:
            with suppress(HadoopError):  # The root alone is enough to place jobs.
                tree = await self._ask(endpoint, "getQueueInfo", _QUEUE_TREE)
        answer = tree or await self._ask(endpoint, "getQueueInfo", ROOT_QUEUE)
        root = pb.QueueStatisticsProto()  # A copy, so that the decoded tree is not kept twice.
        root.CopyFrom(pb.GetQueueInfoResponseProto.FromString(answer).queueInfo.queueStatistics)
        return root, tree

    async def _ask(self, endpoint: Endpoint, method: str, request: bytes) -> bytes:
        federation = self._federation
        return await endpoints.ask(endpoint, method, federation.router_caller, request, federation.now() + CALL_SECONDS)
