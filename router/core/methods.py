"""The method table. One row per method drives Hadoop RPC and gRPC alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.protobuf.message_factory import GetMessageClass

from router.core.calls import Call, Method, Route
from router.core.context import Core, Handler
from router.core.homes.ledger import KILL, KILL_COMPLETED, REPORT
from router.core.homes.summaries import text
from router.core.merges import lists, maps, queues
from router.core.merges.gather import gather
from router.core.merges.parts import Merge, StandIn
from yarnproto import errors, pb
from yarnproto.errors import HadoopError
from yarnproto.ids import application_text, reservation_text
from yarnproto.pb import client_service_pb2

SERVICE = client_service_pb2.DESCRIPTOR.services_by_name["ApplicationClientProtocolService"]


Key = Callable[[Any], str]


@dataclass(frozen=True)
class _Row:
    route: Route
    handler: Handler
    key: Key | None = None
    changes_state: bool = False
    safe_to_resend: bool = True


def _local(handler: Handler, *, changes: bool = False) -> _Row:
    return _Row(Route.LOCAL, handler, None, changes)


def _place(handler: Handler, key: Key) -> _Row:
    return _Row(Route.PLACE, handler, key, changes_state=True)


def _home(key: Key, *, changes: bool = False, resend: bool = True) -> _Row:
    return _Row(Route.HOME, lambda core, call: core.forwarder.forward(call), key, changes, resend)


def _all(merge: Merge, stand_in: StandIn | None = None) -> _Row:
    return _Row(Route.ALL, lambda core, call: gather(core.federation, call, None, merge, stand_in))


async def _applications(core: Core, call: Call) -> bytes:
    ask = partial(gather, core.federation, call, None, lists.applications, lists.summaries_stand_in)
    try:
        return await ask()
    except lists.CutTooShort:
        unlimited = pb.GetApplicationsRequestProto.FromString(call.request)
        unlimited.ClearField("limit")
        call.request = unlimited.SerializeToString()  # The merge still has the limit, in `call.message`.
        return await ask()


async def _queue_info(core: Core, call: Call) -> bytes:
    members = None
    if wanted := call.message.subClusterId:
        members = [member for member in core.federation.members if member.id == wanted]
        if not members:
            raise HadoopError(errors.YARN, f"There is no sub-cluster {wanted!r}.")
    return await gather(core.federation, call, members, queues.queue_info, queues.last_known_queue)


async def _list_reservations(core: Core, call: Call) -> bytes:
    home = await core.forwarder.reservation_home(call, text(call.message.reservation_id))
    return await gather(core.federation, call, [home] if home else None, maps.concatenate, None)


def _application(request: Any) -> str:
    return application_text(request.application_id)


def _camel_case_application(request: Any) -> str:
    return application_text(request.applicationId)


def _attempt(request: Any) -> str:
    return _application(request.application_attempt_id)


def _container(request: Any) -> str:
    return _application(request.container_id.app_attempt_id)


def _reservation(request: Any) -> str:
    return reservation_text(request.reservation_id)


_ATTRIBUTE = ("attributePrefix", "attributeName")

_ROWS = {
    "getNewApplication": _local(lambda core, call: core.id_issuer.new_application(call)),
    "submitApplication": _place(
        lambda core, call: core.submitter.submit_application(call),
        lambda request: _application(request.application_submission_context),
    ),
    "getApplicationReport": _home(_application),
    "getApplications": _Row(Route.ALL, _applications),
    "forceKillApplication": _home(_application, changes=True),
    "moveApplicationAcrossQueues": _home(_application, changes=True),
    "updateApplicationPriority": _home(_camel_case_application, changes=True),
    "updateApplicationTimeouts": _home(_camel_case_application, changes=True),
    "getApplicationAttempts": _home(_application),
    "getApplicationAttemptReport": _home(_attempt),
    "failApplicationAttempt": _home(_attempt, changes=True, resend=False),
    "getContainers": _home(_attempt),
    "getContainerReport": _home(_container),
    "signalToContainer": _home(_container, changes=True, resend=False),
    "getQueueInfo": _Row(Route.ALL, _queue_info),
    "getQueueUserAcls": _all(maps.per_key("queueUserAcls", "queueName")),
    "getClusterMetrics": _all(maps.cluster_metrics),
    "getClusterNodes": _all(lists.nodes),
    "getClusterNodeLabels": _all(maps.per_key("nodeLabels", "name"), maps.last_known("node_labels")),
    "getNodeToLabels": _all(maps.per_key("nodeToLabels", "nodeId.host", "nodeId.port")),
    "getLabelsToNodes": _all(maps.per_key("labelsToNodes", "nodeLabels")),
    "getClusterNodeAttributes": _all(maps.per_key("nodeAttributes", *(f"attributeKey.{each}" for each in _ATTRIBUTE))),
    "getAttributesToNodes": _all(maps.per_key("attributesToNodes", *(f"nodeAttribute.{each}" for each in _ATTRIBUTE))),
    "getNodesToAttributes": _all(maps.per_key("nodesToAttributes", "node")),
    "getResourceTypeInfo": _all(maps.per_key("resource_type_info", "name"), maps.last_known("resource_types")),
    "getResourceProfiles": _all(maps.resource_profiles),
    "getResourceProfile": _all(maps.resource_profile),
    "getNewReservation": _local(lambda core, call: core.id_issuer.new_reservation(call)),
    "submitReservation": _place(lambda core, call: core.submitter.submit_reservation(call), _reservation),
    "updateReservation": _home(_reservation, changes=True, resend=False),
    "deleteReservation": _home(_reservation, changes=True, resend=False),
    "listReservations": _Row(Route.ALL, _list_reservations),
    "getDelegationToken": _local(lambda core, call: core.tokens.issue(call), changes=True),
    "renewDelegationToken": _local(lambda core, call: core.tokens.renew(call), changes=True),
    "cancelDelegationToken": _local(lambda core, call: core.tokens.cancel(call), changes=True),
}

_RECALLS: dict[str, Callable[[Call, pb.ApplicationReportProto], bytes]] = {
    REPORT: lambda call, report: pb.GetApplicationReportResponseProto(application_report=report).SerializeToString(),
    KILL: lambda call, report: KILL_COMPLETED,
}

METHODS = {
    name: Method(
        name,
        GetMessageClass(SERVICE.methods_by_name[name].input_type),
        GetMessageClass(SERVICE.methods_by_name[name].output_type),
        row.route,
        row.handler,
        row.key,
        row.changes_state,
        row.safe_to_resend,
        kills=name == KILL,
        recall=_RECALLS.get(name),
    )
    for name, row in _ROWS.items()
}
