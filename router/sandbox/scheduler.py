"""Capacity, queues and the life of applications in a simulated sub-cluster. Nothing is ever run."""

import heapq
import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count

from yarnproto import ids, pb, states

_DEFAULT_RUN_SECONDS = 30.0


@dataclass(eq=False)
class SimulatedApplication:
    """Its command is only read: `sleep N` sets how long it runs, and `false` makes it fail."""

    context: pb.ApplicationSubmissionContextProto
    user: str
    queue: str
    memory: int
    vcores: int
    start_ms: int
    state: pb.YarnApplicationStateProto.ValueType = pb.ACCEPTED
    launch_ms: int = 0
    finish_ms: int = 0
    diagnostics: str = ""
    id: str = field(init=False)
    run_ms: int = field(init=False)
    fails: bool = field(init=False)

    def __post_init__(self) -> None:
        command = " ".join(self.context.am_container_spec.command)
        sleep = re.search(r"\bsleep (\d{1,9}(?:\.\d+)?)", command)
        self.id = ids.application_text(self.context.application_id)
        self.run_ms = int(1000 * (float(sleep[1]) if sleep else _DEFAULT_RUN_SECONDS))
        self.fails = re.search(r"\bfalse\b", command) is not None


@dataclass(eq=False)
class SimulatedQueue:
    """A leaf below the root. It may grow beyond its share while the cluster has room."""

    path: str
    share: float
    is_running: bool = True
    submitted: int = 0
    waiting: deque[SimulatedApplication] = field(default_factory=deque)
    # Applications, memory and cores.
    allocated: list[int] = field(default_factory=lambda: [0, 0, 0])
    pending: list[int] = field(default_factory=lambda: [0, 0, 0])


def _count(totals: list[int], application: SimulatedApplication, sign: int) -> None:
    totals[0] += sign
    totals[1] += sign * application.memory
    totals[2] += sign * application.vcores


class Scheduler:
    def __init__(
        self, memory: int, shares: Mapping[str, float], clock: Callable[[], float], keep_finished: int
    ) -> None:
        self.memory = memory
        self.queues = {f"root.{name}": SimulatedQueue(f"root.{name}", share) for name, share in shares.items()}
        self.applications: dict[str, SimulatedApplication] = {}
        self.now_ms = int(clock() * 1000)
        self._clock = clock
        self._keep_finished = keep_finished
        self._endings: list[tuple[int, int, SimulatedApplication]] = []
        self._order = count()
        self._finished: deque[SimulatedApplication] = deque()

    @property
    def free_memory(self) -> int:
        return self.memory - sum(queue.allocated[1] for queue in self.queues.values())

    def advance(self) -> None:
        """Plays out what has happened since the last call, so that no timer is needed."""
        now_ms = int(self._clock() * 1000)
        while self._endings and self._endings[0][0] <= now_ms:
            self.now_ms, _, application = heapq.heappop(self._endings)
            self.end(application, pb.FAILED if application.fails else pb.FINISHED)
        self.now_ms = now_ms

    def add(self, application: SimulatedApplication) -> None:
        self.applications[application.id] = application
        queue = self.queues.get(application.queue)
        if queue is None or not queue.is_running:
            # As on a real RM, the submit itself succeeds.
            self._close(application, pb.FAILED, f"Queue {application.queue} is unknown or stopped.")
        else:
            queue.submitted += 1
            queue.waiting.append(application)
            _count(queue.pending, application, +1)
            self._launch()

    def end(
        self, application: SimulatedApplication, state: pb.YarnApplicationStateProto.ValueType, why: str = ""
    ) -> None:
        if application.state not in states.FINAL:
            queue = self.queues[application.queue]
            _count(queue.allocated if application.state == pb.RUNNING else queue.pending, application, -1)
            self._close(application, state, why)
            self._launch()

    def forget(self, application_id: str) -> None:
        """As an RM does with the oldest ended applications, and with unsaved ones in a failover."""
        if application := self.applications.get(application_id):
            self.end(application, pb.KILLED)
            self.applications.pop(application_id, None)

    def _close(
        self, application: SimulatedApplication, state: pb.YarnApplicationStateProto.ValueType, why: str
    ) -> None:
        application.state, application.finish_ms, application.diagnostics = state, self.now_ms, why
        self._finished.append(application)
        if len(self._finished) > self._keep_finished:
            oldest = self._finished.popleft()
            if self.applications.get(oldest.id) is oldest:
                del self.applications[oldest.id]

    def _launch(self) -> None:
        while True:
            for queue in self.queues.values():
                while queue.waiting and queue.waiting[0].state != pb.ACCEPTED:
                    queue.waiting.popleft()
            free = self.free_memory
            ready = [queue for queue in self.queues.values() if queue.waiting and queue.waiting[0].memory <= free]
            if not ready:
                return
            queue = min(ready, key=lambda queue: queue.allocated[1] / queue.share)
            application = queue.waiting.popleft()
            _count(queue.pending, application, -1)
            _count(queue.allocated, application, +1)
            application.state, application.launch_ms = pb.RUNNING, self.now_ms
            heapq.heappush(self._endings, (self.now_ms + application.run_ms, next(self._order), application))
