"""What one bad job may do to the jobs that follow it."""

import asyncio

from policies.model import Job
from router.client import launch
from router.core.homes.experience import Experience
from router.core.homes.lessons import LESSONS
from tests.rig import fails_with, until
from tests.routing.test_unlike_placement import turn_away
from yarnproto import errors


async def test_a_refused_job_adds_nothing_to_the_load(rig):
    await rig.set_policy("[[rule]]\nmatch.user = 'alice'\ntargets = 'east'")
    with fails_with(errors.INVALID_RESOURCE_REQUEST):
        await rig.client.submit(launch(["x"], memory_mb=2_000_000_000))
    assert rig.starts(await rig.client.acting_as("bob").submit()) == {"east": 1}


async def test_a_job_that_all_refuse_speaks_against_none(rig):
    with fails_with(errors.YARN, "at most 10 tags"):
        await rig.client.submit(launch(["x"], tags=map(str, range(11))))
    await rig.client.report(await rig.client.submit())
    await rig.sweep()
    await rig.set_policy("[[rule]]\npolicy = 'priority'\nweights = { east = 1, west = 2 }")
    assert rig.starts(await rig.client.submit()) == {"west": 1}


async def test_submits_that_come_together_all_know_the_users_lessons(rig):
    turn_away(rig.east, "alice", "fails")
    await rig.client.report(await rig.client.submit())
    await until(lambda: rig.store.all(LESSONS))
    another_router, job = Experience(rig.federation), Job("alice", size={"memory-mb": 512, "vcores": 1})
    jobs = await asyncio.gather(*(another_router.with_past(job) for _ in range(2)))
    assert [set(each.past.failures) for each in jobs] == [{"east"}] * 2
