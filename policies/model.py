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


class Load(NamedTuple):
    """Of a whole member or one queue. What waits includes this router's placements since the last probe."""

    # The most that it can have. Cores are 0 where the scheduler does not enforce them.
    memory: float = 0
    vcores: float = 0
    used_memory: int = 0
    used_vcores: int = 0
    waiting_memory: int = 0
    waiting_vcores: int = 0
    running_jobs: int = 0
    waiting_jobs: int = 0


class QueueView(NamedTuple):
    path: str
    is_running: bool
    load: Load
    guaranteed: float = 1.0  # as a fraction of the most that it can have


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
    queue: Callable[[str], QueueView | None] = lambda name: None
    is_scheduler_known: bool = True  # whether the router can lead a master to its scheduler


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
