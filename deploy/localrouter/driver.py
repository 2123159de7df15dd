"""An asynchronous Hadoop RPC client that drives a router or an RM as one user."""

import asyncio
from typing import Any, Self

from google.protobuf.message import Message

from router.client import launch
from router.core.calls import Caller, ToldToWait
from router.core.members import endpoints
from router.core.members.endpoints import Endpoint
from router.core.methods import METHODS
from router.upstream.transports import connect
from yarnproto import ids, pb


class Driver:
    """Unlike a stock client it never tries again: methods raise HadoopError or Unavailable."""

    def __init__(self, target: str | Endpoint, user: str | Caller = "alice", timeout_seconds: float = 60) -> None:
        self.endpoint = connect(target) if isinstance(target, str) else target
        self.caller = Caller(user) if isinstance(user, str) else user
        self._timeout_seconds = timeout_seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.endpoint.disconnect()

    def acting_as(self, user: str | Caller) -> Driver:
        return Driver(self.endpoint, user, self._timeout_seconds)

    async def send(self, method: str, request: bytes) -> bytes:
        deadline = asyncio.get_running_loop().time() + self._timeout_seconds
        try:
            return await endpoints.ask(self.endpoint, method, self.caller, request, deadline)
        except ToldToWait as told:
            raise told.error from None

    async def call(self, method: str, /, **fields: Any) -> Any:
        request: Message = METHODS[method].request_type(**fields)
        return METHODS[method].response_type.FromString(await self.send(method, request.SerializeToString()))

    async def new_id(self) -> str:
        return ids.application_text((await self.call("getNewApplication")).application_id)

    async def submit(
        self, context: pb.ApplicationSubmissionContextProto | None = None, application_id: str | None = None
    ) -> str:
        application_id = application_id or await self.new_id()
        sent = pb.ApplicationSubmissionContextProto()
        sent.CopyFrom(context or launch(["sleep", "3600"]))
        sent.application_id.CopyFrom(ids.parse_application(application_id))
        await self.call("submitApplication", application_submission_context=sent)
        return application_id

    async def report(self, application_id: str) -> pb.ApplicationReportProto:
        response = await self.call("getApplicationReport", application_id=ids.parse_application(application_id))
        report: pb.ApplicationReportProto = response.application_report
        return report

    async def kill(self, application_id: str) -> None:
        proto_id = ids.parse_application(application_id)
        while not (await self.call("forceKillApplication", application_id=proto_id)).is_kill_completed:
            await asyncio.sleep(0.02)

    async def applications(self, **filters: Any) -> dict[str, pb.ApplicationReportProto]:
        reports = (await self.call("getApplications", **filters)).applications
        return {ids.application_text(report.applicationId): report for report in reports}
