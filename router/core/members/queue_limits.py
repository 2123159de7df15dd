"""What only an RM's page /scheduler says of its queues. Both schedulers' pages are read into one form."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec import Struct

from yarnproto.resources import MEMORY, VCORES, Amounts

UNLIMITED = 2**31 - 1


class Usage(NamedTuple):
    used_memory: int = 0
    used_vcores: int = 0
    waiting_memory: int = 0
    waiting_vcores: int = 0


class QueueLimits(NamedTuple):
    is_leaf: bool
    largest_container: Amounts | None = None
    # The capacity scheduler's.
    is_dynamic: bool = False
    creates_levels: int = 0  # how deep below it queues are created on demand
    most_applications: int = UNLIMITED
    most_per_user: int = UNLIMITED
    users_at_limit: frozenset[str] = frozenset()
    masters_memory: int = 0  # that its masters may have in all, in the default partition
    master_memory: float = 0  # that each of them has
    usage: Mapping[str, Usage] = {}  # by node label
    # The fair scheduler's.
    most_resources: Mapping[str, int] = {}
    most_running: int = UNLIMITED


class _Size(Struct):
    memory: int = 0
    vCores: int = 0

    def amounts(self) -> dict[str, int]:
        return {MEMORY: self.memory, VCORES: self.vCores}


class _Partition(Struct, rename="camel"):
    partition_name: str = ""
    used: _Size = msgspec.field(default_factory=_Size)
    reserved: _Size = msgspec.field(default_factory=_Size)
    pending: _Size = msgspec.field(default_factory=_Size)


class _User(Struct, rename="camel"):
    username: str = ""
    num_active_applications: int = 0
    num_pending_applications: int = 0


class _Listed[T](Struct, rename="camel"):
    """The page wraps each list in an object, under one of these names."""

    queue: list[T] = []
    user: list[T] = []
    resource_usages_by_partition: list[T] = []


class _Queue(Struct, rename="camel"):
    queue_name: str = "root"
    type: str = ""
    root_queue: _Queue | None = None
    queues: _Listed[_Queue] | None = None
    child_queues: _Listed[_Queue] | None = None
    maximum_allocation: _Size | None = None
    max_container_allocation: _Size | None = None
    creation_method: str = ""
    is_auto_created_leaf_queue: bool = False
    auto_creation_eligibility: str = ""
    auto_create_child_queue_enabled: bool = False
    max_applications: int = UNLIMITED
    max_applications_per_user: int = UNLIMITED
    masters_limit: _Size = msgspec.field(default_factory=_Size, name="AMResourceLimit")
    masters_usage: _Size = msgspec.field(default_factory=_Size, name="usedAMResource")
    num_active_applications: int = 0
    users: _Listed[_User] | None = None
    resources: _Listed[_Partition] | None = None
    max_resources: _Size | None = None
    cluster_resources: _Size | None = None
    max_apps: int = UNLIMITED


class _Scheduler(Struct, rename="camel"):
    scheduler_info: _Queue


class _Page(Struct):
    scheduler: _Scheduler


def read_page(body: bytes | memoryview) -> dict[str, QueueLimits]:
    """By full path. Raises ValueError."""
    try:
        top = msgspec.json.decode(body, type=_Page, strict=False).scheduler.scheduler_info
        return dict(_walk(top.root_queue or top, "root"))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"the scheduler's page cannot be read: {error}") from None


def _below_all(most: _Size | None, cluster: _Size | None) -> dict[str, int]:
    """A queue without a maximum shows the cluster's present size as one."""
    if most is None or cluster is None:
        return {}
    return {name: amount for name, amount in most.amounts().items() if amount < cluster.amounts()[name]}


def _walk(queue: _Queue, path: str) -> Iterator[tuple[str, QueueLimits]]:
    largest = queue.maximum_allocation or queue.max_container_allocation
    most_per_user = queue.max_applications_per_user
    yield (
        path,
        QueueLimits(
            is_leaf=queue.type.endswith("LeafQueueInfo"),
            largest_container=largest.amounts() if largest and largest.memory else None,
            is_dynamic=queue.is_auto_created_leaf_queue or queue.creation_method.startswith("dynamic"),
            # Two is Hadoop's default depth for flexible creation, and the page does not give the real one.
            creates_levels=2
            if queue.auto_creation_eligibility == "flexible"
            else queue.auto_create_child_queue_enabled,
            most_applications=queue.max_applications,
            most_per_user=most_per_user,
            users_at_limit=frozenset(
                user.username
                for user in (queue.users.user if queue.users else ())
                if user.num_active_applications + user.num_pending_applications >= most_per_user
            ),
            masters_memory=queue.masters_limit.memory,
            master_memory=queue.masters_usage.memory / max(queue.num_active_applications, 1),
            usage={
                each.partition_name: Usage(
                    each.used.memory + each.reserved.memory,
                    each.used.vCores + each.reserved.vCores,
                    each.pending.memory,
                    each.pending.vCores,
                )
                for each in (queue.resources.resource_usages_by_partition if queue.resources else ())
                if each.partition_name
            },
            most_resources=_below_all(queue.max_resources, queue.cluster_resources),
            most_running=queue.max_apps,
        ),
    )
    children = queue.queues or queue.child_queues
    for child in children.queue if children else ():
        yield from _walk(child, f"{path}.{child.queue_name.rpartition('.')[2]}")
