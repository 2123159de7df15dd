"""Clusters that serve jobs first come, first served, and jobs that ask for workers a while after their masters start.

It imports nothing of the router, so that it can drive the placement code of any release.
"""

import heapq
import math
from bisect import insort
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import NamedTuple, Protocol

CONTAINER_MB = 2048
SIZES = (400, 500, 650, 800, 1000, 1300, 1600, 2000, 2500, 3200)  # in containers
_FAMILIES = 600
_MASTERS_SHARE = 0.5
_WARM_UP_SECONDS, _SECONDS = 1800, 7200
_BURST_PERIOD, _BURST_SECONDS = 900, 60


class Workload(NamedTuple):
    name: str
    load: float  # offered, as a share of all containers
    in_bursts: float = 0  # the share of the jobs that come in the first minute of a quarter of an hour
    recurring: float = 0.8  # the share that have run before, at about the same size


@dataclass(eq=False)
class GrowingJob:
    number: int
    family: int
    submitted: int
    workers: int
    delay: int  # from the start of its master until it asks for them
    seconds: int  # that each of them runs
    started: int = 0
    wanted: int = 1
    held: int = 0
    has_asked: bool = False
    container_seconds: int = 0
    finished: int = 0

    @property
    def lost_seconds(self) -> int:
        return self.finished - self.submitted - self.delay - self.seconds


class Cluster:
    def __init__(self, name: str, size: int) -> None:
        self.name, self.size = name, size
        self.submitted = self.used = self.wanted = self.waiting_jobs = 0
        self.running: dict[GrowingJob, None] = {}
        self.ended: list[GrowingJob] = []
        self._line: list[GrowingJob] = []
        self._events: list[tuple[int, int, GrowingJob, int]] = []
        self._order = count()

    def submit(self, job: GrowingJob) -> None:
        self.submitted += 1
        self.wanted += 1
        self.waiting_jobs += 1
        self._line.append(job)

    def advance(self, now: int) -> None:
        while self._events and self._events[0][0] <= now:
            *_, job, freed = heapq.heappop(self._events)
            if not job.has_asked:
                job.has_asked, job.wanted = True, job.workers
                self.wanted += job.workers
                insort(self._line, job, key=lambda each: each.number)
                continue
            if job.held == freed + 1 and not job.wanted:
                freed, job.finished = job.held, now
                job.container_seconds = job.workers * job.seconds + now - job.started
                del self.running[job]
                self.ended.append(job)
            job.held -= freed
            self.used -= freed
        self._allocate(now)

    def _allocate(self, now: int) -> None:
        while self._line and self.used < self.size:
            job = self._line[0]
            if not job.has_asked:
                if len(self.running) >= self.size * _MASTERS_SHARE:
                    return
                job.started, self.running[job] = now, None
                self.waiting_jobs -= 1
            given = min(job.wanted, self.size - self.used)
            job.wanted, job.held, self.used, self.wanted = (
                job.wanted - given,
                job.held + given,
                self.used + given,
                self.wanted - given,
            )
            heapq.heappush(
                self._events, (now + (job.seconds if job.has_asked else job.delay), next(self._order), job, given)
            )
            if not job.wanted:
                self._line.pop(0)


class Placing(Protocol):
    def look(self, now: int) -> None:
        """Once a second."""

    def place(self, job: GrowingJob) -> Cluster: ...


def _shape(random: Random) -> tuple[float, float]:
    """Its workers, and their run time."""
    return min(random.lognormvariate(math.log(25), 1.1), 350), min(random.lognormvariate(math.log(150), 0.9), 1800)


def _jobs(workload: Workload, random: Random) -> Iterator[GrowingJob]:
    families = [_shape(random) for _ in range(_FAMILIES)]
    offered, total_seconds, drawn = 0, _WARM_UP_SECONDS + _SECONDS, list[tuple[int, ...]]()
    while offered < workload.load * sum(SIZES) * total_seconds:
        family = random.randrange(_FAMILIES) if random.random() < workload.recurring else _FAMILIES + len(drawn)
        workers, seconds = families[family] if family < _FAMILIES else _shape(random)
        workers, seconds = (math.ceil(each * random.uniform(0.8, 1.2)) for each in (workers, seconds))
        at, delay = random.randrange(total_seconds), random.randint(10, 30)
        if random.random() < workload.in_bursts:
            at += random.randrange(_BURST_SECONDS) - at % _BURST_PERIOD
        offered += workers * seconds + seconds + delay
        drawn.append((at + 1, family, workers, delay, seconds))
    for number, (at, family, workers, delay, seconds) in enumerate(sorted(drawn, key=lambda each: each[0])):
        yield GrowingJob(number, family, at, workers, delay, seconds)


def lost_seconds(workload: Workload, seed: int, clusters: list[Cluster], placing: Placing) -> list[int]:
    """Of each job after the first half hour: how much longer it took than on an empty cluster."""
    jobs, placed, now = list(_jobs(workload, Random(seed))), 0, 0
    while placed < len(jobs) or any(cluster.running or cluster.wanted for cluster in clusters):
        now += 1
        if placed < len(jobs):
            placing.look(now)
        while placed < len(jobs) and jobs[placed].submitted <= now:
            placing.place(jobs[placed]).submit(jobs[placed])
            placed += 1
        for cluster in clusters:
            cluster.advance(now)
    return [job.lost_seconds for job in jobs if job.submitted > _WARM_UP_SECONDS]
