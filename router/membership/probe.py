"""Asks a member every second whether it is there and how busy, and finds the active RM of an HA set."""

import asyncio
from contextlib import suppress

import structlog

from router.core.calls import Unavailable, Unreachable
from router.core.federation import Federation
from router.core.members import endpoints
from router.core.members.endpoints import Endpoint
from router.core.members.facts import ROOT_QUEUE
from router.core.members.member import Member
from yarnproto import pb
from yarnproto.errors import HadoopError

log = structlog.get_logger()

_INTERVAL_SECONDS = 1.0
_SILENT_INTERVAL_SECONDS = 0.2
# Interval and patience together stay under the 3 s in which a hung member must leave placement.
PATIENCE_SECONDS = 1.5
# A slow answer still counts, so that an overloaded RM is not cut off from its applications.
_CALL_SECONDS = 10.0


class Prober:
    def __init__(self, federation: Federation, member: Member) -> None:
        self._federation = federation
        self._member = member

    async def run(self) -> None:
        member = self._member
        while True:
            # After a failover the nodes register anew, and calls are held until they have.
            interval = _INTERVAL_SECONDS if member.active_nodes else _SILENT_INTERVAL_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await member.probe_wanted.wait()
            member.probe_wanted.clear()
            if member.silence is not None or not await self.probe():
                member.note_health(self._federation.now())
                await self._wait_for_an_rm()

    async def probe(self) -> bool:
        endpoint = self._member.active
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._read(endpoint)
        except TimeoutError:
            self._member.mark_silent(f"{endpoint.address}: no reply within {PATIENCE_SECONDS:g} s")
        except Unavailable as error:
            self._member.mark_silent(str(error))
        return self._member.silence is None

    async def _wait_for_an_rm(self) -> None:
        """A standby does not listen on its client port, so whichever RM answers is the active one."""
        member = self._member
        log.warning("a sub-cluster is not answering", sub_cluster=member.id, reason=member.silence)

        async def keep_asking(endpoint: Endpoint) -> None:
            while endpoint in member.endpoints:
                with suppress(Unavailable):
                    return await self._read(endpoint)
                await asyncio.sleep(_SILENT_INTERVAL_SECONDS)

        # Each RM has its own loop, so that a hung one does not delay finding its successor.
        asking: dict[Endpoint, asyncio.Task[None]] = {}
        try:
            while member.silence is not None:
                for endpoint in member.endpoints:
                    if endpoint not in asking or asking[endpoint].done():
                        asking[endpoint] = asyncio.create_task(keep_asking(endpoint))
                waiting = [task for task in asking.values() if not task.done()]
                await asyncio.wait(waiting, timeout=_INTERVAL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in asking.values():
                task.cancel()
        member.facts_wanted.set()
        log.info("a sub-cluster is answering again", sub_cluster=member.id, address=member.active.address)

    async def _read(self, endpoint: Endpoint) -> None:
        member, caller = self._member, self._federation.router_caller
        if member.drill is not None and member.drill.all_traffic:
            raise Unreachable("blacked out by a drill")
        deadline = self._federation.now() + _CALL_SECONDS
        try:
            metrics, root = await asyncio.gather(  # At once, or a slow RM would have half the patience for each.
                endpoints.ask(endpoint, "getClusterMetrics", caller, b"", deadline),
                endpoints.ask(endpoint, "getQueueInfo", caller, ROOT_QUEUE, deadline),
            )
        except HadoopError as error:
            # It is there, and may well serve users. But nothing is placed where the load is unknown.
            if member.refusal is None:
                log.error("a sub-cluster refuses the router's probes", sub_cluster=member.id, reason=str(error))
            member.note_refusal(str(error))
        else:
            nodes = pb.GetClusterMetricsResponseProto.FromString(metrics).cluster_metrics.num_active_nms
            load = pb.GetQueueInfoResponseProto.FromString(root).queueInfo.queueStatistics
            member.note_load(nodes, load, self._federation.now())
        member.mark_answering(endpoint)
        member.note_health(self._federation.now())
