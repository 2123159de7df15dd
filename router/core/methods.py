"""The method table. One row per method drives Hadoop RPC and gRPC alike."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter

from google.protobuf.message import Message

from router.core.budget import AS_DECODED, AS_ENCODED
from router.core.calls import Call, Method, Request, Route, method_table
from router.core.context import Core, Handler, forward
from router.core.homes.ledger import KILL, KILL_COMPLETED, REPORT
from router.core.homes.summaries import text
from router.core.merges import lists, maps, queues
from router.core.merges.gather import gather
from router.core.merges.list_encoding import ProtobufApplications, ProtobufNodes
from router.core.merges.maps import per_key
from router.core.merges.parts import Merge, StandIn
from router.core.pieces import Pieces
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError
from yarnproto.services import CLIENT_SERVICE

_for_anyone = partial(Method, for_administrators=False)


def _id_at(path: str) -> Callable[[Message], str]:
    read = attrgetter(path)
    return lambda request: ids.as_text(read(request))


def _own(request_type: type[Request], handler: Handler[Request], *, changes: bool) -> Method:
    return _for_anyone(route=Route.LOCAL, handler=handler, request_type=request_type, changes_state=changes)


def _place(request_type: type[Request], handler: Handler[Request], id_path: str) -> Method:
    return replace(_own(request_type, handler, changes=True), route=Route.PLACE, key=_id_at(id_path))


def _home(id_path: str, *, changes: bool) -> Method:
    return _for_anyone(route=Route.HOME, handler=forward, key=_id_at(id_path), changes_state=changes)


def _asks_all(request_type: type[Request], handler: Handler[Request]) -> Method:
    return replace(_own(request_type, handler, changes=False), route=Route.ALL)


def _merged(merge: Merge, stand_in: StandIn | None = None) -> Method:
    return _asks_all(Message, lambda core, call: gather(core.federation, call, None, merge, stand_in))


async def _applications(core: Core, call: Call[pb.GetApplicationsRequestProto]) -> bytes | Pieces:
    return await lists.applications(core.federation, call, None, ProtobufApplications(call.message))


async def _queue_info(core: Core, call: Call[pb.GetQueueInfoRequestProto]) -> bytes | Pieces:
    members = None
    if wanted := call.message.subClusterId:
        members = [member for member in core.federation.members if member.id == wanted]
        if not members:
            raise HadoopError(errors.YARN, f"There is no sub-cluster {wanted!r}.")
    return await gather(core.federation, call, members, queues.queue_info, queues.last_known_queue)


async def _list_reservations(core: Core, call: Call[pb.ReservationListRequestProto]) -> bytes | Pieces:
    home = await core.forwarder.reservation_home(call, text(call.message.reservation_id))
    return await gather(core.federation, call, [home] if home else None, maps.concatenate)


def _recalled_report(call: Call, report: pb.ApplicationReportProto) -> bytes:
    return pb.GetApplicationReportResponseProto(application_report=report).SerializeToString()


_ATTEMPT = "application_attempt_id.application_id"
_CONTAINER = "container_id.app_attempt_id.application_id"
_ATTRIBUTE = ("attributePrefix", "attributeName")

_ROWS = {
    "getNewApplication": _own(Message, lambda core, call: core.id_issuer.new_application(call), changes=False),
    "submitApplication": _place(
        pb.SubmitApplicationRequestProto,
        lambda core, call: core.submitter.submit_application(call),
        "application_submission_context.application_id",
    ),
    REPORT: replace(_home("application_id", changes=False), recall=_recalled_report),
    "getApplications": _asks_all(pb.GetApplicationsRequestProto, _applications).large(AS_ENCODED),
    KILL: replace(_home("application_id", changes=True), ends_it=True, recall=lambda call, report: KILL_COMPLETED),
    "moveApplicationAcrossQueues": _home("application_id", changes=True),
    "updateApplicationPriority": _home("applicationId", changes=True),
    "updateApplicationTimeouts": _home("applicationId", changes=True),
    "getApplicationAttempts": _home("application_id", changes=False),
    "getApplicationAttemptReport": _home(_ATTEMPT, changes=False),
    "failApplicationAttempt": _home(_ATTEMPT, changes=True),
    "getContainers": _home(_ATTEMPT, changes=False).large(AS_ENCODED),
    "getContainerReport": _home(_CONTAINER, changes=False),
    "signalToContainer": _home(_CONTAINER, changes=True),
    "getQueueInfo": _asks_all(pb.GetQueueInfoRequestProto, _queue_info).large(AS_DECODED),
    "getQueueUserAcls": _merged(per_key("queueUserAcls", "queueName")).large(AS_DECODED),
    "getClusterMetrics": _merged(maps.cluster_metrics),
    "getClusterNodes": _merged(partial(lists.nodes, ProtobufNodes())).large(AS_ENCODED),
    "getClusterNodeLabels": _merged(per_key("nodeLabels", "name"), maps.last_known("node_labels")),
    "getNodeToLabels": _merged(per_key("nodeToLabels", "nodeId.host", "nodeId.port")).large(AS_DECODED),
    "getLabelsToNodes": _merged(per_key("labelsToNodes", "nodeLabels")).large(AS_DECODED),
    "getClusterNodeAttributes": _merged(per_key("nodeAttributes", *(f"attributeKey.{each}" for each in _ATTRIBUTE))),
    "getAttributesToNodes": _merged(
        per_key("attributesToNodes", *(f"nodeAttribute.{each}" for each in _ATTRIBUTE))
    ).large(AS_DECODED),
    "getNodesToAttributes": _merged(per_key("nodesToAttributes", "node")).large(AS_DECODED),
    "getResourceTypeInfo": _merged(per_key("resource_type_info", "name"), maps.last_known("resource_types")),
    "getResourceProfiles": _merged(maps.resource_profiles),
    "getResourceProfile": _asks_all(
        pb.GetResourceProfileRequestProto, lambda core, call: gather(core.federation, call, None, maps.resource_profile)
    ),
    "getNewReservation": _own(Message, lambda core, call: core.id_issuer.new_reservation(call), changes=False),
    "submitReservation": _place(
        pb.ReservationSubmissionRequestProto,
        lambda core, call: core.submitter.place_reservation(call, call.message, call.request),
        "reservation_id",
    ),
    "updateReservation": _home("reservation_id", changes=True),
    "deleteReservation": replace(_home("reservation_id", changes=True), ends_it=True),
    "listReservations": _asks_all(pb.ReservationListRequestProto, _list_reservations).large(AS_ENCODED),
    "getDelegationToken": _own(
        pb.GetDelegationTokenRequestProto, lambda core, call: core.tokens.issue(call), changes=True
    ),
    "renewDelegationToken": _own(
        pb.RenewDelegationTokenRequestProto, lambda core, call: core.tokens.renew(call), changes=True
    ),
    "cancelDelegationToken": _own(
        pb.CancelDelegationTokenRequestProto, lambda core, call: core.tokens.cancel(call), changes=True
    ),
}
METHODS = method_table(CLIENT_SERVICE, _ROWS)
