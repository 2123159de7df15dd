"""Two router processes, a store server and RMs, under load and faults.

`python -m tests.faults.soak STORE SECONDS [real]` prints what it found. With `real`, the RMs are Hadoop's.
"""

import asyncio
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from random import Random
from statistics import median

import aiohttp
import psutil

from localhadoop import Federation, SubClusterSpec
from localrouter.child_process import RouterProcess, peak_memory_bytes
from localrouter.driver import Driver
from localstores import SERVERS
from router.drills.canaries import canary
from router.runtime import logs
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from router.upstream.transports import connect
from tests.commands import yarn_router
from tests.faults.checker import History, Stay
from tests.faults.clients import Client
from tests.faults.relay import Relay
from tests.faults.strains import BUDGET_BYTES, Strains
from yarnproto.addresses import Address

_KEPT = 1_000_000
_CLIENTS = 6
_HOLD_SECONDS = 10


async def _frozen(pid, seconds):
    family = [psutil.Process(pid), *psutil.Process(pid).children()]
    for number, pause in ((signal.SIGSTOP, seconds), (signal.SIGCONT, 0)):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        await asyncio.sleep(pause)


async def _restarted(stop, start, seconds):
    await asyncio.to_thread(stop)
    await asyncio.sleep(seconds)
    await asyncio.to_thread(start)


async def _real_members(stack, directory):
    """Each member's client addresses and web addresses, and the faults that can befall them."""
    keep = {f"yarn.resourcemanager.{key}max-completed-applications": _KEPT for key in ("", "state-store.")}
    specs = [
        SubClusterSpec(name, ha=name == "east", yarn_site=keep, rm_jvm_flags=("-Xmx1g",)) for name in ("east", "west")
    ]
    hadoop = stack.enter_context(Federation(directory / "hadoop", specs))
    east, west = hadoop.sub_clusters
    faults = {
        "SIGKILL of an RM": partial(_restarted, lambda: east.active_rm().send_signal(signal.SIGKILL), east.start),
        "SIGSTOP of an RM": partial(_frozen, west.rms[0].pid),
    }
    web = {each.name: each.web_addresses for each in hadoop.sub_clusters}
    return {each.name: each.client_addresses for each in hadoop.sub_clusters}, web, faults


async def _simulated_members(stack, directory):
    east, west = [
        await stack.enter_async_context(SimulatedRM(SimulatedCluster(each, keep_finished=_KEPT)))
        for each in ("east", "west")
    ]

    async def outage(seconds):
        east.stop()
        west.freeze()
        await asyncio.sleep(seconds)
        west.thaw()
        await east.start()

    web = {"east": [str(east.web_address)], "west": [str(west.web_address)]}
    return {"east": [str(east.address)], "west": [str(west.address)]}, web, {"outage of the RMs": outage}


class Soak:
    def __init__(self, seconds):
        self.history, self.faults, self.samples = History(), Counter(), []
        self._random = Random(0)
        self._seconds = seconds

    async def run(self, store_name, has_real_rms):
        async with AsyncExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            members, web, faults = await (_real_members if has_real_rms else _simulated_members)(stack, directory)
            store = stack.enter_context(SERVERS[store_name]())
            relays = {
                each: Relay(each) for each in (store.address, *(each for many in members.values() for each in many))
            }
            relayed = {address: await relay.start(stack) for address, relay in relays.items()}
            arguments = [f"--sub-cluster={name}={','.join(map(relayed.get, many))}" for name, many in members.items()]
            settings = {
                "store": store.new_url().replace(store.address, relayed[store.address]),
                "hold_seconds": _HOLD_SECONDS,
            }
            settings["limits__buffered_bytes"] = BUDGET_BYTES
            # One is never killed, so that a leak would show in it.
            steady, victim = routers = [RouterProcess(directory / each, *arguments, settings=settings) for each in "ab"]
            for router in routers:
                stack.callback(router.kill)
                await asyncio.to_thread(router.start)
            for name, addresses in web.items():  # A router cannot learn them through a relay.
                variables = {"YARN_ROUTER_ADDRESS": steady.grpc, "YARN_ROUTER_STATE_DIR": str(steady.directory)}
                update = ("subcluster", "update", name, "--web", ",".join(addresses), "--force")
                await asyncio.to_thread(yarn_router, *update, env=variables)

            async def cut(seconds):
                for relay in relays.values():
                    relay.cut()

            faults |= {
                "SIGKILL of a router": partial(_restarted, victim.kill, victim.start),
                "SIGSTOP of a router": lambda seconds: _frozen(self._random.choice(routers).pid, seconds),
                "SIGKILL of the store": partial(_restarted, store.stop, store.start),
                "SIGSTOP of the store": lambda seconds: _frozen(store.pid, seconds),
                "cut connections": cut,
            }
            endpoints = [connect(router.rpc) for router in routers]
            self.strains = Strains(steady, {name: list(map(relays.get, many)) for name, many in members.items()})
            await self.strains.lengthen_the_list()
            self._end = time.time() + self._seconds
            load = (self._load(endpoints, f"user-{number}") for number in range(_CLIENTS))
            inflicting = asyncio.create_task(self._inflict(faults))
            await asyncio.gather(inflicting, self._watch(steady, inflicting), *load)
            self.peak_mb = peak_memory_bytes(steady.pid) / 1e6
            await self._audit(endpoints, members)
            self.tracebacks = sum(router.log_file.read_text().count("Traceback") for router in routers)
        return self

    def _client(self, endpoints, user):
        return Client(self.history, endpoints, user, time.time, self._random, tries=30)

    async def _load(self, endpoints, user):
        first, second = self._client(endpoints, user), self._client(endpoints[::-1], user)
        job = canary("soak", "default", 3600)
        job.unmanaged_am = True
        while time.time() < self._end:
            if application_id := await first.new_id():
                self.history.owners[application_id] = user
                await asyncio.gather(first.submit(application_id, job), second.submit(application_id, job))
                for _ in range(5):
                    await self._random.choice((first, second)).poll(application_id)
                    await asyncio.sleep(0.2)
                await first.kill(application_id)

    async def _inflict(self, faults):
        while time.time() < self._end:
            self.faults += await self.strains.apply(self._random, min(8, self._seconds / 10))
            for name in self._random.sample(list(faults), len(faults)):
                await asyncio.sleep(self._random.uniform(0, min(12, self._seconds / 20)))
                await faults[name](self._random.uniform(0, min(8, self._seconds / 10)))
                self.faults[name] += 1

    async def _watch(self, router, inflicting):
        process = psutil.Process(router.pid)
        async with aiohttp.ClientSession() as session:
            while not inflicting.done():
                async with session.get(f"http://{router.addresses['http']}/metrics") as response:
                    tasks = float(re.search(r"^yarn_router_tasks (\S+)", await response.text(), re.MULTILINE)[1])
                if not self.strains.is_listing:
                    self.samples.append(
                        {"MB": process.memory_info().rss / 1e6, "files": process.num_fds(), "tasks": tasks}
                    )
                await asyncio.sleep(1)

    async def _audit(self, endpoints, members):
        async def find_through(endpoint):
            for application_id, user in self.history.owners.items():
                await self._client([endpoint], user).poll(application_id, must_succeed=True)
            endpoint.disconnect()

        await asyncio.gather(*map(find_through, endpoints))
        for name, addresses in members.items():
            for address in addresses:
                with suppress(OSError), Driver(address) as direct:
                    (await asyncio.open_connection(*Address.parse(address)))[1].close()  # A standby does not listen.
                    for application_id, report in (await direct.applications()).items():
                        stay = Stay(name, report.user, report.startTime / 1000, ran=True)
                        self.history.stays[application_id].append(stay)

    @property
    def resting_mb(self):
        return median(each["MB"] for each in self.samples)

    def violations(self):
        is_over = self.peak_mb > self.resting_mb + BUDGET_BYTES / 1e6
        memory = [f"memory went from {self.resting_mb:.0f} MB to {self.peak_mb:.0f} MB"] * is_over
        return self.history.violations() + self.strains.failures + memory

    def quarters(self):
        """The steady router's median use of each resource, in each quarter of the time."""
        size = len(self.samples) // 4
        parts = [self.samples[number * size :][:size] for number in range(4)]
        return {name: [round(median(each[name] for each in part), 1) for part in parts] for name in self.samples[0]}


if __name__ == "__main__":
    logs.configure("error", "text")
    soak = asyncio.run(Soak(float(sys.argv[2])).run(sys.argv[1], sys.argv[3:] == ["real"]))
    exchanges, violations = sum(map(len, soak.history.exchanges.values())), soak.violations()
    print(
        f"{sys.argv[1]}: {len(soak.history.owners):,} applications, {exchanges:,} calls, {soak.faults.total()} faults"
    )
    print(
        dict(soak.faults),
        f"{soak.tracebacks} tracebacks",
        soak.quarters(),
        f"{soak.resting_mb:.0f} MB at rest, {soak.peak_mb:.0f} MB at most",
        f"under strain: {dict(soak.strains.served)}",
        *violations,
        f"{len(violations)} violations",
        sep="\n",
    )
    sys.exit(bool(violations))
