"""The jobs that have lately come to a sub-cluster or a queue, whose full size its RM does not show yet.

An RM shows only a job's master until that has started and asked for workers. Its count of submitted applications
shows how many have come, through any router or none. Of this router's own, the size may be known from earlier runs.
"""

from collections import deque
from typing import NamedTuple

from policies.model import Job
from yarnproto.resources import MEMORY, VCORES, Amounts

# Masters ask for their workers this long after they start.
_SOONEST_SECONDS, _LATEST_SECONDS = 10.0, 30.0
_MOST_COHORTS = 64


class Cohort(NamedTuple):
    """Some jobs. A part of a cohort is taken to be like the whole, so all its numbers are fractions."""

    jobs: float = 0
    # Of their masters.
    memory: float = 0
    vcores: float = 0
    growth: float = 0  # the memory that those of a known size will add
    unsized: float = 0  # how many have no known size

    @classmethod
    def of(cls, job: Job, largest: Amounts) -> Cohort:
        memory, vcores = (max(int(min(job.size.get(name, 0), largest.get(name, 0))), 0) for name in (MEMORY, VCORES))
        return cls(1, memory, vcores, max(job.past.peak_mb - memory, 0), not job.past.peak_mb)

    def plus(self, other: Cohort, times: float = 1) -> Cohort:
        jobs, memory, vcores, growth, unsized = other
        return Cohort(
            self.jobs + times * jobs,
            self.memory + times * memory,
            self.vcores + times * vcores,
            self.growth + times * growth,
            self.unsized + times * unsized,
        )

    def split(self, jobs: float) -> tuple[Cohort, Cohort]:
        """That many at most, and the rest."""
        if jobs >= self.jobs:
            return self, NOBODY
        share = jobs / self.jobs
        return NOBODY.plus(self, share), NOBODY.plus(self, 1 - share)


NOBODY = Cohort()


class Arrivals:
    def __init__(self, submitted: int | None = None) -> None:
        self.unseen = NOBODY  # placed by this router, and not yet in the RM's figures
        self.growing = NOBODY  # in the RM's figures, but without their workers
        self.young_jobs = 0.0  # those of `growing` that have started
        self._overdue = NOBODY  # the part of `unseen` that the last reading should have had
        self._submitted = submitted
        self._waiting: deque[Cohort] = deque()
        self._started: deque[tuple[float, Cohort]] = deque(maxlen=_MOST_COHORTS)

    def add(self, placed: Cohort, times: int = 1) -> None:
        """With -1 it takes a job back, which a reading may already have dropped."""
        total = self.unseen.plus(placed, times)
        self.unseen = total if times > 0 else Cohort(*(max(each, 0) for each in total)) if total.jobs > 0 else NOBODY

    def lose_count(self) -> None:
        """An RM that takes over counts the applications that it recovers as submitted."""
        self._submitted = None

    def note(self, now: float, submitted: int | None, waiting: int) -> None:
        """Takes one reading of the RM's counts."""
        is_counted = submitted is not None and self._submitted is not None and submitted >= self._submitted
        count = (submitted or 0) - (self._submitted or 0) if is_counted else self.unseen.jobs
        own, missing = self.unseen.split(count)
        # What two readings have not shown was refused.
        self.unseen = self._overdue = missing.split(max(self.unseen.jobs - self._overdue.jobs, 0))[0]
        self._submitted = submitted
        others = max(count - own.jobs, waiting - own.jobs - sum(cohort.jobs for cohort in self._waiting), 0)
        if own.jobs or others:
            self._waiting.append(own.plus(Cohort(jobs=others, unsized=others)))
        if len(self._waiting) > _MOST_COHORTS:
            self._waiting.append(self._waiting.pop().plus(self._waiting.pop()))
        self._start(now, sum(cohort.jobs for cohort in self._waiting) - waiting)
        self._add_up(now)

    def _start(self, now: float, jobs: float) -> None:
        """First come, first served."""
        started = NOBODY
        while self._waiting and started.jobs < jobs - 1e-6:
            part, rest = self._waiting.popleft().split(jobs - started.jobs)
            started = started.plus(part)
            if rest.jobs > 1e-6:
                self._waiting.appendleft(rest)
        if started.jobs:
            self._started.append((now, started))

    def _add_up(self, now: float) -> None:
        while self._started and now - self._started[0][0] >= _LATEST_SECONDS:
            self._started.popleft()
        growing = NOBODY
        for start, cohort in self._started:
            growing = growing.plus(
                cohort, min((start + _LATEST_SECONDS - now) / (_LATEST_SECONDS - _SOONEST_SECONDS), 1)
            )
        self.young_jobs = growing.jobs
        for cohort in self._waiting:
            growing = growing.plus(cohort)
        self.growing = growing
