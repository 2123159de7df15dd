"""Asks a member every second whether it is there, and finds the active RM of an HA set."""

import asyncio
from contextlib import suppress

import structlog

from router.core.calls import NoReply, OwnTrouble, ToldToWait, Unavailable, Unreachable
from router.core.federation import Federation
from router.core.members.endpoints import Endpoint
from router.core.members.member import Member
from router.core.members.responsiveness import Wait
from router.membership.load_reader import CALL_SECONDS, LoadReader
from statestore.records import DrillKind, DrillPhase, Intent
from yarnproto import errors
from yarnproto.errors import HadoopError

log = structlog.get_logger()

_INTERVAL_SECONDS = 1.0
_TICK_SECONDS = 0.25
# Calls are held until an RM has taken over and its nodes have registered anew, so a fresh outage is watched closely.
_EAGER_INTERVAL_SECONDS = 0.2
_EAGER_SECONDS = 60.0


class Prober:
    def __init__(self, federation: Federation, member: Member) -> None:
        self._federation = federation
        self._member = member
        self._reader = LoadReader(federation, member)
        self._healthy_at = federation.now()
        self._is_silence_logged = False
        # Set once the member has answered, or has kept the router waiting.
        self.has_looked = asyncio.Event()

    @property
    def _interval(self) -> float:
        is_eager = self._member.sickness is not None and self._federation.now() - self._healthy_at < _EAGER_SECONDS
        return _EAGER_INTERVAL_SECONDS if is_eager else _INTERVAL_SECONDS

    async def run(self) -> None:
        member = self._member
        while True:
            started = self._federation.now()
            await self.probe()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(started + self._interval):
                    await member.probe_wanted.wait()
            member.probe_wanted.clear()

    async def probe(self) -> None:
        """Returns when an RM has answered. A standby does not listen on its client port, so that is the active one."""
        member = self._member
        wait = Wait(member.latency, member.active.heard_at)
        # Each RM has its own task, so that a hung one does not delay finding its successor.
        asking: dict[Endpoint, asyncio.Task[None]] = {}
        was_unheard = False
        try:
            while True:
                for endpoint in member.endpoints if member.is_unheard else [member.active]:
                    if endpoint not in asking:
                        asking[endpoint] = asyncio.create_task(self._keep_asking(endpoint, wait))
                done, _ = await asyncio.wait(asking.values(), timeout=_TICK_SECONDS, return_when="FIRST_COMPLETED")
                if done:
                    return done.pop().result()
                wait.tick(_TICK_SECONDS, member.active.heard_at)
                self._judge(wait)
                if member.is_unheard and not was_unheard:
                    self._federation.on_unheard(member)
                was_unheard = member.is_unheard
        finally:
            for task in asking.values():
                task.cancel()

    def _judge(self, wait: Wait) -> None:
        member = self._member
        if member.silence is None and wait.shows_silence:
            member.mark_silent(f"{member.active.address}: no reply within {member.latency.until_silent:.2g} s")
        elif member.silence is None and wait.lag != member.lag:
            member.note_lag(wait.lag)
            if wait.lag is not None:
                log.info(f"a sub-cluster is {wait.lag.value}", sub_cluster=member.id)
        if member.is_unheard or member.lag is not None:
            self._conclude()

    async def _keep_asking(self, endpoint: Endpoint, wait: Wait) -> None:
        member, now, lost_replies = self._member, self._federation.now, 0
        while endpoint in member.endpoints:
            deadline, pause = now() + CALL_SECONDS, _EAGER_INTERVAL_SECONDS
            try:
                return await self._ask(endpoint)
            except OwnTrouble:
                if endpoint is member.active:
                    wait.start_again()
            except Unavailable as error:
                # One broken connection proves nothing, and a call that has timed out is for the wait to judge.
                lost_replies += type(error) is NoReply and now() < deadline - _TICK_SECONDS
                if endpoint is member.active and (_shows_absence(error) or lost_replies > 1):
                    member.mark_silent(str(error))
                    self._conclude()
                if member.silence is not None or isinstance(error, ToldToWait):
                    pause = self._interval
            await asyncio.sleep(pause)

    async def _ask(self, endpoint: Endpoint) -> None:
        member, started = self._member, self._federation.now()
        if member.drill is not None and member.drill.all_traffic:
            raise Unreachable("blacked out by a drill")
        try:
            await self._reader.read(endpoint)
        except HadoopError as error:
            # It is there, and may well serve users. But nothing is placed where the load is unknown.
            if member.refusal is None:
                log.error("a sub-cluster refuses the router's probes", sub_cluster=member.id, reason=str(error))
            member.note_refusal(str(error))
        member.latency.note(self._federation.now() - started)
        member.mark_answering(endpoint)
        self._conclude()

    def _conclude(self) -> None:
        member, now = self._member, self._federation.now()
        member.note_health(now, self._is_outage_planned())
        self.has_looked.set()
        if member.sickness is None:
            self._healthy_at = now
        if member.silence is not None and not self._is_silence_logged:
            log.warning("a sub-cluster is not answering", sub_cluster=member.id, reason=member.silence)
        elif member.silence is None and self._is_silence_logged:
            log.info("a sub-cluster is answering again", sub_cluster=member.id, address=member.active.address)
        self._is_silence_logged = member.silence is not None

    def _is_outage_planned(self) -> bool:
        """A drill's way back is a second failover, so all its phases count."""
        member, drill = self._member, self._federation.drill
        if drill is not None and drill.phase != DrillPhase.DONE and drill.plan.sub_cluster == member.id:
            return drill.plan.kind != DrillKind.EVACUATE
        return member.info.intent != Intent.ACTIVE


def _shows_absence(error: Unavailable) -> bool:
    """An RM whose call queue is full asks its callers to back off, which is a sign of life."""
    if isinstance(error, ToldToWait):
        return error.error.class_name != errors.RETRIABLE
    return isinstance(error, Unreachable)
