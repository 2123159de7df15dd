"""What reading a list in parts assumes of an RM, and a list over a lowered limit."""

import pytest

from localhadoop import Federation, SubClusterSpec
from localrouter.driver import Driver
from router.client import launch
from router.core.merges import in_parts
from tests.rig import fails_with, until
from yarnproto import errors, pb
from yarnproto.rpc import framing

pytestmark = pytest.mark.real


@pytest.fixture(scope="module", params=["3.5.0", pytest.param("3.3.6", marks=pytest.mark.full)])
def address(request, tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("hadoop"), [SubClusterSpec("east", version=request.param)]) as federation:
        yield federation["east"].client_addresses[0]


async def test_a_list_over_the_limit_is_swept_and_drained(address, empty_rig, monkeypatch):
    rig, unmanaged = empty_rig, launch([], name="x" * 500)
    unmanaged.unmanaged_am = True  # so that the node starts nothing
    with Driver(address) as rm:
        every = [await rm.submit(unmanaged) for _ in range(150)]
        for each in every[::2]:
            await rm.kill(each)
        reports = await rm.applications()
        starts = sorted(report.startTime for report in reports.values())
        # Both ends of a range count, and the limit applies to what has passed the filters.
        between = await rm.applications(start_begin=starts[10], start_end=starts[20])
        assert set(between) == {each for each in every if starts[10] <= reports[each].startTime <= starts[20]}
        assert len(await rm.applications(start_begin=starts[-9], application_states=[pb.KILLED], limit=3)) == 3

    monkeypatch.setattr(framing, "MAX_FRAME_BYTES", 30_000)
    monkeypatch.setattr(in_parts, "PART_BYTES", 100_000)  # The first answers are then too large.
    rig.members["east"] = address
    await rig.start_router(hold_seconds=30)
    with fails_with(errors.YARN, "over the limit"):
        await rig.client.applications(application_states=[pb.KILLED])
    assert len(await rig.client.applications(start_begin=starts[10], start_end=starts[20])) == len(between)
    await rig.sweep()
    for closed, expected in ((True, every[::2]), (False, every[1::2])):
        assert {home.id for home in await rig.store.list_homes("east", closed=closed)} == set(expected)
    assert (await rig.admin("listWork", id="east")).total == 75
    for each in every[1::2]:
        await rig.client.kill(each)

    async def is_empty():
        return not (await rig.admin("listWork", id="east")).total

    await until(is_empty)
