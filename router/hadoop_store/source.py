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
