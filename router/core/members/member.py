"""One sub-cluster as this router sees it now."""

import asyncio
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from policies.foresight import queue_for
from policies.model import Job, MemberView
from router.core.calls import Call, NoReply, NotSent, Unreachable
from router.core.members import endpoints
from router.core.members.endpoints import Endpoint
from router.core.members.facts import Facts
from router.core.members.load import Loads, total_memory
from router.core.members.queue_limits import QueueLimits
from router.core.members.responsiveness import Lag, Latency
from router.core.members.warm_up import Recovery
from statestore.records import DrillKind, DrillPlan, Intent, SubClusterInfo, SubClusterState
from yarnproto import pb
from yarnproto.errors import HadoopError

_NO_LOAD = pb.QueueStatisticsProto()


class Member:
    def __init__(
        self, info: SubClusterInfo, connect: Callable[[str], Endpoint], connect_web: Callable[[Member], Endpoint]
    ) -> None:
        self.id = info.id
        self.info = info
        self._connect = connect
        # Several endpoints are an HA set. Calls go to the one that answered a probe last.
        self.endpoints = [connect(address) for address in info.client_addresses]
        self.active = self.endpoints[0]
        self.web = connect_web(self)  # whichever of its web addresses has the active RM
        self.facts = Facts(incarnation=info.incarnation)
        self.facts_time = self.queues_time = float("-inf")
        self.load = _NO_LOAD
        self.active_nodes = 0
        self.hosts: frozenset[str] = frozenset()
        self._loads = Loads()
        self._view: tuple[object, MemberView] | None = None
        self.recovery = Recovery()
        # The drill whose fault is on here, and whether a probe or canary has run into its blackout.
        self.drill: DrillPlan | None = None
        self.seems_dark = False
        # Why it does not answer, or None while it does.
        self.silence: str | None = None
        self.lag: Lag | None = None
        self.latency = Latency()
        # Silent or paused. It is no property, because each poll reads it.
        self.is_unheard = False
        # The exception with which it answers probes, if it does.
        self.refusal: str | None = None
        self._on_silence: dict[Callable[[Member], None], bool] = {}  # and whether a pause counts too
        self._on_failover: dict[Callable[[int], None], None] = {}
        self.probe_wanted = asyncio.Event()
        self.facts_wanted = asyncio.Event()
        self.limits_wanted = asyncio.Event()
        self._answering = asyncio.Event()
        self._answering.set()
        if self.is_removed:
            self.mark_silent("it was removed")

    @property
    def is_removed(self) -> bool:
        return self.info.intent == Intent.REMOVED

    @property
    def obstacle(self) -> str | None:
        """Why it takes no new jobs at present, if it does not."""
        if self.info.intent != Intent.ACTIVE:
            return self.info.intent.value
        if self.info.state != SubClusterState.RUNNING:
            return f"reports itself {self.info.state}"
        if self.drill is not None and self.drill.kind == DrillKind.EVACUATE:
            return "evacuated by a drill"
        return self.sickness

    @property
    def sickness(self) -> str | None:
        if self.silence is not None or self.seems_dark:
            return "not answering"
        if self.lag == Lag.PAUSED:
            return "paused"
        if self.refusal is not None:
            return f"refuses the router's probes: {self.refusal}"
        return None if self.active_nodes or (self.is_elastic and self.load is not _NO_LOAD) else "has no nodes"

    @property
    def is_elastic(self) -> bool:
        return self.info.labels.get("elastic", "").lower() == "true"

    @property
    def is_load_known(self) -> bool:
        """Whether the last probe brought its figures."""
        return self.silence is None and self.refusal is None and self.load is not _NO_LOAD

    @property
    def are_limits_known(self) -> bool:
        return bool(self._loads.limits)

    @property
    def in_blackout(self) -> bool:
        return self.drill is not None and self.drill.kind == DrillKind.BLACKOUT

    @property
    def total_memory(self) -> int:
        return total_memory(self.load)

    @property
    def view(self) -> MemberView:
        """As the policies see it. It is built again only when something that it shows has changed."""
        facts, obstacle, ramp = self.facts, self.obstacle, self.recovery.ramp
        basis = (self._loads.version, self.info, obstacle, ramp, self.hosts, self.lag)
        if self._view is None or self._view[0] != basis:
            loads, is_known = self._loads, facts.learned_with_nodes or (facts.known and self.is_elastic)
            view = MemberView(
                id=self.id,
                obstacle=obstacle,
                ramp=ramp,
                labels=self.info.labels,
                largest_container=facts.largest_container if is_known else None,
                node_labels=facts.label_names,
                hosts=self.hosts,
                load=loads.overall(),
                queue=loads.queue,
                is_scheduler_known=bool(self.scheduler_addresses),
                is_fair=facts.is_fair,
                is_closed=self.info.intent != Intent.ACTIVE,
                is_elastic=self.is_elastic,
                creates_queue=loads.creates_queue,
                partition=loads.in_partition,
                is_overloaded=self.lag == Lag.OVERLOADED,
            )
            self._view = basis, view
        return self._view[1]

    @property
    def active_position(self) -> int:
        """Each kind of address lists the RMs in the same order."""
        return self.endpoints.index(self.active)

    @property
    def scheduler_addresses(self) -> tuple[str, ...]:
        return self.info.scheduler_addresses or self.facts.scheduler_addresses

    @property
    def admin_addresses(self) -> tuple[str, ...]:
        return self.info.admin_addresses or self.facts.admin_addresses

    @property
    def web_addresses(self) -> tuple[str, ...]:
        return self.info.web_addresses or self.facts.web_addresses

    @property
    def proxy_addresses(self) -> tuple[str, ...]:
        """Where its web proxy may run, and so whom its masters' web filters must admit."""
        return self.web_addresses + ((self.facts.proxy_address,) if self.facts.proxy_address else ())

    def update(self, info: SubClusterInfo) -> None:
        old, self.info = self.info, info
        if info.client_addresses != old.client_addresses:
            kept = {endpoint.address: endpoint for endpoint in self.endpoints}
            self.endpoints = [
                kept.pop(address) if address in kept else self._connect(address) for address in info.client_addresses
            ]
            if self.active not in self.endpoints:
                self.active = self.endpoints[0]
            for endpoint in kept.values():
                endpoint.disconnect()
            self.facts_wanted.set()
        if info.web_addresses != old.web_addresses:
            self.facts_wanted.set()
        if self.is_removed and old.intent != Intent.REMOVED:
            self._answering.set()  # Calls that wait for it go on to their records.
            self.mark_silent("it was removed")

    def retire(self) -> None:
        """Its id has passed to another cluster, or to none."""
        self.update(replace(self.info, intent=Intent.REMOVED))
        self.disconnect()

    def count_placement(self, job: Job, times: int = 1) -> None:
        """Until the next probe shows the job, so that a burst does not pile onto one member. -1 takes it back."""
        self._loads.count_placement(job, queue_for(job, self.view), times)

    def note_load(self, nodes: int, load: pb.QueueStatisticsProto, now: float) -> None:
        self.active_nodes, self.load, self.refusal = nodes, load, None
        self._loads.note_root(load, now)
        if nodes and not self.facts.learned_with_nodes:
            self.facts_wanted.set()

    def note_refusal(self, reason: str) -> None:
        self.refusal = reason

    def note_lag(self, lag: Lag | None) -> None:
        self.lag, self.is_unheard = lag, lag == Lag.PAUSED or self.silence is not None
        if lag == Lag.PAUSED:
            for notify in [notify for notify, or_pause in self._on_silence.items() if or_pause]:
                notify(self)

    def note_health(self, now: float, is_outage_planned: bool) -> None:
        if self.lag is None:  # A pause loses nothing, so nothing has to warm up after it.
            self.recovery.observe(self.sickness is None, now, is_outage_planned)

    def want_load(self) -> None:
        self.probe_wanted.set()
        if self.facts.label_names:  # Only the page with the limits has the load of a node partition.
            self.limits_wanted.set()

    def note_facts(self, facts: Facts, all_read_at: float | None = None) -> None:
        """Without `all_read_at`, only a part has been read again."""
        old, self.facts = self.facts, self.facts if facts == self.facts else facts
        self._loads.note_facts(self.facts)
        is_changed = self.facts.queues.keys() != old.queues.keys() or facts.web_addresses != old.web_addresses
        if is_changed:
            self.limits_wanted.set()
        if all_read_at is not None:
            self.facts_time = all_read_at

    def note_queue_counts(self, now: float) -> None:
        """The queues in its facts have just been read."""
        self.queues_time = now
        self._loads.note_queue_counts(now)
        if self._loads.may_have_users_at_limit():
            self.limits_wanted.set()

    def note_limits(self, limits: Mapping[str, QueueLimits]) -> None:
        self._loads.note_limits(limits)

    def note_hosts(self, hosts: frozenset[str]) -> None:
        self.hosts = hosts

    def recall(self, facts: Facts, now: float) -> None:
        """What any router last knew stands until the member itself has answered."""
        if facts.incarnation == self.info.incarnation and not self.facts.known:
            self.facts = facts
            self.load = facts.queues["root"].queueStatistics if "root" in facts.queues else self.load
            self._loads.note_facts(facts)
            self._loads.note_root(self.load, now)
            self._loads.lose_count()

    def follow_drill(self, plan: DrillPlan | None) -> None:
        self.drill = plan if plan and plan.sub_cluster == self.id else None

    def watch_silence(self, notify: Callable[[Member], None], *, or_pause: bool = False) -> None:
        self._on_silence[notify] = or_pause

    def unwatch_silence(self, notify: Callable[[Member], None]) -> None:
        self._on_silence.pop(notify, None)

    def watch_failover(self, notify: Callable[[int], None]) -> None:
        """It is told the position of the RM that is no longer active."""
        self._on_failover[notify] = None

    def unwatch_failover(self, notify: Callable[[int], None]) -> None:
        self._on_failover.pop(notify, None)

    def mark_answering(self, endpoint: Endpoint) -> None:
        self.seems_dark = self.in_blackout  # Users' calls go on in a blackout, so the real RM is followed all the same.
        if self.is_removed:
            return
        if self.silence is not None or endpoint is not self.active:
            self.facts_wanted.set()
        if endpoint is not self.active and endpoint in self.endpoints:
            # A failover: calls that hang on the old RM fail now, and can be sent to the new one.
            old, self.active = self.active, endpoint
            old.disconnect()
            self.web.disconnect()
            for notify in list(self._on_failover):
                notify(self.endpoints.index(old))
        self.silence = None
        self.note_lag(None)
        self._answering.set()

    def mark_silent(self, reason: str) -> None:
        self.silence = reason
        self.note_lag(None)
        self._answering.clear()
        self._loads.lose_count()
        for notify in list(self._on_silence):
            notify(self)

    def lose_count(self) -> None:
        """Another RM has taken over, whose counts of applications do not continue the old ones."""
        self._loads.lose_count()

    def note_outcome(self, endpoint: Endpoint, outcome: object) -> None:
        """A real call that cannot connect is news, and need not wait for the next probe."""
        if endpoint is self.active and self.silence is None:
            if isinstance(outcome, Unreachable):
                self.mark_silent(str(outcome))
            # A lost reply may be the caller's doing, by a short deadline or a huge request. A probe decides.
            if isinstance(outcome, Unreachable | NoReply):
                self.probe_wanted.set()

    async def until_answering(self, call: Call) -> None:
        if self.silence is not None and not self.is_removed:
            call.is_held_by(f"sub-cluster {self.id} is not answering ({self.silence})")
            await self._answering.wait()
        if self.is_removed:
            raise NotSent(f"sub-cluster {self.id} was removed")
        if call.caller.is_canary and self.in_blackout:
            self.seems_dark = True
            raise NotSent(f"sub-cluster {self.id} is blacked out by a drill")

    async def forward(self, call: Call, request: bytes) -> bytes:
        """Sends the call once, as soon as this member answers."""
        await self.until_answering(call)
        call.goes_to(self.id)
        call.waits_for(f"sub-cluster {self.id} did not reply")
        call.may_have_run()
        endpoint = self.web if call.method.over_http else self.active
        try:
            answer = await endpoints.ask(endpoint, call.method.name, call.caller, request, call.deadline)
        except (NotSent, NoReply, HadoopError) as failure:
            call.may_have_run(isinstance(failure, NoReply))
            self.note_outcome(endpoint, failure)
            raise
        call.may_have_run(False)
        return answer

    def disconnect(self) -> None:
        for endpoint in (*self.endpoints, self.web):
            endpoint.disconnect()
