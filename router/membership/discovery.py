"""Learns a member's queues, labels, sizes and other addresses, at a pace that its size allows."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

import structlog
from google.protobuf.message import Message
from msgspec.structs import replace

from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.homes.summaries import text
from router.core.members.facts import LAST_KNOWN_FACTS, QUEUE_TREE, Facts
from router.core.members.member import Member
from router.membership.yarn_site import DEFAULT_CLIENT_PORT, RmAddresses, rm_addresses
from statestore.backend import StoreUnavailable
from yarnproto import pb
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError

log = structlog.get_logger()

# Base URL of a Hadoop daemon -> its settings. Raises Unavailable.
ReadConfiguration = Callable[[str], Awaitable[Mapping[str, str]]]

_CALL_SECONDS = 20.0
# The queue tree is read every second on a small RM, and every 20 s on one with 1,000 queues.
_QUEUES_PER_SECOND = 50
# Asking for the largest container uses up an id and a line of the RM's log.
_SIZES_SECONDS = 30.0
# Addresses are found through the list of nodes, which is dear on a large RM.
_ADDRESSES_SECONDS = 3600.0
_ADDRESSES_RETRY_SECONDS = 60.0
_HOSTS_SECONDS = 600.0
_NODES_TO_TRY = 3


async def _numbers(hosts: set[str]) -> set[object]:
    found: set[object] = set()
    for host in hosts:
        with suppress(OSError):
            found |= {entry[4][0] for entry in await asyncio.get_running_loop().getaddrinfo(host, None)}
    return found


class Discovery:
    def __init__(self, federation: Federation, member: Member, read_configuration: ReadConfiguration) -> None:
        self._federation = federation
        self._member = member
        self._read_configuration = read_configuration
        self._hosts_time = float("-inf")
        self._nodes_with_hosts = 0
        self._addresses_due = 0.0
        self._addresses_for: object = None

    async def recall(self) -> None:
        with suppress(StoreUnavailable):
            if facts := await self._federation.store.get(LAST_KNOWN_FACTS, self._member.id):
                self._member.recall(facts)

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
            facts = await self._sizes_and_addresses(member.facts) if everything else member.facts
            await self._learn_hosts()
            tree = await self._ask("getQueueInfo", QUEUE_TREE)
        except (Unavailable, HadoopError) as error:
            log.debug("cannot learn about a sub-cluster", sub_cluster=member.id, reason=str(error))
            return
        member.note_facts(replace(facts, queue_tree=tree), started if everything else None)

    async def _sizes_and_addresses(self, old: Facts) -> Facts:
        has_nodes = self._member.active_nodes > 0
        facts = replace(
            old,
            new_application=await self._ask("getNewApplication", pb.GetNewApplicationRequestProto()),
            node_labels=await self._ask_if_offered("getClusterNodeLabels", pb.GetClusterNodeLabelsRequestProto()),
            resource_types=await self._ask_if_offered("getResourceTypeInfo", pb.GetAllResourceTypeInfoRequestProto()),
            learned_with_nodes=has_nodes,
        )
        # A restarted RM has a new timestamp, and perhaps new settings.
        subject = (facts.cluster_timestamp, self._member.info.client_addresses, self._member.info.web_addresses)
        if has_nodes and (subject != self._addresses_for or self._federation.now() >= self._addresses_due):
            found = await self._find_addresses()
            self._addresses_for = subject
            self._addresses_due = self._federation.now() + (_ADDRESSES_SECONDS if found else _ADDRESSES_RETRY_SECONDS)
            if found := found or (None if old.scheduler_addresses else self._default_addresses()):
                return replace(
                    facts, scheduler_addresses=found.scheduler, admin_addresses=found.admin, web_addresses=found.web
                )
        return facts

    async def _learn_hosts(self) -> None:
        member, rules, now = self._member, self._federation.policy.rules, self._federation.now()
        pause = _SIZES_SECONDS if member.active_nodes != self._nodes_with_hosts else _HOSTS_SECONDS
        if rules is not None and rules.needs_hosts and member.active_nodes and now - self._hosts_time >= pause:
            member.note_hosts(frozenset(text(node.nodeId.host).lower() for node in await self._running_nodes()))
            self._hosts_time, self._nodes_with_hosts = now, member.active_nodes

    async def _running_nodes(self) -> Iterator[pb.NodeReportProto]:
        request = pb.GetClusterNodesRequestProto(nodeStates=[pb.NS_RUNNING])
        listed = pb.EncodedList.FromString(await self._ask_if_offered("getClusterNodes", request))
        return map(pb.NodeReportProto.FromString, listed.items)

    async def _find_addresses(self) -> RmAddresses | None:
        """From the RM's own settings if its web address was given, or else from one of its nodes'."""
        problem: object = "no running node has a web address"
        for url in self._member.info.web_addresses or await self._node_urls():
            try:
                found = rm_addresses(await self._read_configuration(url), self._client_addresses()[0].host)
                return found._replace(
                    admin=await self._on_rm_hosts(found.admin), web=await self._on_rm_hosts(found.web)
                )
            except (Unavailable, ValueError) as error:
                problem = error
        if not self._member.info.scheduler_addresses:
            log.warning(
                "cannot learn a sub-cluster's scheduler address", sub_cluster=self._member.id, reason=str(problem)
            )
        return None

    async def _on_rm_hosts(self, addresses: tuple[str, ...]) -> tuple[str, ...]:
        """The router calls these in users' names, so a node's settings cannot lead it to any other machine."""
        rm_hosts = {client.host for client in self._client_addresses()}
        kept = []
        for address in addresses:
            host = Address.parse(address.rpartition("://")[2]).host
            if host in rm_hosts or await _numbers({host}) & await _numbers(rm_hosts):
                kept.append(address)
        return tuple(kept)

    async def _node_urls(self) -> list[str]:
        urls = []
        for node in islice(await self._running_nodes(), _NODES_TO_TRY):
            with suppress(ValueError):
                urls.append(f"http://{Address.parse(text(node.httpAddress))}")
        return urls

    def _client_addresses(self) -> list[Address]:
        return [Address.parse(address.rpartition("://")[2]) for address in self._member.info.client_addresses]

    def _default_addresses(self) -> RmAddresses | None:
        """An RM on the default client port most likely has the other defaults too."""
        clients = self._client_addresses()
        if any(client.port != DEFAULT_CLIENT_PORT for client in clients):
            return None
        each_rm = [rm_addresses({}, client.host) for client in clients]
        return RmAddresses(*(sum(column, ()) for column in zip(*each_rm, strict=True)))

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
