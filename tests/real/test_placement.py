"""Placement on real schedulers that differ. Each job also goes straight to each RM, as the control."""

import asyncio
from contextlib import suppress

import pytest

from localhadoop import Federation, SubClusterSpec
from localhadoop.confdir import prefixed
from localrouter.driver import Driver
from router.client import launch
from tests.real.unlike_schedulers import unlike_schedulers
from tests.rig import until
from yarnproto import ids, pb
from yarnproto.errors import HadoopError

pytestmark = pytest.mark.real

RUNS, REFUSED, FAILED, WAITS = "runs", "refused in the reply", "failed", "waits for ever"
# User, queue, and more about the job; then what capacity, fair and gpu do with it.
MATRIX = {
    "no queue": ("alice", "default", {}, (FAILED, RUNS, WAITS)),
    "a queue that all have": ("alice", "batch", {}, (RUNS, RUNS, WAITS)),
    "a mapped user": ("mia", "default", {}, (RUNS, RUNS, WAITS)),
    "a mapped user's large job": ("mia", "default", {"memory_mb": 5000}, (RUNS, REFUSED, WAITS)),
    "over one queue's largest container": ("alice", "small", {}, (REFUSED, RUNS, FAILED)),
    "over one node": ("alice", "batch", {"memory_mb": 5000}, (RUNS, REFUSED, WAITS)),
    "over every node": ("alice", "batch", {"memory_mb": 9000}, (REFUSED, REFUSED, REFUSED)),
    "one ACL": ("bob", "private", {}, (RUNS, REFUSED, FAILED)),
    "the other ACL": ("carol", "private", {}, (REFUSED, RUNS, FAILED)),
    "no ACL": ("eve", "private", {}, (REFUSED, REFUSED, FAILED)),
    "a parent queue": ("alice", "team", {}, (FAILED, RUNS, FAILED)),
    "below a leaf": ("alice", "root.team.etl", {}, (RUNS, FAILED, FAILED)),
    "a queue on demand": ("carol", "root.users.carol", {}, (RUNS, RUNS, FAILED)),
    "too deep for one": ("carol", "root.users.a.b.c", {}, (FAILED, RUNS, FAILED)),
    "a new queue": ("alice", "brand-new", {}, (FAILED, RUNS, FAILED)),
    "stopped, or a parent": ("alice", "closed", {}, (FAILED, FAILED, FAILED)),
    "over maxResources": ("alice", "tiny", {}, (RUNS, WAITS, FAILED)),
    "maxResources of nothing": ("alice", "zero", {}, (FAILED, FAILED, FAILED)),
    "maxRunningApps of 0": ("alice", "idle", {}, (RUNS, WAITS, FAILED)),
    "a label": ("alice", "batch", {"label": "gpu"}, (WAITS, REFUSED, RUNS)),
    "a label that nobody has": ("alice", "batch", {"label": "ssd"}, (REFUSED, REFUSED, REFUSED)),
}


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    with unlike_schedulers(tmp_path_factory.mktemp("hadoop")) as federation:
        yield federation


@pytest.fixture
async def rig(empty_rig, hadoop):
    empty_rig.members = {each.name: each.client_addresses[0] for each in hadoop.sub_clusters}
    await empty_rig.start_router(router_user="router", hold_seconds=30)
    await until(lambda: all(each.are_limits_known and not each.obstacle for each in empty_rig.federation.members), 120)
    yield empty_rig
    for address in empty_rig.members.values():
        with Driver(address, "admin") as direct:
            unfinished = await direct.applications(application_states=[pb.ACCEPTED, pb.RUNNING])
            await asyncio.gather(*map(direct.kill, unfinished))


def job(queue, label="", memory_mb=1024):
    context = launch(["sleep", "600"], queue=queue, memory_mb=memory_mb)
    context.node_label_expression = label
    return context


async def outcome_of(driver, context, patience=120):
    """What becomes of the job, and its last report."""
    try:
        application_id = await driver.submit(context)
    except HadoopError as refusal:
        assert not refusal.is_try_later
        assert "\tat org.apache.hadoop" in refusal.message, "these are not an RM's words"
        return REFUSED, None

    async def is_settled():
        report = await driver.report(application_id)
        return report.launchTime or report.finishTime

    async def is_accepted():
        return (await driver.report(application_id)).yarn_application_state >= pb.ACCEPTED

    await until(is_accepted, 120)
    with suppress(TimeoutError):
        await until(is_settled, patience)
    report = await driver.report(application_id)
    return RUNS if report.launchTime else FAILED if report.finishTime else WAITS, report


async def try_once(driver, context, patience=120):
    outcome, report = await outcome_of(driver, context, patience)
    if outcome in (RUNS, WAITS):
        await driver.call("forceKillApplication", application_id=report.applicationId)
    return outcome


@pytest.mark.parametrize(("policy", "times"), [("uniform", 2), pytest.param("least-loaded", 5, marks=pytest.mark.full)])
async def test_every_job_that_some_rm_runs_runs_through_the_router(rig, policy, times):
    await rig.set_policy(f"[[rule]]\npolicy = '{policy}'")
    # The router goes first, since the control creates the queues that are made on demand.
    for name, (user, queue, more, direct) in MATRIX.items():
        outcomes = {await try_once(rig.client.acting_as(user), job(queue, **more)) for _ in range(times)}
        assert outcomes <= ({RUNS} if RUNS in direct else {REFUSED, FAILED}), name
    for name, (user, queue, more, direct) in MATRIX.items():
        controls = (
            try_once(rig.driver(address, user), job(queue, **more), 0.7 if expected == WAITS else 120)
            for address, expected in zip(rig.members.values(), direct, strict=True)
        )
        assert tuple(await asyncio.gather(*controls)) == direct, name


async def home_of(rig, user, context):
    """Of a job that its RM accepts."""
    outcome, report = await outcome_of(rig.client.acting_as(user), context, patience=0)
    assert outcome in (RUNS, WAITS)
    return (await rig.store.get_home(ids.application_text(report.applicationId))).sub_cluster


async def test_a_queue_that_is_made_on_demand_is_tied_to_no_sub_cluster(rig):
    context = job("root.users.alice")
    context.applicationTags.append("worker-memory=1024")
    assert {await home_of(rig, "alice", context) for _ in range(6)} == {"capacity", "fair"}
    await rig.admin("setIntent", id="fair", intent="cordoned", force=True)
    assert await home_of(rig, "carol", job("root.users.newcomer", memory_mb=512)) == "capacity"


async def test_a_queue_at_its_limit_overflows_to_the_next_tier(rig):
    await rig.set_policy("[[rule]]\ntargets = [['capacity'], ['fair']]")
    assert [await home_of(rig, "alice", job("limited")) for _ in range(3)] == ["capacity", "fair", "fair"]


async def test_a_queue_whose_masters_have_used_their_share_is_full(rig):
    await rig.set_policy("[[rule]]\ntargets = [['capacity'], ['fair']]")
    assert [await home_of(rig, "alice", job("few")) for _ in range(2)] == ["capacity", "fair"]


async def test_a_label_that_the_queue_may_not_use_does_not_send_a_job_to_an_rm_that_ignores_labels(rig):
    context = job("default", "gpu")
    direct = [await try_once(rig.driver(address), context) for address in rig.members.values()]
    assert direct == [FAILED, RUNS, REFUSED]
    assert await try_once(rig.client, context) in (FAILED, REFUSED)


async def test_a_partitions_load_is_its_own(rig):
    async def score():
        return (await rig.admin("explainPlacement", submission=job("batch", "gpu"), user="alice")).scores["gpu"]

    assert 0.8 < await score() < 0.9
    assert (await outcome_of(rig.driver(rig.members["gpu"]), job("batch", "gpu", 4096)))[0] == RUNS

    async def shows_it():
        return 0.3 < await score() < 0.4

    await until(shows_it, 60)


@pytest.mark.full
async def test_an_elastic_rm_without_nodes_keeps_its_job_until_a_node_comes(empty_rig, tmp_path):
    rig, hadoop = empty_rig, empty_rig.enter_context(Federation(tmp_path / "hadoop", ["cloud"]))
    cloud = hadoop["cloud"]
    cloud.stop()
    cloud.rms[0].launch()
    rig.members = {"cloud": cloud.client_addresses[0]}
    await rig.start_router(hold_seconds=30)
    await rig.admin("updateSubCluster", sub_cluster={"id": "cloud", "labels": {"elastic": "true"}})
    await until(lambda: rig.federation.views[0].largest_container and not rig.federation.views[0].obstacle, 120)
    outcome, report = await outcome_of(rig.client, job("default"), patience=1)
    assert outcome == WAITS
    cloud.node_manager.launch()

    async def has_started():
        return (await rig.client.report(ids.application_text(report.applicationId))).launchTime

    await until(has_started, 120)


@pytest.mark.full
async def test_a_direct_job_overtakes_under_either_ordering_policy_and_hadoop_3_3s_limits_are_read(empty_rig, tmp_path):
    queues = {"maximum-am-resource-percent": 0.01, "root.batch.ordering-policy": "fair"}
    queues["root.batch.maximum-allocation-mb"] = 2048
    spec = SubClusterSpec("old", version="3.3.6", capacity_scheduler=prefixed("yarn.scheduler.capacity", queues))
    rig, hadoop = empty_rig, empty_rig.enter_context(Federation(tmp_path / "hadoop", [spec]))
    rig.members = {"old": hadoop["old"].client_addresses[0]}
    await rig.start_router(hold_seconds=30)
    member, direct = rig.federation.by_id["old"], rig.driver(rig.members["old"])
    await until(lambda: member.are_limits_known, 120)
    batch = member.view.queue("batch")
    assert (batch.is_leaf, batch.largest_container["memory-mb"], batch.jobs_left) == (True, 2048, 5000)

    # In the minute of the RM's start, the router's ids are still the earlier ones.
    await until(lambda: rig.store.now_ms() // 60_000 > member.facts.cluster_timestamp // 60_000, 120)
    for queue in ("default", "batch"):
        (_, first), (_, routed), (_, late) = [
            await outcome_of(driver, job(queue), patience)
            for driver, patience in ((rig.client, 120), (rig.client, 0), (direct, 0))
        ]
        await rig.client.kill(ids.application_text(first.applicationId))

        async def started():
            reports = [await direct.report(ids.application_text(each.applicationId)) for each in (routed, late)]  # noqa: B023
            return [each.applicationId for each in reports if each.launchTime]

        assert await until(started, 120) == [late.applicationId]
    assert "overtake routed ones that wait in the same queue" in await rig.command("doctor")
