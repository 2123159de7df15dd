"""One application: its home's report, or else the router's summary, and why it went there."""

from contextlib import suppress

from aiohttp import web

from router.core.calls import Caller, Method
from router.core.dispatch import Dispatcher
from router.core.homes import summaries
from router.core.methods import METHODS
from router.frontends.console import links
from router.frontends.console.application_list import describe_row
from router.frontends.console.json_api import PATIENCE_SECONDS, Json, ask, read
from router.frontends.console.search_index import row_of
from router.frontends.http import CALLER
from statestore.backend import StoreUnavailable
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError
from yarnproto.json_form import to_dict
from yarnproto.pb import admin_pb2 as api


class ApplicationPage:
    def __init__(self, dispatcher: Dispatcher, get_home: Method) -> None:
        self._dispatcher = dispatcher
        self._federation = dispatcher.federation
        self._get_home = get_home

    async def show(self, request: web.Request) -> Json:
        caller, proto_id = request[CALLER], ids.parse_application(request.match_info["id"])
        application_id = ids.application_text(proto_id)
        home = await self._home(caller, application_id)
        try:
            member_id, report = await self._report(caller, proto_id, home)
        except HadoopError as error:
            if error.is_denial or home is None or (summary := await self._summary(caller, home.id)) is None:
                raise
            member_id = home.sub_cluster
            shown = summary | {"stale": f"{error.headline} This is the router's summary, and may be out of date."}
        else:
            home = home or await self._home(caller, application_id)  # Asking for the report may have adopted it.
            member_id = home.sub_cluster if home else member_id
            shown = _describe(report) | {"logs": await links.master_logs(self._dispatcher, caller, report)}
        return shown | {
            "id": application_id,
            "member": member_id,
            "home_page": links.home_page(self._federation.by_id.get(member_id), application_id),
            "placement": to_dict(home.placement) if home else None,
        }

    async def follow(self, request: web.Request) -> web.Response:
        """A list has only summaries, so its links to masters and logs are looked up when they are followed."""
        try:
            shown = await self.show(request)
        except ValueError as error:
            raise web.HTTPNotFound(text=f"{error}\n") from None
        except HadoopError, StoreUnavailable:
            shown = {}
        # An unmanaged master's address is its owner's choice, and the router sends nobody there unasked.
        found = "" if shown.get("unmanaged") else shown.get(request.match_info["link"]) or shown.get("home_page")
        raise web.HTTPFound(found or console_page(request.match_info["id"]))

    async def _home(self, caller: Caller, application_id: str) -> api.Home | None:
        with suppress(HadoopError):
            home: api.Home = await read(self._dispatcher, self._get_home, caller, api.HomeQuery(id=application_id))
            return home
        return None

    async def _report(
        self, caller: Caller, proto_id: pb.ApplicationIdProto, home: api.Home | None
    ) -> tuple[str, pb.ApplicationReportProto]:
        member = self._federation.by_id.get(home.sub_cluster) if home else None
        if member is not None and member.silence is not None and not member.is_removed:
            raise HadoopError(errors.STANDBY, f"Sub-cluster {member.id} is not answering.")
        query = pb.GetApplicationReportRequestProto(application_id=proto_id)
        seconds = member.latency.allowing(PATIENCE_SECONDS) if member else PATIENCE_SECONDS
        call, answer = await ask(self._dispatcher, METHODS["getApplicationReport"], caller, query, seconds)
        return call.member_id, pb.GetApplicationReportResponseProto.FromString(answer).application_report

    async def _summary(self, caller: Caller, application_id: str) -> Json | None:
        home = await self._federation.store.get_home(application_id)
        row = home and row_of(home)
        return describe_row(row) if row and self._federation.access.may_see_summary(caller, row.user) else None


def console_page(application_id: str) -> str:
    return f"/console/#/applications/{ids.canonical(application_id)}"


def _describe(report: pb.ApplicationReportProto) -> Json:
    """Field by field, because a report also carries tokens."""
    summary, usage, diagnostics = summaries.of_report(report), report.app_resource_Usage, report.diagnostics
    return {
        "name": summary.name,
        "user": summary.user,
        "queue": summary.queue,
        "type": summary.application_type,
        "tags": summary.tags,
        "state": pb.YarnApplicationStateProto.Name(report.yarn_application_state),
        "final_status": pb.FinalApplicationStatusProto.Name(report.final_application_status).removeprefix("APP_"),
        "start_ms": summary.start_ms,
        "finish_ms": summary.finish_ms,
        "unmanaged": summary.unmanaged,
        "progress": report.progress,
        "containers": usage.num_used_containers,
        "memory_mb": usage.used_resources.memory,
        "vcores": usage.used_resources.virtual_cores,
        "diagnostics": diagnostics if isinstance(diagnostics, str) else summaries.text(diagnostics),
        "master": links.web_url(report.trackingUrl),
    }
