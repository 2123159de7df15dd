"""Hadoop's Router and ours, in turn, on the same RMs and the same load."""

import asyncio
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

import aiohttp

from bench import contenders, loads, measuring
from bench.canned import NODES, CannedMembers, canned_members
from bench.contenders import Contender
from bench.loads import Load
from bench.table import HEADING, Row, cpu_row
from localrouter.driver import Driver
from router.core.calls import Unavailable
from router.runtime.sockets import reserved
from yarnproto import pb
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError

# On one core, the JVM's compiler needs long for its first methods.
_FIRST_WARM_UP_SECONDS = 20
_LIST_SIZES = (100, 10_000, 100_000)


class Session:
    def __init__(self, only: str, runs: int, seconds: float) -> None:
        self.rows: list[Row] = []
        self._only = only
        self._runs = runs
        self._seconds = seconds

    async def run(self, applications: int, store: str) -> None:
        print(HEADING)
        for count in (4, 20):
            if count == 20 and not self._wants("20 sub-clusters"):
                continue
            with (
                canned_members(count) as self._rms,
                contenders.hadoops(self._rms.members) as self._hadoop,
                contenders.ours(self._rms.members, store) as self._ours,
            ):
                self._both = (self._hadoop, self._ours)
                await (self._on_four_members(applications) if count == 4 else self._on_twenty_members())

    _rms: CannedMembers

    def _wants(self, title: str) -> bool:
        return re.search(self._only, title) is not None

    def _add(self, row: Row) -> None:
        self.rows.append(row)
        print(row, flush=True)

    async def _compare(self, load: Load, among: Sequence[Contender] = ()) -> list[list[measuring.Sample]]:
        return await measuring.compare(among or self._both, load, self._runs, self._seconds)

    async def _cpu(self, title: str, load: Load, goal: float | None) -> list[list[measuring.Sample]]:
        if not self._wants(title):
            return []
        self._add(cpu_row(title, results := await self._compare(load), goal))
        return results

    async def _on_four_members(self, applications: int) -> None:
        for contender in self._both:
            await loads.populate(contender, applications)
        await loads.polling(64, 1)(self._hadoop, _FIRST_WARM_UP_SECONDS)
        await self._polling()
        for size in (2000, 200_000):
            await self._cpu(f"New id, submit and poll, {size // 1000} KB", loads.submitting(size), 3)
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
            for kind, title in (("report", "report"), ("list", "list of 1,000"), ("submit", "submit")):
                await self._cpu(f"REST {title}", loads.over_rest(kind, session), 2)
        await self._lists(4)
        await self._cpu(f"List of {NODES:,} nodes", loads.calling(1, "getClusterNodes", loads.has_items(NODES)), 4)
        for title, step in (("gRPC", self._grpc), ("hangs", self._hanging), ("CLI", self._cli), ("Start", self._start)):
            if self._wants(title):
                await step()

    async def _on_twenty_members(self) -> None:
        def has_all_nodes(answer: bytes) -> bool:
            return pb.GetClusterMetricsResponseProto.FromString(answer).cluster_metrics.num_active_nms == NODES

        await self._cpu("Cluster metrics, 20 sub-clusters", loads.calling(16, "getClusterMetrics", has_all_nodes), 4)
        one_queue = loads.calling(16, "getQueueInfo", lambda answer: b"default" in answer, queueName="default")
        await self._cpu("Queue info, 20 sub-clusters", one_queue, 4)
        await self._lists(20)

    async def _polling(self) -> None:
        if busy := await self._cpu("Polling, 64 connections", loads.polling(64, 1), 3):
            paced = await self._compare(loads.paced_polling(median(each.rate for each in busy[0]) / 2))
            theirs, ours = ([each.p99_latency for each in samples] for samples in paced)
            self._add(Row("Polling at half Hadoop's peak: p99", theirs, ours, 1e3, "ms", 2))
        if alone := await self._cpu("Polling, 1 connection", loads.polling(1, 1), None):
            theirs, ours = ([each.median_latency for each in samples] for samples in alone)
            self._add(Row("A lone caller's latency", theirs, ours, 1e6, "µs", 1))
        await self._cpu("Polling, 2,000 connections", loads.polling(2000, 1), 3)
        if await self._cpu("Polling, 2,000 connections, 500 users", loads.polling(2000, 500), 3):
            theirs, ours = ([float(each.memory_bytes())] for each in self._both)
            self._add(Row("Memory under that load", theirs, ours, 1e-6, "MB", 5))

    async def _lists(self, members: int) -> None:
        for size in _LIST_SIZES:
            await self._cpu(f"List of {size:,} applications, {members} sub-clusters", loads.application_lists(size), 4)
        if members == 4 and self._wants("during lists"):
            load = loads.polling_during_lists(_LIST_SIZES[-1])
            results = [[await measuring.sample(each, load, 2 * self._seconds) for _ in range(3)] for each in self._both]
            theirs, ours = ([each.p99_latency for each in samples] for samples in results)
            verdict = "under 50 ms: " + ("met" if median(ours) < 0.05 else "**missed**")
            self._add(Row("Polling during lists of 100,000: p99", theirs, ours, 1e3, "ms", None, verdict))

    async def _applications_on(self, numbers: slice) -> list[str]:
        found = []
        for member in self._rms.members[numbers]:
            with Driver(member.address) as direct:
                found += list(await direct.applications(application_states=[pb.RUNNING]))
        return found

    async def _grpc(self) -> None:
        load = loads.polling(64, 1, over_grpc=True, only=await self._applications_on(slice(1)))
        with reserved(Address("127.0.0.1", 0), "gRPC") as address:
            command = [
                *contenders.PINNED,
                sys.executable,
                "-m",
                "bench.pass_through",
                str(address),
                self._rms.members[0].address,
            ]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as bare:
                try:
                    await asyncio.to_thread(next, iter(bare.stdout or ()))
                    results = await self._compare(
                        load, [Contender("bare", lambda: bare.pid, "", grpc=str(address)), self._ours]
                    )
                finally:
                    bare.kill()
        self._add(cpu_row("gRPC polling; the peer is a bare pass-through", results, 0.8, is_against_hadoop=False))

    async def _hanging(self) -> None:
        """Healthy and hanging runs take turns, with 200 callers stuck on the hung member."""
        stuck_ids = (await self._applications_on(slice(1)))[:200]
        work = {
            "Polling": loads.polling(64, 1, only=await self._applications_on(slice(1, None))),
            "Submitting": loads.submitting(2000),
        }
        costs: dict[tuple[str, bool], list[float]] = {}
        with Driver(self._ours.rpc, "stuck") as stuck:
            for is_frozen in (False, True) * self._runs:
                self._rms.freeze_first(is_frozen)
                waiting = asyncio.gather(*map(stuck.report, stuck_ids))
                await asyncio.sleep(3 if is_frozen else 0.5)  # It must leave placement within that time.
                for name, load in work.items():
                    costs.setdefault((name, is_frozen), []).append(
                        1 / (await measuring.sample(self._ours, load, self._seconds)).rate
                    )
                self._rms.freeze_first(False)
                await waiting
        for name in work:
            title = f"{name} while a sub-cluster hangs; the peer is ours when healthy"
            self._add(Row(title, costs[name, False], costs[name, True], 1e6, "µs a call", 0.9, is_against_hadoop=False))

    async def _cli(self) -> None:
        environment = os.environ | {
            "YARN_ROUTER_ADDRESS": self._ours.grpc,
            "YARN_ROUTER_STATE_DIR": str(self._ours.directory),
        }

        def timed(*arguments: str) -> float:
            started = time.perf_counter()
            subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
            return time.perf_counter() - started

        for command, imports in (
            ("--help", "cyclopts"),
            ("subcluster list", "cyclopts, grpc, google.protobuf.descriptor_pb2"),
        ):
            pairs = [
                (timed("-c", f"import {imports}"), timed("-m", "router", *command.split()))
                for _ in range(2 * self._runs)
            ]
            bare, ours = zip(*pairs, strict=True)
            verdict = "within 0.2 s: " + ("met" if median(ours) - median(bare) <= 0.2 else "**missed**")
            title = f"CLI `{command}`; the peer is Python and its imports"
            self._add(Row(title, bare, ours, 1e3, "ms", None, verdict, is_against_hadoop=False))

    async def _start(self) -> None:
        async def restart(contender: Contender, flags: Sequence[str] = ()) -> float:
            await asyncio.to_thread(contender.stop)
            started, starting = time.perf_counter(), asyncio.create_task(asyncio.to_thread(contender.start, flags))
            while True:
                with suppress(Unavailable, HadoopError), Driver(contender.rpc) as driver:
                    await driver.report(contender.applications[0])
                    elapsed = time.perf_counter() - started
                    await starting
                    return elapsed
                await asyncio.sleep(0.01)

        theirs, ours = zip(*[[await restart(each) for each in self._both] for _ in range(3)], strict=True)
        self._add(Row("Start, to the first answer", theirs, ours, 1e3, "ms", 3))
        await restart(self._hadoop, contenders.SMALL_HEAP)
        for contender in self._both:
            await loads.polling(64, 1)(contender, 20)
        small, same = ([each.memory_bytes()] for each in self._both)
        self._add(Row("Memory at 64 connections, with Hadoop's heap at 256 MB", small, same, 1e-6, "MB", None))
