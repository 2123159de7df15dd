"""Every router's part in a drill: it says when it noticed the fault, and conducts a drill that nobody does."""

import asyncio
import os
import socket
from contextlib import suppress

import structlog
from msgspec.structs import replace

from router.core.dispatch import Dispatcher
from router.core.members.member import Member
from router.drills.runner import DrillRunner, Superseded, amend, with_event
from statestore.backend import StoreError, StoreUnavailable
from statestore.records import Drill, DrillKind, DrillPhase

log = structlog.get_logger()

_IDLE_SECONDS = 0.25
_TICK_SECONDS = 0.02
# A conductor that has shown no sign of life for this long is replaced.
_ABANDONED_MS = 5000
_WINDING_UP_SECONDS = 20.0


class DrillObserver:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._federation = dispatcher.federation
        self._store = dispatcher.federation.store
        self._name = f"{socket.gethostname()}/{os.getpid()}"
        self._conducting: tuple[DrillRunner, asyncio.Task[None]] | None = None

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_IDLE_SECONDS)
                drill = self._federation.drill
                member = drill and self._federation.by_id.get(drill.plan.sub_cluster)
                if drill and member and drill.phase != DrillPhase.DONE:
                    await self._attend(drill.number, member)
        finally:
            await self._wind_up()

    async def _attend(self, number: int, member: Member) -> None:
        first_rm, has_noticed = member.active, False
        while (drill := self._federation.drill) and drill.number == number and drill.phase != DrillPhase.DONE:
            self._federation.follow_drill()
            with suppress(StoreUnavailable, StoreError, Superseded):
                if abs(self._store.now_ms() - drill.alive_ms) > _ABANDONED_MS:  # The clock may have stepped back.
                    await self._conduct(drill, member)
                is_failover = drill.plan.kind == DrillKind.RM_FAILOVER
                is_seen = (member.is_unheard or member.active is not first_rm) if is_failover else member.obstacle
                if member.drill is not None and is_seen and not has_noticed:
                    # A command of the operator's takes its own time, so a failover counts from the RM's last reply.
                    heard_ms = self._store.now_ms() - (self._federation.now() - first_rm.heard_at) * 1000
                    await self._note_sighting(drill, int(max(drill.fault_ms, heard_ms if is_failover else 0)))
                    has_noticed = True
            await asyncio.sleep(_TICK_SECONDS)

    async def _note_sighting(self, drill: Drill, since_ms: int) -> None:
        now_ms = self._store.now_ms()

        def note(drill: Drill) -> Drill:
            slowest = max(drill.results.detect_seconds, (now_ms - since_ms) / 1000)
            drill = replace(drill, results=replace(drill.results, detect_seconds=slowest))
            return with_event(drill, now_ms, f"Router {self._name} has noticed.")

        await amend(self._store, drill.number, note)

    async def _conduct(self, seen: Drill, member: Member) -> None:
        if self._conducting is not None and not self._conducting[1].done():
            return  # It was the store that was silent.
        name, now_ms = self._federation.new_nonce(), self._store.now_ms()

        def take(drill: Drill) -> Drill:
            if drill.alive_ms != seen.alive_ms:
                return drill
            if drill.conductor:
                drill = with_event(drill, now_ms, f"Its router has gone. Router {self._name} winds it up.")
                drill = replace(drill, problem=drill.problem or "its router stopped")
            return replace(drill, conductor=name, alive_ms=now_ms)

        drill = await amend(self._store, seen.number, take)
        if drill.conductor == name:
            conductor = DrillRunner(self._dispatcher, drill, member)
            self._conducting = conductor, asyncio.create_task(conductor.run())
            self._conducting[1].add_done_callback(_log_failure)
        await self._federation.refresh()

    async def _wind_up(self) -> None:
        """A router that is told to stop does not leave an HA set half-way."""
        if self._conducting is not None and not self._conducting[1].done():
            conductor, task = self._conducting
            with suppress(TimeoutError, Superseded):
                async with asyncio.timeout(_WINDING_UP_SECONDS):
                    await conductor.give_up("its router was stopped")
                    await task
            task.cancel()


def _log_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and task.exception() is not None:
        log.error("a drill failed in the router", exc_info=task.exception())
