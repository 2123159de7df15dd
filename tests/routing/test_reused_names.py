"""A sub-cluster's id passes to another cluster, whose other addresses cannot be learned."""

import aiohttp
import pytest
from aiohttp import web

from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from tests.rig import until
from tests.routing.test_members import joining


@pytest.fixture
async def old(empty_rig):
    rig = empty_rig
    rig.old = await rig.add("east")
    await rig.start_router()
    await until(lambda: rig.federation.by_id["east"].web_addresses)
    await rig.sweep()  # It stores what was learned.
    rig.new = await rig.enter_async_context(SimulatedRM(SimulatedCluster("new"), lambda rm: web.Application()))
    rig.new.cluster.timestamp += 1000
    return rig


async def remove_and_add(rig):
    await rig.admin("setIntent", id="east", intent="removed", force=True)
    await rig.admin("addSubCluster", sub_cluster=joining("east", rig.new.address), activate=True)


async def switch(rig):
    await rig.admin("updateSubCluster", sub_cluster=joining("east", rig.new.address), force=True)


async def replace_a_dead_one(rig, method="updateSubCluster"):
    await rig.admin("updateSubCluster", sub_cluster={"id": "east", "web_addresses": [str(rig.old.web_address)]})
    await rig.silence("east")
    await rig.admin(method, sub_cluster=joining("east", rig.new.address))
    await rig.old.start()


async def register_in_place_of_a_dead_one(rig):
    await replace_a_dead_one(rig, "registerSubCluster")


@pytest.mark.parametrize("change", [remove_and_add, switch, replace_a_dead_one, register_in_place_of_a_dead_one])
async def test_nothing_of_the_old_cluster_is_kept(old, change):
    rig = old
    await change(rig)
    await until(lambda: rig.federation.by_id["east"].facts.cluster_timestamp == rig.new.cluster.timestamp)
    shown = await rig.admin("getSubCluster", id="east")
    assert [*shown.scheduler_addresses, *shown.admin_addresses, *shown.web_addresses] == []
    job = {"application-id": await rig.client.new_id(), "resource": {"memory": 512, "vCores": 1}}
    async with aiohttp.request(
        "POST", f"http://{rig.server.http}/ws/v1/cluster/apps?user.name=alice", json=job
    ) as reply:
        assert reply.status == 503
    application_id = await rig.client.submit()
    assert not rig.new.cluster.applications[application_id].context.am_container_spec.environment
    assert not rig.old.cluster.starts


async def test_a_router_that_starts_while_the_new_cluster_is_silent_recalls_nothing_of_the_old(old):
    await remove_and_add(old)
    old.new.stop()
    await old.restart_router()
    assert not (await old.admin("getSubCluster", id="east")).web_addresses


@pytest.mark.parametrize("first", ["submit", "poll"])
async def test_a_router_that_missed_the_change_does_not_use_the_old_cluster(old, first):
    rig = old
    late = await rig.start_router(hold_seconds=20)
    client, federation = rig.driver(late.rpc), late.dispatcher.federation
    application_id, apply = await client.new_id(), federation.apply
    federation.apply = lambda documents: None
    await remove_and_add(rig)
    if first == "poll":
        await rig.client.submit(application_id=application_id)
    federation.apply = apply
    if first == "submit":
        await client.submit(application_id=application_id)
    assert (await client.report(application_id)).rmClusterId == "new"
    assert not rig.old.cluster.starts
