"""Each back end is put back to an earlier state, as a restore or a failover to a lagging standby does."""

import asyncio
import time

import pytest
from msgspec.structs import replace
from sqlalchemy import select
from structlog.testing import capture_logs

from router.client import YarnClient, launch
from router.core.homes import forward, new_ids
from router.security import admin_token
from statestore.backend import StoreError
from statestore.eras import accept_as_it_is
from statestore.records import Intent, IssuedIds, Phase, SubClusterInfo
from statestore.sql.backend import SqlBackend
from statestore.sql.tables import metadata
from statestore.store import MEMBERS
from tests.commands import yarn_router
from tests.rig import fails_with, until
from tests.stores.test_contract import home, insert
from yarnproto import errors
from yarnproto.pb import admin_pb2


@pytest.fixture(
    params=["sqlite", *(pytest.param(name, marks=pytest.mark.real) for name in ("postgresql", "mysql", "redis"))]
)
def url(request, servers):
    return servers[request.param].new_url()


@pytest.fixture
async def rig(empty_rig, url, monkeypatch):
    monkeypatch.setattr(forward, "CLAIM_GRACE_SECONDS", 0.2)  # The simulation has the submits that it waits for.
    await empty_rig.add_standard_members()
    await empty_rig.start_router(store=url, hold_seconds=20)
    return empty_rig


async def back_up(store):
    """Gives the function that restores it, in one step and behind the routers' backs."""
    if isinstance(store.backend, SqlBackend):
        tables = metadata.sorted_tables
        saved = await store.backend._run(
            lambda c: {table: c.execute(select(table)).mappings().all() for table in tables}
        )

        def put_back(connection):
            for table, rows in saved.items():
                connection.execute(table.delete())
                if rows:
                    connection.execute(table.insert(), list(map(dict, rows)))

        return lambda into=store: into.backend._run(put_back, in_transaction=True)
    saved = {key: await store.backend._redis.dump(key) for key in await store.backend._redis.keys()}

    def restore(into=store):
        pipeline = into.backend._redis.pipeline().flushdb()
        for key, value in saved.items():
            pipeline.restore(key, 0, value)
        return pipeline.execute()

    return restore


async def next_beat(rig):
    seen = rig.federation.eras.version
    await until(lambda: rig.federation.eras.version > seen)


async def works(rig, token):
    with YarnClient(str(rig.server.grpc), "olga", 0, token) as client:
        await asyncio.to_thread(client.call, "listSubClusters", admin_pb2.MembersQuery(), admin_pb2.SubClusters)


@pytest.mark.parametrize("routers", ["running", "replaced"])
async def test_no_id_is_given_out_again_and_no_job_runs_twice(rig, url, store, routers, tmp_path):
    await rig.client.submit()
    restore = await back_up(store)
    lost = [await rig.client.submit() for _ in range(70)]
    await next_beat(rig)
    if routers == "replaced":
        await rig.stop_routers()
    await restore()
    if routers == "replaced":  # by one that has no copy
        await rig.start_router(store=url, hold_seconds=20, state_dir=tmp_path / "new")
    await rig.set_policy("[[rule]]\ntargets = 'west'")
    with capture_logs() as logged:
        assert rig.starts(await rig.client.submit(application_id=lost[0])) == {"east": 1}
    assert {"id": lost[0], "sub_cluster": "east"}.items() <= next(e for e in logged if "repaired" in e["event"]).items()
    fresh = [await rig.client.submit() for _ in range(70)]
    assert [rig.starts(each) for each in fresh] == [{"west": 1}] * 70
    assert (await rig.client.report(lost[-1])).rmClusterId == "east"


async def test_a_claim_fails_on_a_store_whose_step_back_the_router_has_yet_to_read(rig, store):
    application_id = await rig.client.new_id()
    restore = await back_up(store)
    await rig.client.submit(application_id=application_id)
    await rig.set_policy("[[rule]]\ntargets = 'west'")
    await next_beat(rig)
    await rig.federation.refresh()
    await restore()
    assert rig.starts(await rig.client.submit(application_id=application_id)) == {"east": 1}


async def test_a_claim_that_was_under_way_during_a_restore_is_not_believed(rig, store, monkeypatch):
    application_id, swap_home, is_held = await rig.client.new_id(), rig.store.swap_home, asyncio.Event()
    await rig.set_policy("[[rule]]\nmatch.name = 'second'\ntargets = 'west'")
    await next_beat(rig)
    restore = await back_up(store)
    await rig.client.submit(application_id=application_id)

    async def after_a_restore(swap):
        if not is_held.is_set():
            is_held.set()
            await next_beat(rig)
            await restore()
        return await swap_home(swap)

    monkeypatch.setattr(rig.store, "swap_home", after_a_restore)
    await rig.client.submit(launch(["sleep", "3600"], name="second"), application_id)
    assert rig.starts(application_id) == {"east": 1}


async def test_a_claim_whose_move_was_lost_is_not_sent_to_its_old_home(rig, store):
    application_id = await rig.client.new_id()
    rig.east.server.stop_accepting()
    swap_homes, backups = rig.store._swaps._run, []

    async def back_up_after_the_first_claim(swaps):
        result = await swap_homes(swaps)
        backups.append(await back_up(store))
        return result

    rig.store._swaps._run = back_up_after_the_first_claim
    await rig.client.submit(application_id=application_id)
    rig.store._swaps._run = swap_homes
    await rig.east.start()
    await next_beat(rig)
    await backups[0]()
    assert rig.starts(await rig.client.submit(application_id=application_id)) == {"west": 1}


async def decide_things(rig, url):
    """Gives the admin token that was revoked."""
    revoked = admin_token.read(rig.directory / "admin-token")
    await rig.admin("setIntent", id="east", intent="cordoned")
    await rig.admin("applyPolicy", text="[[rule]]\nname = 'newer'")
    await asyncio.to_thread(yarn_router, "store", "replace-token", "--store", url)
    await rig.federation.refresh()
    return revoked


@pytest.mark.parametrize("where", ["in place", "at a new address"])
async def test_a_restore_with_the_routers_stopped_undoes_no_decision(
    rig, url, store, where, request, servers, open_store
):
    restore = await back_up(store)
    revoked = await decide_things(rig, url)
    await rig.stop_routers()
    if where != "in place":
        url = servers[request.node.callspec.params["url"]].new_url()
    await restore(await open_store(url))
    with capture_logs() as logged:
        await rig.start_router(store=url)
    assert rig.starts(await rig.client.submit()) == {"west": 1}
    assert rig.federation.policy.version == 1
    with fails_with(errors.ACCESS_CONTROL):
        await works(rig, revoked)
    assert {each["kind"] for each in logged if "repaired" in each["event"]} == {"member", "policy", "admin-token"}


async def test_an_operator_can_accept_the_older_state(rig, url, store):
    restore = await back_up(store)
    revoked = await decide_things(rig, url)
    await rig.stop_routers()
    await restore()
    await asyncio.to_thread(yarn_router, "store", "accept", "--store", url)
    for _ in range(2):
        await rig.restart_router(store=url)
        assert rig.starts(await rig.client.submit()) == {"east": 1}
        assert rig.federation.policy.version == 0
        await works(rig, revoked)


async def test_a_heartbeat_after_the_restore_does_not_hide_a_lost_cordon(rig, url, store):
    restore = await back_up(store)
    await rig.admin("setIntent", id="east", intent="cordoned")
    await rig.stop_routers()
    await restore()
    for beat in range(5):
        await store.update(MEMBERS, "east", lambda info: replace(info, last_heartbeat_ms=beat))  # noqa: B023
    await rig.start_router(store=url)
    assert (await store.get(MEMBERS, "east")).intent == Intent.CORDONED


async def test_a_later_change_of_labels_undoes_no_lost_cordon(rig, url, store, tmp_path):
    restore = await back_up(store)
    await rig.admin("setIntent", id="east", intent="cordoned")
    await rig.stop_routers()
    await restore()
    await rig.start_router(store=url, state_dir=tmp_path / "no copy")
    await rig.admin("updateSubCluster", sub_cluster={"id": "east", "labels": {"gpu": "yes"}})
    await rig.restart_router(store=url)
    east = await store.get(MEMBERS, "east")
    assert (east.intent, east.labels) == (Intent.CORDONED, {"gpu": "yes"})


async def test_a_copy_is_not_merged_into_another_federations_store(rig, url, store, open_store, request, servers):
    other = await open_store(servers[request.node.callspec.params["url"]].new_url())
    await other.update(MEMBERS, "north", lambda _: SubClusterInfo("north", (str(rig.east.admin_address),)))
    await rig.stop_routers()
    await (await back_up(other))(store)
    await rig.start_router(store=url, sub_cluster=[])
    assert list(await store.all(MEMBERS)) == ["north"]


@pytest.mark.parametrize("id_of_an_rm", [None, "application_1234_0001"])
async def test_a_submit_waits_for_one_whose_claim_was_lost_on_its_way(rig, url, store, id_of_an_rm):
    await rig.restart_router(store=url, hold_seconds=0.5)
    application_id = id_of_an_rm or await rig.client.new_id()
    restore = await back_up(store)
    await next_beat(rig)
    await restore()
    with fails_with(errors.STANDBY, "may have lost an earlier submit"):
        await rig.client.submit(application_id=application_id)
    await asyncio.sleep(0.5)
    assert rig.starts(await rig.client.submit(application_id=application_id)) == {"east": 1}


async def test_a_repair_that_loses_a_race_is_made_again(rig, store, monkeypatch):
    application_id = await rig.direct(rig.west).submit()
    await insert(store, home(application_id))
    homes = rig.server.dispatcher.core.homes
    correct = homes.correct

    async def after_the_sweep(stale, found):
        monkeypatch.setattr(homes, "correct", correct)
        await homes.close(stale, Phase.ABSENT)
        return await correct(stale, found)

    monkeypatch.setattr(homes, "correct", after_the_sweep)
    assert rig.starts(await rig.client.submit(application_id=application_id)) == {"west": 1}


async def test_a_store_that_takes_no_writes_still_answers_reads(rig, monkeypatch):
    async def put(document, expected_version):
        raise StoreError("it is full")

    monkeypatch.setattr(rig.store.backend, "put", put)
    await until(lambda: rig.federation.eras.is_behind)
    with fails_with(errors.APPLICATION_NOT_FOUND):
        await rig.client.report("application_1_0001")
    monkeypatch.undo()
    await rig.client.submit()


async def test_a_token_that_was_replaced_after_the_restore_stands(rig, url, store):
    restore = await back_up(store)
    await accept_as_it_is(store)
    for _ in range(3):
        await admin_token.replace(store, rig.directory / "admin-token")
    await rig.federation.refresh()
    await rig.stop_routers()
    await restore()
    await admin_token.replace(store, rig.directory / "admin-token")
    await rig.start_router(store=url)
    await works(rig, admin_token.read(rig.directory / "admin-token"))


async def test_a_cancelled_delegation_token_stays_cancelled(rig, url, store):
    token = (await rig.client.call("getDelegationToken", renewer="alice")).token
    restore = await back_up(store)
    await rig.client.call("cancelDelegationToken", token=token)
    await rig.stop_routers()
    await restore()
    await rig.start_router(store=url)
    with fails_with(errors.YARN, "cancelled"):
        await rig.client.call("renewDelegationToken", token=token)


def test_a_standby_whose_clock_is_behind_gives_higher_ids_all_the_same():
    now_ms = int(time.time()) * 1000
    before = new_ids._with_next_block(IssuedIds(0, {}), now_ms, "first", (0, 0))
    unseen = new_ids._with_next_block(before, now_ms + 400, "first", before.highest)
    for behind_ms in (1000, 60_000, 7_200_000):
        after = new_ids._with_next_block(IssuedIds(0, {}), now_ms - behind_ms, "second", before.highest)
        assert after.first_of_era > unseen.highest
