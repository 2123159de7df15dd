"""A store that has gone back in time may name the sub-cluster that a reservation's claim has since left."""

import time

import pytest

from router.client import launch
from router.sandbox.resource_manager import SimulatedRM
from statestore.records import Home, Phase, Placement, Summary
from statestore.store import Swap
from tests.faults.plan import ReservingCluster
from tests.rig import fails_with
from yarnproto import errors, ids

RESERVATION_ID = "reservation_1234_0001"
RESERVATION = ids.parse_reservation(RESERVATION_ID)


@pytest.fixture(params=[Phase.CLAIMED, Phase.ABSENT], ids=lambda phase: phase.name)
async def rig(empty_rig, request):
    """Alice's reservation is in west, and its record says east. The sweep closes such a record."""
    rig = empty_rig
    for number, name in enumerate(("east", "west")):
        rm = rig.rms[name] = await rig.enter_async_context(SimulatedRM(ReservingCluster(name)))
        rm.cluster.timestamp += number
        rig.members[name] = str(rm.address)
    await rig.start_router()
    definition = {"deadline": int(time.time() + 3600) * 1000}
    await rig.direct(rig.rms["west"]).call(
        "submitReservation", queue="default", reservation_id=RESERVATION, reservation_definition=definition
    )
    incarnation, summary = rig.federation.by_id["east"].info.incarnation, Summary("alice", queue="default")
    stale = Home(RESERVATION_ID, "east", "nonce", 1, request.param, summary, Placement(""), incarnation=incarnation)
    await rig.store.swap_home(Swap(RESERVATION_ID, None, stale))
    return rig


async def test_it_is_listed(rig):
    listed = await rig.client.call("listReservations", queue="default", reservation_id=RESERVATION_ID)
    assert [each.reservation_id for each in listed.reservations] == [RESERVATION]


async def test_its_application_follows_it(rig):
    context = launch(["sleep", "60"])
    context.reservation_id.CopyFrom(RESERVATION)
    assert rig.starts(await rig.client.submit(context)) == {"west": 1}


async def test_it_is_deleted(rig):
    await rig.client.call("deleteReservation", reservation_id=RESERVATION)
    assert not rig.rms["west"].cluster.reservations


async def test_another_users_reservation_of_that_id_is_not_taken_for_it(rig):
    reservations = rig.rms["west"].cluster.reservations
    reservations[RESERVATION_ID].user = "bob"
    with fails_with(errors.YARN, "is unknown"):
        await rig.client.call("deleteReservation", reservation_id=RESERVATION)
    assert RESERVATION_ID in reservations
