"""What probes have learned of a member. It outlasts the member's silence."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from statestore.store import Kind
from yarnproto import pb, resources

ROOT_QUEUE = pb.GetQueueInfoRequestProto(queueName="root").SerializeToString()
QUEUE_TREE = pb.GetQueueInfoRequestProto(queueName="root", includeChildQueues=True, recursive=True)
RUNNING_NODES = pb.GetClusterNodesRequestProto(nodeStates=[pb.NS_RUNNING])


class Facts(Struct, frozen=True, dict=True):
    """Mostly the RM's own encoded answers, so that they can stand in for it."""

    new_application: bytes = b""
    queue_tree: bytes = b""
    node_labels: bytes = b""
    resource_types: bytes = b""
    # Until a node has registered, an RM knows neither its largest container nor how nodes reach it.
    learned_with_nodes: bool = False
    # One of each per RM, in the order of `addresses_for`.
    scheduler_addresses: tuple[str, ...] = ()
    admin_addresses: tuple[str, ...] = ()
    web_addresses: tuple[str, ...] = ()
    # HOST:PORT of the member's standalone web proxy, or "" if its RMs do that work themselves.
    proxy_address: str = ""
    # The member's client addresses at the last search for the others, and what stood in that search's way.
    addresses_for: tuple[str, ...] = ()
    address_obstacles: str = ""
    # Of the member, when these were learned.
    incarnation: str = ""

    @property
    def known(self) -> bool:
        return bool(self.new_application)

    @cached_property
    def _new_application(self) -> pb.GetNewApplicationResponseProto:
        return pb.GetNewApplicationResponseProto.FromString(self.new_application)

    @cached_property
    def cluster_timestamp(self) -> int:
        return self._new_application.application_id.cluster_timestamp

    @property
    def maximum_capability(self) -> pb.ResourceProto:
        return self._new_application.maximumCapability

    @cached_property
    def largest_container(self) -> resources.Amounts:
        return resources.amounts(self.maximum_capability)

    @cached_property
    def label_names(self) -> frozenset[str]:
        labels = pb.GetClusterNodeLabelsResponseProto.FromString(self.node_labels)
        return frozenset(label.name for label in labels.nodeLabels)

    @cached_property
    def queues(self) -> dict[str, pb.QueueInfoProto]:
        """By full path."""
        tree = pb.GetQueueInfoResponseProto.FromString(self.queue_tree)
        return dict(walk_queues(tree.queueInfo)) if tree.HasField("queueInfo") else {}

    @cached_property
    def queue_shares(self) -> dict[str, tuple[float, float]]:
        """Full path -> the fractions of the whole cluster that the queue is guaranteed and may use."""
        shares: dict[str, tuple[float, float]] = {}
        for path, queue in self.queues.items():
            parent = (1.0, 1.0) if is_fair(queue) else shares.get(path.rpartition(".")[0], (1.0, 1.0))
            maximum = queue.maximumCapacity if queue.maximumCapacity > 0 else 1.0
            shares[path] = (parent[0] * queue.capacity, parent[1] * maximum)
        return shares

    @cached_property
    def paths_by_name(self) -> dict[str, str]:
        """Beside a full path, the fair scheduler takes one below the root, and the other a unique short name."""
        uses = Counter(path.rpartition(".")[2] for path in self.queues)
        if self.is_fair:
            paths = {path.removeprefix("root."): path for path in self.queues}
        else:
            paths = {name: path for path in self.queues if uses[name := path.rpartition(".")[2]] == 1}
        return paths | {path: path for path in self.queues}

    @cached_property
    def is_fair(self) -> bool:
        """Before Hadoop 3.4 an RM does not name its scheduler. Only the fair one can do without a queue."""
        return len(self.queues) == 1 or any(map(is_fair, self.queues.values()))

    def share_of(self, path: str, partition: str) -> pb.QueueConfigurationsProto:
        """Only the capacity scheduler has these."""
        shares = self.queues[path].queueConfigurationsMap if path in self.queues else ()
        found = (each.queueConfigurations for each in shares if each.partitionName == partition)
        return next(found, pb.QueueConfigurationsProto())


# Kept so that a router which starts during a member's outage still knows its queues.
LAST_KNOWN_FACTS = Kind("facts", Facts)


def nodes_in(answer: bytes) -> Iterator[pb.NodeReportProto]:
    """Each is decoded only when it is reached."""
    return map(pb.NodeReportProto.FromString, pb.EncodedList.FromString(answer).items)


def is_fair(queue: pb.QueueInfoProto) -> bool:
    """The fair scheduler gives fractions of the cluster, and the capacity scheduler of the parent."""
    return "." in queue.queueName


def short_queue_name(queue: pb.QueueInfoProto) -> str:
    # The capacity scheduler names a queue by its last part, and the fair scheduler by its path.
    return queue.queueName.rpartition(".")[2]


def walk_queues(queue: pb.QueueInfoProto, parent: str = "") -> Iterator[tuple[str, pb.QueueInfoProto]]:
    """Each queue with its full path, which older RMs do not report."""
    path = f"{parent}.{short_queue_name(queue)}" if parent else queue.queueName
    yield path, queue
    for child in queue.childQueues:
        yield from walk_queues(child, path)
