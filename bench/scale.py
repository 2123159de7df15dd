"""One router on a large federation under a memory cap, and how long polls take while it does its largest work."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random
from typing import NamedTuple

import aiohttp
import uvloop

from bench.canned import canned_members
from bench.contenders import PINNED, Contender
from bench.loads import check
from bench.stocked import APPLICATIONS_EACH, USERS_EACH, StockedRM, is_running, owner_of, stocked_id
from localrouter.child_process import RouterProcess, peak_memory_bytes
from localrouter.driver import Driver
from localstores import SERVERS
from router.core.calls import Caller, Outcome
from router.core.web_answers import REST_PREFIX
from router.runtime.open_store import store_for
from router.upstream.transports import connect
from yarnproto import ids, pb

_MEMORY_CAP = ("prlimit", f"--data={10**9}")
_POLLS_PER_SECOND = 250
_RULES_EACH = 25
_CALL_SECONDS = 120
# Of 300,000 applications. Hadoop's clients take no answer over 128 MiB.
_FITS_ONE_FRAME = 0.9
# In JSON, more would pass the default `limits.buffered_bytes`.
_FITS_THE_BUDGET = 0.56


class _Figures(NamedTuple):
    seconds: float
    cpu_seconds: float
    p99_ms: float
    longest_ms: float
    peak_mb: float  # so far


def _polls(members: int) -> Iterator[tuple[Caller, bytes]]:
    """Each running application's owner asks for it."""
    running = [(member, n) for member in range(members) for n in range(APPLICATIONS_EACH) if is_running(n)]
    Random(0).shuffle(running)
    requests = (pb.GetApplicationReportRequestProto(application_id=stocked_id(*each)) for each in running)
    callers = (Caller(owner_of(*each, members)) for each in running)
    return cycle([(caller, request.SerializeToString()) for caller, request in zip(callers, requests, strict=True)])


async def _while_polling(
    router: Contender, polls: Iterator[tuple[Caller, bytes]], work: Callable[[], Awaitable[object]]
) -> _Figures:
    """Polls go out by the clock, whatever has been answered, and count from when they were due."""
    endpoint, now = connect(router.rpc), asyncio.get_running_loop().time
    latencies, wrong, sent = list[float](), list[Outcome](), 0

    def done(request: bytes, due: float, outcome: Outcome) -> None:
        latencies.append(now() - due)
        if not isinstance(outcome, bytes) or request not in outcome:
            wrong.append(outcome)

    await asyncio.sleep(1)  # for the last phase's connections to close
    working = asyncio.ensure_future(work())
    await asyncio.sleep(0.1)  # Starting a client holds this process's own loop. It sends nothing so soon.
    started, cpu = now(), router.cpu_seconds()
    while not working.done():
        due, (caller, request) = started + sent / _POLLS_PER_SECOND, next(polls)
        await asyncio.sleep(due - now())
        endpoint.send("getApplicationReport", caller, request, due + _CALL_SECONDS, partial(done, request, due))
        sent += 1
    seconds, cpu = now() - started, router.cpu_seconds() - cpu
    await working
    while len(latencies) < sent:
        await asyncio.sleep(0.01)
    endpoint.disconnect()
    check(not wrong, router, wrong)
    latencies.sort()
    p99, longest = latencies[sent * 99 // 100], latencies[-1]
    return _Figures(seconds, cpu, p99 * 1000, longest * 1000, peak_memory_bytes(router.pid()) / 1e6)


async def _apart(*arguments: object, **variables: str) -> None:
    """A client in a process of its own. It shares a core with the poller, and must not be what delays that."""
    command = ("nice", "-n", "19", sys.executable, "-m", *map(str, arguments))
    process = await asyncio.create_subprocess_exec(
        *command, env=os.environ | variables, stdout=asyncio.subprocess.DEVNULL
    )
    if await process.wait():
        raise RuntimeError(f"this failed: {arguments}")


def _policy(members: int) -> str:
    """With 200 sub-clusters it has the most rules, and nearly the most characters, that a policy may have."""
    random = Random(0)

    def rule(number: int) -> str:
        first, second, third = (f"member-{each}" for each in random.sample(range(members), 3))
        match = (
            f'queue = "root.team-{number % 8}", user = ["user-{number}", "svc-{number}-*"], tags = "project-{number}"'
        )
        targets = f'[["{first}", "{second}"], ["{third}"]]'
        return f'[[rule]]\nname = "team-{number}"\nmatch = {{ {match} }}\ntargets = {targets}\n'

    return "".join(map(rule, range(_RULES_EACH * members)))


async def _until_recorded(url: str, members: int) -> None:
    async with store_for(url) as store:
        await store.open()
        for member in range(members):
            for number in (*range(3), *range(APPLICATIONS_EACH - 3, APPLICATIONS_EACH)):
                while not await store.get_home(ids.application_text(stocked_id(member, number))):
                    await asyncio.sleep(0.2)


async def _measure(members: int, store: str) -> AsyncIterator[tuple[str, _Figures]]:
    with ExitStack() as stack:
        directory, rms = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            stack.enter_context(canned_members(members, StockedRM)),
        )
        url = stack.enter_context(SERVERS[store]()).new_url()
        arguments = [f"--sub-cluster={each.name}={each.address}" for each in rms.members]
        process = RouterProcess(directory, *arguments, settings={"store": url}, command_prefix=(*_MEMORY_CAP, *PINNED))
        stack.enter_context(process)
        router, polls = Contender("yarn-router", lambda: process.pid, process.rpc), _polls(members)
        (policy := directory / "policy.toml").write_text(_policy(members))
        variables = {"YARN_ROUTER_ADDRESS": process.grpc, "YARN_ROUTER_STATE_DIR": str(directory)}
        started, cpu = time.perf_counter(), router.cpu_seconds()
        await _until_recorded(url, members)
        peak_mb = peak_memory_bytes(process.pid) / 1e6
        yield "The first sweep", _Figures(time.perf_counter() - started, router.cpu_seconds() - cpu, 0, 0, peak_mb)
        work: dict[str, Callable[[], Awaitable[object]]] = {
            "Polls alone": partial(asyncio.sleep, USERS_EACH * members / _POLLS_PER_SECOND),
            "The list, RPC": partial(_apart, __name__, process.rpc, members),
            "The list, gRPC": partial(_apart, __name__, f"grpc://{process.grpc}", members),
            "The list, REST": partial(_apart, __name__, f"http://{process.addresses['http']}", members),
            "The policy": partial(_apart, "router", "policy", "apply", policy, "--yes", **variables),
        }
        for name, each in work.items():
            yield name, await _while_polling(router, polls, each)


async def _list_all(address: str, members: int) -> None:
    wanted = members * APPLICATIONS_EACH
    if address.startswith("http:"):
        wanted = round(wanted * _FITS_THE_BUDGET)
        url = f"{address}{REST_PREFIX}/apps?applicationTypes={wanted}&user.name=yarn"
        async with aiohttp.request("GET", url, headers={"Accept-Encoding": "identity"}) as response:
            count = (await response.read()).count(b'"finalStatus"')
    else:
        wanted = round(wanted * _FITS_ONE_FRAME)
        request = pb.GetApplicationsRequestProto(limit=wanted).SerializeToString()
        with Driver(address, "yarn", _CALL_SECONDS) as driver:
            count = len(pb.EncodedList.FromString(await driver.send("getApplications", request)).items)
    if count != wanted:
        raise RuntimeError(f"the list has {count:,} applications")


async def run(sizes: tuple[int, ...], store: str) -> None:
    print("| Sub-clusters | Work | Time | CPU | Polls, p99 | Longest poll | Most memory so far |")
    print("|---|---|---|---|---|---|---|")
    for members in sizes:
        async for name, each in _measure(members, store):
            polls = (f"{ms:.0f} ms" if ms else "" for ms in (each.p99_ms, each.longest_ms))
            cells = (members, name, f"{each.seconds:.1f} s", f"{each.cpu_seconds:.1f} s", *polls)
            print(f"| {' | '.join(map(str, cells))} | {each.peak_mb:.0f} MB |", flush=True)


if __name__ == "__main__":
    uvloop.run(_list_all(sys.argv[1], int(sys.argv[2])))
