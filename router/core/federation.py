"""The members, kept in step with the store, and what every part of the core needs to reach."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass, field
from random import Random
from typing import Any

import structlog
from google.protobuf.message import Message

from policies.model import MemberView
from policies.parsing import BUILT_IN, Catalog
from router.core.access import Access
from router.core.budget import NO_ROOM, TURN_SECONDS, Budget, Room
from router.core.calls import Caller, Unavailable
from router.core.counters import Counters
from router.core.limits import Limits
from router.core.members.endpoints import Connect, Endpoint
from router.core.members.fanout import ask_one
from router.core.members.load_demand import LoadDemand
from router.core.members.member import Member
from router.core.policy_in_force import PolicyInForce
from statestore.backend import Document, StoreUnavailable
from statestore.batching import Batcher
from statestore.eras import Eras
from statestore.mirror import Mirror
from statestore.records import Drill, DrillPlan, Home, Intent, IssuedIds, SubClusterInfo
from statestore.store import (
    ADMIN_TOKEN,
    CANCELLED_TOKENS,
    DRILL,
    ISSUED_IDS,
    MEMBERS,
    ONLY,
    POLICY,
    SHARED_TIMESTAMPS,
    StateStore,
)
from yarnproto.errors import HadoopError

log = structlog.get_logger()


# What people have decided. Each router keeps a copy, with which it repairs a store that has gone back in time.
KEPT_KINDS = [kind.name for kind in (MEMBERS, POLICY, ADMIN_TOKEN, CANCELLED_TOKENS, DRILL)]

# In the budget, the router's own lists take turns as one user's do. Each is held as it came, and as its items.
_OWN_WORK, _TAKEN_APART = "the router", 2.5


@dataclass(frozen=True)
class CoreOptions:
    hold_seconds: float = 30.0
    # The name under which the router makes its own calls.
    router_user: str = "yarn"
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)
    cached_homes: int = 100_000
    sweep_seconds: float = 10.0
    retention_seconds: float = 7 * 24 * 3600
    policies: Catalog = field(default_factory=lambda: BUILT_IN)
    # Takes the record of each change.
    audit: Callable[[dict[str, object]], object] | None = None
    wall_clock: Callable[[], float] = time.time
    random: Random = field(default_factory=Random)
    # False for a command that only borrows the core. It then writes no pulse and repairs nothing.
    tends_store: bool = True


class Federation:
    def __init__(
        self, store: StateStore, connect: Connect, connect_web: Callable[[Member], Endpoint], options: CoreOptions
    ) -> None:
        self.store = store
        self.options = options
        self.random = options.random
        self.budget = Budget(options.limits.buffered_bytes, options.limits.frame_bytes)
        self.router_caller = Caller(options.router_user, is_router=True)
        self.now = asyncio.get_running_loop().time
        self.issued_ids = IssuedIds(0, {})
        # The timestamp and number of the highest id that any router was seen to take, whatever the store says now.
        self.highest_id = (0, 0)
        self.shared_timestamps: dict[int, tuple[str, ...]] = {}
        self.cancelled_tokens: dict[str, int] = {}
        self.on_new_shared_timestamp: Callable[[], None] = lambda: None
        self.on_unheard: Callable[[Member], None] = lambda member: None
        # All but the removed ones, in order of id.
        self.members: list[Member] = []
        self.by_id: dict[str, Member] = {}
        self.load_demand = LoadDemand()
        self.policy = PolicyInForce(options.policies)
        self._policy_documents: list[Document] = []
        self.access = options.access
        self.drill: Drill | None = None
        self._fault_end = (0, 0.0)  # a drill's `fault_ms`, and when its fault ends by this router's own clock
        self.is_closing = False
        self.connect = connect
        self._connect_web = connect_web
        self.counters = Counters()
        store.breaker.on_timed = self.counters.note_store_time
        self.eras = Eras(store, self.new_nonce)
        self.mirror = Mirror(store, self.eras, KEPT_KINDS, also=[ISSUED_IDS.name, SHARED_TIMESTAMPS.name])
        self._refreshes: Batcher[None, None] = Batcher(self._read_store)
        self._background: set[asyncio.Task[None]] = set()

    async def refresh(self) -> None:
        """Catches up with every change that the store had when this was called."""
        await self._refreshes.submit(None)

    async def _read_store(self, waiters: Sequence[None]) -> Sequence[None]:
        self.apply(await (self.mirror.refresh() if self.options.tends_store else self.store.read(self.mirror.kinds)))
        return waiters

    async def era(self) -> str:
        """The store's. An outage ends one, so this reads the store if there has just been an outage."""
        if self.eras.is_behind:
            await self.refresh()
            if self.eras.is_behind:
                raise StoreUnavailable("it takes no writes")
        return self.eras.pulse.era

    def apply(self, documents: list[Document]) -> None:
        # Most refreshes find the policy as it was, and it may be a megabyte.
        if (policy := [each for each in documents if each.kind == POLICY.name]) != self._policy_documents:
            self.policy.follow(POLICY.select(policy).get(ONLY))
            self._policy_documents = policy
        self.access.token_digest = ADMIN_TOKEN.select(documents).get(ONLY, "")
        self.cancelled_tokens = CANCELLED_TOKENS.select(documents).get(ONLY, {})
        self.note_issued(ISSUED_IDS.select(documents).get(ONLY, IssuedIds(0, {})))
        if (shared := SHARED_TIMESTAMPS.select(documents).get(ONLY, {})) != self.shared_timestamps:
            self.shared_timestamps = shared
            self.on_new_shared_timestamp()
        self._follow_members(MEMBERS.select(documents))
        self.drill = DRILL.select(documents).get(ONLY)
        self.follow_drill()

    def note_issued(self, issued: IssuedIds) -> None:
        self.issued_ids, self.highest_id = issued, max(self.highest_id, issued.highest)

    def _follow_members(self, stored: dict[str, SubClusterInfo]) -> None:
        for member in list(self.by_id.values()):
            # A dry run of an import has members that are in no store.
            info = stored.get(member.id, None if self.options.tends_store else member.info)
            is_back = info is not None and member.is_removed and info.intent != Intent.REMOVED
            if info is None or is_back or info.incarnation != member.info.incarnation:
                self.by_id.pop(member.id).retire()
            else:
                member.update(info)
        for member_id, info in stored.items():
            if member_id not in self.by_id:
                self.by_id[member_id] = Member(info, self.connect, self._connect_web)
        self.members = [member for _, member in sorted(self.by_id.items()) if not member.is_removed]

    def fault_of(self, drill: Drill | None) -> DrillPlan | None:
        """While it is on. It needs no store and outlasts no step of the store's clock, so it ends on time."""
        if drill is None or (seconds_left := drill.fault_seconds_left(self.store.now_ms())) <= 0:
            return None
        if self._fault_end[0] != drill.fault_ms:
            self._fault_end = drill.fault_ms, self.now() + seconds_left
        return drill.plan if self.now() < self._fault_end[1] else None

    def follow_drill(self) -> None:
        plan = self.fault_of(self.drill)
        for member in self.members:
            member.follow_drill(plan)

    async def home_of(self, home: Home) -> Member:
        """A record may be newer than this router's view of its member."""
        member = self.by_id.get(home.sub_cluster)
        if member is None or member.info.incarnation != home.incarnation:
            await self.refresh()
        if home.sub_cluster not in self.by_id:
            raise Unavailable(f"sub-cluster {home.sub_cluster} is not in the federation")
        return self.by_id[home.sub_cluster]

    async def ask(self, member: Member, method: str, request: Message | None, seconds: float) -> bytes:
        """In the router's own name. Raises HadoopError or Unavailable."""
        encoded = b"" if request is None else request.SerializeToString()
        return await ask_one(member, method, self.router_caller, encoded, self.now() + seconds)

    def listing(
        self, member: Member, method: str, request: Message, seconds: float
    ) -> AbstractAsyncContextManager[bytes]:
        """`ask` for an answer that may be large. It waits its turn, and is counted until the block ends."""
        encoded = request.SerializeToString()

        async def ask(room: Room) -> bytes:
            return await ask_one(member, method, self.router_caller._replace(room=room), encoded, self.now() + seconds)

        # Members that are slow to answer must not keep the others from being asked.
        return self.counted(_OWN_WORK, (member.id, method, encoded), _TAKEN_APART, ask, f"{_OWN_WORK} at {member.id}")

    @asynccontextmanager
    async def counted[T](
        self, user: str, question: Hashable, growth: float, work: Callable[[Room], Awaitable[T]], asker: str = ""
    ) -> AsyncIterator[T]:
        """`Budget.run` for work that is not a call. Raises Unavailable.

        Such blocks must not be nested, since the inner one might wait for the outer one's space.
        """
        try:
            async with asyncio.timeout(TURN_SECONDS + self.options.hold_seconds):
                result, room = await self.budget.run(user, question, growth, work, asker)
        except TimeoutError:
            raise Unavailable(NO_ROOM) from None
        with closing(room):
            yield result

    @property
    def views(self) -> list[MemberView]:
        return [member.view for member in self.members]

    @property
    def word_for_all(self) -> str:
        """A member's id comes before the word, even a removed member's: a change for it must not reach the others."""
        return "*" if "all" in self.by_id else "all"

    def means_all(self, name: str) -> bool:
        return name in ("*", self.word_for_all)

    def new_nonce(self) -> str:
        return f"{self.random.getrandbits(96):024x}"

    def in_background(self, work: Coroutine[Any, Any, object]) -> None:
        """For writes that the sweep makes up for if they fail."""

        async def run() -> None:
            try:
                await work
            except (StoreUnavailable, Unavailable, HadoopError) as error:
                log.debug("background write skipped", reason=str(error))
            except Exception:
                log.exception("background write failed")

        task = asyncio.create_task(run())
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        self.is_closing = True
        while self._background:
            await asyncio.wait(self._background)
        await self._refreshes.drain()
        await self.policy.caught_up()
        for member in self.by_id.values():
            member.disconnect()
