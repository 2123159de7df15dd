"""What the router adds to a real RM's failover, and what a frozen RM costs the other members."""

import asyncio
import signal
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from statistics import quantiles

from bench.measuring import spread
from localhadoop import Federation, SubCluster, SubClusterSpec
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import YarnClient, launch
from router.core.calls import Unavailable
from router.drills.canaries import canary
from router.security import admin_token
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2 as api


async def _first_success(attempt: Callable[[], Awaitable[object]]) -> float:
    while True:
        with suppress(Unavailable, HadoopError):
            await attempt()
            return time.perf_counter()
        await asyncio.sleep(0.01)


async def _resident(member: SubCluster) -> str:
    with Driver(member.active_rm().client_address) as direct:
        return await direct.submit(launch(["sleep", "3600"], memory_mb=128))


async def _failover(member: SubCluster, routed: Driver, resident: str) -> list[float]:
    """Seconds after the kill: until the new RM answers, until it has its node, and a poll and a submit through us."""
    victim = member.active_rm()
    (successor,) = (rm for rm in member.rms if rm is not victim)
    job = canary("timed", "default", 60)
    job.unmanaged_am = True
    with Driver(successor.client_address) as direct:

        async def has_node() -> None:
            if not (await direct.call("getClusterMetrics")).cluster_metrics.num_active_nms:
                raise Unavailable

        async def timed(work: Awaitable[object]) -> float:
            await work
            return time.perf_counter()

        started = time.perf_counter()
        victim.send_signal(signal.SIGKILL)
        own = _first_success(lambda: direct.report(resident)), _first_success(has_node)
        ends = await asyncio.gather(*own, timed(routed.report(resident)), timed(routed.submit(job)))
    await asyncio.to_thread(member.start)
    await asyncio.sleep(3)
    return [end - started for end in ends]


async def _latencies(routed: Driver, resident: str, seconds: float) -> list[float]:
    durations, end = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        await routed.report(resident)
        durations.append(time.perf_counter() - started)
        await asyncio.sleep(0.002)
    cuts = quantiles(durations, n=100)
    return [cuts[49], cuts[98]]


async def _freeze(member: SubCluster, admin: YarnClient, routed: Driver, frozen: str, other: str) -> list[float]:
    """Seconds until it leaves placement, and another member's median and p99 latency before and meanwhile."""

    def until_health(*wanted: str) -> float:
        while admin.call("getSubCluster", api.MemberQuery(id=member.name), api.SubCluster).health.status not in wanted:
            time.sleep(0.05)
        return time.perf_counter()

    before, started = await _latencies(routed, other, 4), time.perf_counter()
    member.rms[0].send_signal(signal.SIGSTOP)
    stuck = asyncio.gather(*(routed.report(frozen) for _ in range(200)))
    left, during = await asyncio.gather(asyncio.to_thread(until_health, "paused"), _latencies(routed, other, 4))
    member.rms[0].send_signal(signal.SIGCONT)
    await stuck
    await asyncio.to_thread(until_health, "healthy")
    await asyncio.sleep(time.perf_counter() * 1000 % 1)  # to meet the probes at another point of their cycle
    return [left - started, *before, *during]


async def run(runs: int) -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        Federation(Path(name), [SubClusterSpec("east", ha=True), "west"]) as hadoop,
    ):
        east, west, home = await _resident(hadoop["east"]), await _resident(hadoop["west"]), Path(name) / "router"
        with RouterProcess(home, *hadoop.router_arguments) as router, Driver(router.rpc) as routed:
            with YarnClient(router.grpc, admin_token=admin_token.read(home / admin_token.FILE_NAME)) as admin:
                await _latencies(routed, east, 10)
                freezes = [await _freeze(hadoop["west"], admin, routed, west, east) for _ in range(runs)]
                admin.call("setIntent", api.IntentChange(id="west", intent="cordoned"), api.MemberChanged)
            failovers = [await _failover(hadoop["east"], routed, east) for _ in range(runs)]
    left, *latencies = zip(*freezes, strict=True)
    rows = {
        "The RM's own failover, until its successor answers": [each[0] for each in failovers],
        "Added by the router to a poll": [each[2] - each[0] for each in failovers],
        "Added to a submit, after the successor has its node": [each[3] - each[1] for each in failovers],
        "Until a frozen RM leaves placement": left,
    }
    for title, values in rows.items():
        print(f"| {title} | {spread(values, 1000)} ms |")
    for title, values in zip(
        ("Median before", "p99 before", "Median meanwhile", "p99 meanwhile"), latencies, strict=True
    ):
        print(f"| {title} | {spread(values, 1e6)} µs |")
