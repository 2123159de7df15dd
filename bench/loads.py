"""Load that checks every answer."""

import asyncio
import multiprocessing
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from itertools import cycle
from multiprocessing.connection import Connection
from random import Random
from typing import Any

import aiohttp
import uvloop

from bench.canned import BRIEF
from bench.contenders import Contender
from localrouter.driver import Driver
from router.client import launch
from router.core.calls import Caller, Outcome
from router.core.members.endpoints import Endpoint
from router.core.methods import METHODS
from router.core.web_answers import REST_PREFIX
from router.upstream.transports import connect
from yarnproto import ids, pb

# Runs against a router for some seconds, and gives the latency of each piece of work.
Load = Callable[[Contender, float], Awaitable[list[float]]]

_CALL_SECONDS = 120
_SUBMITTERS = 64
# Compression would cost only Hadoop's Router, which also garbles some answers with it.
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity"}


def check(is_right: object, contender: Contender, answer: object) -> None:
    if not is_right:
        raise RuntimeError(f"{contender.name} gave a wrong answer: {answer!r:.500}")


@cache
def _endpoint(address: str, number: int) -> Endpoint:
    """Connections outlast a run, so that opening them is no part of the next."""
    return connect(address)


async def populate(contender: Contender, count: int) -> None:
    context = launch(["sleep", "3600"])

    async def submit(user: str) -> None:
        with Driver(contender.rpc, user) as driver:
            while len(contender.applications) < count:
                application_id = await driver.submit(context)
                await driver.report(application_id)
                contender.applications.append(application_id)

    await asyncio.gather(*(submit(f"user-{number}") for number in range(_SUBMITTERS)))


@cache
def _report_request(application_id: str) -> bytes:
    return pb.GetApplicationReportRequestProto(application_id=ids.parse_application(application_id)).SerializeToString()


@cache
def _shuffled(applications: tuple[str, ...]) -> cycle[bytes]:
    return cycle(map(_report_request, Random(0).sample(applications, len(applications))))


def polling(connections: int, users: int, *, over_grpc: bool = False, only: Sequence[str] = ()) -> Load:
    """Each connection asks for the next report as soon as it has the last."""

    async def load(contender: Contender, seconds: float) -> list[float]:
        requests, latencies = _shuffled(tuple(only or contender.applications)), list[float]()
        loop, end = asyncio.get_running_loop(), time.perf_counter() + seconds

        def poll(endpoint: Endpoint, caller: Caller, finished: asyncio.Future[Outcome | None]) -> None:
            request, started = next(requests), time.perf_counter()

            def done(outcome: Outcome) -> None:
                now = time.perf_counter()
                latencies.append(now - started)
                if not isinstance(outcome, bytes) or request not in outcome:
                    finished.set_result(outcome)
                elif now < end:
                    poll(endpoint, caller, finished)
                else:
                    finished.set_result(None)

            endpoint.send("getApplicationReport", caller, request, loop.time() + _CALL_SECONDS, done)

        endings = [loop.create_future() for _ in range(connections)]
        for number, finished in enumerate(endings):
            endpoint = _endpoint(f"grpc://{contender.grpc}" if over_grpc else contender.rpc, number)
            poll(endpoint, Caller(f"user-{number % users}"), finished)
        for wrong in await asyncio.gather(*endings):
            check(wrong is None, contender, wrong)
        return latencies

    return load


def paced_polling(per_second: float) -> Load:
    """Open loop: calls go out by the clock, whatever has been answered, and count from when they were due."""

    async def load(contender: Contender, seconds: float) -> list[float]:
        requests, latencies, wrong = _shuffled(tuple(contender.applications)), list[float](), list[Outcome]()
        endpoints, caller = cycle([_endpoint(contender.rpc, number) for number in range(64)]), Caller("user-0")
        loop, started, sent = asyncio.get_running_loop(), time.perf_counter(), 0

        def send(request: bytes, due: float) -> None:
            def done(outcome: Outcome) -> None:
                latencies.append(time.perf_counter() - due)
                if not isinstance(outcome, bytes) or request not in outcome:
                    wrong.append(outcome)

            next(endpoints).send("getApplicationReport", caller, request, loop.time() + _CALL_SECONDS, done)

        while (elapsed := time.perf_counter() - started) < seconds:
            # The loop's timers have whole milliseconds, so each millisecond's calls are due together.
            for number in range(sent, sent := max(int(elapsed * per_second), sent)):
                send(next(requests), min(started + number / per_second + 0.001, time.perf_counter()))
            await asyncio.sleep(0.001)
        while len(latencies) < sent:
            await asyncio.sleep(0.001)
        check(not wrong, contender, wrong)
        return latencies

    return load


def _repeating(workers: int, step: Callable[[Contender, int], Awaitable[None]]) -> Load:
    async def load(contender: Contender, seconds: float) -> list[float]:
        latencies, end = [], time.perf_counter() + seconds

        async def work(number: int) -> None:
            while (started := time.perf_counter()) < end:
                await step(contender, number)
                latencies.append(time.perf_counter() - started)

        await asyncio.gather(*map(work, range(workers)))
        return latencies

    return load


def _driver(contender: Contender, number: int) -> Driver:
    return Driver(_endpoint(contender.rpc, number), f"user-{number}", _CALL_SECONDS)


def submitting(context_bytes: int) -> Load:
    """A new id, the submit and the first poll."""
    context = launch(["true"], name=BRIEF, environment={f"V{n}": "x" * 90 for n in range(context_bytes // 100)})

    async def step(contender: Contender, number: int) -> None:
        driver = _driver(contender, number)
        application_id = await driver.submit(context)
        answer = await driver.send("getApplicationReport", _report_request.__wrapped__(application_id))
        check(_report_request.__wrapped__(application_id) in answer, contender, answer)

    return _repeating(_SUBMITTERS, step)


def calling(workers: int, method: str, is_right: Callable[[bytes], object], **fields: Any) -> Load:
    """Each worker is another user."""
    request = METHODS[method].request_type(**fields).SerializeToString()

    async def step(contender: Contender, number: int) -> None:
        answer = await _driver(contender, number).send(method, request)
        check(is_right(answer), contender, answer)

    return _repeating(workers, step)


def has_items(count: int) -> Callable[[bytes], bool]:
    return lambda answer: len(pb.EncodedList.FromString(answer).items) == count


def application_lists(size: int) -> Load:
    return calling(16 if size <= 100 else 1, "getApplications", has_items(size), application_types=[str(size)])


def _list_for_ever(address: str, size: int, parent: Connection) -> None:
    async def main() -> None:
        while True:
            await application_lists(size)(Contender("the router", lambda: 0, address), 0.001)
            parent.send(None)

    os.nice(19)  # It shares a core with the pollers, and must not be what delays them.
    uvloop.run(main())


def polling_during_lists(size: int) -> Load:
    async def load(contender: Contender, seconds: float) -> list[float]:
        ours, theirs = multiprocessing.Pipe()
        lister = multiprocessing.get_context("spawn").Process(target=_list_for_ever, args=(contender.rpc, size, theirs))
        lister.start()
        theirs.close()
        try:
            await asyncio.to_thread(ours.recv)
            return await paced_polling(500)(contender, seconds)
        finally:
            lister.kill()
            lister.join()

    return load


def over_rest(kind: str, session: aiohttp.ClientSession) -> Load:
    random = Random(0)

    async def step(contender: Contender, number: int) -> None:
        async def fetch(verb: str, path: str, status: int = 200, **options: Any) -> bytes:
            url = f"http://{contender.http}{REST_PREFIX}{path}user.name=user-{number}"
            async with session.request(verb, url, headers=_HEADERS, **options) as response:
                body = await response.read()
            check(response.status == status, contender, body)
            return body

        if kind == "report":
            application_id = random.choice(contender.applications)
            check(application_id.encode() in (body := await fetch("GET", f"/apps/{application_id}?")), contender, body)
        elif kind == "list":
            body = await fetch("GET", "/apps?applicationTypes=1000&")
            check(body.count(b'"finalStatus"') == 1000, contender, body)
        else:
            new = await _driver(contender, number).new_id()  # Hadoop's Router fails on REST's own call for one.
            spec = {"commands": {"command": "x" * 2000}}
            job = {
                "application-id": new,
                "queue": "default",
                "am-container-spec": spec,
                "resource": {"memory": 512, "vCores": 1},
            }
            await fetch("POST", "/apps?", 202, json=job)

    return _repeating(4 if kind == "list" else 32, step)
