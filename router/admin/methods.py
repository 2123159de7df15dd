"""The method tables of the admin service and of Hadoop's admin protocol."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from router.admin import (
    doctor,
    doctor_canary,
    drill_control,
    home_lookup,
    intents,
    policy_versions,
    rmadmin,
    routeradmin,
    sub_clusters,
)
from router.admin.refusals import invalid
from router.core.calls import Call, Method, Route
from router.core.context import Core
from router.upstream.http import HttpClient
from yarnproto.pb import admin_pb2, rm_admin_pb2

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos

AdminHandler = Callable[[Core, Call], Awaitable[Message]]

# The start of the names of the methods that change nothing.
_READS = ("get", "list", "check", "explain", "replay", "diagnose")
# Its owner may ask for an application's home.
_OPEN_TO_ALL = ("getHome",)


def _table(service: ServiceDescriptor, handlers: dict[str, AdminHandler]) -> dict[str, Method]:
    async def encoded(handler: AdminHandler, core: Core, call: Call) -> bytes:
        try:
            return (await handler(core, call)).SerializeToString()
        except ValueError as error:  # from the checks of names, ids and addresses
            raise invalid(str(error)) from None

    return {
        each.name: Method(
            each.name,
            GetMessageClass(each.input_type),
            GetMessageClass(each.output_type),
            Route.LOCAL,
            partial(encoded, handlers[each.name]),
            key=None,
            changes_state=not each.name.startswith(_READS),
            safe_to_resend=each.name.startswith(_READS),
            for_administrators=each.name not in _OPEN_TO_ALL,
        )
        for each in service.methods
    }


def admin_methods(web: HttpClient, kerberos: "Kerberos | None") -> dict[str, Method]:
    return _table(
        admin_pb2.DESCRIPTOR.services_by_name["Admin"],
        {
            "getPolicy": policy_versions.get_policy,
            "listPolicies": policy_versions.list_policies,
            "applyPolicy": policy_versions.apply_policy,
            "explainPlacement": policy_versions.explain_placement,
            "replayPolicy": policy_versions.replay_policy,
            "getHome": home_lookup.get_home,
            "listHomes": home_lookup.list_homes,
            "addSubCluster": sub_clusters.add_sub_cluster,
            "updateSubCluster": sub_clusters.update_sub_cluster,
            "getSubCluster": sub_clusters.get_sub_cluster,
            "listSubClusters": sub_clusters.list_sub_clusters,
            "registerSubCluster": sub_clusters.register_sub_cluster,
            "subClusterHeartbeat": sub_clusters.heartbeat,
            "deregisterSubCluster": sub_clusters.deregister_sub_cluster,
            "setIntent": intents.set_intent,
            "listWork": intents.list_work,
            "startDrill": drill_control.start_drill,
            "abortDrill": drill_control.abort_drill,
            "noteFailback": drill_control.note_failback,
            "getDrill": drill_control.get_drill,
            "listDrills": drill_control.list_drills,
            "diagnose": partial(doctor.diagnose, web, kerberos),
            "startCanary": doctor_canary.start_canary,
            "checkCanary": doctor_canary.check_canary,
        },
    )


_HADOOPS = rm_admin_pb2.DESCRIPTOR.services_by_name["ResourceManagerAdministrationProtocolService"]
HADOOP_ADMIN_METHODS = _table(
    _HADOOPS,
    {
        **dict.fromkeys(_HADOOPS.methods_by_name, rmadmin.forward),
        "getFederationSubClusters": routeradmin.list_sub_clusters,
        "deregisterSubCluster": routeradmin.deregister_sub_cluster,
        "saveFederationQueuePolicy": routeradmin.save_policy,
        "batchSaveFederationQueuePolicies": routeradmin.save_policies,
        "listFederationQueuePolicies": routeradmin.list_policies,
        "deleteFederationPoliciesByQueues": routeradmin.delete_policies,
        "deleteFederationApplication": routeradmin.delete_application,
    },
)
