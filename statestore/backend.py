"""What a back end must do. It knows compare-and-set and nothing of routing."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol

FORMAT_VERSION = 1
MEMBER_KIND = "member"
PULSE_KIND = "pulse"
# The key in a kind that has one document.
ONLY = "only"
# About as large as a home.
TRIAL_RECORD = bytes(600)


class StoreError(Exception):
    """The store cannot be used as it is, or refused this operation. Trying again will not help."""


class StoreUnavailable(Exception):
    """The store did not answer. A write may have happened, or may yet."""


class WritesRefused(StoreUnavailable):
    """The store answers, but takes no writes for now: it is full, say, or a read-only standby."""


class Document(NamedTuple):
    """Any record but a home. Its version is 1 when it is created, and grows with each write."""

    kind: str
    key: str
    version: int
    body: bytes


class EncodedHome(NamedTuple):
    """`body` is the whole record. The rest repeats what a back end compares and indexes."""

    nonce: str
    sub_cluster: str
    closed: bool
    written_ms: int
    body: bytes


class Premise(NamedTuple):
    """What a claim relies on. It is checked in the same atomic step as the write."""

    # The member's document must have this incarnation, and the intent "active". None asks nothing of the member.
    incarnation: str | None = ""
    # The pulse must have this era, and at least this version. A store with no pulse has these defaults.
    era: str = ""
    pulse_version: int = 0


class EncodedSwap(NamedTuple):
    """Puts `new` (None deletes) in place of the row whose nonce is `expected` (None: no row)."""

    id: str
    expected: str | None
    new: EncodedHome | None
    premise: Premise | None


class Backend(Protocol):
    """Every write is durable before it returns. Any method may raise StoreUnavailable or StoreError."""

    # Whether, set up as it is, a failure of the server can take back a write that had counted.
    may_lose_writes: bool
    # The settings that safety depends on, and that the server would not show.
    unchecked: Sequence[str]

    async def open(self, upgrade: bool) -> None:
        """Creates an empty store's format, and refuses an unusable or unsafe one. A repeat makes new connections."""

    async def close(self) -> None: ...

    async def read(self, kinds: Sequence[str] | None) -> tuple[int, list[Document]]:
        """The store's time in milliseconds, and all documents of these kinds (None: of every kind)."""

    async def page_of(self, kind: str, cursor: str) -> tuple[list[Document], str | None]:
        """Some documents of a kind, and the cursor for more, if there are. The first is "". One may come twice."""

    async def get(self, kind: str, key: str) -> Document | None: ...

    async def put(self, document: Document, expected_version: int) -> bool:
        """Writes the document if the stored one has this version (0: there is none)."""

    async def delete(self, kind: str, key: str, expected_version: int) -> bool: ...

    async def get_homes(self, ids: Sequence[str]) -> list[bytes | None]: ...

    async def swap_homes(self, swaps: Sequence[EncodedSwap]) -> list[bytes | None]:
        """Tries each swap, and gives the body that is in place after it. The ids are distinct."""

    async def try_writing(self, records: int) -> None:
        """Raises unless the store would take this many claims. It leaves nothing behind."""

    async def list_homes(self, sub_cluster: str, closed: bool, limit: int | None, before_ms: int | None) -> list[bytes]:
        """A member's open or closed homes, last written first. The cost follows the answer's size."""

    def scan_homes(self) -> AsyncIterator[list[bytes]]:
        """Every home, a page at a time."""


def needs_migration(stored_format: int | None, may_upgrade: bool) -> bool:
    """Whether to create or migrate a store of this format (None: empty). Raises if it is unusable."""
    if stored_format is None:
        return True
    if stored_format > FORMAT_VERSION:
        raise StoreError(
            f"it has format {stored_format}, and this release knows formats up to {FORMAT_VERSION}: upgrade yarn-router"
        )
    if stored_format < FORMAT_VERSION and not may_upgrade:
        raise StoreError(f"it has the older format {stored_format}: run `yarn-router store upgrade`")
    return stored_format < FORMAT_VERSION
