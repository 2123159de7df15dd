"""How long a decision takes, and how long jobs wait under least-loaded and under Hadoop's weights."""

import asyncio
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import cast

from localhadoop import Federation, SubClusterSpec
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from policies.deciding import decide
from policies.model import Job
from policies.parsing import BUILT_IN, parse
from policies.rules import RuleSet
from router.client import launch
from router.core.calls import Caller
from router.core.members.endpoints import Endpoint
from router.core.members.facts import Facts
from router.core.members.member import Member
from router.sandbox.cluster import SimulatedCluster
from statestore.records import SubClusterInfo
from yarnproto import pb

_TREE = pb.GetQueueInfoRequestProto(queueName="root", includeChildQueues=True).SerializeToString()


def _p95(values: Sequence[float]) -> float:
    return quantiles(values, n=20, method="inclusive")[-1]


def _probe(member: Member, cluster: SimulatedCluster) -> None:
    def ask(method: str, request: bytes = b"") -> bytes:
        return cast(bytes, cluster.answer(method, Caller("probe"), request))

    now = cluster.scheduler.now_ms / 1000
    member.note_facts(Facts(ask("getNewApplication"), ask("getQueueInfo", _TREE), learned_with_nodes=True))
    member.note_queue_counts(now)
    member.note_load(cluster.nodes, member.facts.queues["root"].queueStatistics, now)


def _member(cluster: SimulatedCluster) -> Member:
    member = Member(
        SubClusterInfo(cluster.name, ("unused",)), lambda address: cast(Endpoint, None), lambda member: member.active
    )
    _probe(member, cluster)
    return member


def decision_times() -> None:
    members = [_member(SimulatedCluster(f"m{n:02d}", nodes=100_000)) for n in range(20)]
    shapes: dict[str, Callable[[int], str]] = {
        "queue patterns": lambda n: f"match.queue = 'root.team{n}.*'",
        "users and tags, with tiers": lambda n: (
            f"match = {{ user = 'u{n}', tags = 't{n % 7}' }}\ntargets = [['m{n % 20:02d}'], ['*']]"
        ),
        "name suffixes": lambda n: f"match.name = '*-job{n}'",
        "`*text*` names": lambda n: f"match.name = '*job{n}-*'",
    }
    print("| 1,000 rules on | Last rule matches | No rule matches |\n|---|---|---|")
    for name, body in shapes.items():
        rules, random, cells = parse("".join(f"[[rule]]\n{body(n)}\n" for n in range(1000)), BUILT_IN), Random(0), []
        size = {"memory-mb": 1024, "vcores": 1}
        for job in (
            Job("u999", "team999.x", "job999--job999", tags=("t5",), size=size),
            Job("x", name="other", size=size),
        ):
            durations = []
            for _ in range(2000):
                started = time.perf_counter()
                decision = decide(rules, job, [member.view for member in members], random)
                members[int(next(iter(decision.scores))[1:])].count_placement(job)
                durations.append(time.perf_counter() - started)
            assert decision.rule.name == ("#1000" if job.user == "u999" else "(no rule)")
            cells.append(f"{median(durations) * 1e6:.0f} µs")
        print(f"| {name} | {' | '.join(cells)} |")


@dataclass(frozen=True)
class Shape:
    name: str
    load: float  # offered, as a share of all memory
    seconds: int = 900
    busy_members: int = 0  # 90% full of other work from the start
    is_burst: bool = False
    heavy_tail: bool = False
    routers: int = 1


_SHAPES = (
    Shape("Burst, 5 sub-clusters busy", 0.75, busy_members=5, is_burst=True),
    Shape("The same through 4 routers", 0.75, busy_members=5, is_burst=True, routers=4),
    Shape("Burst of twice the capacity, 5 sub-clusters busy", 2, busy_members=5, is_burst=True),
    Shape("Burst of twice the capacity, all idle", 2, is_burst=True),
    Shape("Steady 60%, 5 sub-clusters busy", 0.6, busy_members=5),
    Shape("Steady 90%", 0.9),
    Shape("Steady 90%, heavy-tailed run times", 0.9, heavy_tail=True),
    Shape("Steady 50%", 0.5),
    Shape("Overload, 120%", 1.2),
)
_NODE_MEMORY, _RUN_SECONDS, _JOB_MEMORY = 8192, 60, (1024, 2048, 4096)


def _arrivals(shape: Shape, memory: int, random: Random) -> Iterator[tuple[float, int, float]]:
    """Time, memory and run time of each job."""
    at_once = shape.load * memory / (sum(_JOB_MEMORY) / len(_JOB_MEMORY))
    seconds, rate = (2, at_once / 2) if shape.is_burst else (shape.seconds, at_once / _RUN_SECONDS)
    now = 0.0
    while (now := now + random.expovariate(rate)) < seconds:
        factor = min(random.paretovariate(1.5) / 3, 30) if shape.heavy_tail else random.uniform(0.5, 1.5)
        yield now, random.choice(_JOB_MEMORY), _RUN_SECONDS * factor


def _simulate(shape: Shape, use_weights: bool, seed: int) -> float:
    random, now, numbers = Random(seed), [1.0], count(1)
    clusters = {
        f"m{n:02d}": SimulatedCluster(
            f"m{n:02d}", nodes=random.choice((4, 8, 16, 32)), keep_finished=10**9, clock=lambda: now[0]
        )
        for n in range(20)
    }

    def submit(cluster: SimulatedCluster, user: str, memory: int, seconds: float) -> None:
        context = launch(["sleep", f"{seconds:.3f}"], memory_mb=memory)
        context.application_id.id = next(numbers)
        request = pb.SubmitApplicationRequestProto(application_submission_context=context)
        cluster.answer("submitApplication", Caller(user), request.SerializeToString())

    for cluster in list(clusters.values())[: shape.busy_members]:
        for _ in range(int(cluster.nodes * 4 * 0.9)):
            submit(cluster, "earlier", _NODE_MEMORY // 4, 1000)
    weights = ", ".join(f"{name} = {cluster.nodes}" for name, cluster in clusters.items())
    rules = parse(f"[[rule]]\npolicy = 'weighted'\nweights = {{ {weights} }}", BUILT_IN) if use_weights else RuleSet()
    routers = [{name: _member(cluster) for name, cluster in clusters.items()} for _ in range(shape.routers)]
    probed, choices = 0, Random(seed)
    for at, memory, seconds in _arrivals(shape, sum(each.scheduler.memory for each in clusters.values()), random):
        now[0] = 1 + at
        if int(at) > probed and not use_weights:
            probed = int(at)
            for router in routers:
                for name, member in router.items():
                    _probe(member, clusters[name])
        router, job = choices.choice(routers), Job("user", size={"memory-mb": memory, "vcores": 1})
        home = next(iter(decide(rules, job, [member.view for member in router.values()], choices).scores))
        router[home].count_placement(job)
        submit(clusters[home], "user", memory, seconds)
    now[0] = 1e6
    for cluster in clusters.values():
        cluster.scheduler.advance()
    jobs = [each for cluster in clusters.values() for each in cluster.applications.values() if each.user == "user"]
    return _p95([(each.launch_ms - each.start_ms) / 1000 for each in jobs])


def simulated_waits() -> None:
    print("| Workload | Weights by capacity | least-loaded | At most half |\n|---|---|---|---|")
    for shape in _SHAPES:
        theirs, ours = (
            median(_simulate(shape, use_weights, seed) for seed in range(3)) for use_weights in (True, False)
        )
        verdict = "no wait in either" if not theirs and not ours else "yes" if ours <= theirs / 2 else "no"
        print(f"| {shape.name} | {theirs:.1f} s | {ours:.1f} s | {verdict} |", flush=True)


_REAL_MEMORY = {"large": 16384, "small": 4096, "middle": 12288}
_BURST = 24


async def _burst(address: str) -> float:
    with Driver(address) as driver:
        submitted = await asyncio.gather(
            *(driver.submit(launch(["sleep", "4"], memory_mb=1024)) for _ in range(_BURST))
        )
        while not all(
            (reports := [await driver.report(each) for each in submitted]) and (r.finishTime for r in reports)
        ):
            await asyncio.sleep(1)
    await asyncio.sleep(2)  # for the probes to see them gone
    return _p95([(report.launchTime - report.startTime) / 1000 for report in reports])


async def real_waits(runs: int) -> None:
    queues = {"yarn.scheduler.capacity.maximum-am-resource-percent": 1.0}
    specs = [
        SubClusterSpec(name, node_memory_mb=memory, node_vcores=64, capacity_scheduler=queues)
        for name, memory in _REAL_MEMORY.items()
    ]
    with (
        tempfile.TemporaryDirectory() as directory,
        Federation(Path(directory), specs, hadoop_federation=True) as hadoop,
    ):
        hadoop.hadoop_router.start()
        hadoop.hadoop_router.set_weights(_REAL_MEMORY)
        with Driver(hadoop["large"].client_addresses[0], "earlier") as direct:
            for _ in range(7):
                await direct.submit(launch(["sleep", "3600"], memory_mb=2048))
        await asyncio.sleep(3)
        with RouterProcess(Path(directory) / "ours", *hadoop.router_arguments) as ours:
            waits = [[await _burst(each) for each in (hadoop.hadoop_router.address, ours.rpc)] for _ in range(runs)]
    for name, values in zip(("Hadoop's Router", "yarn-router"), zip(*waits, strict=True), strict=True):
        print(f"| {name} | {median(values):.1f} s ({min(values):.1f} to {max(values):.1f}) |")
