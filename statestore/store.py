"""The store as routers use it: typed records, shared commits and leases, over any back end."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import msgspec

from statestore.backend import MEMBER_KIND, PULSE_KIND, Backend, Document, EncodedHome, EncodedSwap, Premise, StoreError
from statestore.backend import ONLY as ONLY
from statestore.batching import Batcher, in_turns
from statestore.outages import Breaker
from statestore.records import Drill, Home, IssuedIds, PolicyVersion, Pulse, SubClusterInfo

_MAX_ID_LENGTH = 64
_PAGE = 1000
# A home has a score for each member, so on a large federation this many take a few milliseconds.
_DECODED_AT_ONCE = 200
_decode_home = msgspec.json.Decoder(Home).decode


class Swap(NamedTuple):
    """Puts `new` (None deletes) in place of the home whose nonce is `expected` (None: no home)."""

    id: str
    expected: str | None
    new: Home | None
    premise: Premise | None = None


@dataclass(frozen=True)
class Kind[Record]:
    """A family of documents and the type of their contents."""

    name: str
    record_type: type[Record]

    def decode(self, document: Document) -> Record:
        try:
            return msgspec.json.decode(document.body, type=self.record_type)
        except msgspec.DecodeError as error:
            raise StoreError(f"the {self.name} record {document.key!r} cannot be read: {error}") from None

    def select(self, documents: list[Document]) -> dict[str, Record]:
        return {each.key: self.decode(each) for each in documents if each.kind == self.name}


class _Lease(msgspec.Struct, frozen=True):
    holder: str
    expires_ms: int
    taken_ms: int = 0


MEMBERS = Kind(MEMBER_KIND, SubClusterInfo)
ISSUED_IDS = Kind("issued-ids", IssuedIds)
POLICY = Kind("policy", PolicyVersion)
POLICY_HISTORY = Kind("policy-history", PolicyVersion)
ADMIN_TOKEN = Kind("admin-token", str)  # its digest
DRILL = Kind("drill", Drill)  # the latest
DRILL_HISTORY = Kind("drill-history", Drill)
PULSE = Kind(PULSE_KIND, Pulse)
# The members whose RMs gave out ids with the same timestamp, by that timestamp.
SHARED_TIMESTAMPS = Kind("shared-timestamps", dict[int, tuple[str, ...]])
# The digests of cancelled delegation tokens, each with the end of its life.
CANCELLED_TOKENS = Kind("cancelled-tokens", dict[str, int])
LEASES = Kind("lease", _Lease)


class StateStore:
    """Any method may raise StoreUnavailable."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.breaker = Breaker(partial(self.open, upgrade=False))
        self._call = self.breaker.call
        self._reads = Batcher(self._get_homes)
        self._swaps = Batcher(self._swap_homes, key=attrgetter("id"))
        # Pages wait here, outside the store's timeout, and so leave most connections to claims and look-ups.
        self._bulk_reads = asyncio.Semaphore(2)
        # So do single documents. A burst of users would otherwise run out of connections, which looks like an outage.
        self._document_turns = asyncio.Semaphore(6)
        self._loop_time = asyncio.get_running_loop().time
        self._clock_offset = time.time() - self._loop_time()  # until the store has been read

    async def open(self, upgrade: bool = False) -> None:
        await self.backend.open(upgrade)
        await self._read([])

    async def close(self) -> None:
        await self._reads.drain()
        await self._swaps.drain()
        await self.breaker.close()
        await self.backend.close()

    def now_ms(self) -> int:
        """The store's time, carried forward from the last read. Routers compare no other."""
        return int((self._loop_time() + self._clock_offset) * 1000)

    async def read(self, kinds: Sequence[str] | None) -> list[Document]:
        return await self._call(self._read, kinds)

    async def _read(self, kinds: Sequence[str] | None) -> list[Document]:
        now_ms, documents = await self.backend.read(kinds)
        self._clock_offset = now_ms / 1000 - self._loop_time()
        return documents

    async def put(self, document: Document, expected_version: int = 0) -> bool:
        return await self._call(self.backend.put, document, expected_version)

    def get_home(self, home_id: str) -> asyncio.Future[Home | None]:
        return self._reads.submit(home_id)

    async def _get_homes(self, ids: Sequence[str]) -> list[Home | None]:
        return [None if body is None else _decode_home(body) for body in await self._call(self.backend.get_homes, ids)]

    def swap_home(self, swap: Swap) -> asyncio.Future[Home | None]:
        """Gives the home in place afterwards. Safe to repeat when the outcome is unknown."""
        return self._swaps.submit(swap)

    async def _swap_homes(self, swaps: Sequence[Swap]) -> list[Home | None]:
        now_ms, rows = self.now_ms(), []
        for home_id, expected, new, premise in swaps:
            if len(home_id) > _MAX_ID_LENGTH:
                raise StoreError(f"an id may have {_MAX_ID_LENGTH} characters")
            row = None
            if new is not None:
                home = new if new.written_ms else msgspec.structs.replace(new, written_ms=now_ms)
                row = EncodedHome(
                    home.nonce, home.sub_cluster, home.phase.is_closed, home.written_ms, msgspec.json.encode(home)
                )
            rows.append(EncodedSwap(home_id, expected, row, premise))
        return [
            None if body is None else _decode_home(body) for body in await self._call(self.backend.swap_homes, rows)
        ]

    async def pages_of_homes(
        self, sub_cluster: str, *, closed: bool, limit: int | None = None, before_ms: int | None = None
    ) -> AsyncIterator[list[Home]]:
        """A member's open or closed homes, last written first.

        Only the first page is a snapshot. A home that is rewritten before its page is read is left out.
        """
        left, size = limit or sys.maxsize, _PAGE
        while True:
            wanted = min(size, left)
            async with self._bulk_reads:
                bodies = await self._call(self.backend.list_homes, sub_cluster, closed, wanted, before_ms)
            page = [home async for some in in_turns(bodies, _DECODED_AT_ONCE) for home in map(_decode_home, some)]
            is_last = len(page) < wanted or wanted == left
            if not is_last:
                # More homes may share the page's last millisecond, so the next page begins with all of those.
                before_ms = page[-1].written_ms + 1
                page = [home for home in page if home.written_ms >= before_ms]
            if page:
                yield page
            if is_last:
                return
            left, size = left - len(page), _PAGE if page else 2 * size

    async def list_homes(
        self, sub_cluster: str, *, closed: bool, limit: int | None = None, before_ms: int | None = None
    ) -> list[Home]:
        pages = self.pages_of_homes(sub_cluster, closed=closed, limit=limit, before_ms=before_ms)
        return [home async for page in pages for home in page]

    async def scan_homes(self) -> AsyncIterator[list[Home]]:
        pages = self.backend.scan_homes()

        async def scan_homes() -> list[bytes] | None:
            return await anext(pages, None)

        while True:
            async with self._bulk_reads:
                bodies = await self._call(scan_homes)
            if bodies is None:
                return
            async for some in in_turns(bodies, _DECODED_AT_ONCE):
                yield list(map(_decode_home, some))

    async def get[Record](self, kind: Kind[Record], key: str) -> Record | None:
        async with self._document_turns:
            document = await self._call(self.backend.get, kind.name, key)
        return None if document is None else kind.decode(document)

    async def all[Record](self, kind: Kind[Record]) -> dict[str, Record]:
        return kind.select(await self.read([kind.name]))

    async def each[Record](self, kind: Kind[Record]) -> AsyncIterator[tuple[str, Record]]:
        """For a kind that grows with the number of users or jobs. It is no snapshot, and a key may come twice."""
        cursor: str | None = ""
        while cursor is not None:
            async with self._bulk_reads:
                page, cursor = await self._call(self.backend.page_of, kind.name, cursor)
            async for some in in_turns(page, _DECODED_AT_ONCE):
                for document in some:
                    yield document.key, kind.decode(document)

    async def update[Record](self, kind: Kind[Record], key: str, change: Callable[[Record | None], Record]) -> Record:
        """Applies `change` atomically. It runs again whenever another writer came first."""
        async with self._document_turns:
            while True:
                document = await self._call(self.backend.get, kind.name, key)
                old = None if document is None else kind.decode(document)
                version = 0 if document is None else document.version
                new = change(old)
                if new == old:
                    return new
                # The time as a version shows which of two writes came later, even if the store lost the first.
                new_version = max(version + 1, self.now_ms()) if document else 1
                if await self.put(Document(kind.name, key, new_version, msgspec.json.encode(new)), version):
                    return new

    async def remove[Record](self, kind: Kind[Record], key: str) -> bool:
        """Says whether there was such a record."""
        async with self._document_turns:
            while (document := await self._call(self.backend.get, kind.name, key)) is not None:
                if await self._call(self.backend.delete, kind.name, key, document.version):
                    return True
        return False

    async def hold_lease(self, name: str, holder: str, seconds: float) -> bool:
        """Takes or extends a lease, unless another holder's still runs by the store's clock."""
        await self.read([])
        now_ms, span_ms = self.now_ms(), int(seconds * 1000)

        def take(lease: _Lease | None) -> _Lease:
            # One from the far future shows that the clock has stepped back.
            if lease is not None and lease.holder != holder and lease.taken_ms - span_ms < now_ms < lease.expires_ms:
                return lease
            return _Lease(holder, now_ms + span_ms, now_ms)

        return (await self.update(LEASES, name, take)).holder == holder
