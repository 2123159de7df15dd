"""What Hadoop's federation store holds, whichever kind it is."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

# So many homes are read, asked about and written at once.
PAGE = 250


class SourceError(Exception):
    """Its text has no password."""


class HadoopMember(NamedTuple):
    id: str
    client_address: str  # empty if the row cannot be read
    state: str


class HadoopPolicy(NamedTuple):
    queue: str
    manager: str  # a Java class; empty if the row cannot be read
    parameters: bytes


class HadoopHome(NamedTuple):
    id: str
    sub_cluster: str  # empty if the row cannot be read


class Source(Protocol):
    """It only reads. Any method may raise SourceError."""

    async def members(self) -> list[HadoopMember]: ...

    async def policies(self) -> list[HadoopPolicy]: ...

    def applications(self) -> AsyncIterator[list[HadoopHome]]: ...

    def reservations(self) -> AsyncIterator[list[HadoopHome]]: ...

    async def close(self) -> None: ...


def source_for(url: str) -> Source:
    """Makes no connection yet."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() in ("mysql", "mariadb"):
        from router.hadoop_store.mysql import MySqlSource

        return MySqlSource(rest)
    if scheme.lower() == "zookeeper":
        try:
            from router.hadoop_store.zookeeper import ZooKeeperSource
        except ImportError as error:
            raise SourceError(f"reading ZooKeeper needs the extra: pip install '.[zookeeper]' ({error})") from None
        return ZooKeeperSource(rest)
    raise SourceError("give mysql://USER:PASSWORD@HOST:PORT/DATABASE or zookeeper://HOST:PORT[,HOST:PORT][/PATH]")
