"""The sweep: decides when each member's records are brought up to date, and lets old records go.

One router at a time does it. Every write is a compare-and-set, so an overlap only wastes effort.
"""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import structlog

from router.core.calls import Unavailable
from router.core.context import Core
from router.core.homes.unfinished import Unfinished
from router.core.members.facts import LAST_KNOWN_FACTS, Facts
from router.core.members.member import Member
from router.core.members.slots import Slot
from router.reconciler import WRITTEN_AT_ONCE, Reconciler, retention_cutoff_ms
from statestore.backend import StoreUnavailable, WritesRefused
from statestore.store import Swap
from yarnproto.errors import HadoopError

log = structlog.get_logger()


# With this many members at a time, a claim waits behind at most one commit of the sweep's writes.
_MEMBERS_AT_ONCE = 2
# On a large federation sweeps are spaced out, so that they take at most this share of the time.
_BUSY_SHARE = 0.02
_LONGEST_PAUSE_SECONDS = 120.0
_TENDING_SECONDS = 3600.0


@dataclass
class _Progress:
    """What is kept of one member from sweep to sweep."""

    reconciler: Reconciler
    saved_facts: object = None
    due: float = 0.0


class Sweeper:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._federation = core.federation
        self._homes = core.homes
        self._store = core.federation.store
        self._name = core.federation.new_nonce()
        self._progress: dict[Member, _Progress] = {}
        self._slots = asyncio.Semaphore(_MEMBERS_AT_ONCE)
        self._starting = asyncio.Lock()
        self._sweeps: dict[Member, asyncio.Task[None]] = {}
        self._surveys: dict[Member, asyncio.Task[Unfinished]] = {}
        self._era = ""
        self._tending_due = 0.0

    async def run(self) -> None:
        """The lease is renewed by the clock, however long any member takes."""
        period = self._federation.options.sweep_seconds
        try:
            await asyncio.sleep(period / 10)  # A router that has just started has callers waiting.
            async with asyncio.TaskGroup() as rounds:
                while True:
                    with _logging_failure():
                        if not await self._store.hold_lease("sweep", self._name, 3 * period):
                            self._federation.counters.overtaking.clear()
                        elif not self._starting.locked():
                            rounds.create_task(self._sweep_what_is_due())
                    await asyncio.sleep(period)
        finally:
            for task in (*self._sweeps.values(), *self._surveys.values()):
                task.cancel()

    async def _sweep_what_is_due(self) -> None:
        with _logging_failure():
            await self.sweep(only_due=True)

    async def sweep(self, only_due: bool = False) -> None:
        federation, started = self._federation, []
        try:
            async with self._starting:
                for member in self._progress.keys() - federation.by_id.values():
                    del self._progress[member]
                await self._homes.twins.note_running_rms()
                for member in list(federation.by_id.values()):
                    if not only_due or self._progress_of(member).due <= federation.now():
                        await (slot := Slot(self._slots)).take()
                        if member in self._sweeps:
                            slot.release()
                        else:
                            started.append(self._start_sweep(member, slot))
            outcomes = await asyncio.gather(*started, return_exceptions=True)
        finally:
            for task in started:
                task.cancel()
        if federation.now() >= self._tending_due:
            self._tending_due = federation.now() + _LONGEST_PAUSE_SECONDS  # in case it fails
            await self._core.tokens.tend()
            await self._homes.experience.forget_old()
            self._tending_due = federation.now() + _TENDING_SECONDS
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, Unavailable | HadoopError):
                raise outcome

    async def sweep_member(self, member: Member) -> None:
        """Raises Unavailable or HadoopError unless the member gave its lists. It goes on if its caller leaves."""
        if member in self._sweeps:
            await asyncio.wait([self._sweeps[member]])  # That one may have begun too early.
        await asyncio.shield(self._sweeps.get(member) or self._start_sweep(member, Slot(asyncio.Semaphore())))

    async def unfinished(self, member: Member) -> Unfinished:
        """Brings its open records up to date, without the list of ended applications. Raises as `sweep_member` does.

        A long list may outlast a call, so the next caller joins in.
        """
        return await asyncio.shield(self._surveys.get(member) or _start(self._surveys, member, self._survey(member)))

    async def _survey(self, member: Member) -> Unfinished:
        return await (await self._reconciler_of(member)).survey(Slot(asyncio.Semaphore()))

    def _start_sweep(self, member: Member, slot: Slot) -> asyncio.Task[None]:
        task = _start(self._sweeps, member, self._sweep(member, slot))
        task.add_done_callback(lambda _: slot.release())
        return task

    async def _sweep(self, member: Member, slot: Slot) -> None:
        federation, started = self._federation, self._federation.now()
        try:
            if member.is_removed:
                await self._homes.declare_all_failed(member)
            else:
                await (await self._reconciler_of(member)).update_records(slot)
                await self._save_facts(member)
            await self._forget_old(member)
        except WritesRefused:
            await self._forget_old(member)  # A full store may still delete, which makes room.
            raise
        except (Unavailable, HadoopError) as error:
            say = log.debug if member.silence else log.warning  # Its silence is in the log already.
            say("a sub-cluster was not swept", sub_cluster=member.id, reason=str(error))
            raise
        pause = (federation.now() - started) * len(federation.by_id) / _BUSY_SHARE
        self._progress_of(member).due = started + min(pause, federation.now() - started + _LONGEST_PAUSE_SECONDS)

    def _progress_of(self, member: Member) -> _Progress:
        if member not in self._progress:
            self._progress[member] = _Progress(Reconciler(self._core, member))
        return self._progress[member]

    async def _reconciler_of(self, member: Member) -> Reconciler:
        if member.silence is not None:
            raise Unavailable(member.silence)
        if (era := await self._federation.era()) != self._era:  # The store may have lost what earlier sweeps wrote.
            self._era = era
            self._progress.clear()
        return self._progress_of(member).reconciler

    async def _forget_old(self, member: Member) -> None:
        cutoff = retention_cutoff_ms(self._federation)
        while old := await self._store.list_homes(member.id, closed=True, limit=WRITTEN_AT_ONCE, before_ms=cutoff):
            await asyncio.gather(*(self._store.swap_home(Swap(home.id, home.nonce, None)) for home in old))

    async def _save_facts(self, member: Member) -> None:
        facts, progress = member.facts, self._progress_of(member)
        if facts.known and not member.is_removed and (outline := _outline(facts)) != progress.saved_facts:
            await self._store.update(LAST_KNOWN_FACTS, member.id, lambda _: facts)
            progress.saved_facts = outline


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except StoreUnavailable:
        pass  # The supervisor reports the outage.
    except Exception:
        log.exception("the sweep failed")


def _start[T](running: dict[Member, asyncio.Task[T]], member: Member, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    def forget(task: asyncio.Task[T]) -> None:
        del running[member]
        if not task.cancelled():
            task.exception()  # Nobody may be left to read it.

    running[member] = asyncio.create_task(work)
    running[member].add_done_callback(forget)
    return running[member]


def _outline(facts: Facts) -> object:
    """The facts without the loads and numbers in them, which change all the time."""
    queues = {path: (queue.state, queue.capacity) for path, queue in facts.queues.items()}
    addresses = (facts.scheduler_addresses, facts.admin_addresses, facts.web_addresses, facts.proxy_address)
    return queues, facts.largest_container, facts.label_names, facts.resource_types, addresses, facts.cluster_timestamp
