"""The method table of REST. A row's name is its verb and its path below /ws/v1/cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter

from router.core.budget import AS_DECODED, AS_ENCODED
from router.core.calls import Call, Method, Route
from router.core.context import Handler, checked, forward
from router.core.merges.gather import gather
from router.core.merges.parts import Merge, StandIn
from router.frontends.rest import handlers, shapes, token_handlers, tree_merges
from router.frontends.rest.choice import chosen
from yarnproto import pb
from yarnproto.pb.web_pb2 import WebRequest

_Recall = Callable[[Call[WebRequest], pb.ApplicationReportProto], bytes]
_web = partial(Method, request_type=WebRequest, response_type=WebRequest, over_http=True, for_administrators=False)


def _read(name: str, handler: Handler[WebRequest], route: Route = Route.ALL) -> Method:
    return _web(name=name, route=route, handler=checked(handler), changes_state=False, safe_to_resend=True)


def _change(name: str, handler: Handler[WebRequest], route: Route = Route.ALL, *, resend: bool = False) -> Method:
    return replace(_read(name, handler, route), changes_state=True, safe_to_resend=resend)


def _home(name: str, recall: _Recall | None = None, *, changes: bool, resend: bool = True) -> Method:
    row = replace(_read(name, forward, Route.HOME), changes_state=changes, safe_to_resend=resend)
    return replace(row, key=attrgetter("key"), recall=recall, state_in=shapes.state_in if recall else None)


def _all(path: str, merge: Merge[WebRequest], stand_in: StandIn[WebRequest] | None = None) -> Method:
    return _read(
        f"GET {path}", lambda core, call: gather(core.federation, call, chosen(core.federation, call), merge, stand_in)
    )


# A change that removes or replaces something reaches several members only if the caller says so.
_to_named_members = partial(handlers.change_members, must_choose=True)
_ATTEMPTS = "/apps/{app}/appattempts"

# The most used come first, since they are tried in order.
REST_METHODS = [
    _read("POST /apps/new-application", handlers.new_application, Route.LOCAL),
    _home("GET /apps/{app}", handlers.recall_application, changes=False),
    _home("GET /apps/{app}/state", handlers.recall_state, changes=False),
    replace(_home("PUT /apps/{app}/state", handlers.recall_state, changes=True), ends_it=True),
    _change("POST /apps", handlers.submit_application, Route.PLACE, resend=True),
    _read("GET /apps", handlers.list_applications).large(AS_ENCODED),
    *(_home(f"GET /apps/{{app}}/{what}", changes=False) for what in ("queue", "priority")),
    *(_home(f"PUT /apps/{{app}}/{what}", changes=True) for what in ("queue", "priority")),
    _home("GET /apps/{app}/timeouts", changes=False),
    _home("GET /apps/{app}/timeouts/{type}", changes=False),
    _home("PUT /apps/{app}/timeout", changes=True),
    _home(f"GET {_ATTEMPTS}", changes=False),
    _home(f"GET {_ATTEMPTS}/{{attempt}}", changes=False),
    _home(f"GET {_ATTEMPTS}/{{attempt}}/containers", changes=False).large(AS_ENCODED),
    _home(f"GET {_ATTEMPTS}/{{attempt}}/containers/{{id}}", changes=False),
    _home("POST /containers/{container}/signal/{command}", changes=True, resend=False),
    _home("GET /scheduler/app-activities/{app}", changes=False).large(AS_ENCODED),
    _all("/appstatistics", tree_merges.added_up),
    *(_read(f"GET {path}", handlers.to_any_member) for path in ("", "/info", "/userinfo")),
    _all("/metrics", tree_merges.added_up),
    _all("/scheduler", tree_merges.added_up).large(AS_DECODED),
    _all("/scheduler/bulk-activities", tree_merges.added_up).large(AS_DECODED),
    _read("GET /scheduler/activities", handlers.to_node),
    _change("POST /scheduler/logs", handlers.change_members),
    _read("GET /scheduler-conf", handlers.to_one_member).large(AS_ENCODED),
    _change("PUT /scheduler-conf", _to_named_members),
    _read("GET /queues/{queue}/access", handlers.queue_access),
    _all("/nodes", tree_merges.nodes).large(AS_ENCODED),
    _read("GET /nodes/{node}", handlers.to_node),
    _read("GET /nodes/{node}/get-labels", handlers.to_node),
    _change("POST /nodes/{node}/resource", handlers.to_node),
    _change("POST /nodes/{node}/replace-labels", handlers.to_node),
    _change("POST /replace-node-to-labels", handlers.replace_labels),
    _all("/get-node-to-labels", tree_merges.added_up).large(AS_DECODED),
    _all("/label-mappings", tree_merges.added_up).large(AS_DECODED),
    _all("/get-node-labels", tree_merges.added_up, tree_merges.last_known_labels),
    _all("/get-rm-node-labels", tree_merges.added_up, tree_merges.last_known_labels),
    _change("POST /add-node-labels", handlers.change_members),
    _change("POST /remove-node-labels", _to_named_members),
    _read("POST /reservation/new-reservation", handlers.new_reservation),
    _change("POST /reservation/submit", handlers.submit_reservation, Route.PLACE, resend=True),
    _change("POST /reservation/update", handlers.change_reservation),
    replace(_change("POST /reservation/delete", handlers.change_reservation), ends_it=True),
    _read("GET /reservation/list", handlers.list_reservations).large(AS_DECODED),
    _change("POST /delegation-token", token_handlers.issue, Route.LOCAL),
    _change("POST /delegation-token/expiration", token_handlers.renew, Route.LOCAL),
    _change("DELETE /delegation-token", token_handlers.cancel, Route.LOCAL),
]
