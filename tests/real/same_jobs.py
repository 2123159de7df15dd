"""The same jobs in a real RM, in a simulated one, and in the summaries of a router that has lost the real one."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from localrouter.driver import Driver
from router.client import launch
from tests.faults.relay import Relay
from tests.rig import Rig, until
from yarnproto import pb

# Every job has this tag, which tells them from what other tests have left in the real RM.
SHARED_TAG = "listed"
TEAM_QUEUES = {
    "yarn.scheduler.capacity.root.team.capacity": 10,
    "yarn.scheduler.capacity.root.team.queues": "etl",
    "yarn.scheduler.capacity.root.team.etl.capacity": 100,
}


def _job(name, *tags, unmanaged=False, **options):
    context = launch(["sleep", "600"], name=name, memory_mb=64, **options)
    context.applicationTags.extend((SHARED_TAG, *tags))
    context.unmanaged_am = unmanaged
    context.am_container_spec.application_ACLs.add(accessType=pb.APPACCESS_VIEW_APP, acl="*")
    return context


@dataclass
class Side:
    driver: Driver
    web_address: str
    # By the job's name. Times differ between RMs, so filters on times are made from these.
    reports: dict


@dataclass
class Sides:
    real: Side
    simulated: Side
    summaries: Side


async def _run_jobs(stack, driver):
    """None is alice's, whose jobs other tests count. No master registers, so those that go on stay ACCEPTED."""
    jobs = [
        ("lena", _job("waiting", "red", "blue", queue="root.team.etl", application_type="Spark"), pb.ACCEPTED),
        ("omar", _job("killed", "red", queue="root.default", application_type="MAPREDUCE"), pb.KILLED),
        ("lena", _job("failed", queue="nowhere"), pb.FAILED),
        ("carol", _job("unmanaged", queue="root.team.etl", unmanaged=True), pb.KILLED),
        ("omar", _job('Odd <name> & "é"', "Mixed", queue="default"), pb.ACCEPTED),
    ]
    reports = {}
    for number, (user, context, state) in enumerate(jobs, start=1):
        owner, application_id = driver.acting_as(user), f"application_8765_{number:04}"
        await owner.submit(context, application_id)
        stack.push_async_callback(owner.kill, application_id)
        await _once_in(owner, application_id, pb.ACCEPTED, pb.RUNNING, pb.FAILED)
        await asyncio.sleep(0.003)  # No two times are to be the same.
        if state == pb.KILLED:
            await owner.kill(application_id)
        reports[context.application_name] = await _once_in(owner, application_id, state)
        await asyncio.sleep(0.003)
    return reports


async def _once_in(driver, application_id, *states):
    async def report():
        found = await driver.report(application_id)
        return found if found.yarn_application_state in states else None

    return await until(report)


@asynccontextmanager
async def same_jobs(directory, rm):
    """`rm` is a real RM that has TEAM_QUEUES."""
    async with Rig(directory) as rig, AsyncExitStack() as link:
        # Without nodes it launches nothing, so its jobs stay ACCEPTED too.
        fake = await rig.add("simulated", nodes=0, queues={"default": 0.5, "team.etl": 0.5})
        direct, fake_direct = rig.driver(rm.client_address), rig.direct(fake)
        real = Side(direct, rm.web_address, await _run_jobs(rig, direct))
        simulated = Side(fake_direct, str(fake.web_address), await _run_jobs(rig, fake_direct))

        rig.members = {"real": await Relay(rm.client_address).start(link)}
        # On a busy machine, one of the many lists would miss the rig's own deadline of a second.
        router = await rig.start_router(hold_seconds=30)
        member = rig.federation.by_id["real"]
        await until(lambda: member.facts.queues)
        await rig.sweep()
        await link.aclose()
        await until(lambda: member.silence)
        yield Sides(real, simulated, Side(rig.client, str(router.http), real.reports))
