"""What is too much for one turn of the event loop is refused, or done in several."""

import asyncio
from collections import Counter

import pytest

from router.client import launch
from router.core.calls import Unavailable
from router.core.homes import summaries
from router.core.homes.submit import application_job
from router.core.pace import Pace
from router.core.request_sizes import MOST_FIELDS
from router.frontends.rest.bodies import read_body
from router.frontends.rpc import CallerConnection
from tests.rig import fails_with, until
from yarnproto import errors, pb, token_formats
from yarnproto.errors import HadoopError


async def test_long_lists_and_requests_are_refused(rig):
    with fails_with(errors.YARN, "30,000 fields"):
        await rig.client.submit(launch(["x"], tags=["t"] * (MOST_FIELDS + 1)))
    nested = launch(["x"])
    for _ in range(3):
        entries = nested.am_container_resource_request.add().capability.resource_value_map
        entries.extend([pb.ResourceInformationProto(key="r")] * (MOST_FIELDS // 2))
    with fails_with(errors.YARN, "30,000 fields"):
        await rig.client.submit(nested)
    with fails_with(errors.YARN, "getApplications may have 262,144"):
        await rig.client.applications(name="n" * 300_000)
    with fails_with(errors.YARN, "getApplicationReport may have 4,194,304"):
        await rig.client.send("getApplicationReport", bytes(5_000_000))
    assert not rig.east.cluster.starts
    with fails_with(errors.YARN, "30,000 fields"):
        await rig.client.submit(launch(["x"], environment={f"V{number}": "v" * 10 for number in range(MOST_FIELDS)}))
    many = launch(["x"], environment={f"V{number}": "v" for number in range(MOST_FIELDS + 100)})
    assert rig.starts(await rig.client.submit(many)) == {"east": 1}


@pytest.mark.parametrize("start", [b"", b"\x0a\xff\xff\xff\x7f", b"\x0a\x01\x80", b"\x0b\x09\x0d\x0f"])
async def test_a_large_request_that_is_malformed_gets_the_decoders_error(rig, start):
    with fails_with(errors.INVALID_PROTOBUF):
        await rig.client.send("submitApplication", start + b"\xff" * 70_000)


def test_placement_goes_by_the_first_resources_that_are_wanted():
    job = launch(["x"])
    for number in range(1000):
        job.resource.resource_value_map.add(key=f"r{number}", value=number // 500)
    size = application_job(job, summaries.of_submission(job, "alice", 0)).size
    assert list(size) == ["memory-mb", "vcores", *(f"r{number}" for number in range(500, 532))]


async def test_a_record_stays_small_with_many_sub_clusters(empty_rig):
    for number in range(45):
        await empty_rig.add(f"m{number:02d}")
    await empty_rig.start_router(hold_seconds=20)
    await empty_rig.set_policy(f"[[rule]]\ntargets = {[f'm{number}' for number in range(22, 45)]}")
    await empty_rig.admin("setIntent", id="m44", intent="cordoned", force=True)
    await until(lambda: sum(member.obstacle is None for member in empty_rig.federation.members) == 44)
    home = await empty_rig.store.get_home(await empty_rig.client.submit())
    scores, rejected = home.placement.scores, home.placement.rejected
    assert (len(scores), len(rejected), home.sub_cluster in scores, rejected["m44"]) == (20, 20, True, "cordoned")


async def test_a_connection_that_fills_a_read_waits_for_the_next_turn(rig, monkeypatch):
    receive, goes_on = CallerConnection.data_received, []

    def watched(connection, data):
        receive(connection, data)
        if len(data) > 200_000:
            goes_on.append(connection.transport.is_reading())

    monkeypatch.setattr(CallerConnection, "data_received", watched)
    assert rig.starts(await rig.client.submit(launch(["x"], environment={"PAD": "x" * 4_000_000}))) == {"east": 1}
    assert set(goes_on) == {False}


async def test_a_caller_context_is_bounded(rig):
    def with_context(length):
        context = pb.RPCCallerContextProto(context="c" * length).SerializeToString()
        return rig.driver(rig.server.rpc, rig.client.caller._replace(context=context)).call("getClusterMetrics")

    assert (await with_context(60_000)).cluster_metrics.num_node_managers
    with pytest.raises((HadoopError, Unavailable), match="the header is too long"):
        await with_context(70_000)


async def test_a_burst_is_spread_over_turns_in_order():
    pace, turn, served = Pace(10), 0, []

    async def work(number):
        await pace.turn_for(5)
        served.append((turn, number))

    tasks = [asyncio.create_task(work(number)) for number in range(50)]
    await asyncio.sleep(0)
    tasks.pop(20).cancel()
    while not all(task.done() for task in tasks):
        turn += 1
        await asyncio.sleep(0)
    assert [number for _, number in served] == [number for number in range(50) if number != 20]
    assert max(Counter(turn for turn, _ in served).values()) == 2


@pytest.mark.parametrize(
    ("start", "part", "end", "most"), [('{"a":[', "0,", "0]}", 99_998), ("<s>", "<a/>", "</s>", 19_998)]
)
def test_a_body_has_a_bounded_number_of_values(start, part, end, most):
    assert read_body(f"{start}{part * most}{end}".encode(), is_xml=start == "<s>")
    with pytest.raises(ValueError, match="more than"):
        read_body(f"{start}{part * (most + 1)}{end}".encode(), is_xml=start == "<s>")


def test_only_the_first_tokens_of_a_submission_are_read():
    token = pb.TokenProto(identifier=b"", password=b"", kind="", service="")
    as_protobuf = token_formats.to_credentials({str(number): token for number in range(6000)})
    as_writable = b"HDTS\0\x8e" + (6000).to_bytes(2) + bytes(5 * 6000)
    assert token_formats.in_credentials(as_protobuf) == token_formats.in_credentials(as_writable) == [token] * 5000


async def test_a_heartbeat_does_not_rewrite_the_copy_on_disk_and_a_new_state_does(rig):
    await rig.admin("subClusterHeartbeat", id="east")
    (copy,) = rig.directory.glob("copy-*.json")
    before = copy.read_bytes()
    assert (await rig.admin("subClusterHeartbeat", id="east", capability="more")).capability == "more"
    assert copy.read_bytes() == before
    await rig.admin("deregisterSubCluster", id="east")
    assert copy.read_bytes() != before
