"""Probes and learning in virtual time, against RMs that are slow, pause or hang, and in a router that has trouble."""

import asyncio
from collections import Counter
from functools import wraps

import pytest

from router.core.calls import Caller, NoReply, OwnTrouble, ToldToWait, Unreachable
from router.core.federation import CoreOptions, Federation
from router.core.members.member import Member
from router.core.members.responsiveness import Lag
from router.membership.discovery import Discovery
from router.membership.probe import Prober
from router.sandbox.cluster import SimulatedCluster
from statestore.records import Drill, DrillKind, DrillPhase, DrillPlan, SubClusterInfo
from statestore.store import StateStore
from tests.faults.world import Backend, Database, VirtualTimeLoop
from yarnproto import errors
from yarnproto.errors import HadoopError


class TimedRm:
    """An endpoint whose RM takes `latency` over each call, once its pause has ended."""

    def __init__(self, address, cluster):
        self.address, self.cluster = address, cluster
        self.heard_at = float("-inf")
        self.latency, self.paused_until = 0.002, 0
        self.failure = None
        self.ignores_the_router = False
        self.calls = Counter()
        self._loop = asyncio.get_running_loop()

    def pause(self, seconds):
        self.paused_until = self._loop.time() + seconds

    def disconnect(self):
        pass

    def send(self, method, caller, request, deadline, done):
        self.calls[method] += 1
        timeout = self._loop.call_at(deadline, done, NoReply("no reply in time"))

        def reply():
            if self._loop.time() < self.paused_until:
                self._loop.call_at(self.paused_until + 1e-6, reply)
            elif self._loop.time() < deadline:
                timeout.cancel()
                if self.failure is None or isinstance(self.failure, ToldToWait):
                    self.heard_at = self._loop.time()
                done(self.failure or self.cluster.answer(method, caller, request))

        if not (caller.is_router and self.ignores_the_router):
            self._loop.call_later(self.latency, reply)


class Site:
    """One HA pair, watched as a router watches it."""

    def __init__(self):
        self.cluster = SimulatedCluster("east")
        self.rm, self.standby = TimedRm("rm1", self.cluster), TimedRm("rm2", self.cluster)
        self.standby.failure = Unreachable("refused")
        connect = {"rm1": self.rm, "rm2": self.standby}.get
        store = StateStore(Backend(Database(None, None), None))
        self.federation = Federation(store, connect, lambda _: self.standby, CoreOptions())
        self.member = Member(SubClusterInfo("east", ("rm1", "rm2")), connect, lambda _: self.standby)
        self.now = self.federation.now
        work = Prober(self.federation, self.member).run(), Discovery(self.federation, self.member, lambda: None).run()
        self.tasks = [asyncio.create_task(each) for each in work]

    async def seconds_until(self, condition):
        started = self.now()
        async with asyncio.timeout(100):
            while not condition():
                await asyncio.sleep(0.01)
        return self.now() - started

    async def obstacles_during(self, seconds, each_tick=lambda: None):
        seen = set()
        for _ in range(round(seconds * 10)):
            each_tick()
            await asyncio.sleep(0.1)
            seen.add(self.member.obstacle)
        return seen

    def poll(self):
        self.rm.send("getClusterMetrics", Caller("alice"), b"", self.now() + 30, lambda _: None)

    def fail_over(self):
        self.rm.failure, self.standby.failure = self.standby.failure, self.rm.failure


def in_virtual_time(test):
    @wraps(test)
    def run(**arguments):
        with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
            runner.run(test(**arguments))

    return run


async def settled(latency=0.002):
    site = Site()
    site.rm.latency = latency
    await asyncio.sleep(60)
    assert site.member.obstacle is None
    return site


@pytest.mark.parametrize("latency", [0.8, 2, 4, 12])
@in_virtual_time
async def test_an_rm_that_is_slow_from_the_start_becomes_usable_and_stays_so(latency):
    site = Site()
    site.rm.latency = latency
    assert await site.seconds_until(lambda: site.member.view.largest_container) <= 3 * latency + 1
    assert await site.obstacles_during(120) == {None}
    assert site.member.recovery.ramp == 1


@pytest.mark.parametrize("latency", [0.8, 2, 4, 12])
@in_virtual_time
async def test_an_rm_that_turns_slow_is_soon_judged_by_its_new_latency(latency):
    site = await settled()
    site.rm.latency = latency
    await asyncio.sleep(3 * latency + 2)
    assert await site.obstacles_during(120) == {None}


@pytest.mark.parametrize("latency", [0.002, 0.8])
@pytest.mark.parametrize("phase", [0.01, 0.3, 0.6, 0.9])
@in_virtual_time
async def test_a_hung_rm_leaves_placement_within_three_seconds_and_falls_silent_later(latency, phase):
    site = await settled(latency)
    await asyncio.sleep(phase)
    site.rm.pause(1000)
    assert await site.seconds_until(lambda: site.member.obstacle) < 3
    assert site.member.silence is None
    assert await site.seconds_until(lambda: site.member.silence) < 4


@in_virtual_time
async def test_pauses_cost_no_warm_up_and_do_not_blunt_the_next_verdict():
    site = await settled()
    for _ in range(3):
        site.rm.pause(3)
        assert await site.obstacles_during(6) == {None, "paused"}
    assert site.member.recovery.ramp == 1
    site.rm.pause(1000)
    assert await site.seconds_until(lambda: site.member.obstacle) < 3


@in_virtual_time
async def test_the_standby_of_a_hung_rm_is_found_before_the_silence():
    site = await settled()
    site.rm.pause(1000)
    site.standby.failure = None
    assert await site.seconds_until(lambda: site.member.active is site.standby) < 3


@in_virtual_time
async def test_replies_to_users_are_signs_of_life():
    site = await settled()
    site.rm.ignores_the_router = True
    assert await site.obstacles_during(100, site.poll) == {None}
    assert site.member.view.is_overloaded
    assert await site.seconds_until(lambda: site.member.obstacle) < 3


@pytest.mark.parametrize("exception,lag", [(errors.RETRIABLE, Lag.OVERLOADED), (errors.STANDBY, None)])
@in_virtual_time
async def test_an_rm_that_asks_for_a_back_off_is_alive_but_a_standby_is_not(exception, lag):
    site = await settled()
    site.rm.failure = ToldToWait("rm1", HadoopError(exception, "not now"))
    await asyncio.sleep(10)
    assert (site.member.lag, site.member.silence is None) == (lag, lag is not None)


@in_virtual_time
async def test_an_rm_that_drops_every_connection_is_silent():
    site = await settled()
    site.rm.failure = NoReply("the connection was lost")
    assert await site.seconds_until(lambda: site.member.silence == "the connection was lost") < 3


@pytest.mark.parametrize("seconds", [3, 10, 100])
@in_virtual_time
async def test_a_stall_of_the_router_ejects_nobody(seconds):
    site = await settled(0.3)
    site.rm.calls.clear()
    await site.seconds_until(lambda: site.rm.calls)
    site.rm.pause(seconds + 0.1)  # The timers are the first to run when the router wakes.
    asyncio.get_running_loop().select(seconds)
    assert await site.obstacles_during(10) == {None}


@in_virtual_time
async def test_the_routers_lack_of_sockets_ejects_nobody():
    site = await settled()
    site.rm.failure = OwnTrouble("too many open files")
    assert await site.obstacles_during(60) == {None}


@pytest.mark.parametrize("is_drill", [True, False])
@in_virtual_time
async def test_a_planned_failover_is_not_counted(is_drill):
    site = await settled()
    for _ in range(3):
        if is_drill:
            plan = DrillPlan(DrillKind.RM_FAILOVER, "east", 10, 3, 30, "default", False, False)
            site.federation.drill = Drill(1, plan, "olga", "", 0, DrillPhase.RECOVERING)
        site.fail_over()
        site.cluster.nodes = 0
        await site.seconds_until(lambda: site.member.obstacle == "has no nodes")
        site.federation.drill = None
        await asyncio.sleep(1)
        site.cluster.nodes = 4
        await site.seconds_until(lambda: site.member.obstacle is None)
        assert site.member.recovery.ramp == (1 if is_drill else 0)


@pytest.mark.parametrize("nodes", [4, 0])
@in_virtual_time
async def test_an_idle_router_seldom_makes_the_call_that_an_rm_audits(nodes):
    site = await settled()
    site.cluster.nodes = nodes
    await asyncio.sleep(5)
    site.rm.calls.clear()
    await asyncio.sleep(60)
    assert 5 <= site.rm.calls["getQueueInfo"] <= 7


@in_virtual_time
async def test_a_job_is_placed_by_fresh_loads_and_they_are_read_each_second_while_jobs_come():
    site = await settled()
    old, demand = site.member.load, site.federation.load_demand
    site.rm.calls.clear()
    await demand.until_fresh([site.member])
    assert site.member.load is not old
    await site.obstacles_during(60, lambda: demand.expect_job([site.member]))
    assert 60 <= site.rm.calls["getQueueInfo"] <= 62


@in_virtual_time
async def test_a_job_does_not_wait_long_for_the_load_of_a_hung_rm():
    site = await settled()
    site.rm.pause(1000)
    started = site.now()
    await site.federation.load_demand.until_fresh([site.member])
    assert site.now() - started < 0.3
