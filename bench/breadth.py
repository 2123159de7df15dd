"""Times every RPC method, REST read, console read and CLI command at a usual size and at ten times that."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median

import aiohttp

from localhadoop import Federation, SubClusterSpec
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.core.methods import METHODS
from router.core.web_answers import REST_PREFIX
from router.drills.canaries import canary
from router.frontends.rest.methods import REST_METHODS
from router.security import admin_token
from yarnproto import ids
from yarnproto.errors import HadoopError

_RUNS = 3
_CONSOLE = ("status", "queues", "nodes", "placements", "applications", "getPolicy", "listPolicies", "listDrills")
_COMMANDS = (
    *("app list --all", "app status {app}", "app why {app}", "subcluster list", "subcluster show east", "doctor"),
    *("policy show", "policy history", "policy explain", "policy replay {policy}", "policy apply {policy} --dry-run"),
    *("subcluster drain east --dry-run", "drill list", "store export"),
)


async def _seconds(work: Callable[[], Awaitable[object]]) -> float:
    durations = []
    for _ in range(_RUNS):
        started = time.perf_counter()
        with suppress(HadoopError):  # A method that is given no arguments is timed as far as its refusal.
            await work()
        durations.append(time.perf_counter() - started)
    return median(durations)


async def _measure(scale: int, directory: Path) -> dict[str, float]:
    """At scale 1: 200 applications, 10 queues and 20 rules."""
    queues = ["default", *(f"q{number}" for number in range(10 * scale - 1))]
    scheduler: dict[str, str | float] = {f"yarn.scheduler.capacity.root.{each}.capacity": "1w" for each in queues}
    scheduler |= {
        "yarn.scheduler.capacity.root.queues": ",".join(queues),
        "yarn.scheduler.capacity.maximum-applications": 10**6,
    }
    specs = [SubClusterSpec(name, capacity_scheduler=scheduler, rm_jvm_flags=("-Xmx1g",)) for name in ("east", "west")]
    policy = directory / "policy.toml"
    async with AsyncExitStack() as stack:
        hadoop = stack.enter_context(Federation(directory / "hadoop", specs))
        router = stack.enter_context(RouterProcess(directory, *hadoop.router_arguments, settings={"audit_log": "off"}))
        driver, job = stack.enter_context(Driver(router.rpc)), canary("breadth", "default", 3600)
        job.unmanaged_am = True
        submitted = [await driver.submit(job) for _ in range(200 * scale)]
        policy.write_text("".join(f"[[rule]]\nmatch.user = 'u{number}'\n" for number in range(20 * scale)))
        variables = os.environ | {"YARN_ROUTER_ADDRESS": router.grpc, "YARN_ROUTER_STATE_DIR": str(directory)}
        token = admin_token.read(directory / admin_token.FILE_NAME)
        session = await stack.enter_async_context(aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}))
        names = {
            "app": submitted[0],
            "attempt": f"appattempt{submitted[0][11:]}_000001",
            "id": "none",
            "type": "LIFETIME",
        }
        names |= {"queue": "default", "node": "none:1", "policy": str(policy)}

        async def command(line: str) -> None:
            run = partial(subprocess.run, [sys.executable, "-m", "router", *line.format_map(names).split()])
            await asyncio.to_thread(run, env=variables, capture_output=True, stdin=subprocess.DEVNULL)

        async def get(path: str) -> None:
            async with session.get(f"http://{router.addresses['http']}{path.format_map(names)}") as response:
                await response.read()

        await command("policy apply {policy}")
        known = {
            "application_id": ids.parse_application(submitted[-1]),
            "queueName": "root",
            "includeChildQueues": True,
        }
        work: dict[str, Callable[[], Awaitable[object]]] = {}
        for name, method in METHODS.items():
            fields = {
                key: value for key, value in known.items() if key in method.request_type.DESCRIPTOR.fields_by_name
            }
            work[name] = partial(driver.send, name, method.request_type(**fields).SerializePartialToString())
        work["submitApplication"] = partial(driver.submit, job)
        work |= {
            row.name: partial(get, REST_PREFIX + row.name[4:]) for row in REST_METHODS if row.name.startswith("GET")
        }
        work |= {f"console {name}": partial(get, f"/console/api/{name}") for name in _CONSOLE}
        work |= {f"CLI {line}": partial(command, line) for line in _COMMANDS}
        return {name: await _seconds(each) for name, each in work.items()}


async def run() -> None:
    results = []
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            results.append(await _measure(scale, Path(directory)))
    usual, large = results
    print(f"| {len(usual)} kinds of work | Usual size | Ten times | Growth |\n|---|---|---|---|")
    for name in sorted(usual, key=lambda name: usual[name] / large[name]):
        print(
            f"| {name} | {usual[name] * 1000:.1f} ms | {large[name] * 1000:.1f} ms | {large[name] / usual[name]:.1f}x |"
        )
