import asyncio
import errno
import json
import os
import signal
from functools import partial

import pytest

from localrouter.child_process import RouterProcess
from router.client import launch
from router.core.calls import Caller, OwnTrouble, Unreachable
from router.core.members.endpoints import ask_once
from router.core.members.warm_up import Recovery
from router.sandbox.resource_manager import SimulatedRM
from router.upstream.transports import connect
from statestore.records import Phase
from tests.rig import fails_with, until
from tests.stores.test_contract import home, insert
from yarnproto import errors, pb
from yarnproto.pb import rm_admin_pb2 as hadoop
from yarnproto.rpc.framing import ADMIN_PROTOCOL


def joining(name, *addresses):
    return {"id": name, "client_addresses": map(str, addresses)}


async def test_a_member_joins_cordoned_and_only_once(rig):
    north = await rig.add("north")
    north.cluster.timestamp = rig.east.cluster.timestamp  # as if they had started in the same millisecond
    standby = await rig.add_standby("north")
    for addresses, class_name, cause in [
        ([f"localhost:{rig.east.address.port}"], errors.YARN, "already in the federation, as east"),
        ([rig.server.rpc], errors.ILLEGAL_ARGUMENT, "a router of this same federation"),
        ([north.address, f"localhost:{rig.west.address.port}"], errors.ILLEGAL_ARGUMENT, "both answer"),
        ([standby.address], errors.ILLEGAL_ARGUMENT, "no active RM answers"),
        (["no port"], errors.ILLEGAL_ARGUMENT, "HOST:PORT"),
    ]:
        with fails_with(class_name, cause):
            await rig.admin("addSubCluster", sub_cluster=joining("north", *addresses))
    assert "cordoned" in await rig.command(
        "subcluster", "add", "north", north.address, standby.address, "--reason", "more room"
    )
    await rig.set_policy("[[rule]]\ntargets = [['north'], ['east']]")
    await until(lambda: rig.federation.by_id["north"].facts.learned_with_nodes)
    assert rig.starts(await rig.client.submit()) == {"east": 1}
    assert "reached its scheduler" in await canary_on(rig, north)
    await rig.command("subcluster", "uncordon", "north", "--user", "olga")
    assert rig.starts(await rig.client.submit()) == {"north": 1}
    shown = json.loads(await rig.command("subcluster", "show", "north", "--json"))
    assert [(each["what"], each["reason"]) for each in shown["changes"]] == [
        ("added, cordoned", "more room"),
        ("active", ""),
    ]
    assert shown["changes"][1]["author"] == "olga"


async def canary_on(rig, rm):
    doctor = asyncio.create_task(rig.command("doctor", "--canary", rm.cluster.name))
    (application,) = await until(lambda: list(rm.cluster.applications.values()))
    rm.cluster.scheduler.end(application, pb.FINISHED)
    return await doctor


async def test_a_heartbeat_never_overrides_intent(rig):
    await rig.admin("setIntent", id="east", intent="cordoned")
    await rig.admin("registerSubCluster", sub_cluster=joining("east", rig.east.address), activate=True)
    assert (await rig.admin("subClusterHeartbeat", id="east", capability="{}")).intent == "cordoned"
    restarted = await rig.start_router()
    assert rig.starts(await rig.driver(restarted.rpc).submit()) == {"west": 1}
    await rig.admin("setIntent", id="east", intent="active")
    assert (await rig.admin("deregisterSubCluster", id="east")).state == "SC_UNREGISTERED"
    assert rig.starts(await rig.client.submit()) == {"west": 1}
    await rig.admin("subClusterHeartbeat", id="east")
    newest = await rig.client.submit()
    assert [each.id for each in (await rig.admin("listHomes", sub_cluster="east")).homes] == [newest]


async def test_stranding_needs_force(empty_rig):
    rig = empty_rig
    await rig.add("east", queues={"default": 0.5, "ml": 0.5})
    await rig.add("west")
    await rig.start_router()
    await rig.command("subcluster", "update", "east", "--label", "gpu=yes")
    await rig.set_policy("[[rule]]\nname = 'gpu'\nmatch.tags = 'gpu'\ntargets = 'gpu=yes'")
    assert "strand rule gpu." in await rig.command("subcluster", "update", "east", "--remove-label", "gpu", expect=1)
    assert "strand rule gpu, queue root.ml." in await rig.command("subcluster", "cordon", "east", expect=1)
    assert "No rule or queue" in await rig.command("subcluster", "drain", "west", "--dry-run")
    assert [member.obstacle for member in rig.federation.members] == [None, None]
    assert "east is cordoned" in await rig.command("subcluster", "cordon", "east", "--force")
    findings = await rig.command("doctor")
    assert "west: It lacks the queues root.ml" in findings
    assert "Fix: `subcluster uncordon east`" in findings
    await rig.silence("west")
    assert "west: No RM answers" in await rig.command("doctor", expect=1)


async def test_an_address_of_another_rm_needs_force(rig):
    other = await rig.add("other")
    with fails_with(errors.YARN, "another RM"):
        await rig.admin("updateSubCluster", sub_cluster=joining("east", other.address))
    standby = await rig.add_standby("east")
    await rig.admin("updateSubCluster", sub_cluster=joining("east", rig.east.address, standby.address))
    application_id = await rig.client.submit()
    rig.east.stop()
    await standby.start()
    await until(lambda: rig.federation.by_id["east"].active.address == str(standby.address))
    assert (await rig.client.report(application_id)).rmClusterId == "east"
    registered = await rig.admin("registerSubCluster", sub_cluster=joining("east", rig.east.address))
    assert len(registered.client_addresses) == 2
    standby.stop()
    await rig.silence("east")
    for method in ("updateSubCluster", "registerSubCluster"):
        with fails_with(errors.YARN, "not known to be the RM of east"):
            await rig.admin(method, sub_cluster=joining("east", other.address))
    moved = await rig.enter_async_context(SimulatedRM(rig.east.cluster))
    await rig.admin("updateSubCluster", sub_cluster=joining("east", moved.address))


async def test_drain_and_remove(rig):
    routed, direct = await rig.client.submit(), await rig.direct(rig.east).submit()
    listed = await rig.command("subcluster", "drain", "east", "--timeout", "0.1", expect=1)
    assert routed in listed and direct in listed
    draining = asyncio.create_task(rig.command("subcluster", "drain", "east", "--wait"))
    for each in (routed, direct):
        await rig.client.kill(each)
    assert "east is empty" in await draining
    claim = await insert(rig.store, home())
    with fails_with(errors.YARN, claim.id):
        await rig.admin("setIntent", id="east", intent="removed")
    await rig.server.dispatcher.core.homes.close(claim, Phase.ABSENT)
    await rig.admin("setIntent", id="east", intent="removed")
    rig.east.stop()
    assert (await rig.client.report(routed)).yarn_application_state == pb.KILLED
    assert (await rig.client.call("getClusterMetrics")).cluster_metrics.num_active_nms == 4
    await rig.east.start()
    await rig.admin("addSubCluster", sub_cluster=joining("east", rig.east.address), activate=True)
    await until(lambda: rig.federation.by_id["east"].obstacle is None)
    assert rig.starts(await rig.client.submit()) == {"east": 1}


async def test_a_member_that_is_gone_for_good_ends_the_wait_of_its_clients(empty_rig):
    rig = empty_rig
    await rig.add_standard_members()
    await rig.start_router(hold_seconds=20)
    application_id = await rig.client.submit()
    with fails_with(errors.YARN, "still answers"):
        await rig.admin("setIntent", id="east", intent="removed", confirm_stopped=True)
    await rig.silence("east")
    with fails_with(errors.YARN, "still answers"):  # as a standby
        await rig.admin("setIntent", id="east", intent="removed", confirm_stopped=True)
    rig.east.admin.server.close()
    with fails_with(errors.STANDBY, "cannot say what runs there"):
        await rig.admin("setIntent", id="east", intent="removed")
    held = asyncio.create_task(rig.client.report(application_id))
    await rig.admin("setIntent", id="east", intent="removed", confirm_stopped=True, reason="flooded")
    report = await held
    assert (report.yarn_application_state, report.final_application_status) == (pb.FAILED, pb.APP_FAILED)
    assert "olga. flooded" in report.diagnostics
    await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"east": 1}


@pytest.mark.parametrize("fault", ["stop", "freeze", "no nodes"])
async def test_a_sick_member_leaves_placement_and_comes_back_cold(rig, fault):
    east = rig.federation.by_id["east"]
    with fails_with(errors.YARN):
        await rig.client.submit(launch(["x"], tags=map(str, range(11))))
    assert (east.obstacle, east.recovery.ramp) == (None, 1)
    setattr(rig.east.cluster, "nodes", 0) if fault == "no nodes" else getattr(rig.east, fault)()
    await until(lambda: east.obstacle and not east.recovery.ramp)
    rig.east.cluster.nodes = 1000
    await rig.east.start() if fault == "stop" else rig.east.thaw()
    await until(lambda: east.obstacle is None)
    assert rig.starts(await rig.client.submit()) == {"west": 1}


async def test_a_router_starts_beside_an_rm_that_is_slow_over_every_call(empty_rig):
    rig, later = empty_rig, asyncio.get_running_loop().call_later
    rm = await rig.add("slow")
    rm.handle = partial(later, 1.6, rm.handle)
    await rig.start_router(hold_seconds=60)
    assert rig.starts(await rig.client.submit()) == {"slow": 1}


@pytest.mark.parametrize("cause,kind", [(errno.EMFILE, OwnTrouble), (errno.ECONNREFUSED, Unreachable)])
async def test_only_a_failure_that_is_not_the_routers_own_shows_an_rm_unreachable(monkeypatch, cause, kind):
    async def fail(*_):
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr(asyncio.get_running_loop(), "create_connection", fail)
    with pytest.raises(kind):
        await ask_once(connect("127.0.0.1:1"), "getClusterMetrics", Caller("alice"), b"", 5)


def test_flapping_backs_off():
    recovery = Recovery()

    def ramp_after(seconds, outage_at):
        for is_up, now in ((False, outage_at), (True, outage_at + 1), (True, outage_at + 1 + seconds)):
            recovery.observe(is_up, now)
        return recovery.ramp

    assert ramp_after(0, outage_at=0) == 1  # It had never been seen up.
    assert [ramp_after(20, outage_at) for outage_at in (100, 200, 300, 5000)] == [15 / 30, 10 / 30, 0, 15 / 30]


async def test_hadoops_admin_protocol(empty_rig):
    rig = empty_rig
    await rig.add_standard_members()
    standby = await rig.add_standby("east")
    await rig.start_router(administrators=["olga"])

    async def call(method, request, user="olga"):
        endpoint = connect(str(rig.server.admin_rpc), ADMIN_PROTOCOL)
        return await ask_once(endpoint, method, Caller(user), request.SerializeToString(), 5)

    with fails_with(errors.ACCESS_CONTROL):
        await call("refreshQueues", hadoop.RefreshQueuesRequestProto(), "alice")
    rig.east.stop()
    await standby.start()
    await call("refreshQueues", hadoop.RefreshQueuesRequestProto())
    await call("refreshNodes", hadoop.RefreshNodesRequestProto(sub_cluster_id="west"))
    assert [[each.caller.user for each in rm.admin.recent_calls] for rm in (standby, rig.west)] == [
        ["olga"],
        ["olga"] * 2,
    ]
    with fails_with(errors.YARN, "-subClusterId"):
        await call("updateNodeResource", hadoop.UpdateNodeResourceRequestProto())

    general = "# ours\n[[rule]]\nname = 'all'\ntargets = 'east'  # for now\n"
    await rig.set_policy(general)
    for weights in ("east:1", "east:0,west:1"):
        weight = hadoop.FederationQueueWeightProto(routerWeight=weights)
        await call(
            "saveFederationQueuePolicy",
            hadoop.SaveFederationQueuePolicyRequestProto(queue="default", federationQueueWeight=weight),
        )
    assert [rule.name for rule in rig.federation.policy.rules.rules] == ["queue root.default", "all"]
    application_id = await rig.client.submit()
    assert rig.starts(application_id) == {"west": 1}
    await call(
        "deleteFederationPoliciesByQueues", hadoop.DeleteFederationQueuePoliciesRequestProto(queues=["root.default"])
    )
    assert (await rig.admin("getPolicy")).text == general

    with fails_with(errors.YARN, "less than an hour"):
        await call(
            "deleteFederationApplication", hadoop.DeleteFederationApplicationRequestProto(application=application_id)
        )
    application_id = await rig.client.submit(application_id="application_1_0001")
    deletion = hadoop.DeleteFederationApplicationRequestProto(application=application_id)
    with fails_with(errors.YARN, "Kill it first"):
        await call("deleteFederationApplication", deletion)
    await rig.client.kill(application_id)
    await rig.until_phase(application_id, Phase.FINISHED)
    await call("deleteFederationApplication", deletion)
    assert await rig.store.get_home(application_id) is None

    await until(lambda: rig.federation.by_id["east"].active.address == str(standby.address))
    await rig.silence("west")
    with fails_with(errors.YARN, "Done on east. west:"):
        await call("refreshQueues", hadoop.RefreshQueuesRequestProto())
    await call("deregisterSubCluster", hadoop.DeregisterSubClusterRequestProto())
    assert [member.info.intent for member in rig.federation.members] == ["active", "cordoned"]


async def test_sigterm_finishes_the_calls_in_flight(empty_rig):
    rig = empty_rig
    rm = await rig.add("only")
    router = RouterProcess(rig.directory, f"--sub-cluster=only={rm.address}")
    rig.callback(router.kill)
    await asyncio.to_thread(router.start)
    client, idle = rig.driver(router.rpc), rig.driver(router.rpc)
    application_id = await idle.submit()
    rm.freeze()
    in_flight = asyncio.create_task(client.report(application_id))
    await until(lambda: any(call.method.name == "getApplicationReport" for call in rm.frozen_calls))
    os.kill(router.pid, signal.SIGTERM)
    await until(lambda: not idle.endpoint.connections)
    with fails_with(errors.STANDBY, "stopping"):
        await client.new_id()
    rm.thaw()
    assert (await in_flight).user == "alice"
    assert await asyncio.to_thread(router.wait) == 0
