"""Refusals, lessons, workers' sizes and elastic sub-clusters. tests/real/test_placement.py has real schedulers."""

import asyncio

import pytest

from router.client import launch
from router.core.homes import experience
from router.core.homes.lessons import LESSONS
from statestore.records import Phase
from tests.rig import fails_with, until
from tests.routing.test_metrics import scrape
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError


@pytest.fixture(autouse=True)
def lessons_are_always_read(monkeypatch):
    monkeypatch.setattr(experience, "_FRESH_SECONDS", 0)


def turn_away(rm, user, how):
    """The RM publishes nothing of this. Gives the list of the ids that it has turned away."""
    cluster, accept, seen = rm.cluster, rm.cluster.handlers["submitApplication"], []

    def submit(caller, request):
        if caller.user != user:
            return accept(caller, request)
        seen.append(ids.application_text(request.application_submission_context.application_id))
        if how != "refuses":
            request.application_submission_context.queue = "mapped-to-nothing"
            accept(caller, request)
        if how != "fails":
            raise HadoopError(errors.YARN, f"{cluster.name} does not take {user}'s jobs.")
        return b""

    cluster.handlers["submitApplication"] = submit
    return seen


async def test_a_refused_job_moves_on_with_its_id_and_is_not_refused_twice(rig):
    refused, other = turn_away(rig.east, "alice", "refuses"), rig.driver((await rig.start_router()).rpc)
    application_id = await rig.client.submit()
    assert (refused, rig.starts(application_id)) == ([application_id], {"west": 1})
    assert (await other.report(application_id)).rmClusterId == "west"
    assert "refused it: east does not take alice's jobs." in await rig.command("app", "why", application_id)

    await until(lambda: rig.store.all(LESSONS))
    assert rig.starts(await other.submit()) == {"west": 1}
    assert refused == [application_id]
    assert rig.starts(await other.acting_as("bob").submit()) == {"east": 1}


async def test_if_all_refuse_the_caller_gets_the_first_refusal(rig):
    for rm in (rig.east, rig.west):
        turn_away(rm, "alice", "refuses")
    application_id = await rig.client.new_id()
    with fails_with(errors.YARN, "east does not take"):
        await rig.client.submit(application_id=application_id)
    await rig.until_phase(application_id, Phase.ABSENT)
    why = await rig.command("app", "why", application_id)
    assert "east does not take" in why
    assert "west does not take" in why


@pytest.mark.parametrize("closed_by", ["the rule", "a cordon"])
async def test_a_refused_job_moves_only_where_it_may_go(rig, closed_by):
    turn_away(rig.east, "alice", "refuses")
    if closed_by == "the rule":
        await rig.set_policy("[[rule]]\ntargets = 'east'")
    else:
        await rig.admin("setIntent", id="west", intent="cordoned")
    with fails_with(errors.YARN, "east does not take"):
        await rig.client.submit()


async def test_a_refused_job_waits_for_a_silent_sub_cluster_and_keeps_its_id(rig):
    turn_away(rig.east, "alice", "refuses")
    await rig.silence("west")
    application_id = await rig.client.new_id()
    with fails_with(errors.STANDBY, "east does not take"):
        await rig.client.submit(application_id=application_id)
    await rig.west.start()
    await until(lambda: rig.federation.by_id["west"].obstacle is None)
    rig.federation.by_id["west"].recovery.ramp = 1
    assert rig.starts(await rig.client.submit(application_id=application_id)) == {"west": 1}


async def test_a_job_that_the_rm_kept_though_it_refused_it_does_not_move(rig):
    turn_away(rig.east, "alice", "refuses and keeps")
    application_id = await rig.client.new_id()
    with fails_with(errors.YARN, "east does not take"):
        await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"east": 1}


@pytest.mark.parametrize("seen_by", ["a poll", "the sweep"])
async def test_a_job_that_an_rm_fails_is_failed_once_on_any_router(rig, seen_by):
    failed = turn_away(rig.east, "alice", "fails")
    application_id = await rig.client.submit()
    if seen_by == "a poll":
        assert (await rig.client.report(application_id)).yarn_application_state == pb.FAILED
    else:
        await rig.sweep()
    assert rig.starts(await rig.client.submit()) == {"west": 1}
    await until(lambda: rig.store.all(LESSONS))
    await rig.restart_router()
    assert rig.starts(await rig.client.submit()) == {"west": 1}
    assert failed == [application_id]
    assert rig.starts(await rig.client.acting_as("bob").submit()) == {"east": 1}


async def test_a_lesson_that_is_written_during_a_read_is_not_lost(rig, monkeypatch):
    turn_away(rig.east, "alice", "fails")
    application_id = await rig.client.submit()
    store, has_read = rig.federation.store, asyncio.Event()
    get, update = store.get, store.update

    async def late_update(kind, *arguments):
        if kind is LESSONS:
            await has_read.wait()
        return await update(kind, *arguments)

    async def late_answer(kind, key):
        found = await get(kind, key)
        if kind is LESSONS and not has_read.is_set():
            has_read.set()
            await until(lambda: not rig.server.dispatcher.core.homes.experience._unwritten)
        return found

    monkeypatch.setattr(store, "update", late_update)
    monkeypatch.setattr(store, "get", late_answer)
    await rig.sweep()
    assert rig.starts(await rig.client.submit()) == {"west": 1} != rig.starts(application_id)


async def test_old_lessons_are_deleted(rig, monkeypatch):
    turn_away(rig.east, "alice", "refuses")
    await rig.client.submit()
    await until(lambda: rig.store.all(LESSONS))
    await rig.sweep()
    assert await rig.store.all(LESSONS)
    monkeypatch.setattr("router.core.homes.lessons.KEPT_DAYS", -1)
    await rig.sweep()
    assert not await rig.store.all(LESSONS)


@pytest.fixture
async def sized(empty_rig):
    """The one with small containers is the emptier."""
    large = await empty_rig.add("large", nodes=4, node_memory=8192)
    await empty_rig.add("small", nodes=100, node_memory=4096)
    await empty_rig.direct(large, "filler").submit(launch(["sleep", "3600"], memory_mb=8192))
    await empty_rig.start_router()
    return empty_rig


async def test_workers_sizes_can_be_declared_and_are_otherwise_taken_to_be_large(sized):
    async def home_of(*tags, name="any"):
        return set(sized.starts(await sized.client.submit(launch(["sleep", "3600"], name=name, tags=tags))))

    await sized.set_policy("[[rule]]\nmatch.name = 'declared'\nworker_size = { memory = 4096 }")
    assert await home_of() == await home_of("worker-memory=4097") == {"large"}
    assert await home_of("Worker-Memory=4096") == await home_of(name="declared") == {"small"}
    assert await home_of("worker-memory=5000", name="declared") == {"large"}
    for _ in range(3):
        await sized.direct(sized.rms["large"], "filler").submit(launch(["sleep", "3600"], memory_mb=8192))
    await until(lambda: sized.federation.by_id["large"].load.numAppsPending)
    assert await home_of() == {"small"}
    assert await home_of("worker-memory=4097") == {"large"}
    assert "large 8192 MB, small 4096 MB" in await sized.command("doctor")


async def test_an_elastic_sub_cluster_without_nodes_takes_what_no_other_has_room_for(empty_rig):
    rig = empty_rig
    await rig.add("fixed", nodes=1)
    await rig.add("cloud", nodes=0)
    await rig.start_router()
    whole_node = launch(["sleep", "3600"], memory_mb=8192)
    assert [rig.starts(await rig.client.submit(whole_node)) for _ in range(2)] == [{"fixed": 1}] * 2

    await rig.admin("updateSubCluster", sub_cluster={"id": "cloud", "labels": {"elastic": "true"}})
    await until(lambda: rig.federation.by_id["cloud"].view.ramp == 1)
    assert rig.starts(await rig.client.submit(whole_node)) == {"cloud": 1}
    await asyncio.gather(*map(rig.client.kill, list(rig.rms["fixed"].cluster.applications)))
    await until(lambda: rig.federation.by_id["fixed"].view.load[2:8] == (0,) * 6)
    assert rig.starts(await rig.client.submit(whole_node)) == {"fixed": 1}


async def test_mixed_traffic_in_a_queue_is_shown(rig):
    await rig.client.submit()
    await rig.sweep()
    assert "overtake" not in await rig.command("doctor")
    await rig.direct(rig.east).submit()
    await rig.sweep()
    assert "overtake routed ones that wait in the same queue: root.default" in await rig.command("doctor")
    metrics = await scrape(rig.server.http)
    assert 'yarn_router_overtaking_applications{sub_cluster="east"} 1.0' in metrics
    assert 'yarn_router_overtaking_applications{sub_cluster="west"} 0.0' in metrics
