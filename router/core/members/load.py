"""A member's load and queues as the policies see them, for each node partition."""

from collections.abc import Mapping
from functools import partial

from policies.model import Job, Load, QueueLookUp, QueueView
from router.core.members.arrivals import Arrivals, Cohort
from router.core.members.facts import Facts
from router.core.members.queue_limits import UNLIMITED, QueueLimits, Usage
from yarnproto import pb
from yarnproto.resources import MEMORY, VCORES, Amounts

_NO_ARRIVALS = Arrivals()
_NO_USAGE = Usage()


def total_memory(root: pb.QueueStatisticsProto) -> int:
    """Of the default partition, which is all that an RM's queue statistics cover."""
    return root.allocatedMemoryMB + root.reservedMemoryMB + root.availableMemoryMB


def _count_of(statistics: pb.QueueStatisticsProto) -> int | None:
    return statistics.numAppsSubmitted if statistics.HasField("numAppsSubmitted") else None


class Loads:
    """The last readings of one member, and the jobs that have come since."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.root = pb.QueueStatisticsProto()
        self.limits: Mapping[str, QueueLimits] = {}
        # By partition and path. A queue has one from its first job that this router places.
        self._arrivals: dict[tuple[str, str], Arrivals] = {("", "root"): Arrivals()}
        # As the last readings have them, and with the placements since.
        self._overall_as_read: dict[str, Load] = {}
        self._views_as_read: dict[tuple[str, str], QueueView] = {}
        self._views: dict[tuple[str, str], QueueView] = {}
        self.version = 0

    def _changed(self) -> None:
        self.version += 1
        self._overall_as_read, self._views_as_read, self._views = {}, {}, {}

    def note_root(self, root: pb.QueueStatisticsProto, now: float) -> None:
        self.root = root
        for (partition, path), arrivals in self._arrivals.items():
            if partition:  # An RM counts no applications by partition.
                arrivals.note(now, None, 0)
            elif path == "root":
                arrivals.note(now, _count_of(root), root.numAppsPending)
        self._changed()

    def note_facts(self, facts: Facts) -> None:
        self.facts = facts
        # Otherwise one decision would work these out for all members at once.
        _ = facts.paths_by_name, facts.queue_shares
        self._changed()

    def note_queue_counts(self, now: float) -> None:
        facts = self.facts
        for (partition, path), arrivals in list(self._arrivals.items()):
            if path != "root" and path not in facts.queues:
                del self._arrivals[partition, path]
            elif path != "root" and not partition:
                statistics = facts.queues[path].queueStatistics
                arrivals.note(now, _count_of(statistics), statistics.numAppsPending)
        self._changed()

    def note_limits(self, limits: Mapping[str, QueueLimits]) -> None:
        self.limits = limits
        self._changed()

    def may_have_users_at_limit(self) -> bool:
        """Only the page counts each user's applications."""
        counts = ((path, queue.queueStatistics) for path, queue in self.facts.queues.items() if path in self.limits)
        return any(
            self.limits[path].most_per_user
            <= each.numAppsRunning + each.numAppsPending
            < self.limits[path].most_applications
            for path, each in counts
        )

    def lose_count(self) -> None:
        for arrivals in self._arrivals.values():
            arrivals.lose_count()

    def in_partition(self, partition: str) -> tuple[Load, QueueLookUp]:
        if "root" not in self.facts.queues or not self.facts.queues["root"].queueConfigurationsMap:
            partition = ""  # Its scheduler has none.
        return self.overall(partition), partial(self.queue, partition=partition)

    def count_placement(self, job: Job, queue: QueueView | None, times: int) -> None:
        partition = job.node_label or (queue.default_label if queue else "")
        placed = Cohort.of(job, self.facts.largest_container)
        for path in {"root", queue.path if queue else "root"}:
            if partition in self.facts.label_names:
                self._arrivals_of("", path).add(Cohort(jobs=1), times)
                # A partition's usage is read less often, so the master counts as growth too.
                growing = placed._replace(memory=0, growth=placed.memory + placed.growth)
                self._arrivals_of(partition, path).add(growing, times)
            else:
                self._arrivals_of("", path).add(placed, times)
        self.version += 1
        self._views = {}

    def _arrivals_of(self, partition: str, path: str) -> Arrivals:
        if (partition, path) not in self._arrivals:
            # Without the present count, a reading that is already under way would pass for one that shows the job.
            is_counted = not partition and path in self.facts.queues
            count = _count_of(self.facts.queues[path].queueStatistics) if is_counted else None
            self._arrivals[partition, path] = Arrivals(count)
        return self._arrivals[partition, path]

    def overall(self, partition: str = "") -> Load:
        if partition not in self._overall_as_read:
            self._overall_as_read[partition] = self._in_partition(partition, "root") if partition else self._of_root()
        return self._with_unseen(self._overall_as_read[partition], partition, "root")

    def _with_unseen(self, load: Load, partition: str, path: str) -> Load:
        """This alone is worked out again after each placement."""
        jobs, memory, vcores, growth, unsized = self._arrivals.get((partition, path), _NO_ARRIVALS).unseen
        if not jobs:
            return load
        return load._replace(
            waiting_memory=load.waiting_memory + round(memory),
            waiting_vcores=load.waiting_vcores + round(vcores),
            waiting_jobs=load.waiting_jobs + round(jobs),
            growth_memory=load.growth_memory + growth,
            unsized_jobs=load.unsized_jobs + unsized,
        )

    def _of_root(self) -> Load:
        root = self.root
        # A scheduler that counts only memory gives away more cores than it has.
        vcores = root.allocatedVCores + root.reservedVCores + root.availableVCores if root.availableVCores >= 0 else 0
        return self._load(root, "root", total_memory(root), vcores)

    def _load(self, statistics: pb.QueueStatisticsProto, path: str, memory: float, vcores: float) -> Load:
        arrivals = self._arrivals.get(("", path), _NO_ARRIVALS)
        running, waiting = statistics.numAppsRunning, statistics.numAppsPending
        containers = statistics.allocatedContainers + statistics.pendingContainers
        container_memory = (statistics.allocatedMemoryMB + statistics.pendingMemoryMB) / (containers or 1)
        return Load(
            memory,
            vcores,
            statistics.allocatedMemoryMB + statistics.reservedMemoryMB,
            statistics.allocatedVCores + statistics.reservedVCores,
            # A job that its queue has not yet activated shows no master either.
            round(max(statistics.pendingMemoryMB, waiting * container_memory * bool(running))),
            statistics.pendingVCores,
            running,
            waiting,
            worker_memory=max(containers - running - waiting, 0) * container_memory,
            young_jobs=arrivals.young_jobs,
            growth_memory=arrivals.growing.growth,
            unsized_jobs=arrivals.growing.unsized,
        )

    def _in_partition(self, partition: str, path: str) -> Load:
        most = self.facts.share_of(path, partition).effectiveMaxCapacity
        usage, growing = self._usage(partition, path), self._arrivals.get((partition, path), _NO_ARRIVALS).growing
        vcores = most.virtual_cores if usage.used_vcores <= most.virtual_cores else 0
        return Load(most.memory, vcores, *usage, growth_memory=growing.growth, unsized_jobs=growing.unsized)

    def _usage(self, partition: str, path: str) -> Usage:
        if path != "root":
            return self.limits[path].usage.get(partition, _NO_USAGE) if path in self.limits else _NO_USAGE
        # The page gives none for the root itself.
        children = self.facts.queues["root"].childQueues if "root" in self.facts.queues else ()
        parts = (self._usage(partition, f"root.{child.queueName}") for child in children)
        return Usage(*map(sum, zip(*parts, strict=True)))

    def queue(self, name: str, partition: str = "") -> QueueView | None:
        if (path := self.facts.paths_by_name.get(name)) is None:
            return None
        if view := self._views.get(key := (partition, path)):
            return view
        if key not in self._views_as_read:
            self._views_as_read[key] = self._queue_view(path, partition)
        view = self._views_as_read[key]
        if unseen := self._arrivals.get(("", path), _NO_ARRIVALS).unseen.jobs:
            view = view._replace(load=self._with_unseen(view.load, *key), jobs_left=view.jobs_left - unseen)
        self._views[key] = view
        return view

    def _queue_view(self, path: str, partition: str) -> QueueView:
        facts, info = self.facts, self.facts.queues[path]
        limits = self.limits.get(path) or QueueLimits(is_leaf=not info.childQueues)
        lineage = [path.rsplit(".", levels)[0] for levels in range(path.count(".") + 1)]
        most_resources = self._most_resources(lineage, partition)
        if partition:
            load, share = self._in_partition(partition, path), facts.share_of(path, partition)
            guaranteed = share.effectiveMinCapacity.memory / (load.memory or 1)
        else:
            overall, (guaranteed, most) = self.overall(), facts.queue_shares[path]
            memory, vcores = overall.memory * most, overall.vcores * most
            if most_resources and overall.memory:
                memory = min(memory, float(most_resources.get(MEMORY, memory)))
                vcores = min(vcores, float(most_resources.get(VCORES, vcores)))
            load = self._load(info.queueStatistics, path, memory, vcores)
            guaranteed = min(guaranteed * overall.memory / memory, 1) if memory else 0
        jobs = info.queueStatistics.numAppsRunning + info.queueStatistics.numAppsPending
        most_running = min(self._most_running(each) for each in lineage)
        # The fair scheduler does not say which queues it has created itself, but those have no limits.
        has_limits = most_running < UNLIMITED or info.minResourceMemory > 0 or load.memory < total_memory(self.root)
        return QueueView(
            path,
            all(facts.queues[each].state == pb.Q_RUNNING for each in lineage),
            load,
            guaranteed,
            is_leaf=limits.is_leaf and not info.childQueues,
            is_declared=has_limits if facts.is_fair else not limits.is_dynamic,
            largest_container=limits.largest_container,
            most_resources=most_resources,
            labels=None if "*" in info.accessibleNodeLabels else frozenset(info.accessibleNodeLabels),
            default_label=info.defaultNodeLabelExpression.strip(),
            jobs_left=limits.most_applications - jobs,
            users_at_limit=limits.users_at_limit if jobs >= limits.most_per_user else frozenset(),
            most_running=most_running,
            masters_memory=limits.masters_memory if limits.masters_memory and not partition else float("inf"),
            master_memory=limits.master_memory,
        )

    def _most_running(self, path: str) -> int:
        info = self.facts.queues[path]
        for name in ("maxRunningApp", "maxParallelApps"):
            if info.HasField(name):
                return int(getattr(info, name))
        return self.limits[path].most_running if path in self.limits else UNLIMITED

    def _most_resources(self, lineage: list[str], partition: str) -> Amounts | None:
        """What the queue may have in all, where that is a hard limit. Older RMs say it only on the page."""
        if not self.facts.is_fair:
            share = self.facts.share_of(lineage[0], partition)
            # The capacity scheduler lets a master exceed a small maximum, but not one of nothing.
            return (
                {MEMORY: 0}
                if share.HasField("effectiveMaxCapacity") and not share.effectiveMaxCapacity.memory
                else None
            )
        found = [self.limits[path].most_resources for path in lineage if path in self.limits]
        most_memory = (self.facts.queues[path].maxResourceMemory for path in lineage)
        found += [{MEMORY: each} for each in most_memory if each < self.facts.queues[lineage[-1]].maxResourceMemory]
        return {name: min(each[name] for each in found if name in each) for some in found for name in some} or None

    def creates_queue(self, name: str) -> bool:
        """By Hadoop's defaults, the fair scheduler creates any queue, though not below a leaf."""
        parent, levels = name, 0
        while parent and parent not in self.facts.queues:
            parent, levels = parent.rpartition(".")[0], levels + 1
        limits = self.limits.get(parent)
        if self.facts.is_fair:
            return not (limits and limits.is_leaf)
        return limits is not None and levels <= limits.creates_levels
