"""The ranks of sub-clusters, the growth of young jobs, and what a user's earlier jobs teach."""

import json
from dataclasses import dataclass, replace

import pytest

from policies.foresight import Prospect, foresee
from policies.model import Load, MemberView, Past, QueueView
from policies.parsing import parse
from router.core.homes import lessons
from router.core.homes.lessons import NOTHING_LEARNED
from router.core.members.arrivals import Arrivals, Cohort
from router.core.members.facts import Facts
from router.core.members.load import Loads
from router.core.members.queue_limits import read_page
from tests.unit.test_policies import IDLE, job, member, pick, rules
from yarnproto import pb

DAY_MS = 86_400_000
GB = 1024
PLACES = {"east 1": "east", "west 1": "west"}
DEFAULT = {"default": None}
FULL = Load(memory=10_000, used_memory=10_000, waiting_memory=50_000)


def with_queue(member_id="east", **fields):
    return member(member_id, {"default": QueueView("root.default", True, IDLE)._replace(**fields)})


def run(largest_mb, *, workers=(), ending=None, diagnostics="", the_job=None, master_mb=1024, start_ms=1):
    """The lesson of a run that has had these containers for 100 s."""
    report = pb.ApplicationReportProto(startTime=start_ms, launchTime=start_ms)
    usage, memory = report.app_resource_Usage, master_mb + sum(workers)
    usage.memory_seconds = memory * 100
    if ending:
        report.finishTime, report.final_application_status = start_ms + 100_000, ending
    else:
        usage.used_resources.memory, usage.num_used_containers = memory, 1 + len(workers)
    return lessons.of_run(the_job or job(), report, largest_mb, diagnostics, start_ms)


def learned(*taught):
    known = NOTHING_LEARNED
    for lesson in taught:
        known = lesson(known)
    return known


def after(*taught, the_job=None, now_ms=0):
    the_job = the_job or job()
    return replace(the_job, past=learned(*taught).past_of(the_job, PLACES, now_ms))


@pytest.mark.parametrize(
    ("candidate", "prospect"),
    [
        (with_queue(), Prospect.GOOD),
        (member("east", creates_queue=lambda name: True), Prospect.GOOD),
        (member("east", is_fair=True), Prospect.GOOD),
        (member("east", DEFAULT, load=Load(), is_elastic=True), Prospect.SPARE),
        (member("east", DEFAULT, largest=512), Prospect.REFUSES),
        (with_queue(largest_container={"memory-mb": 512}), Prospect.REFUSES),
        (member("east"), Prospect.FAILS),
        (with_queue(is_running=False), Prospect.FAILS),
        (with_queue(is_leaf=False), Prospect.FAILS),
        (with_queue(jobs_left=0), Prospect.FAILS),
        (with_queue(users_at_limit=frozenset({"alice"})), Prospect.FAILS),
        (with_queue(users_at_limit=frozenset({"bob"})), Prospect.GOOD),
        (with_queue(most_running=0), Prospect.HANGS),
        (with_queue(most_resources={"memory-mb": 512}), Prospect.HANGS),
        (member("east", DEFAULT, load=Load()), Prospect.HANGS),
    ],
)
def test_the_rank_of_a_sub_cluster(candidate, prospect):
    assert foresee(job(), [candidate])[0].prospect == prospect


def test_a_declared_queue_is_preferred_to_a_new_one_while_it_has_room():
    creates = member("west", creates_queue=lambda name: True, load=Load(memory=10**6))
    assert pick(rules(), job(), [member("east", DEFAULT), creates]) == "east"
    assert pick(rules(), job(), [member("east", DEFAULT, load=FULL), creates]) == "west"


def test_a_placed_job_counts_across_probes_until_it_has_had_time_to_grow():
    arrivals = Arrivals()
    arrivals.note(0, 7, 0)
    arrivals.add(Cohort.of(job(past=Past(peak_mb=9 * GB)), {"memory-mb": 8192}))
    arrivals.note(1, 7, 0)
    assert arrivals.unseen.growth == 8 * GB
    growth = []
    for now, waiting in ((2, 1), (100, 1), (101, 0), (111, 0), (121, 0), (131, 0)):
        arrivals.note(now, 8, waiting)
        growth.append((arrivals.unseen.growth + arrivals.growing.growth) / GB)
    assert growth == [8, 8, 8, 8, 4, 0]


def test_other_routers_jobs_count_but_not_those_that_an_rm_recovers():
    arrivals = Arrivals()
    arrivals.note(0, 10, 0)
    arrivals.note(1, 13, 1)
    assert (arrivals.growing.unsized, arrivals.young_jobs) == pytest.approx((3, 2))
    arrivals.lose_count()
    arrivals.note(2, 5000, 1)
    assert arrivals.growing.unsized == pytest.approx(3)


def test_a_job_that_two_probes_have_not_shown_is_forgotten():
    arrivals = Arrivals()
    arrivals.note(0, 0, 0)
    arrivals.add(Cohort.of(job(), {"memory-mb": 8192}))
    for now in (1, 2):
        arrivals.note(now, 0, 0)
    assert (arrivals.unseen.jobs, arrivals.growing.jobs) == (0, 0)


def test_a_fair_schedulers_page_shows_only_maximums_below_the_clusters_size():
    cluster = {"memory": 8192, "vCores": 8}
    leaf = {"type": "fairSchedulerLeafQueueInfo", "queueName": "root.a", "maxApps": 2, "clusterResources": cluster}
    root = {"childQueues": {"queue": [leaf | {"maxResources": {"memory": 512, "vCores": 8}}]}}
    limits = read_page(json.dumps({"scheduler": {"schedulerInfo": {"rootQueue": root}}}).encode())["root.a"]
    assert (limits.is_leaf, limits.most_resources, limits.most_running) == (True, {"memory-mb": 512}, 2)


@pytest.mark.parametrize("body", [b"", b"<html>", b"{}", b'{"scheduler": {"schedulerInfo": []}}'])
def test_a_page_that_is_not_a_schedulers_is_a_value_error(body):
    with pytest.raises(ValueError, match="cannot be read"):
        read_page(body)


def sized():
    """The one with small containers is the emptier."""
    return [member("large", DEFAULT, load=IDLE._replace(used_memory=2000)), member("small", DEFAULT, largest=4096)]


@pytest.mark.parametrize(
    ("taught", "home"),
    [
        ([], "large"),
        ([run(8192, workers=[GB])], "small"),
        ([run(8192, workers=[5 * GB])], "large"),
        ([run(8192, workers=[5 * GB]), run(8192, workers=[GB], start_ms=2)], "small"),
        ([run(4096, ending=pb.APP_SUCCEEDED)], "small"),
    ],
)
def test_runs_teach_the_size_of_workers(taught, home):
    assert pick(rules(), after(*taught), sized()) == home


@pytest.mark.parametrize("diagnostics", ["", "Required executor memory is above the max threshold"])
def test_a_run_that_got_no_workers_keeps_the_next_off_small_containers(diagnostics):
    members = [member("large", DEFAULT, load=FULL), member("small", DEFAULT, largest=4096)]
    assert pick(rules(), job(), members) == "small"
    assert pick(rules(), after(run(4096, ending=pb.APP_FAILED, diagnostics=diagnostics)), members) == "large"


def test_runs_are_of_one_job_if_only_numbers_and_uuids_differ():
    names = (
        "load 2026-01-05 123e4567-e89b-12d3-a456-426614174000",
        "load 2027-11-30 ffffffff-aaaa-bbbb-cccc-" + "d" * 12,
    )
    assert lessons.family_key("SPARK", names[0]) == lessons.family_key("spark", names[1])
    assert lessons.family_key("spark", "load") != lessons.family_key("spark", "dump")


@pytest.mark.parametrize(
    ("words", "is_late", "seconds"),
    [("no", False, 600), ("no", True, 21_600), ("already has 5 applications", True, 30)],
)
def test_a_setback_expires(words, is_late, seconds):
    lesson = lessons.of_setback(job(), "east 1", words, is_late, 0)
    assert after(lesson, now_ms=seconds * 1000 - 1).past != Past()
    assert after(lesson, now_ms=seconds * 1000).past == Past()
    assert after(lesson, the_job=job(queue="other")).past == Past()
    assert after(lesson, lessons.of_acceptance(job(), "east 1", None, 0)).past == Past()


def test_a_users_record_is_bounded_and_a_repeat_changes_nothing():
    taught = []
    for number in range(1, 301):
        each = job(name="x" * number, queue=f"q{number}")
        taught += [run(8192, workers=[GB], the_job=each), lessons.of_acceptance(each, "west 1", "root.real", 0)]
        taught.append(lessons.of_setback(each, "east 1", "x" * 10_000, True, 0))
    known = learned(*taught)
    assert (len(known.families), len(known.real_queues), len(known.setbacks)) == (200, 50, 50)
    assert len(known.setbacks[-1].words) == 200
    assert all(lesson(known) is known for lesson in taught[-3:])


def test_a_queues_first_job_still_counts_after_a_reading_that_missed_it():
    idle = pb.QueueStatisticsProto(numAppsSubmitted=7)
    root = pb.QueueInfoProto(queueName="root", childQueues=[{"queueName": "etl", "queueStatistics": idle}])
    loads = Loads()
    loads.note_facts(Facts(queue_tree=pb.GetQueueInfoResponseProto(queueInfo=root).SerializeToString()))
    loads.count_placement(job(queue="etl"), loads.queue("etl"), 1)
    loads.note_queue_counts(0)
    assert loads.queue("etl").load.waiting_jobs == 1


def test_a_fifo_scheduler_does_not_break_placement():
    """Asked for the root, it gives its one queue, which is called "default"."""
    loads, queue = Loads(), pb.QueueInfoProto(queueName="default", capacity=1, state=pb.Q_RUNNING)
    loads.note_facts(Facts(queue_tree=pb.GetQueueInfoResponseProto(queueInfo=queue).SerializeToString()))
    fifo = member("fifo")._replace(queue=loads.queue, load=loads.overall(), is_fair=loads.facts.is_fair)
    assert pick(rules(), job(), [member("east", DEFAULT), fifo]) == "east"


def test_of_two_that_have_failed_a_job_the_one_that_has_its_queue_is_tried():
    failures = {"east": "Failed to renew token", "west": "unknown queue"}
    members = [member("east", DEFAULT, load=IDLE._replace(used_memory=5000)), member("west")]
    assert pick(rules(), job(past=Past(failures=failures)), members) == "east"


def test_one_failure_does_not_hold_a_users_jobs_for_hours_behind_a_cordon():
    failure = lessons.of_setback(job(), "east 1", "Failed to renew token", True, 0)
    members = [member("east", DEFAULT), member("west", DEFAULT, obstacle="cordoned", is_closed=True)]
    assert pick(rules(), after(failure, now_ms=5 * 3600_000), members) == "east"


def test_a_queue_that_only_a_mapping_knows_does_not_wait_for_a_sub_cluster_that_never_had_nodes():
    members = [member("east", DEFAULT), MemberView("new", obstacle="has no nodes")]
    assert pick(rules(), job(queue="mapped"), members) == "east"


def test_one_wide_job_does_not_keep_other_users_off_an_idle_sub_cluster():
    swamped = Load(1000 * GB, used_memory=1000 * GB, waiting_memory=4000 * GB, running_jobs=1, worker_memory=4999 * GB)
    members = [member("big", DEFAULT, load=swamped), member("idle", DEFAULT, load=Load(100 * GB))]
    assert pick(rules(), job(), members) == "idle"


def test_an_idle_first_tier_has_room_whatever_runs_in_the_second():
    busy = Load(1000 * GB, used_memory=201 * GB, running_jobs=1, worker_memory=200 * GB)
    members = [member("cloud", DEFAULT, load=busy), member("own", DEFAULT, load=Load(100 * GB))]
    assert pick(rules("targets = [['own'], ['cloud']]"), job(), members) == "own"


def test_a_run_that_was_killed_early_does_not_close_the_first_tier_for_good():
    later = [run(8192, ending=pb.APP_SUCCEEDED, start_ms=day * DAY_MS) for day in range(1, 100)]
    the_job = after(run(4096, ending=pb.APP_KILLED), *later, now_ms=100 * DAY_MS)
    assert pick(rules("targets = [['small'], ['large']]"), the_job, sized()) == "small"


def test_a_job_whose_workers_have_grown_hangs_only_once():
    hung = run(4096, ending=pb.APP_KILLED, start_ms=2)
    assert pick(rules(), after(run(4096, workers=[GB]), hung, hung), sized()) == "large"


def test_workers_with_too_many_cores_do_not_count_against_less_memory():
    words = "Invalid resource request! Requested resource type=[vcores], greater than maximum allowed allocation"
    members = [member("cores", DEFAULT, largest_container={"memory-mb": 4096, "vcores": 32}), member("large", DEFAULT)]
    the_job = after(run(8192, ending=pb.APP_FAILED, diagnostics=words))
    assert foresee(the_job, members)[0].prospect == Prospect.GOOD


def test_the_rounding_of_a_master_does_not_count_as_its_workers_memory():
    spark = job(memory=1408)
    the_job = after(run(8192, workers=[4096] * 2, master_mb=2048, the_job=spark), the_job=spark)
    assert foresee(the_job, sized())[1].prospect == Prospect.GOOD


def test_a_mapping_to_a_queue_that_has_been_stopped_is_not_believed_for_ever():
    east = member("east", {"default": None, "root.old": QueueView("root.old", False, IDLE)})
    the_job = after(lessons.of_acceptance(job(), "east 1", "root.old", 0), now_ms=365 * DAY_MS)
    assert pick(rules(), the_job, [east, member("west", DEFAULT, load=FULL)]) == "east"


def test_a_plug_in_that_leaves_out_the_fit_ones_is_not_offered_one_where_the_job_would_hang():
    @dataclass(frozen=True)
    class OnlyWest:
        def scores(self, job, members, random):
            return {"west": 1}

    members = [with_queue("east"), with_queue("west", most_running=0)]
    assert pick(parse("[[rule]]\npolicy = 'west'", {"west": OnlyWest}), job(), members) != "west"
