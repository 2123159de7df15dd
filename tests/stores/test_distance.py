"""A store that is far away, and a router that stalls: neither is an outage."""

import asyncio
import os
import signal

import pytest

from localrouter.child_process import RouterProcess
from statestore.backend import StoreUnavailable
from statestore.outages import Breaker
from statestore.patience import renew_patience
from statestore.records import Phase
from statestore.store import Swap
from tests.faults.world import VirtualTimeLoop
from tests.rig import until
from tests.stores.link import Link
from tests.stores.test_contract import NOTES, home, insert


def outage_after(operation):
    async def main():
        breaker = Breaker(asyncio.Event().wait)
        try:
            await breaker.call(operation)
        except StoreUnavailable:
            return breaker.outage, asyncio.get_running_loop().time()

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(main())


def test_the_time_runs_from_the_stores_last_answer():
    async def ten_answers_and_then_none():
        for _ in range(10):
            await asyncio.sleep(3.05)
            renew_patience()
        await asyncio.Event().wait()

    assert outage_after(ten_answers_and_then_none) == ("no answer within 5 s", pytest.approx(35))


def test_a_stall_of_the_routers_own_is_not_counted():
    async def stalled():
        loop = asyncio.get_running_loop()
        real_time = loop.time
        loop.time = lambda: real_time() + 60
        await asyncio.sleep(1)

    assert outage_after(stalled) is None


@pytest.mark.real
@pytest.mark.parametrize("name", ["postgresql", "mysql", "mysql8", "redis"])
async def test_round_trips_do_not_follow_the_size_of_a_batch(servers, open_store, name):
    async with Link(servers[name].address, 0.02) as link:
        store = await open_store(link.to(servers[name].new_url()))
        ids = [f"a{number}" for number in range(300)]
        for swaps in (
            [Swap(each, None, home(each)) for each in ids],
            [Swap(each, "n1", home(each, "n2")) for each in ids],
            [Swap(each, "n2", None) for each in ids],
        ):
            link.round_trips = 0
            results = await asyncio.gather(*map(store.swap_home, swaps))
            assert [each and each.nonce for each in results] == [swap.new and swap.new.nonce for swap in swaps]
            assert 0 < link.round_trips < 30


@pytest.mark.real
@pytest.mark.parametrize("name", ["redis", pytest.param("postgresql", marks=pytest.mark.full)])
async def test_a_burst_of_look_ups_is_no_outage_and_lets_claims_pass(servers, open_store, name):
    async with Link(servers[name].address, 0.2 if name == "postgresql" else 0.02) as link:
        store = await open_store(link.to(servers[name].new_url()))
        burst = asyncio.gather(*(store.get(NOTES, f"user{number}") for number in range(300)))
        assert (await insert(store, home())).nonce == "n1"
        assert await burst == [None] * 300
        assert (store.breaker.recoveries, store.breaker.is_up) == (0, True)


@pytest.mark.real
@pytest.mark.parametrize(
    "name", ["pgbouncer", *(pytest.param(each, marks=pytest.mark.full) for each in ("mysql8", "redis"))]
)
async def test_routers_start_submit_and_sweep_200_ms_away(servers, empty_rig, name):
    rig = empty_rig
    rm = await rig.add("only", nodes=1000)
    link = await rig.enter_async_context(Link(servers[name].address, 0.2))
    url = link.to(servers[name].new_url())
    other = RouterProcess(rig.directory / "other", "--store", url)
    rig.callback(other.kill)
    await asyncio.gather(rig.start_router(store=url, hold_seconds=60), asyncio.to_thread(other.start))
    submitted = await asyncio.gather(*(rig.client.acting_as(f"user{number}").submit() for number in range(40)))
    direct = await asyncio.gather(*(rig.direct(rm).submit() for _ in range(100)))
    await rig.sweep()
    homes = await asyncio.gather(*map(rig.store.get_home, [*submitted, *direct]))
    assert {each.phase for each in homes} == {Phase.LIVE}
    assert (rig.store.breaker.recoveries, rig.store.breaker.is_up) == (0, True)
    assert "the store" not in other.log_file.read_text()


@pytest.mark.real
@pytest.mark.full
async def test_a_router_that_was_stopped_does_not_blame_the_store(servers, empty_rig):
    rig, server = empty_rig, servers["postgresql"]
    rm = await rig.add("only", nodes=1000)
    link = await rig.enter_async_context(Link(server.address))
    router = RouterProcess(rig.directory, "--store", link.to(server.new_url()), f"--sub-cluster=only={rm.address}")
    rig.callback(router.kill)
    await asyncio.to_thread(router.start)
    link.round_trip_seconds = 0.2  # So that an operation is under way.
    answers = link.round_trips
    await until(lambda: link.round_trips > answers)
    os.kill(router.pid, signal.SIGSTOP)
    await asyncio.sleep(6)
    os.kill(router.pid, signal.SIGCONT)
    await rig.driver(router.rpc).submit()
    assert "the store" not in router.log_file.read_text()
