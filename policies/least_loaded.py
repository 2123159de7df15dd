"""The default policy: the member where the job has the most room, or the least demand ahead of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from policies.foresight import largest_memory
from policies.model import Job, Load, MemberView
from yarnproto.resources import MEMORY, VCORES

# Members whose demand is within about this much of each other take turns at random.
_NEAR_EQUAL = 0.03
# A few very wide jobs elsewhere say little about the next one, and must not make a small member look full.
_MOST_GUESSED = 0.2


def usual_growth(members: Sequence[MemberView]) -> float:
    """The memory that a job of which nothing is known will add to its master's, going by those that have grown."""
    memory = grown_jobs = 0.0
    for member in members:
        memory += member.load.worker_memory
        grown_jobs += member.load.running_jobs - member.load.young_jobs
    return memory / max(grown_jobs, 1)


def _demand(load: Load, memory: float, vcores: float, growth: float | None, usual: float) -> float:
    """What is used and will be wanted, with the new job, as a fraction of what there is, on the dominant resource."""
    shown = load.used_memory + load.waiting_memory + memory
    usual = min(usual, load.memory * _MOST_GUESSED)
    expected = shown + (usual if growth is None else growth) + load.growth_memory + load.unsized_jobs * usual
    by_memory = expected / (load.memory or 1)
    if not load.vcores:
        return by_memory
    # Workers are taken to have as many cores for their memory as the containers that are there.
    by_cores = (load.used_vcores + load.waiting_vcores + vcores) / load.vcores
    return max(by_memory, by_cores * expected / shown if shown else by_cores)


def demand_with(job: Job, member: MemberView, usual: float = 0) -> float:
    """Above 1, the job has to wait. `usual` comes from `usual_growth`, and without it nothing is guessed."""
    memory, vcores = float(job.size.get(MEMORY, 0)), float(job.size.get(VCORES, 0))
    growth = max(job.past.peak_mb - memory, 0) if job.past.peak_mb else None
    overall = _demand(member.load, memory, vcores, growth, usual)
    queue = member.queue(job.queue)
    if queue is None:
        return overall
    in_queue = _demand(queue.load, memory, vcores, growth, usual)
    if overall > 1 and queue.guaranteed:
        # A queue below its guarantee is served first, so other queues' backlog is not ahead of it.
        overall = min(overall, max(1 + _NEAR_EQUAL, in_queue / queue.guaranteed))
    # The capacity scheduler always lets one master run.
    slots = max(min(queue.most_running, queue.masters_memory / (queue.master_memory or memory or 1)), 1)
    by_masters = (queue.load.running_jobs + queue.load.waiting_jobs + 1) / slots
    return max(overall, in_queue, by_masters if by_masters > 1 else 0)


@dataclass(frozen=True)
class LeastLoaded:
    def scores(self, job: Job, members: Sequence[MemberView], random: Random) -> dict[str, float]:
        usual = usual_growth(members)
        room = {member.id: 1 - demand_with(job, member, usual) for member in members}
        small = _perhaps_too_small(job, members)
        if small and any(left >= 0 for member_id, left in room.items() if member_id not in small):
            room |= {member_id: room[member_id] - 1 - _NEAR_EQUAL for member_id in small}
        return {member_id: left - random.random() * _NEAR_EQUAL for member_id, left in room.items()}


def _perhaps_too_small(job: Job, members: Sequence[MemberView]) -> set[str]:
    """Clients are told the largest container of all, so a job's workers may have any size up to that."""
    if job.worker_size:
        return set()
    sizes = {member.id: largest_memory(job, member) for member in members}
    enough = min(max(sizes.values()), job.past.enough_mb or float("inf"))
    return {member_id for member_id, size in sizes.items() if size < enough}
