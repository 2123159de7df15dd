"""A change that is meant for one sub-cluster reaches no other."""

import pytest

from router.core.calls import Caller
from router.core.members.endpoints import ask_once
from router.upstream.transports import connect
from tests.mishaps import web_port
from tests.rig import fails_with
from tests.routing.test_rest import rest_of
from yarnproto import errors
from yarnproto.pb import rm_admin_pb2 as hadoop
from yarnproto.rpc.framing import ADMIN_PROTOCOL

BOTH, WEST, REFUSED = ["east", "west"], ["west"], []
AS_XML = {"Content-Type": "application/xml"}

# The query, the request's other options, and who gets the change.
CHOICES = [
    ("subCluster=west", {}, WEST),
    ("subClusterId=west", {}, WEST),
    ("SUBCLUSTERID=west", {}, WEST),
    ("subCluster=west&subCluster=", {}, WEST),
    ("subCluster=west&subClusterId=west", {}, WEST),
    ("", {"json": {"subClusterId": "west"}}, WEST),
    ("", {"json": {"root": {"subcluster": "west"}}}, WEST),
    ("", {"data": "<root><subClusterId>west</subClusterId></root>", "headers": AS_XML}, WEST),
    ("", {"data": {"subClusterId": "west"}}, WEST),
    ("subCluster=west", {"json": {"subClusterId": ""}}, WEST),
    ("subCluster=all", {}, BOTH),
    ("subClusterId=*", {}, BOTH),
    ("subCluster=", {}, REFUSED),
    ("subClusterId", {}, REFUSED),
    ("subCluster=nowhere", {}, REFUSED),
    ("subCluster=west&subCluster=east", {}, REFUSED),
    ("subCluster=west&subCluster=all", {}, REFUSED),
    ("subCluster=east", {"json": {"subClusterId": "west"}}, REFUSED),
    ("", {"json": {"subClusterId": None}}, REFUSED),
    ("", {"json": {"subClusterId": ["east", "west"]}}, REFUSED),
    ("", {"data": "<root><subClusterId/></root>", "headers": AS_XML}, REFUSED),
    ("", {"data": '{"subClusterId": "west"'}, REFUSED),
]


async def rest_changes(rig):
    rest, ports = await rest_of(rig), {name: await web_port(rig, name) for name in rig.rms}

    async def reached(name, expect=200, **options):
        for requests in ports.values():
            requests.clear()
        await rest(name, expect, **options)
        return [member for member, requests in ports.items() if requests]

    return reached


@pytest.mark.parametrize(
    ("change", "without_a_name"),
    [
        ("POST /remove-node-labels", REFUSED),
        ("PUT /scheduler-conf", REFUSED),
        ("POST /add-node-labels", BOTH),
        ("POST /scheduler/logs", BOTH),
    ],
)
async def test_rest(rig, change, without_a_name):
    reached = await rest_changes(rig)
    for query, options, wanted in [*CHOICES, ("", {}, without_a_name)]:
        assert await reached(f"{change}?{query}", 200 if wanted else 400, **options) == wanted, (query, options)


async def rmadmin(rig, method, **fields):
    """Who got the call."""
    for rm in rig.rms.values():
        rm.admin.recent_calls.clear()
    described = hadoop.DESCRIPTOR.services_by_name["ResourceManagerAdministrationProtocolService"]
    request = getattr(hadoop, described.methods_by_name[method].input_type.name)(**fields)
    endpoint = connect(str(rig.server.admin_rpc), ADMIN_PROTOCOL)
    await ask_once(endpoint, method, Caller("olga"), request.SerializeToString(), 20)
    return [name for name, rm in rig.rms.items() if rm.admin.recent_calls]


async def start(rig, *names):
    for name in names:
        await rig.add(name)
    await rig.start_router(administrators=["olga"], hold_seconds=20)


async def test_rmadmin(empty_rig):
    rig = empty_rig
    await start(rig, *BOTH)
    for method in ("removeFromClusterNodeLabels", "replaceLabelsOnNodes", "updateNodeResource", "mapAttributesToNodes"):
        for unnamed in ({}, {"sub_cluster_id": ""}):
            with fails_with(errors.YARN, "yarn.federation.enabled=true"):
                await rmadmin(rig, method, **unnamed)
            assert not any(rm.admin.recent_calls for rm in rig.rms.values())
        assert await rmadmin(rig, method, sub_cluster_id="west") == WEST
        assert await rmadmin(rig, method, sub_cluster_id="all") == BOTH
    for method in ("refreshQueues", "refreshNodes", "addToClusterNodeLabels"):
        assert await rmadmin(rig, method) == BOTH


async def test_the_only_sub_cluster_needs_no_name(empty_rig):
    await start(empty_rig, "only")
    assert await rmadmin(empty_rig, "removeFromClusterNodeLabels") == ["only"]
    assert await (await rest_changes(empty_rig))("POST /remove-node-labels") == ["only"]


async def test_a_sub_cluster_called_all_is_one_sub_cluster(empty_rig):
    rig = empty_rig
    await start(rig, "all", "west")
    reached = await rest_changes(rig)
    for name, wanted in (("all", ["all"]), ("*", ["all", "west"])):
        assert await rmadmin(rig, "removeFromClusterNodeLabels", sub_cluster_id=name) == wanted
        assert await reached(f"POST /remove-node-labels?subCluster={name}") == wanted
    with fails_with(errors.YARN, "-subClusterId '*'"):
        await rmadmin(rig, "removeFromClusterNodeLabels")
