"""Several members must look like one large RM."""

import asyncio

import pytest

from router.client import launch
from router.core.methods import METHODS
from router.sandbox import reports
from tests.rig import fails_with, until
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError


def can(rm, method, **fields):
    rm.cluster.handlers[method] = lambda caller, request: METHODS[method].response_type(**fields)


def refuse(rm, method, class_name, message="no"):
    def handler(caller, request):
        raise HadoopError(class_name, message)

    rm.cluster.handlers[method] = handler


def node(host, port=1):
    return {"host": host, "port": port}


def key(name):
    return {"attributeName": name}


def attribute(name):
    return {"attributeKey": key(name), "attributeType": pb.STRING}


def profiles(**sizes):
    entries = [{"name": name, "resources": {"memory": memory}} for name, memory in sizes.items()]
    return {"resource_profiles": {"resource_profiles_map": entries}}


def on(*hosts):
    return [{"hostname": host, "attributeValue": "x"} for host in hosts]


# Method -> east's answer, west's, and the merged one.
MERGES = {
    "getClusterMetrics": (
        {"cluster_metrics": {"num_active_nms": 2, "num_lost_nms": 1}},
        {"cluster_metrics": {"num_active_nms": 3, "num_shutdown_nms": 4}},
        {"cluster_metrics": {"num_active_nms": 5, "num_lost_nms": 1, "num_shutdown_nms": 4}},
    ),
    "getQueueUserAcls": (
        {"queueUserAcls": [{"queueName": "a", "userAcls": [1]}]},
        {"queueUserAcls": [{"queueName": "b"}, {"queueName": "a", "userAcls": [1, 2]}]},
        {"queueUserAcls": [{"queueName": "a", "userAcls": [1, 2]}, {"queueName": "b"}]},
    ),
    "getClusterNodeLabels": (
        {"deprecatedNodeLabels": ["a"], "nodeLabels": [{"name": "a"}]},
        {"deprecatedNodeLabels": ["a", "b"], "nodeLabels": [{"name": "a"}, {"name": "b"}]},
        {"deprecatedNodeLabels": ["a", "b"], "nodeLabels": [{"name": "a"}, {"name": "b"}]},
    ),
    "getLabelsToNodes": (
        {"labelsToNodes": [{"nodeLabels": "gpu", "nodeId": [node("e")]}]},
        {"labelsToNodes": [{"nodeLabels": "gpu", "nodeId": [node("w")]}]},
        {"labelsToNodes": [{"nodeLabels": "gpu", "nodeId": [node("e"), node("w")]}]},
    ),
    "getNodeToLabels": (
        {"nodeToLabels": [{"nodeId": node("h", 1), "nodeLabels": ["a"]}]},
        {"nodeToLabels": [{"nodeId": node("h", 2), "nodeLabels": ["b"]}]},
        {
            "nodeToLabels": [
                {"nodeId": node("h", 1), "nodeLabels": ["a"]},
                {"nodeId": node("h", 2), "nodeLabels": ["b"]},
            ]
        },
    ),
    "getAttributesToNodes": (
        {"attributesToNodes": [{"nodeAttribute": key("os"), "nodeValueMap": on("e")}]},
        {"attributesToNodes": [{"nodeAttribute": key("os"), "nodeValueMap": on("w")}]},
        {"attributesToNodes": [{"nodeAttribute": key("os"), "nodeValueMap": on("e", "w")}]},
    ),
    "getNodesToAttributes": (
        {"nodesToAttributes": [{"node": "h", "nodeAttributes": [attribute("a")]}]},
        {"nodesToAttributes": [{"node": "h", "nodeAttributes": [attribute("a"), attribute("b")]}]},
        {"nodesToAttributes": [{"node": "h", "nodeAttributes": [attribute("a"), attribute("b")]}]},
    ),
    "getClusterNodeAttributes": (
        {"nodeAttributes": [attribute("a")]},
        {"nodeAttributes": [attribute("b"), attribute("a")]},
        {"nodeAttributes": [attribute("a"), attribute("b")]},
    ),
    "getResourceTypeInfo": (
        {"resource_type_info": [{"name": "vcores"}]},
        {"resource_type_info": [{"name": "vcores"}, {"name": "yarn.io/gpu"}]},
        {"resource_type_info": [{"name": "vcores"}, {"name": "yarn.io/gpu"}]},
    ),
    "getResourceProfiles": (
        profiles(minimum=64, small=1024, maximum=8192),
        profiles(minimum=128, small=1024, maximum=16384, gpu=4096),
        profiles(minimum=64, small=1024, maximum=16384, gpu=4096),
    ),
    "getClusterNodes": (
        {"nodeReports": [{"nodeId": node("e")}, {"nodeId": node("moved"), "node_state": pb.NS_LOST}]},
        {"nodeReports": [{"nodeId": node("moved"), "node_state": pb.NS_RUNNING}]},
        {"nodeReports": [{"nodeId": node("e")}, {"nodeId": node("moved"), "node_state": pb.NS_RUNNING}]},
    ),
}


@pytest.mark.parametrize("method", MERGES)
async def test_merge(rig, method):
    east, west, merged = MERGES[method]
    can(rig.east, method, **east)
    can(rig.west, method, **west)
    assert await rig.client.call(method) == METHODS[method].response_type(**merged)


async def test_an_exception_needs_every_member_that_answers(rig):
    with fails_with(errors.FEATURE_NOT_ENABLED):
        await rig.client.call("getResourceProfile", profile="small")
    can(rig.west, "getResourceProfile", resources={"memory": 1024})
    assert (await rig.client.call("getResourceProfile", profile="small")).resources.memory == 1024


def queue(name, capacity, used=0.0, children=(), **more):
    fractions = {"capacity": capacity, "maximumCapacity": 1.0, "currentCapacity": used}
    return {"queueName": name, "state": pb.Q_RUNNING, "childQueues": children, **fractions, **more}


async def test_queue_fractions_are_weighted_and_children_merge_by_path(empty_rig):
    def gpus(count, units=""):
        size = {"memory": 1, "resource_value_map": [{"key": "gpu", "value": count, "units": units}]}
        return [{"partitionName": "", "queueConfigurations": {"effectiveMinCapacity": size}}]

    rig = empty_rig
    big = [queue("a", 0.5, 1.0, [queue("x", 1.0)], queueConfigurationsMap=gpus(2, "k")), queue("b", 0.5)]
    small = [queue("a", 1.0, 0.0, [queue("x", 0.25), queue("b", 0.75)], queueConfigurationsMap=gpus(3))]
    for name, memory, children in (("big", 3000, big), ("small", 1000, small)):
        tree = queue("root", 1.0, 0.0, children, queueStatistics={"availableMemoryMB": memory})
        can(await rig.add(name), "getQueueInfo", queueInfo=tree)
    await rig.start_router()
    root = (await rig.client.call("getQueueInfo", queueName="root")).queueInfo
    a, b = root.childQueues
    assert (root.capacity, root.queueStatistics.availableMemoryMB) == (1.0, 4000)
    assert (a.capacity, a.currentCapacity, b.capacity, b.maximumCapacity) == pytest.approx((0.625, 0.6, 0.375, 0.75))
    assert {child.queueName: child.capacity for child in a.childQueues} == pytest.approx({"x": 0.7, "b": 0.3})
    alone = await rig.client.call("getQueueInfo", queueName="root", subClusterId="small")
    assert alone.queueInfo.queueStatistics.availableMemoryMB == 1000
    (gpu,) = a.queueConfigurationsMap[0].queueConfigurations.effectiveMinCapacity.resource_value_map
    assert (gpu.value, gpu.units) == (2003, "")


async def test_filters_go_down_and_the_limit_holds_for_the_whole(rig):
    for _ in range(3):
        await rig.client.submit()
    assert len(await rig.client.applications()) == 6
    assert len(await rig.client.applications(limit=4)) == 4
    assert len(await rig.client.applications(users=["filler"], limit=4)) == 3


async def test_an_application_appears_once_with_its_secondary_masters_usage(rig):
    application_id = await rig.client.submit(launch(["sleep", "3600"], name="spread", memory_mb=1024))
    used = reports.resource(2048, 3)
    used.resource_value_map.add(key="gpu", value=2)
    secondary = pb.ApplicationReportProto(
        applicationId=ids.parse_application(application_id),
        name="UnmanagedAM-east",
        user="alice",
        unmanaged_application=True,
        app_resource_Usage={"num_used_containers": 4, "used_resources": used},
    )
    can(rig.west, "getApplications", applications=[secondary])
    (report,) = (await rig.client.call("getApplications")).applications
    usage = report.app_resource_Usage
    assert (report.name, usage.num_used_containers, usage.used_resources.memory) == ("spread", 5, 3072)
    assert {each.key: each.value for each in usage.used_resources.resource_value_map}["gpu"] == 2
    assert await rig.client.applications(application_states=[pb.FINISHED]) == {}


async def test_answers_do_not_wait_for_a_silent_member(empty_rig):
    rig = empty_rig
    await rig.add("east")
    west = await rig.add("west", queues={"default": 0.5, "ml": 0.5}, node_labels=["gpu"], node_memory=65536)
    await rig.start_router(hold_seconds=600)
    await rig.sweep()
    west.freeze()
    async with asyncio.timeout(20):
        # The second router starts during the outage, so it has only what the store remembers.
        for client in (rig.client, rig.driver((await rig.start_router(hold_seconds=600)).rpc)):
            assert (await client.call("getClusterMetrics")).cluster_metrics.num_active_nms == 4
            assert len((await client.call("getClusterNodes")).nodeReports) == 4
            assert (await client.call("getQueueInfo", queueName="ml")).queueInfo.capacity == pytest.approx(4 / 9)
            assert not (await client.call("getQueueInfo", queueName="nowhere")).HasField("queueInfo")
            assert [each.name for each in (await client.call("getClusterNodeLabels")).nodeLabels] == ["gpu"]
            assert (await client.call("getNewApplication")).maximumCapability.memory == 65536
            assert rig.starts(await client.submit()) == {"east": 1}


async def test_a_silent_members_applications_come_from_summaries(rig):
    running = await rig.client.submit(launch(["sleep", "3600"], tags=["t"]))
    finished = await rig.client.submit(launch(["sleep", "0"]))
    with fails_with(errors.YARN):
        await rig.client.submit(launch(["x"], tags=map(str, range(11))))
    await rig.sweep()
    await rig.silence("east")

    async def only_accepted_ones():
        return len(listed := await rig.client.applications(users=["alice"])) == 2 and listed

    listed = await until(only_accepted_ones)
    assert (listed[running].yarn_application_state, listed[finished].yarn_application_state) == (
        pb.RUNNING,
        pb.FINISHED,
    )
    assert "east is not answering" in listed[running].diagnostics
    assert set(await rig.client.applications(applicationTags=["t"], queues=["default"])) == {running}
    in_queue = (await rig.client.call("getQueueInfo", queueName="root", includeApplications=True)).queueInfo
    assert len(in_queue.applications) == 4


async def test_with_authentication_a_summary_goes_to_its_owner_and_administrators(empty_rig):
    rig = empty_rig
    await rig.add("only")
    await rig.start_router(auth="simple", administrators=["admin"])
    await rig.client.submit()
    await rig.silence("only")
    counts = {user: len(await rig.client.acting_as(user).applications()) for user in ("alice", "admin", "bob")}
    assert counts == {"alice": 1, "admin": 1, "bob": 0}


async def test_summaries_do_not_make_up_for_a_denial(rig):
    await rig.client.submit()
    refuse(rig.east, "getApplications", errors.ACCESS_CONTROL)
    assert await rig.client.applications(users=["alice"]) == {}


async def test_probes_of_a_large_rm_stay_cheap(empty_rig):
    rm = await empty_rig.add("large", nodes=5000, queues={f"q{number}": 0.001 for number in range(1000)})
    await empty_rig.start_router()
    await until(lambda: empty_rig.federation.by_id["large"].facts.known)
    rm.recent_calls.clear()
    await until(lambda: [call.method.name for call in rm.recent_calls].count("getClusterMetrics") >= 3)
    root_alone = pb.GetQueueInfoRequestProto(queueName="root").SerializeToString()
    asked = {(call.method.name, call.request) for call in rm.recent_calls if call.method.name != "getApplications"}
    assert asked == {("getClusterMetrics", b""), ("getQueueInfo", root_alone)}


async def test_one_members_exception_does_not_speak_for_a_silent_one(rig):
    refuse(rig.west, "listReservations", errors.YARN, "Reservation is not enabled.")
    await rig.silence("east")
    with fails_with(errors.STANDBY):
        await rig.client.call("listReservations", queue="plan")
    with fails_with(errors.FEATURE_NOT_ENABLED):
        await rig.client.call("getResourceProfiles")


async def test_secondary_masters_do_not_use_up_the_limit(rig):
    secondary = launch(["sleep", "3600"], application_type="SECOND")
    secondary.unmanaged_am = True
    await rig.direct(rig.west).submit(secondary, await rig.client.submit())
    wanted = await rig.direct(rig.west).submit(launch(["sleep", "3600"], application_type="SECOND"))
    assert set(await rig.client.applications(application_types=["second"], limit=1)) == {wanted}


async def test_a_member_that_refuses_optional_questions_still_takes_jobs(empty_rig):
    rm = await empty_rig.add("old")
    for method in ("getClusterNodes", "getResourceTypeInfo", "getClusterNodeLabels"):
        refuse(rm, method, errors.NO_SUCH_METHOD)
    await empty_rig.start_router()
    assert empty_rig.starts(await empty_rig.client.submit()) == {"old": 1}
