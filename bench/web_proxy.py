"""What /proxy adds to a request to a master, in time, CPU and memory."""

import asyncio
import re
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import aiohttp
from aiohttp import web

from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import launch
from router.core.calls import Caller
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from yarnproto import pb

# Bytes in a body, and how often it is fetched.
_BODIES = {"1 KB": (1000, 1000), "100 MB": (100_000_000, 5)}
_PIECE = bytes(1_000_000)


class _OneMaster(SimulatedCluster):
    """Its nodes are this machine, and all of its applications have the same page."""

    tracking_url = ""

    def report(self, application: Any) -> pb.ApplicationReportProto:
        report = super().report(application)
        report.originalTrackingUrl = self.tracking_url
        return report

    def _nodes(self, caller: Caller, request: pb.GetClusterNodesRequestProto) -> pb.GetClusterNodesResponseProto:
        listed = super()._nodes(caller, request)
        for node in listed.nodeReports:
            node.nodeId.host = "127.0.0.1"
        return listed


async def _page(request: web.BaseRequest) -> web.StreamResponse:
    size = int(request.path[1:])
    response = web.StreamResponse(headers={"Content-Length": str(size)})
    await response.prepare(request)
    for start in range(0, size, len(_PIECE)):
        await response.write(_PIECE[: size - start])
    return response


async def _median_ms(http: aiohttp.ClientSession, base: str, size: int, count: int) -> float:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        async with http.get(f"{base}/{size}") as response:
            received = sum([len(piece) async for piece in response.content.iter_any()])
        times.append(time.perf_counter() - started)
        if received != size:
            raise RuntimeError(f"{base} gave {received} bytes in place of {size}")
    return median(times) * 1000


def _cpu_ms(pid: int) -> float:
    return sum(int(each.read_text().split()[0]) for each in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e6


def _peak_mb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1000


async def run() -> None:
    runner, cluster = web.ServerRunner(web.Server(_page, access_log=None)), _OneMaster("east")
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    cluster.tracking_url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    async with SimulatedRM(cluster) as rm, aiohttp.ClientSession(raise_for_status=True) as http:
        with tempfile.TemporaryDirectory() as directory:
            router = RouterProcess(Path(directory), "--sub-cluster", f"east={rm.address}")
            await asyncio.to_thread(router.start)  # The RM runs on this loop.
            try:
                with Driver(router.rpc) as driver:
                    proxied = (
                        f"http://{router.addresses['http']}/proxy/{await driver.submit(launch(['sleep', '3600']))}"
                    )
                await _median_ms(http, proxied, 1, 100)
                print("| Body | Straight to the master | Through the router | Router's CPU | Router's peak memory |")
                print("|---|---|---|---|---|")
                for title, (size, count) in _BODIES.items():
                    straight, cpu = await _median_ms(http, cluster.tracking_url, size, count), _cpu_ms(router.pid)
                    through = await _median_ms(http, proxied, size, count)
                    times = (f"{each:.1f} ms" for each in (straight, through, (_cpu_ms(router.pid) - cpu) / count))
                    print(f"| {title} | {' | '.join(times)} | {_peak_mb(router.pid):.0f} MB |")
            finally:
                router.kill()
    await runner.cleanup()
