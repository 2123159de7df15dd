"""Learns a member's queues, labels and sizes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import structlog
from google.protobuf.message import Message
from msgspec.structs import replace

from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.homes.summaries import text
from router.core.members import endpoints
from router.core.members.facts import LAST_KNOWN_FACTS, QUEUE_TREE, RUNNING_NODES, nodes_in
from router.core.members.member import Member
from router.membership.load_reader import CALL_SECONDS
from statestore.backend import StoreUnavailable
from statestore.batching import in_turns
from yarnproto import pb
from yarnproto.errors import HadoopError

log = structlog.get_logger()

_INTERVAL_SECONDS = 1.0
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
        self._is_all_due = True
        # Hundreds of members that were first read together must not stay in step.
        self._sizes_seconds = _SIZES_SECONDS * federation.random.uniform(0.8, 1)

    async def recall(self) -> None:
        with suppress(StoreUnavailable):
            if facts := await self._federation.store.get(LAST_KNOWN_FACTS, self._member.id):
                self._member.recall(facts, self._federation.now())

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL_SECONDS):
                    await self._member.facts_wanted.wait()
            await self.learn()

    async def learn(self) -> None:
        member = self._member
        self._is_all_due |= member.facts_wanted.is_set()
        member.facts_wanted.clear()
        if member.is_unheard:
            return
        try:
            await self._learn_hosts()
            if self._is_all_due or self._federation.now() - member.facts_time >= self._sizes_seconds:
                await self._learn_facts()
        except (Unavailable, HadoopError) as error:
            log.debug("cannot learn about a sub-cluster", sub_cluster=member.id, reason=str(error))
        else:
            self._on_learned()

    async def _learn_facts(self) -> None:
        """All at once, so that a slow RM takes the time of one call. Probes keep the queues current afterwards."""
        member, started, has_nodes = self._member, self._federation.now(), self._member.active_nodes > 0
        questions = {
            "new_application": self._ask("getNewApplication", pb.GetNewApplicationRequestProto()),
            "node_labels": self._ask_if_offered("getClusterNodeLabels", pb.GetClusterNodeLabelsRequestProto()),
            "resource_types": self._ask_if_offered("getResourceTypeInfo", pb.GetAllResourceTypeInfoRequestProto()),
        }
        if self._is_all_due:
            questions["queue_tree"] = self._ask("getQueueInfo", QUEUE_TREE)
        answers = dict(zip(questions, await asyncio.gather(*questions.values()), strict=True))
        member.note_facts(replace(member.facts, learned_with_nodes=has_nodes, **answers), started)
        if self._is_all_due:
            member.note_queue_counts(self._federation.now())
        self._is_all_due = False

    async def _learn_hosts(self) -> None:
        member, rules, now = self._member, self._federation.policy.rules, self._federation.now()
        pause = _SIZES_SECONDS if member.active_nodes != self._nodes_with_hosts else _HOSTS_SECONDS
        if rules is not None and rules.needs_hosts and member.active_nodes and now - self._hosts_time >= pause:
            with suppress(Unavailable):  # Its other facts must be learned all the same.
                member.note_hosts(await self._read_hosts())
                self._hosts_time, self._nodes_with_hosts = now, member.active_nodes

    async def _read_hosts(self) -> frozenset[str]:
        hosts = set[str]()
        with self._if_offered("getClusterNodes"):
            async with self._federation.listing(self._member, "getClusterNodes", RUNNING_NODES, CALL_SECONDS) as answer:
                async for nodes in in_turns(nodes_in(answer)):
                    hosts.update(text(node.nodeId.host).lower() for node in nodes)
        return frozenset(hosts)

    async def _ask_if_offered(self, method: str, request: Message) -> bytes:
        with self._if_offered(method):
            return await self._ask(method, request)
        return b""

    @contextmanager
    def _if_offered(self, method: str) -> Iterator[None]:
        """A member can take jobs without this answer."""
        try:
            yield
        except HadoopError as error:
            log.warning(
                "a sub-cluster refuses a question", sub_cluster=self._member.id, method=method, reason=str(error)
            )

    async def _ask(self, method: str, request: Message) -> bytes:
        """The call outlasts the member's silence, or an RM that often pauses would never be known."""
        caller, deadline = self._federation.router_caller, self._federation.now() + CALL_SECONDS
        return await endpoints.ask(self._member.active, method, caller, request.SerializeToString(), deadline)
