"""Learns a member's queues, labels and sizes, at a pace that its size allows."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog
from google.protobuf.message import Message
from msgspec.structs import replace

from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.homes.summaries import text
from router.core.members.facts import LAST_KNOWN_FACTS, QUEUE_TREE, RUNNING_NODES, nodes_in
from router.core.members.member import Member
from statestore.backend import StoreUnavailable
from yarnproto import pb
from yarnproto.errors import HadoopError

log = structlog.get_logger()

_CALL_SECONDS = 20.0
# The queue tree is read every second on a small RM, and every 20 s on one with 1,000 queues.
_QUEUES_PER_SECOND = 50
# Asking for the largest container uses up an id and a line of the RM's log.
_SIZES_SECONDS = 30.0
_HOSTS_SECONDS = 600.0


class Discovery:
    def __init__(self, federation: Federation, member: Member, on_learned: Callable[[], None]) -> None:
        self._federation = federation
        self._member = member
        self._on_learned = on_learned
        self._hosts_time = float("-inf")
        self._nodes_with_hosts = 0

    async def recall(self) -> None:
        with suppress(StoreUnavailable):
            if facts := await self._federation.store.get(LAST_KNOWN_FACTS, self._member.id):
                self._member.recall(facts, self._federation.now())

    async def run(self) -> None:
        member = self._member
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(max(1, len(member.facts.queues) / _QUEUES_PER_SECOND)):
                    await member.facts_wanted.wait()
            await self.learn()

    async def learn(self) -> None:
        member, started = self._member, self._federation.now()
        everything = member.facts_wanted.is_set() or started - member.facts_time >= _SIZES_SECONDS
        member.facts_wanted.clear()
        if member.silence is not None:
            return
        try:
            sizes = await self._sizes() if everything else {}
            await self._learn_hosts()
            tree = await self._ask("getQueueInfo", QUEUE_TREE)
        except (Unavailable, HadoopError) as error:
            log.debug("cannot learn about a sub-cluster", sub_cluster=member.id, reason=str(error))
            return
        member.note_facts(replace(member.facts, queue_tree=tree, **sizes), started if everything else None)
        member.note_queue_counts(self._federation.now())
        self._on_learned()

    async def _sizes(self) -> dict[str, object]:
        """As fields of `Facts`."""
        return {
            "learned_with_nodes": self._member.active_nodes > 0,
            "new_application": await self._ask("getNewApplication", pb.GetNewApplicationRequestProto()),
            "node_labels": await self._ask_if_offered("getClusterNodeLabels", pb.GetClusterNodeLabelsRequestProto()),
            "resource_types": await self._ask_if_offered(
                "getResourceTypeInfo", pb.GetAllResourceTypeInfoRequestProto()
            ),
        }

    async def _learn_hosts(self) -> None:
        member, rules, now = self._member, self._federation.policy.rules, self._federation.now()
        pause = _SIZES_SECONDS if member.active_nodes != self._nodes_with_hosts else _HOSTS_SECONDS
        if rules is not None and rules.needs_hosts and member.active_nodes and now - self._hosts_time >= pause:
            nodes = nodes_in(await self._ask_if_offered("getClusterNodes", RUNNING_NODES))
            member.note_hosts(frozenset(text(node.nodeId.host).lower() for node in nodes))
            self._hosts_time, self._nodes_with_hosts = now, member.active_nodes

    async def _ask_if_offered(self, method: str, request: Message) -> bytes:
        """A member can take jobs without this answer."""
        try:
            return await self._ask(method, request)
        except HadoopError as error:
            log.warning(
                "a sub-cluster refuses a question", sub_cluster=self._member.id, method=method, reason=str(error)
            )
            return b""

    async def _ask(self, method: str, request: Message) -> bytes:
        return await self._federation.ask(self._member, method, request, _CALL_SECONDS)
