"""Simulated RMs with canned replies, in a child process: cheap enough not to be what is measured."""

import asyncio
import gc
import multiprocessing
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import Any

import uvloop
from aiohttp import web

from router.client import launch
from router.core.calls import Answer, Caller
from router.core.web_answers import REST_PREFIX
from router.frontends.rest.formats import Format, Tree, format_for
from router.frontends.rest.shapes import application_info, new_application_info
from router.sandbox import reports
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from router.sandbox.scheduler import SimulatedApplication
from router.sandbox.web_pages import web_application
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError
from yarnproto.rpc.framing import delimited

# A job of this name has ended by its first poll. Any other runs for ever.
BRIEF = "brief"
NODES = 50_000

_QUEUES = {"default": 0.2, "batch": 0.2} | {f"team-{number}": 0.075 for number in range(8)}
_SOME_ID = "application_1700000040000_0000"


def spark_report(state: pb.YarnApplicationStateProto.ValueType) -> pb.ApplicationReportProto:
    """As large as a real RM's report of a Spark job."""
    context = launch(["sleep", "3600"], name="nightly-aggregation", application_type="SPARK", tags=["team-a"])
    context.application_id.CopyFrom(ids.parse_application(_SOME_ID))
    application = SimulatedApplication(context, "user-0", "root.default", 2048, 1, 1_700_000_040_000, state)
    report = reports.application_report(application, "member", application.start_ms)
    report.diagnostics = ""
    report.trackingUrl = f"http://rm.simulated:8088/proxy/{_SOME_ID}/"
    report.originalTrackingUrl = "http://node-0.simulated:41234"
    usage = report.app_resource_Usage
    for seconds in (usage.application_resource_usage_map, usage.application_preempted_resource_usage_map):
        seconds.add(key="memory-mb", value=1_000_000)
        seconds.add(key="vcores", value=1000)
    return report


@cache
def _report_without_id(state: pb.YarnApplicationStateProto.ValueType) -> bytes:
    report = spark_report(state)
    report.ClearField("applicationId")
    return report.SerializeToString()


@cache
def _web_item(form: Format) -> bytes:
    """About as large as a real RM's, too."""
    made = new_application_info(pb.GetNewApplicationResponseProto(maximumCapability=reports.resource(2048, 1)))
    usage: Tree = dict.fromkeys(
        ("used", "reserved", "pending", "amUsed", "amLimit"), made["maximum-resource-capability"]
    )
    info = application_info(spark_report(pb.RUNNING)) | {"resourceInfo": {"resourceUsagesByPartition": [usage]}}
    return form.dump_item(info, "app")


def first_field(content: bytes) -> bytes:
    return b"\x0a" + delimited(content)


class CannedCluster(SimulatedCluster):
    """It remembers which ids it was sent, so a call that is routed to the wrong member fails.

    A list with the application type N has N applications over all members.
    """

    def __init__(self, number: int, members: int) -> None:
        super().__init__(f"member-{number}", nodes=NODES // members, queues=_QUEUES)
        self.timestamp += number  # so that their own ids differ
        self._members = members
        # By the first field of a report, which is its id: the rest of it.
        self._submitted: dict[bytes, bytes] = {}
        self._running: list[bytes] = []
        self._constant: dict[tuple[str, bytes], Answer] = {}

    def answer(self, method: str, caller: Caller, request: bytes) -> Answer:
        if method == "getApplicationReport":
            if rest := self._submitted.get(request):  # The request is its one field, the id.
                return first_field(request + rest)
            return HadoopError(errors.APPLICATION_NOT_FOUND, f"not on simulated sub-cluster {self.name}")
        if method == "submitApplication":
            context = pb.SubmitApplicationRequestProto.FromString(request).application_submission_context
            self.take(context.application_id, context.application_name == BRIEF)
            return b""
        if method == "getNewApplication":
            return super().answer(method, caller, request)
        if (
            method == "getApplications"
            and pb.RUNNING in pb.GetApplicationsRequestProto.FromString(request).application_states
        ):
            return b"".join(self._running)
        if (method, request) not in self._constant:
            self._constant[method, request] = self._first_answer(method, caller, request)
        return self._constant[method, request]

    def take(self, proto_id: pb.ApplicationIdProto, is_brief: bool) -> None:
        field = first_field(proto_id.SerializeToString())
        self._submitted[field] = _report_without_id(pb.FINISHED if is_brief else pb.RUNNING)
        # Only our router sweeps, and it would not meet the other's applications on RMs of its own.
        if not is_brief and proto_id.cluster_timestamp % 60_000 == 0:
            self._running.append(first_field(field + self._submitted[field]))

    def has(self, application_id: str) -> bool:
        return first_field(ids.parse_application(application_id).SerializeToString()) in self._submitted

    def listed_ids(self, total: int) -> Iterator[pb.ApplicationIdProto]:
        return (
            pb.ApplicationIdProto(cluster_timestamp=self.timestamp - 10**6, id=n) for n in range(total // self._members)
        )

    def _first_answer(self, method: str, caller: Caller, request: bytes) -> Answer:
        if method == "getApplications" and (
            types := pb.GetApplicationsRequestProto.FromString(request).application_types
        ):
            rest = _report_without_id(pb.RUNNING)
            return b"".join(
                first_field(first_field(each.SerializeToString()) + rest) for each in self.listed_ids(int(types[0]))
            )
        return super().answer(method, caller, request)


def canned_pages(rm: SimulatedRM, cluster: CannedCluster) -> web.Application:
    @cache
    def listing(total: int, form: Format) -> bytes:
        items = [
            _web_item(form).replace(_SOME_ID.encode(), ids.application_text(each).encode())
            for each in cluster.listed_ids(total)
        ]
        return b"".join(form.enclosed(items, "apps", "app"))

    @web.middleware
    async def canned(request: web.Request, handler: Any) -> Any:
        form, path = format_for("xml" in request.headers.get("Accept", "")), request.path.removeprefix(REST_PREFIX)
        if request.method == "POST":
            found = re.findall(r"application_\d+_\d+", await request.text())
            cluster.take(ids.parse_application(found[0]), is_brief=True)
            return web.Response(status=202)
        if path == "/apps":
            body = listing(int(request.query["applicationTypes"]), form)
        elif path.startswith("/apps/") and cluster.has(path[6:]):
            item = _web_item(form).replace(_SOME_ID.encode(), path[6:].encode())
            body = item if "xml" in form.content_type else b'{"app":%b}' % item
        else:
            return await handler(request)
        return web.Response(body=body, content_type=form.content_type)

    application = web_application(rm)
    application.middlewares.append(canned)
    return application


@dataclass(frozen=True)
class CannedMember:
    name: str
    address: str
    web_address: str


@dataclass(frozen=True)
class CannedMembers:
    members: Sequence[CannedMember]
    control: Connection

    def freeze_first(self, is_frozen: bool) -> None:
        self.control.send(is_frozen)


def _canned_rm(number: int, count: int) -> SimulatedRM:
    cluster = CannedCluster(number, count)
    return SimulatedRM(cluster, partial(canned_pages, cluster=cluster))


# From its number, and the count of all.
MakeRM = Callable[[int, int], SimulatedRM]


@contextmanager
def canned_members(count: int, make: MakeRM = _canned_rm) -> Iterator[CannedMembers]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_main, args=(count, make, theirs), daemon=True)
    process.start()
    try:
        yield CannedMembers(ours.recv(), ours)
    finally:
        process.kill()
        process.join()


def _main(count: int, make: MakeRM, parent: Connection) -> None:
    async def serve() -> None:
        async with AsyncExitStack() as stack:
            rms = [await stack.enter_async_context(make(number, count)) for number in range(count)]
            gc.freeze()  # A pass over its applications would delay its answers.
            parent.send([CannedMember(rm.cluster.name, str(rm.address), str(rm.web_address)) for rm in rms])
            asyncio.get_running_loop().add_reader(
                parent.fileno(), lambda: rms[0].freeze() if parent.recv() else rms[0].thaw()
            )
            await asyncio.Event().wait()

    uvloop.run(serve())
