"""Two RMs that started in the same millisecond, and so give out the same ids."""

import pytest

from tests.rig import fails_with
from yarnproto import errors, ids, pb


@pytest.fixture(params=["as they run", "before they restarted"])
async def twins(request, empty_rig):
    """The rig, and an id that alice has on east. West is about to give it out too."""
    rig = empty_rig
    east, west = await rig.add("east"), await rig.add("west")
    west.cluster.timestamp = east.cluster.timestamp
    application_id = await rig.direct(east).submit()
    if request.param == "before they restarted":
        west.cluster.timestamp += 5000
    await rig.start_router()
    assert (await rig.client.report(application_id)).user == "alice"  # It has a record now, and a hint.
    return rig, application_id


def states(rig, application_id):
    return [rm.cluster.applications[application_id].state for rm in rig.rms.values()]


async def test_each_user_kills_and_sees_their_own(twins):
    rig, application_id = twins
    await rig.direct(rig.rms["west"], "bob").submit(application_id=application_id)
    bob = rig.client.acting_as("bob")
    await bob.kill(application_id)
    assert states(rig, application_id) == [pb.RUNNING, pb.KILLED]
    await rig.sweep()
    for _ in range(2):
        assert [(await each.report(application_id)).user for each in (rig.client, bob)] == ["alice", "bob"]


@pytest.mark.parametrize(("second_owner", "caller"), [("bob", "admin"), ("alice", "alice")])
async def test_a_change_that_ownership_does_not_settle_is_refused(twins, second_owner, caller):
    rig, application_id = twins
    await rig.direct(rig.rms["west"], second_owner).submit(application_id=application_id)
    for method in ("forceKillApplication", "moveApplicationAcrossQueues"):
        fields = {"target_queue": "default"} if method.startswith("move") else {}
        with fails_with(errors.YARN, f"one of alice in east and one of {second_owner} in west"):
            await rig.client.acting_as(caller).call(
                method, application_id=ids.parse_application(application_id), **fields
            )
    assert states(rig, application_id) == [pb.RUNNING, pb.RUNNING]


async def test_a_twin_is_not_killed_in_place_of_one_that_is_silent_or_forgotten(twins):
    rig, application_id = twins
    await rig.direct(rig.rms["west"], "bob").submit(application_id=application_id)
    await rig.sweep()
    await rig.silence("west")
    with fails_with(errors.STANDBY, "west may have another"):
        await rig.client.acting_as("bob").kill(application_id)
    assert (await rig.client.report(application_id)).user == "alice"
    await rig.rms["west"].start()
    await rig.restart_router()
    rig.rms["east"].cluster.scheduler.forget(application_id)
    with fails_with(errors.APPLICATION_NOT_FOUND):
        await rig.client.kill(application_id)
    assert rig.rms["west"].cluster.applications[application_id].state == pb.RUNNING


async def test_an_administrator_kills_an_application_that_has_no_twin_while_another_member_is_silent(rig):
    application_id = await rig.direct(rig.east).submit()
    await rig.silence("west")
    await rig.client.acting_as("admin").kill(application_id)
    assert rig.east.cluster.applications[application_id].state == pb.KILLED


async def test_a_reservation_is_not_deleted_on_both(empty_rig):
    rig = empty_rig
    east, west = await rig.add("east"), await rig.add("west")
    west.cluster.timestamp = east.cluster.timestamp
    await rig.start_router()
    with fails_with(errors.YARN, "one in east and one in west"):
        await rig.client.call(
            "deleteReservation", reservation_id={"cluster_timestamp": east.cluster.timestamp, "id": 1}
        )
