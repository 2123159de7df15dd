"""The time that growing jobs lose to waiting: under this placement code, under release 0.1.0's, and on one cluster."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from random import Random
from statistics import median, quantiles
from typing import Any

from bench.growth_model import CONTAINER_MB, SIZES, Cluster, GrowingJob, Placing, Workload, lost_seconds
from policies.deciding import decide
from policies.model import Job
from policies.rules import RuleSet
from statestore.records import SubClusterInfo
from yarnproto import pb

_RELEASE = "e3ada37"
_PROJECT = Path(__file__).parents[1]
_WORKLOADS = (
    Workload("Steady 80%", 0.8),
    Workload("Steady 95%", 0.95),
    Workload("80%, half of it on the quarter hour", 0.8, in_bursts=0.5),
    Workload("Overload, 110%", 1.1),
    Workload("Steady 80%, no job recurs", 0.8, recurring=0),
    Workload("Steady 95%, no job recurs", 0.95, recurring=0),
)
_ROUTERS = 2
_USERS = 20
_SWEEP_SECONDS = 10
_SIZE = {"memory-mb": CONTAINER_MB, "vcores": 1}
_NEW = pb.GetNewApplicationResponseProto(
    maximumCapability=pb.ResourceProto(memory=8192, virtual_cores=8)
).SerializeToString()


def _statistics(cluster: Cluster) -> pb.QueueStatisticsProto:
    return pb.QueueStatisticsProto(
        numAppsSubmitted=cluster.submitted,
        numAppsRunning=len(cluster.running),
        numAppsPending=cluster.waiting_jobs,
        allocatedContainers=cluster.used,
        allocatedMemoryMB=cluster.used * CONTAINER_MB,
        pendingContainers=cluster.wanted,
        pendingMemoryMB=cluster.wanted * CONTAINER_MB,
        availableMemoryMB=(cluster.size - cluster.used) * CONTAINER_MB,
        availableVCores=-1,
    )


def _job(job: GrowingJob) -> Job:
    # Digits in a name do not tell jobs apart.
    name = "".join(chr(ord("g") + int(digit)) for digit in str(job.family))
    return Job(f"user-{job.family % _USERS}", name=name, size=_SIZE)


class _Pooled:
    def __init__(self, clusters: list[Cluster], seed: int) -> None:
        (self._cluster,) = clusters

    def look(self, now: int) -> None:
        pass

    def place(self, job: GrowingJob) -> Cluster:
        return self._cluster


class _Released:
    """Routers that probe every second. It runs in a process that has the modules of that release."""

    def __init__(self, clusters: list[Cluster], seed: int) -> None:
        self._clusters, self._random = {each.name: each for each in clusters}, Random(seed)
        self._members, self._views = import_module("router.core.members"), import_module("router.core.views")
        self._routers = [{name: self._member(name) for name in self._clusters} for _ in range(_ROUTERS)]

    def _member(self, name: str) -> Any:
        member = self._members.Member(SubClusterInfo(name, ("unused",)), lambda _: None)
        member.facts = import_module("router.core.facts").Facts(_NEW, learned_with_nodes=True)
        return member

    def look(self, now: int) -> None:
        for name, cluster in self._clusters.items():
            statistics = _statistics(cluster)
            for member in (router[name] for router in self._routers):
                member.load, member.active_nodes, member.placed = statistics, 1, self._members.Tally()

    def place(self, job: GrowingJob) -> Cluster:
        router, described = self._random.choice(self._routers), _job(job)
        views = list(map(self._views.view_of, router.values()))
        home = next(iter(decide(RuleSet(), described, views, self._random).scores))
        self._views.count_placement(router[home], described)
        return self._clusters[home]


class _Present:
    """The same, and they learn from the sweep."""

    def __init__(self, clusters: list[Cluster], seed: int) -> None:
        self._clusters, self._random = {each.name: each for each in clusters}, Random(seed)
        self._routers = [{name: self._member(name) for name in self._clusters} for _ in range(_ROUTERS)]
        self._lessons = import_module("router.core.homes.lessons")
        self._learned = dict.fromkeys((f"user-{number}" for number in range(_USERS)), self._lessons.NOTHING_LEARNED)

    def _member(self, name: str) -> Any:
        info = SubClusterInfo(name, ("unused",))
        member = import_module("router.core.members.member").Member(info, lambda _: None, lambda _: None)
        member.note_facts(import_module("router.core.members.facts").Facts(_NEW, learned_with_nodes=True))
        return member

    def look(self, now: int) -> None:
        for name, cluster in self._clusters.items():
            statistics = _statistics(cluster)
            for router in self._routers:
                router[name].note_load(1, statistics, now)
            if now % _SWEEP_SECONDS == 0:
                for job in (*cluster.running, *cluster.ended):
                    self._learn_from(job)
                cluster.ended.clear()

    def _learn_from(self, job: GrowingJob) -> None:
        usage = pb.ApplicationResourceUsageReportProto(
            num_used_containers=job.held,
            used_resources=pb.ResourceProto(memory=job.held * CONTAINER_MB),
            memory_seconds=job.container_seconds * CONTAINER_MB,
        )
        report = pb.ApplicationReportProto(
            startTime=job.submitted * 1000,
            launchTime=job.started * 1000,
            finishTime=job.finished * 1000,
            final_application_status=pb.APP_SUCCEEDED if job.finished else pb.APP_UNDEFINED,
            app_resource_Usage=usage,
        )
        described = _job(job)
        lesson = self._lessons.of_run(described, report, 8192, "", 0)
        self._learned[described.user] = lesson(self._learned[described.user])

    def place(self, job: GrowingJob) -> Cluster:
        router, described = self._random.choice(self._routers), _job(job)
        described = replace(described, past=self._learned[described.user].past_of(described, {}, 0))
        home = next(iter(decide(RuleSet(), described, [each.view for each in router.values()], self._random).scores))
        router[home].count_placement(described)
        return self._clusters[home]


def _p95(kind: Callable[[list[Cluster], int], Placing], workload: Workload, seeds: int) -> float:
    def one(seed: int) -> float:
        sizes = [sum(SIZES)] if kind is _Pooled else SIZES
        clusters = [Cluster(f"c{number}", size) for number, size in enumerate(sizes)]
        return quantiles(lost_seconds(workload, seed, clusters, kind(clusters, seed)), n=20)[-1]

    return median(map(one, range(seeds)))


def _of_the_release(seeds: int) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        packages = ("router", "policies", "statestore", "proto")
        archive = subprocess.run(["git", "archive", _RELEASE, *packages], cwd=_PROJECT, check=True, capture_output=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=directory, check=True)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([f"{directory}/proto", str(_PROJECT)])}
        command = [sys.executable, "-m", __name__, str(seeds)]
        printed = subprocess.run(command, cwd=directory, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return [float(each) for each in json.loads(printed)]


def run(seeds: int) -> None:
    print("| Workload | Release 0.1.0 | yarn-router | One pooled cluster |\n|---|---|---|---|")
    for workload, released in zip(_WORKLOADS, _of_the_release(seeds), strict=True):
        ours, pooled = (_p95(kind, workload, seeds) for kind in (_Present, _Pooled))
        print(f"| {workload.name} | {released:,.0f} s | {ours:,.0f} s | {pooled:,.0f} s |", flush=True)


if __name__ == "__main__":
    print(json.dumps([_p95(_Released, workload, int(sys.argv[1])) for workload in _WORKLOADS]))
