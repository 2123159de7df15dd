"""The console's list of applications on a large store: how long it takes, and how long it holds up other calls."""

import asyncio
import gc
import tempfile
import time
import tracemalloc
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import aiohttp

from router import settings
from router.frontends.console import index_cache
from router.runtime import process
from router.runtime.wiring import running
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from statestore.records import Home, Phase, Placement, Summary
from statestore.store import StateStore, Swap
from yarnproto import pb

_BATCH = 1000
_IDLE_SECONDS = 1.5
_QUERIES = {
    "First page": "applications",
    "Last page": "applications?page=1000000",
    "Search for two words": "applications?search=nightly+4242",
    "Filter by state, user and queue": "applications?state=FINISHED&user=user7&queue=team7",
    "Chart of placements": "placements",
}


async def _fill(store: StateStore, applications: int) -> None:
    """One a second, up to now."""
    first_ms = store.now_ms() - applications * 1000
    placement = Placement("it had the most room", {"east": 0.7, "west": 0.2}, rule="default", policy="least-loaded")

    def swap(number: int) -> Swap:
        start_ms, name = first_ms + number * 1000, f"nightly aggregation {number}"
        summary = Summary(
            f"user{number % 200}", f"root.team{number % 20}", name, "SPARK", (), start_ms, start_ms, pb.FINISHED
        )
        home = Home(
            f"application_{first_ms}_{number:04d}", "east", "n", 1, Phase.FINISHED, summary, placement, start_ms
        )
        return Swap(home.id, None, home)

    for start in range(0, applications, _BATCH):
        await asyncio.gather(*(store.swap_home(swap(each)) for each in range(start, min(start + _BATCH, applications))))


async def _timed(work: Callable[[], Awaitable[object]]) -> tuple[float, float, float]:
    """Its time, and the longest turn of the event loop meanwhile, by the clock and in the loop's own CPU time."""
    longest = longest_cpu = 0.0
    started, task = time.perf_counter(), asyncio.ensure_future(work())
    while not task.done():
        before, cpu_before = time.perf_counter(), time.thread_time()
        await asyncio.sleep(0.001)
        longest, longest_cpu = (
            max(longest, time.perf_counter() - before),
            max(longest_cpu, time.thread_time() - cpu_before),
        )
    task.result()
    return time.perf_counter() - started, longest, longest_cpu


def _print_row(name: str, samples: list[tuple[float, float, float]]) -> None:
    times, turns, cpu_turns = zip(*samples, strict=True)
    print(f"| {name} | {median(times) * 1000:.0f} | {max(turns) * 1000:.0f} | {max(cpu_turns) * 1000:.0f} |")


async def _report(http: aiohttp.ClientSession, applications: int, runs: int) -> None:
    async def load(path: str) -> None:
        while True:
            async with http.get(f"/console/api/{path}") as response:
                if "loading" not in (body := await response.json()):
                    assert path != "applications" or body["paging"]["total"] == applications
                    return

    first_page, idle = partial(load, "applications"), partial(asyncio.sleep, _IDLE_SECONDS + 0.2)
    print(f"| With {applications:,} applications | Median, ms | Longest turn of the loop, ms | The same in CPU, ms |")
    print("|---|---|---|---|")
    cold, released = [], []
    for _ in range(3):
        cold.append(await _timed(first_page))
        released.append(await _timed(idle))
    _print_row("First visit, which reads the store", cold)
    await first_page()
    for name, path in _QUERIES.items():
        _print_row(name, [await _timed(partial(load, path)) for _ in range(runs)])
    _, turn, cpu_turn = map(max, zip(*released, strict=True))
    print(f"| Letting go of the list | | {turn * 1000:.0f} | {cpu_turn * 1000:.0f} |")

    await idle()
    tracemalloc.start()
    await first_page()
    in_use = tracemalloc.get_traced_memory()[0]
    await idle()
    gc.collect()
    print(f"\nMemory: {in_use / 1e6:.0f} MB in use, and {tracemalloc.get_traced_memory()[0] / 1e6:.1f} MB once idle.")
    tracemalloc.stop()


async def _measure(directory: Path, applications: int, runs: int) -> None:
    ports: dict[str, Any] = dict.fromkeys(settings.LISTENERS, "127.0.0.1:0")
    async with SimulatedRM(SimulatedCluster("east")) as rm:
        chosen = settings.load(
            **ports,
            state_dir=directory,
            store=f"sqlite:///{directory}/bench.db",
            sub_cluster=[f"east={rm.address}"],
            sweep_seconds=3600,
        )
        async with (
            running(chosen) as server,
            aiohttp.ClientSession(f"http://{server.http}", raise_for_status=True) as http,
        ):
            await _fill(server.dispatcher.federation.store, applications)
            await _report(http, applications, runs)


def run(applications: int = 100_000, runs: int = 20) -> None:
    with tempfile.TemporaryDirectory() as directory, patch.object(index_cache, "IDLE_SECONDS", _IDLE_SECONDS):
        process.run(_measure(Path(directory), applications, runs))
