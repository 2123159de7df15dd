"""The records. Each is stored as JSON, so a new field needs a default and an old one keeps its name."""

from enum import IntEnum, StrEnum

from msgspec import Struct, field

# Routers' readings of the store's clock differ by less than this.
_CLOCK_SLACK_SECONDS = 5
CHANGES_KEPT = 20


class Intent(StrEnum):
    """What the operator wants of a member. Nothing that a router observes changes it."""

    ACTIVE = "active"
    CORDONED = "cordoned"
    DRAINING = "draining"
    REMOVED = "removed"


class SubClusterState(StrEnum):
    """What a member says of itself, in Hadoop's terms."""

    NEW = "SC_NEW"
    RUNNING = "SC_RUNNING"
    UNHEALTHY = "SC_UNHEALTHY"
    DECOMMISSIONING = "SC_DECOMMISSIONING"
    LOST = "SC_LOST"
    UNREGISTERED = "SC_UNREGISTERED"
    DECOMMISSIONED = "SC_DECOMMISSIONED"


class Change(Struct, frozen=True):
    time_ms: int
    author: str
    what: str
    reason: str

    @property
    def sets_intent(self) -> bool:
        return not self.what.startswith(("changed", "registered"))


class SubClusterInfo(Struct, frozen=True):
    """A member. It has one address of each kind per RM; only the client addresses are required."""

    id: str
    client_addresses: tuple[str, ...]
    scheduler_addresses: tuple[str, ...] = ()
    admin_addresses: tuple[str, ...] = ()
    web_addresses: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    intent: Intent = Intent.ACTIVE
    state: SubClusterState = SubClusterState.RUNNING
    last_heartbeat_ms: int = 0
    last_start_ms: int = 0
    capability: str = ""
    changes: tuple[Change, ...] = ()  # the last few, oldest first
    # Set if it was removed as gone for good: why its unfinished applications have failed.
    stopped: str = ""
    # New whenever the id may have passed to another cluster. Nothing learned of one incarnation holds for the next.
    incarnation: str = ""


class Phase(IntEnum):
    """How much is known of an application or reservation at its home."""

    CLAIMED = 0  # It may be on its way there, or there and not yet seen accepted.
    LIVE = 1  # It was seen accepted.
    ABSENT = 2  # The home refused it or never had it. It may be submitted again.
    LOST = 3  # It was seen accepted, and the home forgot it before its end was seen.
    FINISHED = 4

    @property
    def is_closed(self) -> bool:
        return self not in (Phase.CLAIMED, Phase.LIVE)

    @property
    def was_accepted(self) -> bool:
        """From then on, its home never changes."""
        return self not in (Phase.CLAIMED, Phase.ABSENT)


# The records of homes form no cycles. The garbage collector would stall every call while it walked many of them.
class Summary(Struct, frozen=True, omit_defaults=True, gc=False):
    """Enough to list an application without its RM. Never tokens, environment or commands."""

    user: str
    queue: str = ""
    name: str = ""
    application_type: str = ""
    tags: tuple[str, ...] = ()
    start_ms: int = 0
    finish_ms: int = 0
    state: int = 1  # a YarnApplicationStateProto
    final_status: int = 0  # a FinalApplicationStatusProto
    unmanaged: bool = False
    # Set if the router itself declared the final state.
    declared: str = ""


class Placement(Struct, frozen=True, omit_defaults=True, gc=False):
    """Why an application went where it did."""

    reason: str
    scores: dict[str, float] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    # Empty unless a policy decided.
    rule: str = ""
    policy: str = ""
    policy_version: int = 0
    # What the summary lacks of the job as it was submitted, for replays.
    queue: str = ""
    node_label: str = ""
    size: dict[str, float] = field(default_factory=dict)


class Home(Struct, frozen=True, gc=False):
    """The one sub-cluster of an application or reservation."""

    id: str
    sub_cluster: str
    # New with every write. A change names the nonce that it replaces, and a writer who lost its
    # connection knows its own write by it.
    nonce: str
    # Counts moves and repeat senders. A summary's update leaves it alone.
    version: int
    phase: Phase
    summary: Summary
    placement: Placement
    # By the store's clock. A record that is written with 0 here gets the present time.
    written_ms: int = 0
    # Of its sub-cluster, when the record was made.
    incarnation: str = ""


class IssuedIds(Struct, frozen=True):
    """The sequence numbers that routers have taken for application and reservation ids."""

    last: int  # the highest of any recent minute
    # For each recent minute, which is the timestamp of its ids: its first and last number.
    by_minute: dict[int, tuple[int, int]]
    # The store's era, and the timestamp and number of the first id that was taken in it.
    era: str = ""
    first_of_era: tuple[int, int] = (0, 0)

    @property
    def highest(self) -> tuple[int, int]:
        """As a timestamp and a number."""
        return max(((minute, last) for minute, (_, last) in self.by_minute.items()), default=(0, 0))

    def includes(self, timestamp: int, sequence: int) -> bool:
        first, last = self.by_minute.get(timestamp, (1, 0))
        return first <= sequence <= last


class Pulse(Struct, frozen=True):
    """Shows routers whether the store has gone back in time. See eras.py."""

    # The same in every backup of this store.
    origin: str = ""
    era: str = ""
    era_ms: int = 0  # when it began, unless it is the first
    beat_ms: int = 0
    # When an operator last said that the store's state is to stand, however old it is.
    accepted_ms: int = 0
    # When a router last saw that the pulse had gone back.
    went_back_ms: int = 0


class PolicyVersion(Struct, frozen=True):
    version: int
    text: str
    author: str
    time_ms: int
    comment: str


class DrillKind(StrEnum):
    EVACUATE = "evacuate"
    BLACKOUT = "blackout"
    RM_FAILOVER = "rm-failover"


class DrillPhase(StrEnum):
    PREPARING = "preparing"
    FAULT = "fault"
    RECOVERING = "recovering"
    DONE = "done"


class DrillPlan(Struct, frozen=True):
    kind: DrillKind
    sub_cluster: str
    seconds: float
    most_detect_seconds: float
    most_pause_seconds: float
    queue: str
    all_traffic: bool
    by_caller: bool


class DrillEvent(Struct, frozen=True):
    time_ms: int
    text: str


class DrillResults(Struct, frozen=True):
    detect_seconds: float = -1
    longest_pause_seconds: float = 0
    canaries: int = 0
    failed: int = 0
    lost: int = 0
    duplicated: int = 0
    misplaced: int = 0


class Drill(Struct, frozen=True):
    number: int
    plan: DrillPlan
    author: str
    reason: str
    start_ms: int
    phase: DrillPhase = DrillPhase.PREPARING
    timeline: tuple[DrillEvent, ...] = ()
    results: DrillResults = DrillResults()
    # What kept it from running its course, such as an abort. This ends the fault.
    problem: str = ""
    fault_ms: int = 0
    # The router that runs it, and when that last showed a sign of life.
    conductor: str = ""
    alive_ms: int = 0
    # The admin address of the RM to fail back to.
    first_active: str = ""
    # Whether a caller who failed the RM over has said that it has failed back.
    caller_is_done: bool = False
    # The rules and queues that had no other member.
    stranded_names: tuple[str, ...] = ()

    def fault_seconds_left(self, now_ms: int) -> float:
        """It ends by the clock, so that nobody has to be there to end it. A fault from the future is over."""
        elapsed = (now_ms - self.fault_ms) / 1000
        is_on = self.phase == DrillPhase.FAULT and not self.problem and elapsed > -_CLOCK_SLACK_SECONDS
        return self.plan.seconds - max(elapsed, 0) if is_on else 0
