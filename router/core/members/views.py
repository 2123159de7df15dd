"""A member as the policies see it."""

from policies.model import Job, Load, MemberView, QueueView
from router.core.members.facts import Facts
from router.core.members.state import Demand, Member
from yarnproto import pb
from yarnproto.resources import MEMORY, VCORES

_NONE_PLACED = Demand()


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


def view_of(member: Member) -> MemberView:
    """Built again only when something that it shows has changed."""
    ramp = member.recovery.ramp
    basis = (member.facts, member.load, member.info, member.obstacle, ramp, member.placed, member.hosts)
    if member.cached_view is None or member.cached_view[0] != basis:
        member.cached_view = basis, _build(member, member.facts)
    return member.cached_view[1]


def _build(member: Member, facts: Facts) -> MemberView:
    root = member.load
    # A scheduler that counts only memory gives away more cores than it has.
    vcores = root.allocatedVCores + root.reservedVCores + root.availableVCores if root.availableVCores >= 0 else 0
    overall = _load(root, member.total_memory, vcores, member.placed)

    queues: dict[str, QueueView] = {}

    def queue(name: str) -> QueueView | None:
        path = facts.paths_by_name.get(name)
        if path is not None and path not in queues:
            info, (guaranteed, most) = facts.queues[path], facts.queue_shares[path]
            placed = member.placed_by_queue.get(path, _NONE_PLACED)
            load = _load(info.queueStatistics, overall.memory * most, overall.vcores * most, placed)
            queues[path] = QueueView(path, info.state == pb.Q_RUNNING, load, guaranteed / most)
        return None if path is None else queues[path]

    return MemberView(
        id=member.id,
        obstacle=member.obstacle,
        ramp=member.recovery.ramp,
        labels=member.info.labels,
        largest_container=facts.largest_container if facts.learned_with_nodes else None,
        node_labels=facts.label_names,
        hosts=member.hosts,
        load=overall,
        queue=queue,
    )


def count_placement(member: Member, job: Job) -> None:
    """Until the next probe shows the job, so that a burst does not pile onto one member."""

    memory, vcores = max(int(job.size.get(MEMORY, 0)), 0), max(int(job.size.get(VCORES, 0)), 0)

    def add(tally: Demand) -> Demand:
        return Demand(tally.jobs + 1, tally.memory + memory, tally.vcores + vcores)

    member.placed = add(member.placed)
    if path := member.facts.paths_by_name.get(job.queue):
        member.placed_by_queue[path] = add(member.placed_by_queue.get(path, _NONE_PLACED))
