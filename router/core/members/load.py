"""A member's load as the policies see it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from policies.model import Job, Load, QueueView
from router.core.members.facts import Facts
from yarnproto import pb
from yarnproto.resources import MEMORY, VCORES


class Demand(NamedTuple):
    """What this router has placed, and no probe has yet shown."""

    jobs: int = 0
    memory: int = 0
    vcores: int = 0

    def plus(self, job: Job) -> "Demand":
        memory, vcores = max(int(job.size.get(MEMORY, 0)), 0), max(int(job.size.get(VCORES, 0)), 0)
        return Demand(self.jobs + 1, self.memory + memory, self.vcores + vcores)


NO_DEMAND = Demand()


def total_memory(root: pb.QueueStatisticsProto) -> int:
    """Of the default partition, which is all that an RM's queue statistics cover."""
    return root.allocatedMemoryMB + root.reservedMemoryMB + root.availableMemoryMB


def _load(statistics: pb.QueueStatisticsProto, memory: float, vcores: float, placed: Demand) -> Load:
    return Load(
        memory,
        vcores,
        statistics.allocatedMemoryMB + statistics.reservedMemoryMB,
        statistics.allocatedVCores + statistics.reservedVCores,
        statistics.pendingMemoryMB + placed.memory,
        statistics.pendingVCores + placed.vcores,
        statistics.numAppsRunning,
        statistics.numAppsPending + placed.jobs,
    )


def loads(
    facts: Facts, root: pb.QueueStatisticsProto, placed: Demand, placed_by_queue: Mapping[str, Demand]
) -> tuple[Load, Callable[[str], QueueView | None]]:
    """The whole member's load, and a look-up of its queues."""
    # A scheduler that counts only memory gives away more cores than it has.
    vcores = root.allocatedVCores + root.reservedVCores + root.availableVCores if root.availableVCores >= 0 else 0
    overall = _load(root, total_memory(root), vcores, placed)

    queues: dict[str, QueueView] = {}

    def queue(name: str) -> QueueView | None:
        path = facts.paths_by_name.get(name)
        if path is not None and path not in queues:
            info, (guaranteed, most) = facts.queues[path], facts.queue_shares[path]
            load = _load(
                info.queueStatistics, overall.memory * most, overall.vcores * most, placed_by_queue.get(path, NO_DEMAND)
            )
            queues[path] = QueueView(path, info.state == pb.Q_RUNNING, load, guaranteed / most)
        return None if path is None else queues[path]

    return overall, queue
