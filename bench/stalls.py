"""The longest that each kind of input holds the event loop of a real router process, and what that does to polls."""

import asyncio
import io
import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from itertools import count, cycle
from multiprocessing.connection import Connection
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.message import Message

from bench import largest_inputs
from bench.canned import CannedCluster, canned_members
from bench.largest_inputs import BODY_BYTES, ENTRIES, FRAME_BYTES, SUBMISSION_BYTES
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import YarnClient
from router.core.calls import Caller, Unavailable
from router.core.web_answers import REST_PREFIX
from router.sandbox.resource_manager import SimulatedRM
from router.sandbox.scheduler import Scheduler
from router.sandbox.web_pages import web_application
from router.security import admin_token
from router.upstream.transports import connect
from yarnproto import ids, pb
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2 as api
from yarnproto.pb import rm_admin_pb2 as hadoop
from yarnproto.rpc import framing

_POLLS_PER_SECOND = 500
_POLLERS = 50

_Cases = AsyncIterator[tuple[str, Callable[[], Awaitable[object]]]]


def _taking_any_submit(rm: SimulatedRM) -> web.Application:
    @web.middleware
    async def take(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method != "POST":
            return await handler(request)
        await request.content.read()
        return web.Response(status=202)

    application = web_application(rm)
    application.middlewares.append(take)
    return application


def _many_queues(queues: int, number: int, members: int) -> SimulatedRM:
    """Half of its queues are on no other sub-cluster."""
    cluster = CannedCluster(number, members)
    names = ["default", *(f"team{each}" + f"-{number}" * (each % 2) for each in range(queues - 1))]
    cluster.scheduler = Scheduler(cluster.nodes * 8192, dict.fromkeys(names, 1 / len(names)), time.time, 0)
    return SimulatedRM(cluster, _taking_any_submit)


def _poll(address: str, application_id: str, parent: Connection) -> None:
    """In a process of its own. Polls go out by the clock. Whenever it is asked, it gives the latest latencies."""
    request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(application_id))
    latencies: list[float] = []

    def report() -> None:
        parent.recv()
        parent.send(sorted(latencies))
        latencies.clear()

    async def keep_polling() -> None:
        endpoint, loop, encoded = connect(address), asyncio.get_running_loop(), request.SerializeToString()
        loop.add_reader(parent.fileno(), report)

        def done(sent: float, _: object) -> None:
            latencies.append(time.perf_counter() - sent)

        callers = cycle([Caller(f"poller-{number}") for number in range(_POLLERS)])
        for due in count(loop.time(), 1 / _POLLS_PER_SECOND):
            await asyncio.sleep(due - loop.time())
            endpoint.send("getApplicationReport", next(callers), encoded, due + 60, partial(done, time.perf_counter()))

    uvloop.run(keep_polling())


def _header(call_id: int) -> pb.RpcRequestHeaderProto:
    final = pb.RpcRequestHeaderProto.RPC_FINAL_PACKET
    return pb.RpcRequestHeaderProto(rpcKind=pb.RPC_PROTOCOL_BUFFER, rpcOp=final, callId=call_id, clientId=b"")


def _call_frame(protocol: str, method: str, request: bytes, header: Message | None = None) -> bytes:
    named = pb.RequestHeaderProto(methodName=method, declaringClassProtocolName=protocol, clientProtocolVersion=1)
    return framing.frame((header or _header(0)).SerializeToString(), named.SerializeToString(), request)


class _Senders:
    def __init__(self, router: RouterProcess, members: list[str], driver: Driver, http: aiohttp.ClientSession) -> None:
        self._router, self._members, self._driver, self._http = router, members, driver, http
        self._token = admin_token.read(router.directory / admin_token.FILE_NAME)

    async def _grpc(self, method: str, request: Message, response_type: type[Message] = api.Nothing) -> None:
        with YarnClient(self._router.grpc, "olga", 0, self._token) as client:
            await asyncio.to_thread(client.call, method, request, response_type)

    async def _web(self, path: str, body: str = "", **headers: str) -> str:
        url = f"http://{self._router.addresses['http']}{path}{'&' if '?' in path else '?'}user.name=olga"
        data = aiohttp.BytesIOPayload(io.BytesIO(body.encode())) if body else None
        async with self._http.request("POST" if body else "GET", url, data=data, headers=headers) as response:
            await response.read()
            return f"status {response.status}"

    async def _frames(self, frames: bytes, port: str = "rpc") -> str:
        """Waits for the first answer."""
        reader, writer = await asyncio.open_connection(*Address.parse(self._router.addresses[port]))
        who = pb.IpcConnectionContextProto(userInfo=pb.UserInformationProto(effectiveUser="olga"))
        context = framing.frame(_header(framing.CONTEXT_CALL_ID).SerializeToString(), who.SerializeToString())
        writer.write(framing.MAGIC + bytes([framing.VERSION, 0, framing.AUTH_NONE]) + context + frames)
        try:
            answer = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        finally:
            writer.transport.abort()
        return pb.RpcResponseHeaderProto.FromString(framing.take_delimited(answer, 0)[0]).errorMsg

    async def _routeradmin(self, method: str, request: Message) -> str:
        return await self._frames(_call_frame(framing.ADMIN_PROTOCOL, method, request.SerializeToString()), "admin_rpc")

    async def _apply(self, text: str) -> None:
        await self._grpc("applyPolicy", api.PolicyChange(text=text))

    async def policies(self) -> _Cases:
        texts = largest_inputs.policies(self._members)
        for name, text in texts.items():
            yield f"Policy: {name}", partial(self._apply, text)
        weights = ",".join(f"{each}:1" for each in self._members[:4])
        queues = [hadoop.FederationQueueWeightProto(queue=f"q{n}", routerWeight=weights) for n in range(5000)]
        batch = hadoop.BatchSaveFederationQueuePoliciesRequestProto(federationQueueWeights=queues)
        yield "Policy: none", partial(self._apply, "")
        yield "Routeradmin: save 5,000 policies", partial(self._routeradmin, "batchSaveFederationQueuePolicies", batch)
        yield "Routeradmin: list them", partial(self._routeradmin, "listFederationQueuePolicies", api.Nothing())
        first = next(iter(texts.values()))
        yield "Policy: back to the first", partial(self._apply, first)
        yield "Policy: show", partial(self._grpc, "getPolicy", api.PolicyQuery())
        yield "Policy: history", partial(self._grpc, "listPolicies", api.Nothing())
        yield "Policy: replay", partial(self._grpc, "replayPolicy", api.ReplayQuery(policy_text=first))

    async def administration(self) -> _Cases:
        async def at_once(method: str, requests: Iterator[Message]) -> None:
            await asyncio.gather(*(self._grpc(method, request) for request in requests))

        cordon = api.IntentChange(id=self._members[0], intent="cordoned", dry_run=True)
        yield "Admin: the impact of a cordon", partial(self._grpc, "setIntent", cordon)
        yield "Admin: `subcluster list`", partial(self._grpc, "listSubClusters", api.MembersQuery())
        yield "Admin: `doctor`", partial(self._grpc, "diagnose", api.Nothing())
        beats = (api.Heartbeat(id=each, capability="c" * 6000) for each in self._members)
        yield "Admin: a heartbeat from each sub-cluster", partial(at_once, "subClusterHeartbeat", beats)
        labelled = api.SubCluster(id=self._members[0], labels={f"l{number}": "" for number in range(300_000)})
        yield "Admin: 300,000 labels", partial(self._grpc, "updateSubCluster", api.MemberChange(sub_cluster=labelled))
        yield "Admin: an id of 4 MB", partial(self._grpc, "getSubCluster", api.MemberQuery(id="m" * SUBMISSION_BYTES))
        for method in ("getClusterMetrics", "getResourceTypeInfo"):
            await self._driver.call(method)
        for page in ("/metrics", "/console/api/status", "/console/api/queues", "/console/api/getPolicy"):
            yield f"Admin: `{page}`", partial(self._web, page, Authorization=f"Bearer {self._token}")

    async def submissions(self) -> _Cases:
        async def burst(size: int) -> None:
            await asyncio.gather(*(self._driver.submit() for _ in range(size)))

        yield "Submit: the first for a while", partial(burst, 1)
        yield "Submit: 1,000 at once", partial(burst, 1000)
        for name, job in largest_inputs.submissions():
            job.application_id.CopyFrom(ids.parse_application(await self._driver.new_id()))
            request = pb.SubmitApplicationRequestProto(application_submission_context=job).SerializePartialToString()
            yield f"Submit: {name}", partial(self._driver.send, "submitApplication", request)

    async def calls(self) -> _Cases:
        call = partial(_call_frame, framing.CLIENT_PROTOCOL)
        for name, size in (("16 MB", FRAME_BYTES), ("4 MB", SUBMISSION_BYTES), (f"{ENTRIES:,}", 2 * ENTRIES)):
            filters = largest_inputs.dense_filters(size)
            yield f"RPC: {name} of a list's filters", partial(self._frames, call("getApplications", filters))
        unknown = b"\x78\x00" * (FRAME_BYTES // 2)
        yield "RPC: 16 MB of unknown fields", partial(self._frames, call("getNewApplication", unknown))
        filled = pb.GetApplicationsRequestProto.FromString(largest_inputs.dense_filters(FRAME_BYTES))
        yield "gRPC: 16 MB of a list's filters", partial(self._grpc, "getApplications", filled)
        header = _header(0)
        header.callerContext.context = "c" * FRAME_BYTES
        yield "RPC: a header of 16 MB", partial(self._frames, call("getClusterMetrics", b"", header))
        pings = framing.frame(_header(framing.PING_CALL_ID).SerializeToString()) * 500_000
        yield "RPC: 500,000 pings in one write", partial(self._frames, pings + call("none", b""))
        yield "RPC: 50,000 calls in one write", partial(self._frames, call("getApplicationReport", b"\xff") * 50_000)

    async def pages(self) -> _Cases:
        for name, kind, body in largest_inputs.rest_submissions():
            named = body.replace("ID", await self._driver.new_id(), 1)
            yield f"REST: {name}", partial(self._web, f"{REST_PREFIX}/apps", named, **{"Content-Type": kind})
        objects, kind = '{"x":[' + "{}," * (BODY_BYTES // 3) + "0]}", "application/json"
        yield "Console: 8 MB of JSON", partial(self._web, "/console/api/setIntent", objects, **{"Content-Type": kind})
        yield "Console: a search of 8 KB", partial(self._web, "/console/api/applications?search=" + "a+" * 4000)
        yield "REST: a query of 8 KB", partial(self._web, f"{REST_PREFIX}/info?" + "a=&" * 2600)
        yield (
            "HTTP: 100 headers of 64 KB",
            partial(self._web, "/metrics", **{f"H{n}": "h" * 65_000 for n in range(100)}),
        )
        yield "HTTP: 64 KB of cookies", partial(self._web, f"{REST_PREFIX}/info", Cookie='a="\\;' * 13_000)


async def _outcome(send: Callable[[], Awaitable[object]]) -> str:
    try:
        result = await send()
    except (HadoopError, Unavailable, OSError, EOFError, aiohttp.ClientError) as error:
        result = str(error)
    return result[:70] if result and isinstance(result, str) else "done"


async def run(members: int, queues: int, only: str) -> None:
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        rms = stack.enter_context(canned_members(members, partial(_many_queues, queues))).members
        holds = directory / "holds"
        router = RouterProcess(
            directory,
            *(f"--sub-cluster={each.name}={each.address}" for each in rms),
            settings={"administrators": "olga"},
            command_prefix=(sys.executable, "-m", "bench.loop_watcher", str(holds)),
        )
        stack.enter_context(router)
        driver = stack.enter_context(Driver(router.rpc))
        ours, theirs = multiprocessing.Pipe()
        arguments = router.rpc, (polled := await driver.submit()), theirs
        poller = multiprocessing.get_context("spawn").Process(target=_poll, args=arguments)
        poller.start()
        stack.callback(poller.kill)
        http = await stack.enter_async_context(aiohttp.ClientSession())
        senders = _Senders(router, [each.name for each in rms], driver, http)

        async def measure(name: str, send: Callable[[], Awaitable[object]]) -> None:
            ours.send(None)
            ours.recv()
            holds.write_text("")
            started, outcome = time.perf_counter(), await _outcome(send)
            seconds = time.perf_counter() - started
            await asyncio.sleep(0.5)  # for what the router does after its answer
            await driver.report(polled)
            ours.send(None)
            latencies, longest = ours.recv(), max(map(float, holds.read_text().split()), default=0)
            p99 = latencies[len(latencies) * 99 // 100]
            print(
                f"| {name} | {longest * 1000:.0f} ms | {p99 * 1000:.0f} ms | {seconds:.1f} s | {outcome} |", flush=True
            )

        await asyncio.sleep(5)
        print("| Input | Longest hold | Polls, p99 | Time | Outcome |\n|---|---|---|---|---|")
        await measure("None", partial(asyncio.sleep, 5))
        for cases in (senders.policies, senders.submissions, senders.administration, senders.calls, senders.pages):
            async for name, send in cases():
                if re.search(only, name):
                    await measure(name, send)
