"""The method table of REST. A row's name is its verb and its path below /ws/v1/cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from router.core.calls import Call, Method, Route
from router.core.context import Core, Handler
from router.core.merges.parts import Merge, StandIn
from router.frontends.rest import handlers, shapes, token_handlers, tree_merges
from router.frontends.rest.choice import chosen
from yarnproto import errors, pb
from yarnproto.errors import HadoopError
from yarnproto.pb.web_pb2 import WebRequest


def _row(name: str, handler: Handler, route: Route = Route.ALL, *, changes: bool | None = None) -> Method:
    async def checked(core: Core, call: Call) -> bytes:
        try:
            return await handler(core, call)
        except ValueError as error:
            raise HadoopError(errors.ILLEGAL_ARGUMENT, str(error)) from None

    is_read = name.startswith("GET") if changes is None else not changes
    may_resend = is_read or name.startswith("PUT /apps") or route is Route.PLACE
    key = (lambda request: request.key) if route is Route.HOME else None
    return Method(name, WebRequest, WebRequest, route, checked, key, not is_read, may_resend, over_http=True)


def _home(name: str, recall: Callable[[Call, pb.ApplicationReportProto], bytes] | None = None) -> Method:
    row = _row(name, lambda core, call: core.forwarder.forward(call), Route.HOME)
    return replace(
        row, recall=recall, state_in=shapes.state_in if recall else None, kills=name == "PUT /apps/{app}/state"
    )


def _all(path: str, merge: Merge, stand_in: StandIn | None = None) -> Method:
    async def handler(core: Core, call: Call) -> bytes:
        return await tree_merges.merged(core.federation, call, chosen(core.federation, call), merge, stand_in)

    return _row(f"GET {path}", handler)


# A change that removes or replaces something reaches several members only if the caller says so.
_to_named_members = partial(handlers.change_members, must_choose=True)
_ATTEMPTS = "/apps/{app}/appattempts"

# The most used come first, since they are tried in order.
REST_METHODS = [
    _row("POST /apps/new-application", handlers.new_application, Route.LOCAL, changes=False),
    _home("GET /apps/{app}", handlers.recall_application),
    _home("GET /apps/{app}/state", handlers.recall_state),
    _home("PUT /apps/{app}/state", handlers.recall_state),
    _row("POST /apps", handlers.submit_application, Route.PLACE),
    _row("GET /apps", handlers.list_applications),
    *(_home(f"{verb} /apps/{{app}}/{what}") for what in ("queue", "priority") for verb in ("GET", "PUT")),
    _home("GET /apps/{app}/timeouts"),
    _home("GET /apps/{app}/timeouts/{type}"),
    _home("PUT /apps/{app}/timeout"),
    _home(f"GET {_ATTEMPTS}"),
    _home(f"GET {_ATTEMPTS}/{{attempt}}"),
    _home(f"GET {_ATTEMPTS}/{{attempt}}/containers"),
    _home(f"GET {_ATTEMPTS}/{{attempt}}/containers/{{id}}"),
    _home("POST /containers/{container}/signal/{command}"),
    _home("GET /scheduler/app-activities/{app}"),
    _all("/appstatistics", tree_merges.added_up),
    *(_row(f"GET {path}", handlers.to_any_member) for path in ("", "/info", "/userinfo")),
    _all("/metrics", tree_merges.added_up),
    _all("/scheduler", tree_merges.added_up),
    _all("/scheduler/bulk-activities", tree_merges.added_up),
    _row("GET /scheduler/activities", handlers.to_node),
    _row("POST /scheduler/logs", handlers.change_members),
    _row("GET /scheduler-conf", handlers.to_one_member),
    _row("PUT /scheduler-conf", _to_named_members),
    _row("GET /queues/{queue}/access", handlers.queue_access),
    _all("/nodes", tree_merges.nodes),
    _row("GET /nodes/{node}", handlers.to_node),
    _row("GET /nodes/{node}/get-labels", handlers.to_node),
    _row("POST /nodes/{node}/resource", handlers.to_node),
    _row("POST /nodes/{node}/replace-labels", handlers.to_node),
    _row("POST /replace-node-to-labels", handlers.replace_labels),
    _all("/get-node-to-labels", tree_merges.added_up),
    _all("/label-mappings", tree_merges.added_up),
    _all("/get-node-labels", tree_merges.added_up, tree_merges.last_known_labels),
    _all("/get-rm-node-labels", tree_merges.added_up, tree_merges.last_known_labels),
    _row("POST /add-node-labels", handlers.change_members),
    _row("POST /remove-node-labels", _to_named_members),
    _row("POST /reservation/new-reservation", handlers.new_reservation, changes=False),
    _row("POST /reservation/submit", handlers.submit_reservation, Route.PLACE),
    _row("POST /reservation/update", handlers.change_reservation),
    _row("POST /reservation/delete", handlers.change_reservation),
    _row("GET /reservation/list", handlers.list_reservations),
    _row("POST /delegation-token", token_handlers.issue, Route.LOCAL),
    _row("POST /delegation-token/expiration", token_handlers.renew, Route.LOCAL),
    _row("DELETE /delegation-token", token_handlers.cancel, Route.LOCAL),
]
