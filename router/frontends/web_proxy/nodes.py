"""Whether the router may call a master's address by itself: only on a node that the home's RM vouches for."""

import asyncio
from contextlib import suppress

from cachetools import TTLCache
from yarl import URL

from router.core.calls import Caller, Unavailable
from router.core.dispatch import Dispatcher
from router.core.homes.summaries import text
from router.core.members.facts import nodes_in
from router.core.members.member import Member
from router.frontends.console.links import master_container
from yarnproto import pb
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError

# The list of nodes is dear on a large RM.
_LIST_SECONDS = 300
_CALL_SECONDS = 20.0
_LIVE_NODES = pb.GetClusterNodesRequestProto(nodeStates=[pb.NS_RUNNING, pb.NS_UNHEALTHY, pb.NS_DECOMMISSIONING])
# No container can listen below this, so whatever does is a daemon of the machine.
_FIRST_USER_PORT = 1024


class Nodes:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._lists: TTLCache[Member, asyncio.Task[frozenset[str] | None]] = TTLCache(1024, _LIST_SECONDS)

    async def address_for(
        self, member: Member, caller: Caller, report: pb.ApplicationReportProto, tracking_url: URL
    ) -> URL | None:
        """The tracking URL with the RM's own name for its node, or None.

        The name that the master gave is never looked up or dialled, so its owner's DNS decides nothing.
        """
        named, port = (tracking_url.raw_host or "").lower(), tracking_url.port or 0
        if port < _FIRST_USER_PORT:
            return None
        container = await master_container(self._dispatcher, caller, report)
        node = text(container.node_id.host).lower() if container else ""
        if not (node and await _is_name_of(node, named)):
            node = named if named in await self._hosts(member) else ""
        # A node that calls itself localhost is not on the router's machine unless its RM is.
        is_rm_here = Address.parse(member.active.address.rpartition("://")[2]).is_loopback
        if not node or Address(node, port).is_wildcard or (Address(node, port).is_loopback and not is_rm_here):
            return None
        return tracking_url.with_host(node)

    async def _hosts(self, member: Member) -> frozenset[str]:
        if (listing := self._lists.get(member)) is None:
            listing = self._lists[member] = asyncio.create_task(self._list(member))
        hosts = await asyncio.shield(listing)
        if hosts is None:
            self._lists.pop(member, None)
        return hosts or frozenset()

    async def _list(self, member: Member) -> frozenset[str] | None:
        with suppress(Unavailable, HadoopError):
            federation = self._dispatcher.federation
            async with federation.listing(member, "getClusterNodes", _LIVE_NODES, _CALL_SECONDS) as answer:
                return frozenset(text(node.nodeId.host).lower() for node in nodes_in(answer))
        return None


async def _is_name_of(node: str, named: str) -> bool:
    """A master may give its node's short name, its full name or its number."""
    if named == node or named == node.partition(".")[0] or node == named.partition(".")[0]:
        return True
    with suppress(OSError):
        return any(entry[4][0] == named for entry in await asyncio.get_running_loop().getaddrinfo(node, None))
    return False
