"""Router processes on one store, while routers and servers are killed."""

import asyncio
import os
import signal
from collections import Counter
from itertools import count

import psutil
import pytest

from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from localstores import SERVERS, VARIANTS
from router.core.calls import Unavailable
from statestore.records import SubClusterInfo
from statestore.store import MEMBERS
from tests.rig import fails_with, until
from tests.stores.conftest import ALL_SERVERS
from yarnproto import errors
from yarnproto.errors import HadoopError

pytestmark = pytest.mark.real


async def patiently(call, *arguments, **options):
    """As a stock client: again after a broken connection or "try later", and never after anything else."""
    while True:
        try:
            return await call(*arguments, **options)
        except (Unavailable, HadoopError) as error:
            if isinstance(error, HadoopError) and not error.is_try_later:
                raise
            await asyncio.sleep(0.05)


@pytest.fixture
async def federation(empty_rig):
    for name in ("a", "b", "c"):
        await empty_rig.add(name, nodes=10_000)
    return empty_rig


async def start_router(rig, url, name, **settings):
    members = [f"--sub-cluster={member}={address}" for member, address in rig.members.items()]
    router = RouterProcess(
        rig.directory / name, "--store", url, *members, settings={"limits__submits_per_second": 10**6, **settings}
    )
    rig.callback(router.kill)
    await asyncio.to_thread(router.start)
    return router


async def assert_one_home_and_found(rig, routers, acknowledged):
    assert Counter(tuple(rig.starts(each).values()) for each in acknowledged) == {(1,): len(acknowledged)}
    for router in routers:
        driver = rig.driver(router.rpc)
        for start in range(0, len(acknowledged), 500):
            chunk = acknowledged[start : start + 500]
            reports = await asyncio.gather(*(patiently(driver.report, each) for each in chunk))
            assert [{report.rmClusterId: 1} for report in reports] == [rig.starts(each) for each in chunk]


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.parametrize(("submits", "kills"), [(400, 2), pytest.param(10_000, 10, marks=pytest.mark.full)])
async def test_two_routers_race_on_every_id_while_one_is_killed(federation, servers, name, submits, kills):
    rig, url = federation, servers[name].new_url()
    steady, victim = await asyncio.gather(*(start_router(rig, url, each) for each in ("steady", "victim")))
    drivers = [rig.driver(router.rpc) for router in (steady, victim)]
    acknowledged, numbers = [], iter(range(submits))

    async def submit():
        for number in numbers:
            application_id = await patiently(drivers[number % 2].new_id)
            await asyncio.gather(*(patiently(each.submit, application_id=application_id) for each in drivers))
            acknowledged.append(application_id)

    async def kill_again_and_again():
        for number in range(1, kills + 1):
            await until(lambda: len(acknowledged) >= submits * number // (kills + 1), 300)  # noqa: B023
            victim.kill()
            await asyncio.to_thread(victim.start)

    await asyncio.gather(kill_again_and_again(), *(submit() for _ in range(40)))
    assert len(set(acknowledged)) == submits
    await assert_one_home_and_found(rig, (steady, victim), acknowledged)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *((name, "restart") for name in ("postgresql", "mysql", "redis")),
        ("sentinel", "failover"),
        *(pytest.param(name, "restart", marks=pytest.mark.full) for name in VARIANTS),
        *(pytest.param(name, "freeze", marks=pytest.mark.full) for name in ("postgresql", "mysql", "redis")),
    ],
)
async def test_a_store_outage_under_load(federation, name, fault):
    rig = federation
    server = rig.enter_context(ALL_SERVERS[name]())
    url = server.new_url()
    if name == "pgbouncer":
        server = server.server  # The pooler stays up, and keeps the routers' connections open.
    routers = [await start_router(rig, url, each, hold_seconds=1) for each in ("first", "second")]
    drivers = [rig.driver(router.rpc) for router in routers]
    acknowledged, polls = [], Counter()

    async def submit(driver):
        while True:
            application_id = await patiently(driver.new_id)
            acknowledged.append(await patiently(driver.submit, application_id=application_id))

    async def poll(driver):
        for number in count():
            await patiently(driver.report, acknowledged[-1 - number % 50])  # "not found" would end the test
            polls[driver] += 1

    async def more_polls():
        wanted = {driver: polls[driver] + 100 for driver in drivers}
        await until(lambda: all(polls[driver] >= wanted[driver] for driver in drivers), 60)

    def signal_all(number):
        for process in (psutil.Process(server.pid), *psutil.Process(server.pid).children()):
            process.send_signal(number)

    async with asyncio.TaskGroup() as group:
        load = [group.create_task(submit(driver)) for driver in drivers * 4]
        await until(lambda: len(acknowledged) > 100)
        load += [group.create_task(poll(driver)) for driver in drivers]
        if fault == "failover":
            server.servers[0].stop()
        else:
            server.stop() if fault == "restart" else signal_all(signal.SIGSTOP)
            await more_polls()
            with fails_with(errors.STANDBY, "state store"):
                await drivers[0].submit()
            routers[1].kill()
            await asyncio.to_thread(routers[1].start)  # from its copy
            await more_polls()
            await asyncio.to_thread(server.start) if fault == "restart" else signal_all(signal.SIGCONT)
        resumed = len(acknowledged) + 200
        await until(lambda: len(acknowledged) > resumed, 60)
        await patiently(drivers[1].submit)
        for task in load:
            task.cancel()
    fresh = await start_router(rig, url, "fresh")
    await assert_one_home_and_found(rig, [*routers, fresh], acknowledged)
    assert all(
        "s3cret" not in each.log_file.read_text() and "Traceback" not in each.log_file.read_text() for each in routers
    )


async def test_workers_share_the_ports_follow_the_store_and_are_replaced(federation, servers, open_store):
    rig, url = federation, servers["postgresql"].new_url()
    router = await start_router(rig, url, "router", workers=2)
    supervisor = psutil.Process(router.pid)

    async def nodes_seen():
        """On enough connections to reach both workers."""
        seen = set()
        for _ in range(20):
            with Driver(router.rpc) as driver:
                seen.add((await patiently(driver.call, "getClusterMetrics")).cluster_metrics.num_active_nms)
        return seen

    assert await nodes_seen() == {30_000}
    late = await rig.add("late", nodes=1)
    await (await open_store(url)).update(MEMBERS, "late", lambda _: SubClusterInfo("late", (str(late.address),)))
    while (seen := await nodes_seen()) != {30_001}:  # Each worker reads the store in its own time.
        assert seen <= {30_000, 30_001}
    killed = supervisor.children()[0].pid
    os.kill(killed, signal.SIGKILL)
    await until(lambda: len({each.pid for each in supervisor.children()} - {killed}) == 2)
    assert await nodes_seen() == {30_001}
    os.kill(router.pid, signal.SIGKILL)
    await until(lambda: not late.server.connections)
