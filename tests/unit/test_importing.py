"""The import's decisions, with rows given directly and simulated sub-clusters."""

import json
import sys
from dataclasses import dataclass, field

import pytest

from policies.parsing import BUILT_IN, parse
from router import settings
from router.admin.routeradmin_rules import queue_of
from router.hadoop_store.import_report import ImportReport
from router.hadoop_store.policy_import import translated
from router.hadoop_store.source import HadoopHome, HadoopMember, HadoopPolicy, SourceError
from router.hadoop_store.source_urls import source_for
from router.hadoop_store.weights import router_weights
from router.hadoop_store.zookeeper import home_in
from router.runtime.import_wiring import run_import
from router.runtime.open_store import store_for
from statestore.records import Intent, PolicyVersion, SubClusterInfo
from statestore.store import MEMBERS, ONLY, POLICY, POLICY_HISTORY
from tests.commands import one_line_error
from tests.rig import fails_with
from yarnproto import errors, ids
from yarnproto.pb import federation_store_pb2 as stored

MANAGERS = "org.apache.hadoop.yarn.server.federation.policies.manager"
BOTH = {"east": "east", "west": "west"}


def entry(name, weight):
    return {"key": {"id": name}, "value": weight}


def encoded(weights):
    return json.dumps({"routerPolicyWeights": weights, "amrmPolicyWeights": {"other": 1}, "headroomAlpha": 1}).encode()


def policy(queue, manager="WeightedHome", **weights):
    return HadoopPolicy(queue, f"{MANAGERS}.{manager}PolicyManager", encoded(weights))


def left_out(part):
    return {name: reason for reason, names in part.left_out.items() for name in names}


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ({"entry": [entry("a", "0.75"), entry("b", "0.25")]}, {"a": 0.75, "b": 0.25}),
        ({"entry": entry("a", "1.0")}, {"a": 1}),
        ({"a": 0.75, "b": 0.25}, {"a": 0.75, "b": 0.25}),
        ({"entry": 0.5, "b": -1}, {"entry": 0.5, "b": 0}),
    ],
)
def test_weights_in_both_shapes(weights, expected):
    assert router_weights(encoded(weights)) == expected


@pytest.mark.parametrize(
    "parameters",
    [b"", b"\xff", b"[]", b"{}", *map(encoded, [None, [], {"a": "NaN"}, {"a": None}, {"a": 1e99}, {"entry": [1]}])],
)
def test_other_parameters_are_refused(parameters):
    with pytest.raises(ValueError, match="weights"):
        router_weights(parameters)


def test_a_zookeeper_node_in_both_layouts():
    member, application = stored.SubClusterIdProto(id="east"), ids.parse_application("application_1700000000000_0001")
    record = stored.ApplicationHomeSubClusterProto(application_id=application, home_sub_cluster=member, create_time=1)
    assert [home_in(data) for data in (member.SerializeToString(), record.SerializeToString())] == ["east", "east"]
    assert home_in(b"\xff") == home_in(b"") == ""


def test_policies_that_cannot_be_carried_over_are_listed():
    rows = [
        policy("a", east=1),
        policy("root.a", west=1),
        policy("partly", "PriorityBroadcast", east=1, gone=2),
        policy("stranded", gone=1),
        policy("closed", "RejectAll"),
        HadoopPolicy("custom", "com.example.WeightedHomePolicyManager", b""),
    ]
    report = ImportReport(dry_run=True)
    assert translated(rows, BOTH, report) == [
        ("root.a", "weighted", {"west": 1}),
        ("closed", "reject", {}),
        ("partly", "priority", {"east": 1}),
        ("*", "uniform", {}),
    ]
    assert left_out(report.policies).keys() == {"a", "stranded", "custom"}
    assert "gone" in report.notes[0]


@pytest.mark.parametrize(
    "source",
    [
        "jdbc:mysql://hadoop:s3cret@127.0.0.1:1/store",
        "mysql://hadoop:s3cret/x@127.0.0.1:1/store",
        "mysql://hadoop:s3cret@127.0.0.1:port/store",
        "zookeeper://hadoop:s3cret@127.0.0.1:1",
    ],
)
def test_a_malformed_source_is_one_line_without_its_password(source):
    assert "s3cret" not in one_line_error("import-hadoop", source)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "router.hadoop_store.zookeeper")
    monkeypatch.setitem(sys.modules, "kazoo.client", None)
    with pytest.raises(SourceError, match=r"\[zookeeper\]"):
        source_for("zookeeper://127.0.0.1:1")


@dataclass
class Rows:
    member_rows: list
    policy_rows: list = field(default_factory=list)
    homes: dict = field(default_factory=dict)

    async def members(self):
        return self.member_rows

    async def policies(self):
        return self.policy_rows

    async def applications(self):
        yield [HadoopHome(*each) for each in self.homes.items()]

    async def reservations(self):
        yield []

    async def close(self):
        pass


@pytest.fixture
async def rows(empty_rig):
    await empty_rig.add_standard_members()
    return Rows([HadoopMember(name, address, "SC_RUNNING") for name, address in empty_rig.members.items()])


@pytest.fixture
async def store():
    async with store_for(settings.load().store_url) as store:
        await store.open()
        yield store


async def imported(rows, store, dry_run=False):
    report = ImportReport(dry_run)
    await run_import(rows, store, settings.load(), report, lambda count: None)
    return report


async def test_wrong_and_stale_rows_break_no_promise(empty_rig, rows, store):
    rig = empty_rig
    direct = rig.direct(rig.west)
    misplaced, never_arrived = await direct.submit(), await direct.new_id()
    rows.homes = {misplaced: "east", never_arrived: "east", "nonsense": "east"}
    report = await imported(rows, store)
    assert (report.applications.added, left_out(report.applications).keys()) == (1, {never_arrived, "nonsense"})
    home = await store.get_home(misplaced)
    assert (home.sub_cluster, home.summary.user, home.summary.name) == ("west", "alice", "sleep")

    await rig.start_router(sub_cluster=[])
    for application_id in (misplaced, never_arrived):
        await rig.client.submit(application_id=application_id)
        assert (await rig.client.report(application_id)).user == "alice"
        assert sum(rig.starts(application_id).values()) == 1
    with fails_with(errors.YARN, "belongs to another user"):
        await rig.client.acting_as("bob").submit(application_id=misplaced)


async def test_a_silent_members_applications_wait_for_the_next_run(empty_rig, rows, store):
    rig = empty_rig
    on_east, on_west = await rig.direct(rig.east).submit(), await rig.direct(rig.west).submit()
    rows.homes = {on_east: "west", on_west: "west"}
    rows.member_rows[1] = rows.member_rows[1]._replace(state="SC_LOST")
    rig.west.stop()
    report = await imported(rows, store)
    assert "not every sub-cluster" in left_out(report.applications)[on_west]
    assert await store.get_home(on_west) is None
    assert [(await store.get(MEMBERS, name)).intent for name in BOTH] == [Intent.ACTIVE, Intent.CORDONED]
    await rig.west.start()
    again = (await imported(rows, store)).applications
    assert (again.added, again.present, again.left_out) == (1, 1, {})


async def test_a_dry_run_and_a_repeat_write_nothing(empty_rig, rows, store):
    application_id = await empty_rig.direct(empty_rig.east).submit()
    rows.homes, rows.policy_rows = {application_id: "east"}, [policy("*", west=1), policy("a", east=1)]
    dry = await imported(rows, store, dry_run=True)
    assert (await store.read(None), await store.get_home(application_id)) == ([], None)
    real = await imported(rows, store)
    assert (dry.parts, dry.policy_diff) == (real.parts, real.policy_diff)
    before = await store.read(None), await store.get_home(application_id)
    again = await imported(rows, store)
    assert [(part.added, part.present) for part in again.parts.values()] == [(0, 2), (0, 2), (0, 1), (0, 0)]
    assert (await store.read(None), await store.get_home(application_id)) == before


async def test_what_our_store_has_stays(empty_rig, rows, store):
    by_name = SubClusterInfo("orient", (empty_rig.members["east"].replace("127.0.0.1", "localhost"),))
    cordoned = SubClusterInfo("west", (empty_rig.members["west"],), intent=Intent.CORDONED)
    text = "# ours\n[[rule]]\nmatch.queue = 'a'\n\n[[rule]]\nmatch.queue = 'ml.*'\n\n[[rule]]\nname = 'rest'\n"
    await store.update(MEMBERS, "orient", lambda _: by_name)
    await store.update(MEMBERS, "west", lambda _: cordoned)
    await store.update(POLICY, ONLY, lambda _: PolicyVersion(1, text, "olga", 0, ""))
    rows.policy_rows = [policy(queue, east=1) for queue in ("a", "b", "ml.train", "*")]
    report = await imported(rows, store)
    assert await store.all(MEMBERS) == {"orient": by_name, "west": cordoned}
    assert left_out(report.policies).keys() == {"a", "ml.train", "*"}
    rules = parse((await store.get(POLICY, ONLY)).text, BUILT_IN).rules
    assert list(map(queue_of, rules)) == ["root.b", "root.a", "root.ml.*", "*"]
    assert rules[0].policy.weights == {"orient": 1}
    assert (await store.get(POLICY_HISTORY, "1")).text == text


async def test_a_running_member_is_never_left_behind(empty_rig, rows, store):
    application_id = await empty_rig.direct(empty_rig.west).submit()
    rows.member_rows[1] = rows.member_rows[1]._replace(id="dc1:west")
    rows.homes = {application_id: "dc1:west"}
    with pytest.raises(SourceError, match=r"dc1:west.*subcluster add"):
        await imported(rows, store)
    await store.update(MEMBERS, "west", lambda _: SubClusterInfo("west", (empty_rig.members["west"],)))
    await imported(rows, store)
    assert (await store.get_home(application_id)).sub_cluster == "west"
