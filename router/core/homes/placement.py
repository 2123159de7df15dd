"""Asks the policy in force where a job goes."""

from collections.abc import Awaitable, Collection, Mapping
from dataclasses import replace
from itertools import islice

from policies.deciding import NOT_TARGETED, Decision, Verdict, decide
from policies.hadoop import Locality, has_wanted_host
from policies.model import Job
from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.members.member import Member
from router.core.pace import Pace
from statestore.records import Intent, Placement
from yarnproto import errors
from yarnproto.errors import HadoopError

_PASSED_OVER = "did not take the call"
_MOST_WORDS = 300
# Of the scores, and of the rejections. With 200 sub-clusters they would be nine tenths of each record.
_MOST_RECORDED = 20
# A decision costs some 10 µs for each sub-cluster.
_MEMBERS_PER_TURN = 500
# The exceptions that an RM has for the same jobs.
_REFUSALS = {Verdict.TOO_LARGE: errors.INVALID_RESOURCE_REQUEST, Verdict.UNKNOWN_LABEL: errors.INVALID_LABEL_REQUEST}


def placement_of(job: Job, decision: Decision, policy_version: int) -> Placement:
    return Placement(
        reason=f"rule {decision.rule.name}" + f", as a last resort: {decision.doubt}" * bool(decision.doubt),
        rule=decision.rule.name,
        policy=decision.rule.policy_name,
        policy_version=policy_version,
        scores={member_id: round(score, 3) for member_id, score in decision.scores.items()},
        rejected=decision.rejected,
        queue=job.queue,
        node_label=job.node_label,
        size={name: float(amount) for name, amount in job.size.items() if amount},
    )


def _shortened(decision: Decision) -> Decision:
    if len(decision.scores) + len(decision.rejected) <= _MOST_RECORDED:
        return decision
    telling_first = sorted(decision.rejected.items(), key=lambda pair: pair[1] == NOT_TARGETED)
    best = islice(decision.scores.items(), _MOST_RECORDED)
    return replace(decision, scores=dict(best), rejected=dict(telling_first[:_MOST_RECORDED]))


def described(refusals: Mapping[str, HadoopError]) -> dict[str, str]:
    return {member_id: f"refused it: {error.headline[:_MOST_WORDS]}" for member_id, error in refusals.items()}


class Placer:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._pace = Pace(_MEMBERS_PER_TURN)

    def turn(self) -> Awaitable[None]:
        """Comes before a decision, so that polls get through a burst of submits."""
        return self._pace.turn_for(len(self._federation.members))

    def place(
        self,
        job: Job,
        passed_over: Collection[str],
        refusals: Mapping[str, HadoopError],
        only: Member | None,
        is_application: bool = True,
    ) -> tuple[Member, Placement]:
        federation, policy = self._federation, self._federation.policy
        if policy.rules is None:
            raise Unavailable(f"this router cannot read the policy: {policy.problem}")
        views = federation.views
        if passed_over:
            views = [view._replace(obstacle=_PASSED_OVER) if view.id in passed_over else view for view in views]
        excluded = described(refusals)
        if only is not None:
            excluded = {view.id: "not its home" for view in views if view.id != only.id}
        elif refusals:  # A job that may be bad waits for an RM that is down, but not for days behind a cordon.
            closed = (member for member in federation.members if member.info.intent != Intent.ACTIVE)
            excluded = {member.id: member.info.intent.value for member in closed} | excluded
        decision = decide(policy.rules, job, views, federation.random, excluded)
        if decision.verdict == Verdict.PLACE:
            member = federation.by_id[next(iter(decision.scores))]
            if is_application:
                member.count_placement(job)
            return member, placement_of(job, _shortened(decision), policy.version)
        if decision.verdict == Verdict.WAIT:
            raise Unavailable(f"no sub-cluster can take this job now ({decision.explanation()})")
        for first_refusal in refusals.values():
            raise first_refusal
        class_name = _REFUSALS.get(decision.verdict, errors.YARN) if is_application else errors.YARN
        raise HadoopError(class_name, f"No sub-cluster can run this job ({decision.explanation()}).")

    def pin(
        self,
        member: Member,
        reason: str,
        passed_over: Collection[str],
        refusals: Mapping[str, HadoopError],
        only: Member | None,
    ) -> tuple[Member, Placement]:
        if member.id in refusals:
            raise refusals[member.id]
        if only not in (None, member):
            raise HadoopError(errors.YARN, f"The job {reason} to sub-cluster {member.id}.")
        if obstacle := _PASSED_OVER if member.id in passed_over else member.obstacle:
            raise Unavailable(f"the job {reason} to sub-cluster {member.id}: {obstacle}")
        return member, Placement(reason)

    def drops_locality(self, job: Job, home: Member) -> bool:
        """The locality policy lets a master run anywhere if its node is not in its home."""
        rules = self._federation.policy.rules
        if len(job.locality) < 2 or rules is None or not rules.needs_hosts:
            return False
        rule = rules.rule_for(job, self._federation.views)
        return isinstance(rule.policy, Locality) and not has_wanted_host(job, home.view)
