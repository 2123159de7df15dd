"""One router's run of one drill: the fault, the way back, and the report."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from router.core.calls import Unavailable
from router.core.dispatch import Dispatcher
from router.core.members.member import Member
from router.core.retry import until_store_answers
from router.drills import failover
from router.drills.canaries import Canaries
from statestore.backend import StoreUnavailable
from statestore.records import Drill, DrillEvent, DrillKind, DrillPhase
from statestore.store import DRILL, ONLY, StateStore
from yarnproto.errors import HadoopError

_TICK_SECONDS = 0.05
_HEARTBEAT_SECONDS = 1.0
_PREPARING_SECONDS = 30.0
_RECOVERY_SECONDS = 60.0
_MOST_EVENTS = 200

_FAULTS = {
    DrillKind.EVACUATE: "New work is steered away from {}.",
    DrillKind.BLACKOUT: "{} is blacked out.",
    DrillKind.RM_FAILOVER: "The RM of {} is to fail over.",
}


class Superseded(Exception):
    """Another drill is on, or another router has taken this one over."""


async def amend(store: StateStore, number: int, change: Callable[[Drill], Drill]) -> Drill:
    def checked(drill: Drill | None) -> Drill:
        if drill is None or drill.number != number or drill.phase == DrillPhase.DONE:
            raise Superseded
        return change(drill)

    return await store.update(DRILL, ONLY, checked)


def with_event(drill: Drill, time_ms: int, text: str) -> Drill:
    return replace(drill, timeline=(*drill.timeline, DrillEvent(time_ms, text))[:_MOST_EVENTS])


class DrillRunner:
    def __init__(self, dispatcher: Dispatcher, drill: Drill, member: Member) -> None:
        self._federation = dispatcher.federation
        self._store = dispatcher.federation.store
        self._drill = drill
        self._plan = drill.plan
        self._member = member
        self._canaries = Canaries(dispatcher, dispatcher.core, drill, member)

    async def run(self) -> None:
        """A drill that already has a problem, such as one that was taken over, is only wound up."""
        try:
            async with asyncio.TaskGroup() as tasks:
                heartbeat = tasks.create_task(self._beat())
                await self._exercise(tasks)
                silent = await self._canaries.clean_up()
                heartbeat.cancel()
                if self._canaries.first_failure:
                    await self._save(f"The first canary to fail had: {self._canaries.first_failure}")
                unchecked = f", but on {', '.join(silent)}, which did not answer" if silent else ""
                await self._save(f"The canaries are cleaned up{unchecked}.", phase=DrillPhase.DONE)
        except* Superseded:
            pass

    async def give_up(self, problem: str) -> None:
        await self._save(f"Cut short: {problem}", problem=self._drill.problem or problem)

    async def _exercise(self, tasks: asyncio.TaskGroup) -> None:
        canaries = None
        try:
            if not self._drill.problem:
                async with asyncio.timeout(_PREPARING_SECONDS):
                    standby = await self._find_standby()
                    canaries = tasks.create_task(self._canaries.run(await self._canaries.settle_resident()))
                await self._fault(standby)
        except (Unavailable, HadoopError, StoreUnavailable, TimeoutError) as error:
            await self.give_up(str(error) or "no canary was accepted in time")
        try:
            await self._recover()
        except (Unavailable, HadoopError, TimeoutError) as error:
            await self.give_up(f"no way back: {str(error) or self._member.sickness or 'no word from the caller'}")
        self._canaries.stop()
        if canaries is not None:
            await canaries

    async def _find_standby(self) -> str | None:
        if self._plan.kind != DrillKind.RM_FAILOVER or self._plan.by_caller:
            return None
        active, standby = await failover.active_and_standby(self._federation, self._member)
        await self._save(f"The active RM is {active}.", first_active=active)
        return standby

    async def _fault(self, standby: str | None) -> None:
        text = _FAULTS[self._plan.kind].format(self._member.id)
        await self._save(text, phase=DrillPhase.FAULT, fault_ms=self._store.now_ms())
        if standby is not None and not self._drill.problem:
            await failover.make_active(self._federation, self._member, standby)
            await self._save(f"{standby} has become active.")
        while self._federation.fault_of(self._drill):
            await asyncio.sleep(_TICK_SECONDS)

    async def _recover(self) -> None:
        await self._save("The fault has ended." if self._drill.fault_ms else "", phase=DrillPhase.RECOVERING)
        if not self._drill.fault_ms:
            return
        if self._drill.first_active:
            await failover.make_active(self._federation, self._member, self._drill.first_active)
            await self._save(f"{self._drill.first_active} is active again.")
        async with asyncio.timeout(_RECOVERY_SECONDS):
            while self._plan.by_caller and not self._drill.caller_is_done:
                await asyncio.sleep(_TICK_SECONDS)
            # Only a probe that was made since shows that it is back.
            old_load = self._member.load
            self._member.probe_wanted.set()
            while self._member.load is old_load or self._member.sickness is not None:
                self._federation.load_demand.expect_job(self._federation.members)
                await asyncio.sleep(_TICK_SECONDS)
        await self._save(f"{self._member.id} answers, and has its nodes.")

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            await self._save()

    async def _save(self, event: str = "", **changes: Any) -> None:
        """Also brings in what others have written: sightings, and an abort."""
        now_ms = self._store.now_ms()

        def change(drill: Drill) -> Drill:
            if drill.conductor != self._drill.conductor:
                raise Superseded
            if self._canaries.results.canaries:
                results = replace(self._canaries.results, detect_seconds=drill.results.detect_seconds)
                drill = replace(drill, results=results)
            drill = replace(drill, alive_ms=self._store.now_ms(), **changes)
            return with_event(drill, now_ms, event) if event else drill

        self._drill = await until_store_answers(lambda: amend(self._store, self._drill.number, change))
        if "phase" in changes:
            with suppress(StoreUnavailable):
                await self._federation.refresh()
