"""The method tables of the admin service and of Hadoop's admin protocol."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from google.protobuf.message import Message

from router.admin import (
    doctor,
    doctor_canary,
    drill_control,
    home_queries,
    intents,
    policy_versions,
    rmadmin,
    routeradmin,
    sub_clusters,
)
from router.core.calls import Call, Method, Request, Route, method_table
from router.core.context import Core, checked
from router.sweep import Sweeper
from router.upstream.http_client import HttpClient
from yarnproto.pb import admin_pb2 as api
from yarnproto.pb import rm_admin_pb2 as hadoop
from yarnproto.services import ADMIN_SERVICE

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos

_Handler = Callable[[Core, Call[Request]], Awaitable[Message]]


def _read(request_type: type[Request], handler: _Handler[Request]) -> Method:
    @checked
    async def encoded(core: Core, call: Call[Request]) -> bytes:
        return (await handler(core, call)).SerializeToString()

    return Method(
        route=Route.LOCAL, handler=encoded, request_type=request_type, changes_state=False, for_administrators=True
    )


def _change(request_type: type[Request], handler: _Handler[Request]) -> Method:
    return replace(_read(request_type, handler), changes_state=True)


def admin_methods(
    web: HttpClient, kerberos: Kerberos | None, sweeper: Sweeper, setup: doctor.Setup
) -> dict[str, Method]:
    rows = {
        "getPolicy": _read(api.PolicyQuery, policy_versions.get_policy),
        "listPolicies": _read(Message, policy_versions.list_policies),
        "applyPolicy": _change(api.PolicyChange, policy_versions.apply_policy),
        "explainPlacement": _read(api.PlacementQuery, policy_versions.explain_placement),
        "replayPolicy": _read(api.ReplayQuery, policy_versions.replay_policy),
        # Its owner may ask for an application's home.
        "getHome": replace(_read(api.HomeQuery, home_queries.get_home), for_administrators=False),
        "listHomes": _read(api.HomesQuery, home_queries.list_homes),
        "addSubCluster": _change(api.Joining, sub_clusters.add_sub_cluster),
        "updateSubCluster": _change(api.MemberChange, sub_clusters.update_sub_cluster),
        "setIntent": _change(api.IntentChange, partial(intents.set_intent, sweeper)),
        "listWork": _read(api.MemberQuery, partial(intents.list_work, sweeper)),
        "getSubCluster": _read(api.MemberQuery, sub_clusters.get_sub_cluster),
        "listSubClusters": _read(api.MembersQuery, sub_clusters.list_sub_clusters),
        "registerSubCluster": _change(api.Joining, sub_clusters.register_sub_cluster),
        "subClusterHeartbeat": _change(api.Heartbeat, sub_clusters.heartbeat),
        "deregisterSubCluster": _change(api.Heartbeat, sub_clusters.deregister_sub_cluster),
        "startDrill": _change(api.DrillRequest, drill_control.start_drill),
        "abortDrill": _change(api.DrillQuery, drill_control.abort_drill),
        "noteFailback": _change(api.DrillQuery, drill_control.note_failback),
        "getDrill": _read(api.DrillQuery, drill_control.get_drill),
        "listDrills": _read(Message, drill_control.list_drills),
        "diagnose": _read(Message, partial(doctor.diagnose, web, kerberos, setup)),
        "startCanary": _change(api.CanaryRequest, doctor_canary.start_canary),
        "checkCanary": _read(api.HomeQuery, doctor_canary.check_canary),
    }
    return method_table(ADMIN_SERVICE, rows)


# For the calls that remove or replace something. Any other asks, adds, or has each RM read its own files again.
_to_named = partial(rmadmin.forward, must_choose=True)
_HADOOP_ROWS = {
    "refreshQueues": _change(Message, rmadmin.forward),
    "refreshNodes": _change(Message, rmadmin.forward),
    "refreshNodesResources": _change(Message, rmadmin.forward),
    "refreshSuperUserGroupsConfiguration": _change(Message, rmadmin.forward),
    "refreshUserToGroupsMappings": _change(Message, rmadmin.forward),
    "refreshAdminAcls": _change(Message, rmadmin.forward),
    "refreshServiceAcls": _change(Message, rmadmin.forward),
    "refreshClusterMaxPriority": _change(Message, rmadmin.forward),
    "checkForDecommissioningNodes": _read(Message, rmadmin.forward),
    "getGroupsForUser": _read(Message, rmadmin.forward),
    "addToClusterNodeLabels": _change(Message, rmadmin.forward),
    "removeFromClusterNodeLabels": _change(Message, _to_named),
    "replaceLabelsOnNodes": _change(Message, _to_named),
    "updateNodeResource": _change(Message, _to_named),
    "mapAttributesToNodes": _change(Message, _to_named),
    "getFederationSubClusters": _read(Message, routeradmin.list_sub_clusters),
    "deregisterSubCluster": _change(hadoop.DeregisterSubClusterRequestProto, routeradmin.deregister_sub_cluster),
    "saveFederationQueuePolicy": _change(hadoop.SaveFederationQueuePolicyRequestProto, routeradmin.save_policy),
    "batchSaveFederationQueuePolicies": _change(
        hadoop.BatchSaveFederationQueuePoliciesRequestProto, routeradmin.save_policies
    ),
    "listFederationQueuePolicies": _read(hadoop.QueryFederationQueuePoliciesRequestProto, routeradmin.list_policies),
    "deleteFederationPoliciesByQueues": _change(
        hadoop.DeleteFederationQueuePoliciesRequestProto, routeradmin.delete_policies
    ),
    "deleteFederationApplication": _change(
        hadoop.DeleteFederationApplicationRequestProto, routeradmin.delete_application
    ),
}
HADOOP_ADMIN_METHODS = method_table(
    hadoop.DESCRIPTOR.services_by_name["ResourceManagerAdministrationProtocolService"], _HADOOP_ROWS
)
