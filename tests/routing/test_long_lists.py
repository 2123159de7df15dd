"""Sub-clusters whose lists are too long for one answer, slow to come, or only in the store."""

import asyncio
import time

import pytest

from router import sweep
from router.client import launch
from router.core.merges import in_parts
from router.sandbox.scheduler import SimulatedApplication
from router.sweep import Sweeper
from statestore import store as store_module
from statestore.records import Phase
from tests.rig import fails_with, until
from yarnproto import errors, pb
from yarnproto.rpc import framing

LIMIT_BYTES = 60_000


def stock(rm, count, ended_ms_ago=None, **fields):
    """Applications that went straight to the RM, a second apart."""
    made, now_ms = [], int(time.time() * 1000)
    for number in range(1000 + len(rm.cluster.applications), 1000 + len(rm.cluster.applications) + count):
        context = launch(["sleep", "3600"], memory_mb=1)
        context.MergeFrom(pb.ApplicationSubmissionContextProto(**fields))
        context.application_id.CopyFrom(pb.ApplicationIdProto(cluster_timestamp=rm.cluster.timestamp, id=number))
        application = SimulatedApplication(
            context, f"user-{number % 10}", "root.default", 1, 1, now_ms - 10**7 + number * 1000
        )
        rm.cluster.scheduler.add(application)
        if ended_ms_ago is not None:
            rm.cluster.scheduler.end(application, pb.FINISHED)
            application.finish_ms = now_ms - ended_ms_ago
        made.append(application)
    return made


def watch_lists(rm, after=lambda request: None):
    """Gives the requests for lists, each with the number of applications in its answer."""
    asked, list_them = [], rm.cluster.handlers["getApplications"]

    def handler(caller, request):
        response = list_them(caller, request)
        asked.append((request, len(response.applications)))
        after(request)
        return response

    rm.cluster.handlers["getApplications"] = handler
    return asked


@pytest.fixture
async def small_rig(empty_rig, monkeypatch):
    """A few hundred applications are too many for one answer here."""
    monkeypatch.setattr(framing, "MAX_FRAME_BYTES", LIMIT_BYTES)
    monkeypatch.setattr(in_parts, "PART_BYTES", 20_000)
    monkeypatch.setattr(store_module, "_PAGE", 100)
    empty_rig.east, empty_rig.west = await empty_rig.add("east"), await empty_rig.add("west")
    await empty_rig.start_router(hold_seconds=30)
    return empty_rig


async def test_a_list_over_the_limit_is_swept_drained_and_listed_with_filters(small_rig):
    rig = small_rig
    running, ended = stock(rig.east, 400), stock(rig.east, 400, ended_ms_ago=0)
    with fails_with(errors.YARN, "filtered by state, user, queue, type, tag and start time"):
        await rig.client.applications()
    assert len(await rig.client.applications(users=["user-3"])) == 80
    work = await rig.admin("listWork", id="east")
    assert (work.total, work.homes[0].id) == (400, running[0].id)
    with fails_with(errors.YARN, "still has 400 unfinished"):
        await rig.admin("setIntent", id="east", intent="removed")
    for application in running:
        rig.east.cluster.scheduler.end(application, pb.KILLED)
    await rig.admin("setIntent", id="east", intent="removed")
    homes = await rig.store.list_homes("east", closed=True)
    assert {home.id: home.summary.state for home in homes} == {each.id: each.state for each in running + ended}


async def test_parts_that_fit_but_not_together_get_the_same_advice(small_rig):
    for rm in (small_rig.east, small_rig.west):
        stock(rm, 130)
    assert len(await small_rig.direct(small_rig.east).applications()) == 130
    with fails_with(errors.YARN, "The list is over the limit"):
        await small_rig.client.applications()
    with fails_with(errors.YARN, "The list is over the limit"):
        await small_rig.client.call("getQueueInfo", queueName="root", includeApplications=True)
    assert len(await small_rig.client.applications(limit=100)) == 100


async def test_a_limit_that_secondary_masters_use_up_does_not_bring_the_whole_list(small_rig):
    rig = small_rig
    primary = await rig.client.submit()
    away = rig.west if rig.starts(primary) == {"east": 1} else rig.east
    secondary = pb.ApplicationSubmissionContextProto(unmanaged_am=True, applicationType="WANTED")
    await rig.direct(away).submit(secondary, primary)
    first, *_ = stock(away, 400, applicationType="WANTED")
    assert list(await rig.client.applications(application_types=["WANTED"], limit=1)) == [first.id]


async def test_applications_that_end_between_parts_are_neither_missed_nor_lost(small_rig):
    rig, sweeper = small_rig, Sweeper(small_rig.server.dispatcher.core)
    recorded = stock(rig.east, 200)
    await sweeper.sweep()
    everyone = recorded + stock(rig.east, 200)
    ending = everyone[::37] + everyone[::-41]
    watch_lists(rig.east, lambda request: ending and rig.east.cluster.scheduler.end(ending.pop(), pb.KILLED))
    await sweeper.sweep()
    homes = await asyncio.gather(*(rig.store.get_home(each.id) for each in everyone))
    assert {home.phase for home in homes} == {Phase.LIVE, Phase.FINISHED}
    ending.clear()
    await sweeper.sweep()
    homes = await asyncio.gather(*(rig.store.get_home(each.id) for each in everyone))
    assert [home.summary.state for home in homes] == [each.state for each in everyone]


async def test_ended_applications_are_not_fetched_again_and_again(rig, monkeypatch):
    stock(rig.east, 50, ended_ms_ago=1000)
    running, asked = await rig.client.submit(), watch_lists(rig.east)
    assert (await rig.admin("listWork", id="east")).total == 1
    await rig.direct(rig.east).kill(running)
    assert (await rig.admin("listWork", id="east")).total == 0
    assert [count for _, count in asked] == [1, 0]

    sweeper, now = Sweeper(rig.server.dispatcher.core), rig.federation.now
    await sweeper.sweep()
    assert asked[-1][1] == 51
    monkeypatch.setattr(rig.federation, "now", lambda: now() + 61)
    for _ in range(2):
        await sweeper.sweep()
    assert asked[-1][1] == 0


async def test_slow_sub_clusters_hold_up_neither_the_others_nor_the_lease(empty_rig, monkeypatch):
    monkeypatch.setattr(sweep, "_LONGEST_PAUSE_SECONDS", 0.05)
    rig, held = empty_rig, []
    for name in "abcdefghij":
        rm = await rig.add(name)
        rm.handle = lambda call, handle=rm.handle: (held.append if call.method.name == "getApplications" else handle)(
            call
        )
    last = await rig.add("last")
    await rig.start_router(sweep_seconds=0.05)
    for _ in range(2):
        before = await rig.store.get(store_module.LEASES, "sweep")
        await rig.until_phase(stock(last, 1)[0].id, Phase.LIVE)
    assert (await rig.store.get(store_module.LEASES, "sweep")).expires_ms > before.expires_ms
    assert sum(call.request.startswith(b"\x10") for call in held) == 10


async def test_a_drain_whose_list_outlasts_its_call_goes_on_where_it_was(rig):
    held, handle = [], rig.west.handle
    rig.west.handle = lambda call: (held.append if call.method.name == "getApplications" else handle)(call)
    for _ in range(2):
        with fails_with(errors.STANDBY, "cannot say what runs there"):
            await rig.admin("listWork", id="west")
    assert len(held) == 1
    rig.west.handle = handle
    handle(held[0])
    await until(lambda: rig.store.list_homes("west", closed=False))


async def test_many_lists_of_a_silent_sub_cluster_share_one_read(small_rig, monkeypatch):
    rig = small_rig
    stocked = stock(rig.east, 350)
    await rig.sweep()
    await rig.silence("east")
    reads, pages_of_homes = [], rig.store.pages_of_homes
    monkeypatch.setattr(
        rig.store, "pages_of_homes", lambda *each, **more: reads.append(more) or pages_of_homes(*each, **more)
    )
    users = [f"user-{number % 10}" for number in range(50)]
    *lists, submitted = await asyncio.gather(
        *(rig.client.acting_as(user).applications(users=[user]) for user in users), rig.client.acting_as("bob").submit()
    )
    assert [set(each) for each in lists] == [{each.id for each in stocked if each.user == user} for user in users]
    assert rig.starts(submitted) == {"west": 1}
    assert reads.count({"closed": False, "limit": None}) < 5
