"""Look-ups, claims, sweeps and memory as the table of homes grows."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from statistics import median

import psutil

from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from localstores import SERVERS, VARIANTS
from router import settings
from router.core.calls import Caller
from router.runtime.open_store import store_for
from router.runtime.wiring import running
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from router.sweep import Sweeper
from statestore.backend import Premise
from statestore.records import Home, Phase, Placement, Summary
from statestore.store import MEMBERS, ONLY, PULSE, StateStore, Swap
from yarnproto import pb

_LIVE = 1000
_POLLED = 25_000
_CACHED = 10_000
_ENDED = Summary(
    "alice", "root.default", "nightly-aggregation", "SPARK", ("team-a",), 1, 2, pb.FINISHED, pb.APP_SUCCEEDED
)


def _ended_id(number: int) -> str:
    return f"application_1700000040000_{number:04d}"


async def _fill(store: StateStore, numbers: range) -> None:
    for start in range(0, len(numbers), 5000):
        ids = map(_ended_id, numbers[start : start + 5000])
        homes = (Home(each, "only", "n", 1, Phase.FINISHED, _ENDED, Placement("filled")) for each in ids)
        await asyncio.gather(*(store.swap_home(Swap(home.id, None, home)) for home in homes))


async def _median_ms(
    work: Callable[[], Awaitable[object]], times: int, clock: Callable[[], float] = time.perf_counter
) -> float:
    durations = []
    for _ in range(times):
        started = clock()
        await work()
        durations.append(clock() - started)
    return median(durations) * 1000


async def _memory_mb(url: str, rm: SimulatedRM, directory: Path, size: int) -> float:
    """Of a router process, after it has been asked for more applications than it caches."""
    router = RouterProcess(directory, "--store", url, settings={"cached_homes": _CACHED})
    await asyncio.to_thread(router.start)
    handlers = rm.cluster.handlers
    real_report = handlers["getApplicationReport"]
    ended = pb.GetApplicationReportResponseProto(application_report=pb.ApplicationReportProto())
    handlers["getApplicationReport"] = lambda caller, request: ended
    try:
        with Driver(router.rpc, Caller("alice")) as driver:
            asked = Random(0).sample(range(size), _POLLED)
            for start in range(0, _POLLED, 200):
                await asyncio.gather(*(driver.report(_ended_id(number)) for number in asked[start : start + 200]))
        return psutil.Process(router.pid).memory_info().rss / 2**20
    finally:
        handlers["getApplicationReport"] = real_report
        router.kill()


async def _measure(name: str, url: str, sizes: Sequence[int], directory: Path) -> None:
    async with SimulatedRM(SimulatedCluster("only", nodes=1000)) as rm, store_for(url) as store:
        await store.open()
        free_ports = dict.fromkeys(settings.LISTENERS, "127.0.0.1:0")
        chosen = settings.load(None, store=url, state_dir=directory, sub_cluster=[f"only={rm.address}"], **free_ports)
        with Driver(str(rm.address)) as direct:
            await asyncio.gather(*(direct.submit() for _ in range(_LIVE)))
        random, fresh = Random(0), count()

        async def claim(premise: Premise) -> None:
            home = Home(f"application_1_{next(fresh)}", "only", "n", 1, Phase.ABSENT, _ENDED, Placement("timed"))
            assert await store.swap_home(Swap(home.id, None, home, premise))

        for filled, size in zip([0, *sizes], sizes, strict=False):
            await _fill(store, range(filled, size))
            async with running(chosen) as server:
                sweep = await _median_ms(Sweeper(server.dispatcher.core).sweep, 7)
            pulse, member = await store.get(PULSE, ONLY), await store.get(MEMBERS, "only")
            assert pulse and member
            lone_claim = partial(claim, Premise(member.incarnation, pulse.era))
            look_up = await _median_ms(lambda: store.get_home(_ended_id(random.randrange(size))), 500)  # noqa: B023
            claim_ms, claim_cpu_ms = (
                await _median_ms(lone_claim, 500),
                await _median_ms(lone_claim, 500, time.process_time),
            )
            times = f"{look_up:.2f} ms | {claim_ms:.2f} ms | {claim_cpu_ms:.2f} ms | {sweep:.0f} ms"
            print(f"| {name} | {size:,} | {times} | {await _memory_mb(url, rm, directory, size):.0f} MB |", flush=True)


async def run(names: Sequence[str], sizes: Sequence[int]) -> None:
    print("| Store | Homes | Look-up | Lone claim | Its CPU | Sweep | Router's memory |\n|---|---|---|---|---|---|---|")
    for name in names:
        with (SERVERS | VARIANTS)[name]() as server, tempfile.TemporaryDirectory() as directory:
            await _measure(name, server.new_url(), sizes, Path(directory))
