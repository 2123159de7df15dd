import asyncio

from msgspec.structs import replace

from router.client import launch
from statestore.records import Phase
from statestore.store import Swap
from tests.rig import until
from yarnproto import pb

DAY_MS = 24 * 3600 * 1000


async def age(rig, home_id, days):
    home = await rig.store.get_home(home_id)
    await rig.store.swap_home(
        Swap(home_id, home.nonce, replace(home, nonce="aged", written_ms=home.written_ms - days * DAY_MS))
    )


async def test_applications_from_before_the_router_are_adopted_listed_and_killed(rig):
    await rig.sweep()
    homes = await rig.store.list_homes("west", closed=False)
    assert [(home.phase, home.summary.user) for home in homes] == [(Phase.LIVE, "filler")] * 3
    assert set(await rig.client.applications()) == {home.id for home in homes}
    await rig.client.kill(homes[0].id)
    assert rig.west.cluster.applications[homes[0].id].state == pb.KILLED


async def test_an_end_that_only_the_sweep_saw_is_kept_and_never_changed(rig):
    application_id = await rig.client.submit(launch(["sleep", "0", "false"]))
    claim = await rig.store.get_home(application_id)
    await rig.sweep()
    rig.east.cluster.scheduler.forget(application_id)
    assert (await rig.client.report(application_id)).final_application_status == pb.APP_FAILED
    for rm in (rig.east, rig.west):
        await rig.direct(rm).submit(application_id=application_id)
    await rig.sweep()
    home = await rig.store.get_home(application_id)
    assert (home.sub_cluster, home.version, home.summary.state) == ("east", claim.version, pb.FAILED)


async def test_only_a_direct_no_closes_a_record(rig):
    hidden, forgotten = await rig.client.submit(), await rig.client.submit()
    await rig.sweep()
    rig.east.cluster.scheduler.forget(forgotten)
    rig.east.cluster.handlers["getApplications"] = lambda caller, request: b""
    await rig.sweep()
    assert [(await rig.store.get_home(each)).phase for each in (hidden, forgotten)] == [Phase.LIVE, Phase.LOST]


async def test_a_claim_is_left_alone_while_its_submit_may_be_in_flight(rig):
    application_id = await rig.client.submit()
    rig.east.cluster.scheduler.forget(application_id)
    await rig.sweep()
    assert (await rig.store.get_home(application_id)).phase == Phase.CLAIMED
    await age(rig, application_id, days=1)
    await rig.sweep()
    assert (await rig.store.get_home(application_id)).phase == Phase.ABSENT


async def test_retention_takes_only_old_closed_records_of_members_that_answer(rig):
    old, recent = [await rig.client.submit(launch(["sleep", "0"])) for _ in range(2)]
    running = await rig.client.submit()
    await rig.sweep()
    rig.east.cluster.scheduler.forget(old)
    for application_id, days in ((old, 8), (recent, 6), (running, 30)):
        await age(rig, application_id, days)

    async def kept():
        await rig.sweep()
        return [bool(await rig.store.get_home(each)) for each in (old, recent, running)]

    await rig.silence("east")
    assert await kept() == [True, True, True]
    await rig.east.start()
    await until(lambda: rig.federation.by_id["east"].silence is None)
    assert await kept() == [False, True, True]


async def test_one_router_sweeps_at_a_time(empty_rig):
    rm = await empty_rig.add("only")
    await empty_rig.start_router()
    assert await empty_rig.store.hold_lease("sweep", "another router", 3600)
    await empty_rig.start_router(sweep_seconds=0.01)

    def has_swept():
        return any(call.method.name == "getApplications" for call in rm.recent_calls)

    await asyncio.sleep(0.2)
    assert not has_swept()
    assert await empty_rig.store.hold_lease("sweep", "another router", 0.001)
    await until(has_swept)
