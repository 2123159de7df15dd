"""Simulated RMs that start with many applications of many users, and list them as the filters say."""

import asyncio
import time
from itertools import islice

from aiohttp import web
from aiohttp.typedefs import Handler

from bench.canned import CannedCluster, canned_pages, first_field, spark_report
from router.core.calls import Answer, Call, Caller
from router.core.homes import summaries
from router.sandbox.resource_manager import SimulatedRM
from statestore.records import Summary
from yarnproto import pb

# An RM keeps this many ended applications by default, and has half as many running here.
_ENDED, _RUNNING = 1000, 500
APPLICATIONS_EACH = _ENDED + _RUNNING
USERS_EACH = 100
_STARTED_MS = 1_700_000_000_001
_SPACING_MS = 10_000
_BETWEEN_TURNS_SECONDS = 0.002


def stocked_id(member: int, number: int) -> pb.ApplicationIdProto:
    return pb.ApplicationIdProto(cluster_timestamp=_STARTED_MS + member, id=number + 1)


def owner_of(member: int, number: int, members: int) -> str:
    """A user's applications are spread over the sub-clusters."""
    return f"user-{(member * APPLICATIONS_EACH + number) * 7919 % (USERS_EACH * members)}"


def is_running(number: int) -> bool:
    return number % (APPLICATIONS_EACH // _RUNNING) == 0


class _StockedCluster(CannedCluster):
    def __init__(self, member: int, members: int) -> None:
        super().__init__(member, members)
        self._stock: list[tuple[Summary, bytes]] = []
        self._reports: dict[bytes, bytes] = {}
        forms = {True: spark_report(pb.RUNNING), False: spark_report(pb.FINISHED)}
        first_ms = int(time.time() * 1000) - (APPLICATIONS_EACH + 10) * _SPACING_MS
        for number in range(APPLICATIONS_EACH):
            report = forms[is_running(number)]
            report.applicationId.CopyFrom(stocked_id(member, number))
            report.user, report.startTime = owner_of(member, number, members), first_ms + number * _SPACING_MS
            report.finishTime = 0 if is_running(number) else report.startTime + _SPACING_MS
            self._stock.append((summaries.of_report(report), item := first_field(report.SerializeToString())))
            self._reports[first_field(report.applicationId.SerializeToString())] = item

    def answer(self, method: str, caller: Caller, request: bytes) -> Answer:
        if method == "getApplications":
            filters = pb.GetApplicationsRequestProto.FromString(request)
            passes, limit = summaries.list_filter(filters, caller.user), filters.limit or None
            return b"".join(islice((item for summary, item in self._stock if passes(summary)), limit))
        if method == "getApplicationReport" and request in self._reports:
            return self._reports[request]
        return super().answer(method, caller, request)


# All share one process, so they answer lists in turn. Otherwise polls would wait here, and not in the router.
_turn = asyncio.Lock()


@web.middleware
async def _page_in_turn(request: web.Request, handler: Handler) -> web.StreamResponse:
    async with _turn:
        await asyncio.sleep(_BETWEEN_TURNS_SECONDS)
        return await handler(request)


class StockedRM(SimulatedRM):
    def __init__(self, member: int, members: int) -> None:
        cluster = _StockedCluster(member, members)

        def pages(rm: SimulatedRM) -> web.Application:
            application = canned_pages(rm, cluster)
            application.middlewares.insert(0, _page_in_turn)
            return application

        super().__init__(cluster, pages)

    def handle(self, call: Call) -> None:
        if call.method.name == "getApplications":
            call.run_in(asyncio.create_task(self._list_in_turn(call)))
        else:
            super().handle(call)

    async def _list_in_turn(self, call: Call) -> None:
        async with _turn:
            super().handle(call)
            await asyncio.sleep(_BETWEEN_TURNS_SECONDS)
