"""What a policy sees, and what it is. Plug-ins import from here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Annotated, NamedTuple, Protocol

from msgspec import Meta

from yarnproto.queue_paths import full_path
from yarnproto.resources import Amounts

# Member id -> weight. The ids in a parameter called `weights` are checked against the membership.
Weights = dict[str, Annotated[float, Meta(ge=0, le=1e12)]]


class Past(NamedTuple):
    """What the same user's earlier jobs have taught. A size of 0 is not known."""

    # Of the earlier runs of this job: the memory of a whole run, and the least that a worker had.
    peak_mb: int = 0
    worker_mb: int = 0
    # A largest container that has been enough for its workers, and one with which a run got none.
    enough_mb: int = 0
    too_small_mb: int = 0
    is_surely_too_small: bool = False
    # By member id: the queue that its RM really gives, and its words when it lately refused or failed such a job.
    real_queues: Mapping[str, str] = {}
    refusals: Mapping[str, str] = {}
    failures: Mapping[str, str] = {}


@dataclass(frozen=True, slots=True)
class Job:
    user: str
    queue: str = "default"  # as the request names it
    name: str = ""
    application_type: str = "YARN"
    tags: tuple[str, ...] = ()
    node_label: str = ""
    size: Amounts = field(default_factory=dict)  # of the master's container
    # The hosts, racks and "*" that the master's requests name.
    locality: tuple[str, ...] = ()
    worker_size: Amounts = field(default_factory=dict)  # of its largest container, if a tag or the rule declares that
    past: Past = field(default_factory=Past)


class Load(NamedTuple):
    """Of a member or one queue, in the job's node partition. What waits includes this router's latest placements."""

    # The most that it can have. Cores are 0 where the scheduler does not enforce them.
    memory: float = 0
    vcores: float = 0
    used_memory: int = 0
    used_vcores: int = 0
    waiting_memory: int = 0
    waiting_vcores: int = 0
    running_jobs: int = 0
    waiting_jobs: int = 0
    worker_memory: float = 0  # the part of the used and waiting memory that is not for masters
    young_jobs: float = 0  # running jobs that have yet to ask for their workers
    # What the young and the waiting jobs will add: the memory of those whose size is known, and the number of others.
    growth_memory: float = 0
    unsized_jobs: float = 0


class QueueView(NamedTuple):
    path: str
    is_running: bool
    load: Load
    guaranteed: float = 1.0  # as a fraction of the most that it can have
    is_leaf: bool = True
    is_declared: bool = True  # and not created on demand
    # None where it has no such limit, or its RM does not say.
    largest_container: Amounts | None = None
    most_resources: Amounts | None = None
    labels: frozenset[str] | None = None  # the node labels that it may use
    default_label: str = ""
    jobs_left: float = float("inf")  # how many more applications it takes
    users_at_limit: frozenset[str] = frozenset()
    # Jobs wait once this many run, or their masters have this much memory. Each has about `master_memory`.
    most_running: float = float("inf")
    masters_memory: float = float("inf")
    master_memory: float = 0


QueueLookUp = Callable[[str], QueueView | None]


class MemberView(NamedTuple):
    id: str
    # Why it takes no jobs at present, if it does not.
    obstacle: str | None = None
    # The share of its usual chances that it gets, while it warms up after an outage.
    ramp: float = 1.0
    labels: Mapping[str, str] = {}
    # None if it has never answered, and then nothing below is known either.
    largest_container: Amounts | None = None
    node_labels: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()  # in lower case; learned only while a `locality` rule exists
    load: Load = Load()
    queue: QueueLookUp = lambda name: None
    is_scheduler_known: bool = True  # whether the router can lead a master to its scheduler
    is_fair: bool = False  # It has the FairScheduler.
    is_closed: bool = False  # by an operator, so perhaps for days
    is_elastic: bool = False  # It starts nodes when it has jobs for them.
    creates_queue: Callable[[str], bool] = lambda name: False
    # Gives `load` and `queue` for a node label. A policy gets them for its job's label already.
    partition: Callable[[str], tuple[Load, QueueLookUp]] | None = None
    is_overloaded: bool = False  # Its RM replies, but far later than usual, so its load is old.


def queue_paths(job: Job, members: Sequence[MemberView]) -> set[str]:
    """What the job's queue name means. A short name may mean a different queue on each member."""
    return {queue.path for member in members if (queue := member.queue(job.queue))} or {full_path(job.queue)}


class Refusal(Exception):
    """A policy raises this to turn a job away for good."""


class Policy(Protocol):
    """A dataclass. Its fields are the parameters that a rule may give it."""

    def scores(self, job: Job, members: Sequence[MemberView], random: Random) -> Mapping[str, float]:
        """Member id -> score; the highest wins, and one that is left out cannot be chosen.

        `members` have passed the filters. There is at least one, and they are in order of id.
        """
