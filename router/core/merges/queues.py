"""Queues. A fraction means something only with its base, so each is weighted by the memory behind it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from router.core.calls import Call
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.members.facts import is_fair, short_queue_name, walk_queues
from router.core.members.member import Member
from router.core.merges import lists
from router.core.merges.breaks import Breaks
from router.core.merges.list_encoding import QueueApplications
from router.core.merges.maps import add_fields
from router.core.merges.parts import Parts
from router.core.pieces import Pieces
from yarnproto import pb, resources, states

_INT32, _INT64 = 2**31 - 1, 2**63 - 1
# Limits that add up, and the value that stands for "no limit" in each.
_ADDED_LIMITS = {
    "maxParallelApps": _INT32,
    "maxRunningApp": _INT32,
    **{f"{name}VCore": _INT32 for name in ("minResource", "maxResource", "reservedResource", "steadyFairShare")},
    **{f"{name}Memory": _INT64 for name in ("minResource", "maxResource", "reservedResource", "steadyFairShare")},
}
_ADDED_RESOURCES = (
    "effectiveMinCapacity",
    "effectiveMaxCapacity",
    "configuredMinCapacity",
    "configuredMaxCapacity",
)
# Merging one member's queue takes as long as reading this many bytes of a list.
_WEIGHT_OF_A_QUEUE = 5000
_BEST_STATE_FIRST = (pb.Q_RUNNING, pb.Q_DRAINING, pb.Q_STOPPED)


class _Base(NamedTuple):
    """What a queue's fractions are fractions of, on one member."""

    cluster: float
    parent_guaranteed: float
    parent_maximum: float


def _without_applications(answer: bytes) -> pb.GetQueueInfoResponseProto:
    response = pb.EncodedQueue.FromString(answer)
    if response.HasField("queue"):
        response.queue.ClearField("applications")
    return pb.GetQueueInfoResponseProto.FromString(response.SerializeToString())


async def queue_info(parts: Parts[pb.GetQueueInfoRequestProto]) -> bytes | Pieces:
    queues, breaks = {}, Breaks()
    for member, answer in parts.answers.items():
        await breaks.after(len(answer))
        if (response := _without_applications(answer)).HasField("queueInfo"):
            queues[member] = response.queueInfo
    if not queues:
        return b""
    member, first = next(iter(queues.items()))
    path = (
        first.queuePath
        or member.facts.paths_by_name.get(summaries.text(parts.call.message.queueName))
        or first.queueName
    )
    await _merge_into_first(queues, path, list(parts.answers), breaks)
    form = QueueApplications(pb.GetApplicationsRequestProto())
    runs = (
        (await lists.each_once(parts, form, lists.resolver(form))).runs
        if parts.call.message.includeApplications
        else []
    )
    return Pieces(form.enclosed([first.SerializePartialToString(), *runs]))


async def _merge_into_first(
    queues: dict[Member, pb.QueueInfoProto], path: str, members: Sequence[Member], breaks: Breaks
) -> None:
    """`members` includes those without this queue: their size counts towards what it is a fraction of."""
    first, *others = everyone = list(queues.values())
    parent = "" if is_fair(first) else path.rpartition(".")[0]
    bases = {member: _base(member, parent, member in queues) for member in members}
    guaranteed = [bases[member].parent_guaranteed * queue.capacity for member, queue in queues.items()]
    first.currentCapacity = _fraction([queue.currentCapacity for queue in everyone], guaranteed, sum(guaranteed))
    _weigh(queues, bases, capacity="parent_guaranteed", maximumCapacity="parent_maximum")

    first.state = next(state for state in _BEST_STATE_FIRST if any(queue.state == state for queue in everyone))
    labels = {label for queue in everyone for label in queue.accessibleNodeLabels}
    first.accessibleNodeLabels[:] = ["*"] if "*" in labels else sorted(labels)
    for name, unlimited in _ADDED_LIMITS.items():
        if first.HasField(name):  # type: ignore[arg-type]
            setattr(first, name, min(sum(getattr(queue, name) for queue in everyone), unlimited))
    if statistics := [other.queueStatistics for other in others if other.HasField("queueStatistics")]:
        add_fields(first.queueStatistics, statistics)
    _merge_partitions(queues, parent, members)
    await breaks.after(len(members) * _WEIGHT_OF_A_QUEUE)
    await _merge_children(queues, path, members, breaks)


def _base(member: Member, parent: str, has_queue: bool, partition: str = "") -> _Base:
    if partition:
        root = _partition(member.facts.queues.get("root"), partition)
        above = _partition(member.facts.queues.get(parent or "root"), partition)
        size = root.effectiveMaxCapacity.memory
        return _Base(size, size * above.absoluteCapacity, size * above.absoluteMaxCapacity)
    size = member.total_memory
    is_whole = parent in ("", "root") or has_queue  # or its parent is newer than the last probe
    guaranteed, maximum = member.facts.queue_shares.get(parent, (1, 1) if is_whole else (0, 0))
    return _Base(size, size * guaranteed, size * maximum)


def _partition(queue: pb.QueueInfoProto | None, partition: str) -> pb.QueueConfigurationsProto:
    entries = queue.queueConfigurationsMap if queue is not None else ()
    found = (entry.queueConfigurations for entry in entries if entry.partitionName == partition)
    return next(found, pb.QueueConfigurationsProto())


def _weigh(
    holders: dict[Member, pb.QueueInfoProto] | dict[Member, pb.QueueConfigurationsProto],
    bases: dict[Member, _Base],
    **base_of_field: str,
) -> None:
    first = next(iter(holders.values()))
    for field, base in base_of_field.items():
        weights = [getattr(bases[member], base) for member in holders]
        whole = sum(getattr(each, base) for each in bases.values())
        setattr(first, field, _fraction([getattr(holder, field) for holder in holders.values()], weights, whole))


def _fraction(fractions: Sequence[float], weights: Iterable[float], whole: float) -> float:
    if whole <= 0:  # no nodes yet
        return sum(fractions) / len(fractions)
    return sum(fraction * weight for fraction, weight in zip(fractions, weights, strict=True)) / whole


def _merge_partitions(queues: dict[Member, pb.QueueInfoProto], parent: str, members: Sequence[Member]) -> None:
    by_partition: dict[str, dict[Member, pb.QueueConfigurationsProto]] = {}
    for member, queue in queues.items():
        for entry in queue.queueConfigurationsMap:
            by_partition.setdefault(entry.partitionName, {})[member] = entry.queueConfigurations
    first_member, first = next(iter(queues.items()))
    for partition, settings in by_partition.items():
        bases = {member: _base(member, parent, member in settings, partition) for member in members}
        merged = next(iter(settings.values()))
        _weigh(
            settings,
            bases,
            capacity="parent_guaranteed",
            maxCapacity="parent_maximum",
            absoluteCapacity="cluster",
            absoluteMaxCapacity="cluster",
        )
        for name in _ADDED_RESOURCES:
            if merged.HasField(name) and len(settings) > 1:  # type: ignore[arg-type]
                getattr(merged, name).CopyFrom(resources.total([getattr(each, name) for each in settings.values()]))
        if first_member not in settings:
            first.queueConfigurationsMap.add(partitionName=partition, queueConfigurations=merged)


async def _merge_children(
    queues: dict[Member, pb.QueueInfoProto], path: str, members: Sequence[Member], breaks: Breaks
) -> None:
    children: dict[str, dict[Member, pb.QueueInfoProto]] = {}
    for member, queue in queues.items():
        await breaks.after(len(queue.childQueues) * _WEIGHT_OF_A_QUEUE // 10)
        for child in queue.childQueues:
            children.setdefault(short_queue_name(child), {})[member] = child
    first_member, first = next(iter(queues.items()))
    for name, same_child in children.items():
        await _merge_into_first(same_child, f"{path}.{name}", members, breaks)
        if first_member not in same_child:
            first.childQueues.append(next(iter(same_child.values())))


async def last_known_queue(
    federation: Federation, call: Call[pb.GetQueueInfoRequestProto], member: Member
) -> bytes | None:
    request = call.message
    if not member.facts.known:
        return None
    path = member.facts.paths_by_name.get(summaries.text(request.queueName))
    if path is None:
        return b""
    queue = pb.GetQueueInfoResponseProto(queueInfo=member.facts.queues[path]).queueInfo
    form, runs = QueueApplications(pb.GetApplicationsRequestProto()), []
    if request.includeApplications:
        below = [each for each in member.facts.queues if each == path or each.startswith(f"{path}.")]
        names = [*below, *(each.rpartition(".")[2] for each in below)]  # older RMs report short names
        wanted = pb.GetApplicationsRequestProto(queues=names, application_states=states.UNFINISHED)
        runs = await lists.runs_from_summaries(federation, call, member, QueueApplications(wanted))
    if not request.includeChildQueues:
        queue.ClearField("childQueues")
    elif not request.recursive:
        for child in queue.childQueues:
            child.ClearField("childQueues")
    for _, each in walk_queues(queue):
        # Nothing can be had there now.
        each.queueStatistics.availableMemoryMB = each.queueStatistics.availableVCores = 0
    return await Pieces(form.enclosed([queue.SerializePartialToString(), *runs])).joined()
