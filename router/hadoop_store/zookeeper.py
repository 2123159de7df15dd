"""Hadoop's federation store in ZooKeeper."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError, Message
from kazoo.client import KazooClient
from kazoo.exceptions import KazooException, NoAuthError, NoNodeError
from kazoo.handlers.threading import KazooTimeoutError

from router.core.homes.summaries import text
from router.hadoop_store.source import PAGE, HadoopHome, HadoopMember, HadoopPolicy, SourceError
from yarnproto.addresses import Address
from yarnproto.pb import federation_store_pb2 as stored

_DEFAULT_PATH = "federationstore"
_SPLIT_NODE = "HIERARCHIES"
_CONNECT_SECONDS = 10
_READ_SECONDS = 60


def _decoded[Proto: Message](kind: type[Proto], data: bytes) -> Proto:
    """Empty if it is something else."""
    try:
        return kind.FromString(data)
    except DecodeError:
        return kind()


def home_in(data: bytes) -> str:
    """Since 3.4 an application's node has a whole record. Before, as for reservations, it has only the member's id."""
    record = _decoded(stored.ApplicationHomeSubClusterProto, data)
    member = record.home_sub_cluster if record.home_sub_cluster.id else _decoded(stored.SubClusterIdProto, data)
    return text(member.id)


class ZooKeeperSource:
    def __init__(self, location: str) -> None:
        hosts, _, path = location.partition("/")
        try:
            addresses = [str(Address.parse(each)) for each in hosts.split(",")]
        except ValueError:  # Its text would repeat a password.
            raise SourceError("it should look like zookeeper://HOST:PORT[,HOST:PORT][/PATH]") from None
        logging.getLogger("kazoo").setLevel(logging.CRITICAL)  # It warns of each try to connect.
        self._root = f"/{path.strip('/') or _DEFAULT_PATH}"
        self._client = KazooClient(",".join(addresses))

    async def close(self) -> None:
        await asyncio.to_thread(self._client.stop)
        self._client.close()

    async def members(self) -> list[HadoopMember]:
        if "memberships" not in await self._children(""):
            raise SourceError(f"{self._root} is not a federation store of Hadoop's: it has no node `memberships`")
        rows = []
        for name, data in await self._nodes("memberships", await self._children("memberships")):
            info = _decoded(stored.SubClusterInfoProto, data)
            state = stored.SubClusterStateProto.Name(info.state)
            rows.append(HadoopMember(name, text(info.client_rM_service_address), state))
        return rows

    async def policies(self) -> list[HadoopPolicy]:
        rows = []
        for name, data in await self._nodes("policies", await self._children("policies")):
            policy = _decoded(stored.SubClusterPolicyConfigurationProto, data)
            rows.append(HadoopPolicy(name, text(policy.type), policy.params))
        return rows

    async def applications(self) -> AsyncIterator[list[HadoopHome]]:
        async for page in self._homes("applications"):
            yield page
        # HIERARCHIES/<n>/<an id but for its last n digits>/<those digits>
        for digits in await self._children(f"applications/{_SPLIT_NODE}"):
            parent = f"applications/{_SPLIT_NODE}/{digits}"
            for start in await self._children(parent):
                async for page in self._homes(f"{parent}/{start}", start):
                    yield page

    def reservations(self) -> AsyncIterator[list[HadoopHome]]:
        return self._homes("reservation")

    async def _homes(self, parent: str, prefix: str = "") -> AsyncIterator[list[HadoopHome]]:
        """ZooKeeper gives a node's children all at once, so only their contents come in pages."""
        names = [name for name in await self._children(parent) if name != _SPLIT_NODE]
        for start in range(0, len(names), PAGE):
            nodes = await self._nodes(parent, names[start : start + PAGE])
            yield [HadoopHome(prefix + name, home_in(data)) for name, data in nodes]

    async def _children(self, parent: str) -> list[str]:
        found = await self._read(self._client.get_children_async, {parent: parent})
        return sorted(found.get(parent, ()))

    async def _nodes(self, parent: str, names: Sequence[str]) -> list[tuple[str, bytes]]:
        found = await self._read(self._client.get_async, {name: f"{parent}/{name}" for name in names})
        return [(name, data or b"") for name, (data, _) in found.items()]

    async def _read(self, ask: Callable[[str], Any], paths: dict[str, str]) -> dict[str, Any]:
        """Leaves out the nodes that are not there: RMs delete some all the time."""

        def read() -> dict[str, Any]:
            self._client.start(_CONNECT_SECONDS)  # It returns at once if there is a connection.
            asked = {key: ask(f"{self._root}/{path}".rstrip("/")) for key, path in paths.items()}
            found = {}
            for key, answer in asked.items():
                with suppress(NoNodeError):
                    found[key] = answer.get(timeout=_READ_SECONDS)
            return found

        try:
            return await asyncio.to_thread(read)
        except KazooTimeoutError:
            raise SourceError("ZooKeeper does not answer") from None
        except NoAuthError:
            raise SourceError(f"the ACLs under {self._root} do not let this client read") from None
        except KazooException as error:
            raise SourceError(f"ZooKeeper failed with {type(error).__name__}") from None
