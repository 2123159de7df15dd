"""What release 0.1.0 stored opens whole, and a router carries on from it."""

import json
import zlib
from base64 import b64decode, b64encode

import msgspec
import pytest

from localstores import SERVERS, Redis
from router.admin.export_checks import KIND_CHECKS
from router.client import launch
from router.runtime.open_store import store_for
from statestore.records import Phase
from statestore.store import LEASES
from tests.commands import yarn_router
from tests.released.files import EXPORT, FOLDER, NOTES, json_lines, restore, revive_sub_clusters
from tests.rig import fails_with
from yarnproto import errors, pb

IDS = NOTES["ids"]
DOCUMENTS = [line for line in json_lines(EXPORT) if line["type"] == "document"]
HOMES = [line["home"] for line in json_lines(EXPORT) if line["type"] == "home"]
INTENTS = {"east": "active", "west": "cordoned", "south": "draining", "gone": "removed"}
BACK_ENDS = ["sqlite", *(pytest.param(name, marks=pytest.mark.real) for name in SERVERS if name != "sqlite")]


@pytest.fixture(scope="module", params=BACK_ENDS)
def back_end(request):
    with SERVERS[request.param]() as server:
        yield request.param, server


def only_fields_of(stored, read):
    """A later release may have added fields."""
    if isinstance(stored, dict):
        return {name: only_fields_of(value, read[name]) for name, value in stored.items()}
    if isinstance(stored, list):
        return [only_fields_of(*pair) for pair in zip(stored, read, strict=True)]
    return read


def assert_holds(record, stored):
    assert only_fields_of(stored, json.loads(msgspec.json.encode(record))) == stored


async def assert_whole(store):
    kinds = {each.kind.name: each.kind for each in KIND_CHECKS}
    versions = {(each.kind, each.key): each.version for each in await store.read(None)}
    for document in DOCUMENTS:
        assert_holds(await store.get(kinds[document["kind"]], document["key"]), document["body"])
        assert versions[document["kind"], document["key"]] == document["version"]
    for home in HOMES:
        assert_holds(await store.get_home(home["id"]), home)
    listed = [
        (home.id, member, closed)
        for member in INTENTS
        for closed in (False, True)
        for home in await store.list_homes(member, closed=closed)
    ]
    assert sorted(listed) == [(home["id"], home["sub_cluster"], Phase(home["phase"]).is_closed) for home in HOMES]
    assert sum([len(page) async for page in store.scan_homes()]) == len(HOMES)


async def assert_membership_and_policy(rig):
    members = (await rig.admin("listSubClusters", with_removed=True)).sub_clusters
    assert {each.id: each.intent for each in members} == INTENTS
    assert {each.id: dict(each.labels) for each in members}["east"] == {"tier": "gold", "region": "eu"}
    nightly = launch(["sleep", "1"], queue="etl", tags=["nightly"])
    placement = await rig.admin("explainPlacement", submission=nightly)
    assert (placement.sub_cluster, placement.rule, placement.policy_version) == ("east", "nightly", 4)


async def assert_a_router_carries_on(rig, url):
    with_new_ports = await revive_sub_clusters(rig)
    async with store_for(url) as store:
        await store.open()
        for document in await store.read(["member", "facts"]):
            assert await store.put(document._replace(body=with_new_ports(document.body)), document.version)
    east = rig.rms["east"]
    await rig.direct(east).submit(launch(["sleep", "3600"], name="still here"), IDS["running"])
    await rig.start_router(store=url, retention_days=36_500, hold_seconds=10)
    alice, bob = rig.client, rig.client.acting_as("bob")

    await assert_membership_and_policy(rig)
    assert [each.version for each in (await rig.admin("listPolicies")).versions] == [4, 3, 2, 1]
    assert [(each.number, each.passed) for each in (await rig.admin("listDrills")).drills] == [(2, True), (1, True)]
    assert (await rig.admin("getHome", id=IDS["reservation"])).sub_cluster == "east"

    assert (await alice.report(IDS["running"])).name == "still here"
    # The RMs have forgotten these, so only their records can answer.
    for name, status in (("succeeded", pb.APP_SUCCEEDED), ("failed", pb.APP_FAILED), ("killed", pb.APP_KILLED)):
        report = await alice.report(IDS[name])
        assert (report.name, report.final_application_status) == (name, status)
    assert "gone for good" in (await bob.report(IDS["on gone"])).diagnostics
    with fails_with(errors.YARN, "has already run"):
        await alice.submit(application_id=IDS["lost"])
    for name, starts in (("succeeded", {}), ("claimed", {"east": 1}), ("refused", {"east": 1})):
        assert rig.starts(await alice.submit(application_id=IDS[name])) == starts

    new_id = await alice.submit()
    assert rig.starts(new_id) == {"east": 1}
    issued = next(each["body"]["by_minute"] for each in DOCUMENTS if each["kind"] == "issued-ids")
    assert tuple(map(int, new_id.split("_")[1:])) > max((int(minute), last) for minute, (_, last) in issued.items())
    secrets = {name: bytes.fromhex(value) for name, value in NOTES["delegation_token"].items()}
    token = pb.TokenProto(**secrets, kind="RM_DELEGATION_TOKEN", service="")
    assert (await bob.call("renewDelegationToken", token=token)).newExpiryTime > rig.store.now_ms()
    await rig.admin("setIntent", id="west", intent="active")  # This takes the admin token.
    await rig.sweep()
    await rig.until_phase(IDS["on south"], Phase.LOST)


async def test_a_store_of_format_1(back_end, empty_rig):
    url = restore(*back_end)
    async with store_for(url) as store:
        await store.open()
        await assert_whole(store)
        assert list(await store.all(LEASES)) == ["sweep"]
    await assert_a_router_carries_on(empty_rig, url)


@pytest.mark.slow
async def test_an_export(back_end, empty_rig):
    url = back_end[1].new_url()
    yarn_router("store", "import", EXPORT, "--store", url)
    async with store_for(url) as store:
        await store.open()
        await assert_whole(store)
    await assert_a_router_carries_on(empty_rig, url)


@pytest.mark.real
@pytest.mark.parametrize("state", ["down", "empty"])
async def test_a_routers_copy_stands_in_for_a_store_that_is(state, empty_rig):
    rig = empty_rig
    with_new_ports = await revive_sub_clusters(rig)
    copy = [
        (*head, b64encode(with_new_ports(b64decode(body))).decode())
        for *head, body in json.loads((FOLDER / "copy.json").read_bytes())
    ]
    server = rig.enter_context(Redis())
    url = server.new_url()
    if state == "down":
        server.stop()
    (rig.directory / f"copy-{zlib.crc32(url.encode()):08x}.json").write_text(json.dumps(copy))
    await rig.start_router(store=url)
    await assert_membership_and_policy(rig)
    if state == "empty":
        await rig.admin("setIntent", id="west", intent="active")  # This takes the admin token.
