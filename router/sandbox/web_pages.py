"""A simulated RM's web port: its settings, and the core of the REST API."""

from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web

from router.core.calls import ANONYMOUS, Caller
from router.core.methods import METHODS
from router.core.web_answers import REST_PREFIX
from router.frontends.rest import shapes
from router.frontends.rest.formats import Tree, content, format_for
from router.sandbox.cluster import RMStatus
from yarnproto import ids, pb, states
from yarnproto.errors import HadoopError
from yarnproto.pb.web_pb2 import WebRequest

# The status, the tree, and its root if only XML has one.
_Page = tuple[int, Tree, str]


def web_application(rm: RMStatus) -> web.Application:
    application = web.Application()
    application.router.add_get("/conf", partial(_configuration, rm))
    application.router.add_get("/{page:(cluster|node).*}", _no_pages)
    for name, page in _PAGES.items():
        verb, path = name.split()
        application.router.add_route(verb, REST_PREFIX + path, partial(_serve, rm, page))
    return application


async def _no_pages(request: web.Request) -> web.Response:
    return web.Response(text="This sub-cluster is simulated. A real one has its own pages and logs here.\n")


async def _configuration(rm: RMStatus, request: web.Request) -> web.Response:
    by_id = {f"rm{number}": each for number, each in enumerate(rm.cluster.resource_managers, start=1)}
    settings: dict[str, object] = {"ha.enabled": "true", "ha.rm-ids": ",".join(by_id)}
    for rm_id, each in by_id.items():
        settings[f"address.{rm_id}"] = settings[f"scheduler.address.{rm_id}"] = each.address
        settings[f"admin.address.{rm_id}"] = each.admin_address
        settings[f"webapp.address.{rm_id}"] = each.web_address
    listed = [{"key": f"yarn.resourcemanager.{key}", "value": str(value)} for key, value in settings.items()]
    return web.json_response({"properties": listed})


class _Visit:
    """One request, answered through the cluster's RPC methods."""

    def __init__(self, rm: RMStatus, request: web.Request, body: Tree) -> None:
        self._rm = rm
        self._request = request
        self._body = body
        self._id = request.match_info.get("app", "")

    def _call(self, name: str, /, **fields: Any) -> Any:
        method, caller = METHODS[name], Caller(self._request.query.get("user.name", ANONYMOUS))
        answer = self._rm.cluster.answer(name, caller, method.request_type(**fields).SerializeToString())
        if isinstance(answer, HadoopError):
            raise answer
        return method.response_type.FromString(answer)

    def info(self) -> _Page:
        started, role = self._rm.cluster.timestamp, "ACTIVE" if self._rm.is_active else "STANDBY"
        info = {"id": started, "startedOn": started, "state": "STARTED", "haState": role, "hadoopVersion": "simulated"}
        return 200, {"clusterInfo": info}, ""

    def metrics(self) -> _Page:
        load = self._call("getQueueInfo", queueName="root").queueInfo.queueStatistics
        metrics = {
            "appsPending": load.numAppsPending,
            "appsRunning": load.numAppsRunning,
            "allocatedMB": load.allocatedMemoryMB,
            "availableMB": load.availableMemoryMB,
            "totalMB": self._rm.cluster.scheduler.memory,
            "activeNodes": self._rm.cluster.nodes,
        }
        return 200, {"clusterMetrics": metrics}, ""

    def scheduler(self) -> _Page:
        names = (path.removeprefix("root.") for path in self._rm.cluster.scheduler.queues)
        leaves = [{"type": "capacitySchedulerLeafQueueInfo", "queueName": name} for name in names]
        root = {"type": "capacityScheduler", "queueName": "root", "queues": {"queue": leaves}}
        return 200, {"scheduler": {"schedulerInfo": root}}, ""

    def applications(self) -> _Page:
        wanted = WebRequest(query=[WebRequest.Parameter(name=k, value=v) for k, v in self._request.query.items()])
        filters = {field.name: value for field, value in shapes.list_request(wanted).ListFields()}
        every = map(shapes.application_info, self._call("getApplications", **filters).applications)
        infos = [info for info in every if shapes.parameter(wanted, "finalStatus") in ("", info["finalStatus"])]
        return 200, {"apps": {"app": infos} if infos else {}}, ""

    def _report(self) -> Any:
        return self._call("getApplicationReport", application_id=ids.parse_application(self._id)).application_report

    def application(self) -> _Page:
        return 200, {"app": shapes.application_info(self._report())}, ""

    def state(self) -> _Page:
        return 200, {"state": pb.YarnApplicationStateProto.Name(self._report().yarn_application_state)}, "appstate"

    def kill(self) -> _Page:
        was_over = self._report().yarn_application_state in states.FINAL
        self._call("forceKillApplication", application_id=ids.parse_application(self._id))
        return 200 if was_over else 202, *self.state()[1:]

    def submit(self) -> _Page:
        tree = content(self._body, "application-id")
        context = shapes.submission_context(tree)
        context.am_container_spec.command.append(
            shapes.text(shapes.part(tree, "am-container-spec", "commands"), "command")
        )
        self._call("submitApplication", application_submission_context=context)
        return 202, {}, ""


_PAGES: dict[str, Callable[[_Visit], _Page]] = {
    "GET /info": _Visit.info,
    "GET /metrics": _Visit.metrics,
    "GET /scheduler": _Visit.scheduler,
    "GET /apps": _Visit.applications,
    "POST /apps": _Visit.submit,
    "GET /apps/{app}": _Visit.application,
    "GET /apps/{app}/state": _Visit.state,
    "PUT /apps/{app}/state": _Visit.kill,
}


async def _serve(rm: RMStatus, page: Callable[[_Visit], _Page], request: web.Request) -> web.Response:
    if not rm.is_active and page is not _Visit.info:
        return web.Response(status=307, text="This is standby RM.", headers={"Refresh": "3"})
    form = format_for("/xml" in request.headers.get("Accept", ""))
    try:
        body = (
            format_for(request.content_type.endswith("/xml")).load(await request.read())
            if request.can_read_body
            else {}
        )
        status, tree, xml_root = page(_Visit(rm, request, body))
    except (HadoopError, ValueError) as error:
        is_absent = isinstance(error, HadoopError) and error.is_not_found
        message = f"app with id: {request.match_info['app']} not found" if is_absent else str(error)
        status, tree, xml_root = 404 if is_absent else 400, {"RemoteException": {"message": message}}, ""
    return web.Response(status=status, body=form.dump(tree, xml_root) if tree else b"", content_type=form.content_type)
