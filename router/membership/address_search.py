"""One search for the addresses of a member's RMs, other than their client addresses.

1. An RM's own settings are believed. All else only suggests where they may be read, on the RMs' own machines.
2. If they cannot be read, a node's settings and Hadoop's default ports give candidates, again only on those
   machines. A candidate is kept if the right kind of server answers there.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from router.core.calls import NoReply, NotSent, ToldToWait, Unavailable
from router.core.federation import Federation
from router.core.homes.summaries import text
from router.core.members.endpoints import ask_once
from router.core.members.facts import RUNNING_NODES, nodes_in
from router.core.members.member import Member
from router.membership.yarn_site import DEFAULT_CLIENT_PORT, RmAddresses, rm_addresses
from router.upstream.http_client import NoTls, Withheld
from router.upstream.scheduler_probe import check_scheduler_port
from yarnproto import pb
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError
from yarnproto.master_variables import MAX_RMS
from yarnproto.pb import rm_admin_pb2
from yarnproto.rpc.framing import ADMIN_PROTOCOL

# Base URL of a Hadoop daemon -> its settings. Raises Unavailable.
ReadConfiguration = Callable[[str], Awaitable[Mapping[str, str]]]

_LIST_SECONDS = 20.0
_CHECK_SECONDS = 3.0
_NODES_TO_TRY = 3
_APPLICATIONS_TO_TRY = 20
_OBSTACLES_TOLD = 4
_OBSTACLE_LENGTH = 300
_TRACKING_URL = re.compile(r"(https?://[^/]+)/proxy/application_[0-9_]+/?")
_HTTPS = {"yarn.http.policy": "HTTPS_ONLY"}
_AMRM_PROXY_PORT = "8049"


class Found(NamedTuple):
    """Each kind is in the order of the member's client addresses, as in `Facts`, or empty."""

    scheduler: tuple[str, ...] = ()
    admin: tuple[str, ...] = ()
    web: tuple[str, ...] = ()
    proxy: str = ""
    is_from_rm: bool = False


def _address(url: str) -> Address:
    return Address.parse(url.rpartition("://")[2])


class AddressSearch:
    def __init__(self, federation: Federation, member: Member, read_configuration: ReadConfiguration) -> None:
        self._federation = federation
        self._member = member
        self._read_configuration = read_configuration
        self._clients = [_address(each) for each in member.info.client_addresses]
        self._active = member.active_position
        self._numbers: dict[str, set[object]] = {}
        self._obstacles: list[str] = []
        # Web ports that are Hadoop's, but keep their settings from the router.
        self._withheld: set[str] = set()
        self._node = Found()
        self._tracking_url = ""

    @property
    def obstacles(self) -> str:
        """What stood in the search's way."""
        return "; ".join(islice(dict.fromkeys(self._obstacles), _OBSTACLES_TOLD))

    async def run(self) -> Found:
        tried = set()
        async for url in self._leads():
            if url not in tried:
                tried.add(url)
                if found := await self._from_rm(url):
                    return found
        return await self._from_candidates()

    def _note(self, obstacle: object) -> None:
        self._obstacles.append(str(obstacle)[:_OBSTACLE_LENGTH])

    async def _leads(self) -> AsyncIterator[str]:
        """Where an RM's web port may be."""
        for url in self._active_first(self._member.info.web_addresses):
            yield url
        for url in await self._read_a_node():
            if await self._is_on_an_rm(url):
                yield url
            else:  # The nodes may know the same machines by other addresses.
                for client in self._clients:
                    yield f"{url.partition('://')[0]}://{client._replace(port=_address(url).port)}"
        for url in self._active_first(self._member.facts.web_addresses):
            yield url
        self._tracking_url = await self._find_tracking_url()
        if self._tracking_url and await self._is_on_an_rm(self._tracking_url):
            yield self._tracking_url
        for url in (*self._defaults(_HTTPS).web, *self._defaults({}).web):
            yield url

    def _active_first(self, urls: tuple[str, ...]) -> tuple[str, ...]:
        return urls[self._active :] + urls[: self._active]

    async def _from_rm(self, url: str) -> Found | None:
        try:
            settings = await self._read_configuration(url)
            named = rm_addresses(settings, _address(url).host)
        except (Unavailable, ValueError) as error:
            if isinstance(error, Withheld):
                self._withheld.add(url)
            self._note(error)
            return None
        is_given = url in self._member.info.web_addresses
        if not is_given and _address(url).port not in {_address(each).port for each in named.web}:
            self._note(f"{url} is no RM, but another of Hadoop's daemons")
            return None
        # A lone RM may be dialled through another interface, or at a forwarded port.
        is_lone = len(named.client) == len(self._clients) == 1
        is_ours = is_lone and (is_given or _address(named.client[0]).port == self._clients[0].port)
        if (ours := named if is_ours else await self._in_our_order(named, url)) is None:
            return None
        proxy = _proxy_in(settings)
        is_an_rm = any([await self._is_same(proxy, each) for each in named.web if proxy])
        node = self._node
        # The router signs in at these two in users' names, so they must be where it was told that the RMs are.
        admin = await self._on_their_rms(_as_nodes_name(ours.admin, node.admin))
        web = await self._on_their_rms(_as_nodes_name(ours.web, node.web))
        scheduler = _as_nodes_name(ours.scheduler, node.scheduler)
        return Found(scheduler, admin, web, "" if is_an_rm else proxy, is_from_rm=True)

    async def _read_a_node(self) -> tuple[str, ...]:
        """Keeps its candidates, and gives the RMs' web addresses as it has them."""
        try:
            async with self._federation.listing(
                self._member, "getClusterNodes", RUNNING_NODES, _LIST_SECONDS
            ) as listed:
                nodes = list(islice(nodes_in(listed), _NODES_TO_TRY))
        except (Unavailable, HadoopError) as error:
            self._note(f"its nodes cannot be listed: {error}")
            return ()
        del listed  # It is no longer counted.
        if not nodes:
            self._note("it has no running node")
        for node in nodes:
            try:
                address = Address.parse(text(node.httpAddress))
                try:
                    settings = await self._read_configuration(f"https://{address}")
                except NoTls:
                    settings = await self._read_configuration(f"http://{address}")
                named = rm_addresses(settings, self._clients[self._active].host)
            except Withheld as error:
                self._note(error)
                break  # So would the others.
            except (Unavailable, ValueError) as error:
                self._note(error)
            else:
                self._node = await self._node_candidates(settings, named, f"node {address}")
                return named.web[:MAX_RMS]
        return ()

    async def _node_candidates(self, settings: Mapping[str, str], named: RmAddresses, node: str) -> Found:
        if (ours := await self._in_our_order(named, node)) is None:
            return Found()
        scheduler, proxy = await self._on_their_rms(ours.scheduler), _proxy_in(settings)
        # On an RM's own machine, nothing else tells a node's AMRMProxy from the scheduler.
        local_port = settings.get("yarn.nodemanager.amrmproxy.address", _AMRM_PROXY_PORT).rpartition(":")[2].strip()
        if any(str(_address(each).port) == local_port for each in ours.scheduler):
            self._note(f"the scheduler address of {node} is its AMRMProxy")
            scheduler = ()
        admin, web = await self._on_their_rms(ours.admin), await self._on_their_rms(ours.web)
        return Found(scheduler, admin, web, proxy if proxy and await self._is_on_an_rm(proxy) else "")

    async def _find_tracking_url(self) -> str:
        """An RM gives its web proxy's, which is its own unless the proxy stands alone."""
        request = pb.GetApplicationsRequestProto(limit=_APPLICATIONS_TO_TRY)
        with suppress(Unavailable, HadoopError, ValueError):
            answer = await self._federation.ask(self._member, "getApplications", request, _LIST_SECONDS)
            for report in pb.GetApplicationsResponseProto.FromString(answer).applications:
                # An unmanaged master's is its owner's choice.
                if not report.unmanaged_application and (match := _TRACKING_URL.fullmatch(text(report.trackingUrl))):
                    return f"{match[1].partition('://')[0]}://{_address(match[1])}"
        return ""

    def _defaults(self, settings: Mapping[str, str]) -> Found:
        """On a machine with several RMs, the default ports are those of the one with the default client port."""
        if any(client.port != DEFAULT_CLIENT_PORT for client in self._clients):
            return Found()
        each_rm = [rm_addresses(settings, client.host) for client in self._clients]
        _, scheduler, admin, web = (sum(column, ()) for column in zip(*each_rm, strict=True))
        return Found(scheduler, admin, web)

    async def _from_candidates(self) -> Found:
        """A node's settings hold for the standbys if they hold for the active RM. A default must answer, if it can."""
        node, defaults = self._node, self._defaults({})

        async def confirmed(
            check: Callable[[str], Awaitable[None]], of_node: tuple[str, ...], *guesses: tuple[str, ...]
        ) -> tuple[str, ...]:
            if await self._all_pass(check, of_node[self._active : self._active + 1]):
                return of_node
            for guess in guesses:
                if await self._all_pass(check, guess):
                    return guess
            return ()

        scheduler = await self._confirmed_scheduler(
            node.scheduler, self._member.facts.scheduler_addresses, defaults.scheduler
        )
        admin = await confirmed(self._check_admin_port, node.admin, defaults.admin)
        web = await confirmed(self._check_web_port, node.web, self._defaults(_HTTPS).web, defaults.web)
        # An RM may write its own host in many ways, so only another port shows that the proxy is another server.
        proxies = [_address(each) for each in (self._tracking_url, node.proxy) if each]
        web_ports = {_address(each).port for each in self._member.info.web_addresses or web}
        proxy = next((str(each) for each in proxies if web_ports and each.port not in web_ports), "")
        return Found(scheduler, admin, web, proxy)

    async def _confirmed_scheduler(self, *candidates: tuple[str, ...]) -> tuple[str, ...]:
        """A standby does not listen on its scheduler port, so the active RM answers for the whole set."""
        for addresses in dict.fromkeys(candidates):
            if await self._all_pass(self._check_scheduler_port, addresses[self._active : self._active + 1]):
                return addresses
        return ()

    async def _check_scheduler_port(self, address: str) -> None:
        """An RM that is too busy to answer keeps the address that is known. Without it, it would lose its masters."""
        try:
            await check_scheduler_port(address, self._member.latency.allowing(_CHECK_SECONDS))
        except NoReply:
            if address not in self._member.facts.scheduler_addresses:
                raise

    async def _all_pass(self, check: Callable[[str], Awaitable[None]], addresses: Sequence[str]) -> bool:
        try:
            for address in addresses:
                await check(address)
        except (Unavailable, HadoopError) as error:
            self._note(error)
            return False
        return bool(addresses)

    async def _check_admin_port(self, address: str) -> None:
        """Any user may ask this. A standby refuses it, and logs that, so an address is checked only once."""
        federation, caller = self._federation, self._federation.router_caller
        request = rm_admin_pb2.GetGroupsForUserRequestProto(user=caller.short_name).SerializeToString()
        if address not in self._member.facts.admin_addresses:
            endpoint = federation.connect(address, ADMIN_PROTOCOL)
            with suppress(ToldToWait):
                await ask_once(
                    endpoint, "getGroupsForUser", caller, request, self._member.latency.allowing(_CHECK_SECONDS)
                )

    async def _check_web_port(self, url: str) -> None:
        if url not in self._withheld:
            raise NotSent(f"{url} does not answer as an RM's web port")

    async def _in_our_order(self, named: RmAddresses, source: str) -> RmAddresses | None:
        """RMs for which the member has no client address come last."""
        if len(named.client) > MAX_RMS:
            self._note(f"{source} names more than {MAX_RMS} RMs")
            return None
        order = []
        for client in self._clients:
            matches = [index for index, each in enumerate(named.client) if await self._is_same(each, str(client))]
            if len(matches) != 1:
                self._note(f"{source} names the RMs {', '.join(named.client)}, but the router dials {client}")
                return None
            order += matches
        order += [index for index in range(len(named.client)) if index not in order]
        return RmAddresses(*(tuple(column[index] for index in order) if column else () for column in named))

    async def _on_their_rms(self, addresses: tuple[str, ...]) -> tuple[str, ...]:
        """All or none, since a gap would shift the order. Those of further RMs are kept only on known machines."""
        for address, client in zip(addresses, self._clients, strict=False):
            if not await self._is_same_machine(_address(address).host, client.host):
                self._note(f"{address} is not on the machine of the RM at {client}")
                return ()
        further = [each for each in addresses[len(self._clients) :] if await self._is_on_an_rm(each)]
        return (*addresses[: len(self._clients)], *further)

    async def _is_on_an_rm(self, url: str) -> bool:
        return any([await self._is_same_machine(_address(url).host, client.host) for client in self._clients])

    async def _is_same(self, one: str, other: str) -> bool:
        first, second = _address(one), _address(other)
        return first.port == second.port and await self._is_same_machine(first.host, second.host)

    async def _is_same_machine(self, host: str, other: str) -> bool:
        return host.lower() == other.lower() or bool(await self._numbers_of(host) & await self._numbers_of(other))

    async def _numbers_of(self, host: str) -> set[object]:
        if host not in self._numbers:
            self._numbers[host] = set()
            with suppress(OSError, UnicodeError):
                entries = await asyncio.get_running_loop().getaddrinfo(host, None)
                self._numbers[host] = {entry[4][0] for entry in entries}
        return self._numbers[host]


def _as_nodes_name(of_rm: tuple[str, ...], of_node: tuple[str, ...]) -> tuple[str, ...]:
    """A running RM puts its own idea of its host's name into its settings, which no other machine need know."""

    def without_hosts(addresses: tuple[str, ...]) -> list[tuple[str, int]]:
        return [(each.rpartition("://")[0], _address(each).port) for each in addresses]

    return of_node if without_hosts(of_node) == without_hosts(of_rm) else of_rm


def _proxy_in(settings: Mapping[str, str]) -> str:
    with suppress(ValueError):
        if not (address := Address.parse(settings.get("yarn.web-proxy.address", ""))).is_wildcard:
            return str(address)
    return ""
