"""Calls whose answers do not fit the budget at once."""

import asyncio

import aiohttp
import pytest

from router.client import launch
from tests.mishaps import intercept
from tests.rig import fails_with, until
from tests.routing.test_long_lists import stock
from yarnproto import errors, ids, pb

MB = 1_000_000


@pytest.fixture
async def tight_rig(empty_rig):
    rig = empty_rig
    await rig.add_standard_members()
    await rig.start_router(limits={"buffered_bytes": 4 * MB})
    rig.budget = rig.federation.budget
    return rig


def whole_budget(rig):
    async def fill(room):
        assert room.take(4 * MB)

    return rig.federation.counted("somebody", "everything", 1, fill)


async def fetch(rig, path):
    async with aiohttp.request("GET", f"http://{rig.server.http}{path}", raise_for_status=True) as response:
        return await response.json()


@pytest.mark.parametrize("port", ["rpc", "grpc", "rest"])
async def test_a_list_that_has_grown_is_asked_for_again_and_outlasts_the_hold_time(tight_rig, port):
    rig = tight_rig
    client = rig.driver(f"grpc://{rig.server.grpc}") if port == "grpc" else rig.client

    async def names():
        if port == "rest":
            return [each["name"] for each in (await fetch(rig, "/ws/v1/cluster/apps"))["apps"]["app"]]
        return [each.name for each in (await client.call("getApplications")).applications]

    before = await names()
    async with whole_budget(rig):
        assert await names() == before
        job = await client.submit(launch(["x"], name="n" * MB))
        listing = asyncio.create_task(names())
        await until(lambda: rig.budget.waiting_count == 1)
        assert len((await client.report(job)).name) == MB
        await asyncio.sleep(1.2 * rig.federation.options.hold_seconds)
        assert not listing.done()
    assert sorted(await listing) == sorted([*before, "n" * MB])
    await until(lambda: rig.budget.used_bytes == 0)


async def test_the_consoles_nodes_wait_their_turn_and_lack_nothing(tight_rig):
    rig = tight_rig
    async with whole_budget(rig):
        page = asyncio.create_task(fetch(rig, "/console/api/nodes?user.name=alice"))
        await until(lambda: rig.budget.waiting_count == 1)
    assert (await page)["missing"] == []
    assert (await page)["paging"]["total"] == len((await rig.client.call("getClusterNodes")).nodeReports)


async def test_a_poll_passes_the_same_users_list_that_is_still_on_its_way(tight_rig):
    rig = tight_rig
    job, stuck = await rig.client.submit(), []

    def send_half_of_a_list(call):
        if call.method.name == "getApplications":
            call.reply.__self__.pause_writing()
            stuck.append(call.reply.__self__)
            reports = [pb.ApplicationReportProto(name="n" * MB)]
            call.reply(call, pb.GetApplicationsResponseProto(applications=reports).SerializeToString())
        else:
            handle(call)

    handle = intercept(rig.east, send_half_of_a_list)
    listing = asyncio.create_task(rig.client.applications())
    await until(lambda: rig.budget.used_bytes)
    assert (await rig.client.report(job)).user == "alice"
    assert not listing.done()
    stuck[0].resume_writing()
    assert len(await listing) == 4


async def test_containers_that_find_no_memory_wait_their_turn_but_keep_none_for_a_silent_home(tight_rig):
    rig = tight_rig
    attempt = pb.ApplicationAttemptIdProto(application_id=ids.parse_application(await rig.client.submit()), attemptId=1)
    containers = pb.GetContainersResponseProto(containers=[pb.ContainerReportProto(diagnostics_info="d" * MB)])
    rig.east.cluster.handlers["getContainers"] = lambda *_: containers

    async def wait_for_a_turn():
        asking = asyncio.create_task(rig.client.call("getContainers", application_attempt_id=attempt))
        await until(lambda: rig.budget.waiting_count == 1)
        return asking

    async with whole_budget(rig):
        asking = await wait_for_a_turn()
    assert await asking == containers
    await until(lambda: rig.budget.used_bytes == 0)
    async with whole_budget(rig):
        asking = await wait_for_a_turn()
        await rig.silence("east")
    await until(lambda: any("is not answering" in call.obstacle for call in rig.server.dispatcher.waiting))
    assert rig.budget.used_bytes == 0
    asking.cancel()


@pytest.mark.parametrize("path", ["/ws/v1/cluster/apps", "/console/api/nodes", "grpc"])
async def test_answers_that_are_together_over_the_budget_fail_the_call_at_once(tight_rig, path):
    rig = tight_rig
    for rm in (rig.east, rig.west):
        stock(rm, 1, application_name="n" * 3 * MB)
        nodes = pb.GetClusterNodesResponseProto(nodeReports=[pb.NodeReportProto(health_report="h" * 3 * MB)])
        rm.cluster.handlers["getClusterNodes"] = lambda *_, nodes=nodes: nodes
    if path == "grpc":
        with fails_with(errors.YARN, "4,000,000 bytes in the router's limits.buffered_bytes"):
            await rig.driver(f"grpc://{rig.server.grpc}").applications()
    else:
        async with aiohttp.request("GET", f"http://{rig.server.http}{path}?user.name=alice") as response:
            assert 400 <= response.status < 500
            assert "limits.buffered_bytes. Ask for less." in await response.text()
    await until(lambda: rig.budget.used_bytes == 0)


async def test_a_list_over_the_budget_is_swept_in_smaller_parts(tight_rig):
    stocked = stock(tight_rig.east, 100, application_name="n" * 50_000)
    await tight_rig.sweep()
    assert {each.id for each in stocked} <= {each.id for each in await tight_rig.store.list_homes("east", closed=False)}


async def test_an_answer_that_broke_off_does_not_count_against_its_repeat(tight_rig):
    rig, broken = tight_rig, []
    (stocked,) = stock(rig.east, 1, application_name="n" * 3 * MB)

    def send_the_start_of_the_first_list(call):
        if call.method.name == "getApplications" and not broken:
            broken.append(call.reply.__self__)
            broken[0].pause_writing()
        handle(call)

    handle = intercept(rig.east, send_the_start_of_the_first_list)
    listing = asyncio.create_task(rig.client.applications())
    await until(lambda: rig.budget.used_bytes)
    broken[0].transport.abort()
    assert stocked.id in await listing


async def test_neither_a_merges_copies_nor_a_list_that_was_cut_too_short_count_as_answers(tight_rig):
    rig = tight_rig
    primary = await rig.client.submit()
    assert rig.starts(primary) == {"east": 1}
    secondary = pb.ApplicationSubmissionContextProto(unmanaged_am=True, applicationType="WANTED")
    await rig.direct(rig.west).submit(secondary, primary)
    rig.west.cluster.applications[primary].diagnostics = "d" * 3 * MB
    (wanted,) = stock(rig.west, 1, applicationType="WANTED")
    assert list(await rig.client.applications(application_types=["WANTED"], limit=1)) == [wanted.id]


async def test_the_hosts_that_a_policy_needs_wait_their_turn(tight_rig):
    rig = tight_rig
    node = pb.NodeReportProto(nodeId=pb.NodeIdProto(host="Wordy"), health_report="h" * MB)
    rig.east.cluster.handlers["getClusterNodes"] = lambda *_: pb.GetClusterNodesResponseProto(nodeReports=[node])
    east = rig.federation.by_id["east"]
    async with whole_budget(rig):
        await rig.set_policy("[[rule]]\npolicy = 'locality'\nweights = { east = 1, west = 1 }")
        await until(lambda: east.hosts or rig.budget.waiting_count)
        assert not east.hosts
    assert await until(lambda: east.hosts) == {"wordy"}
