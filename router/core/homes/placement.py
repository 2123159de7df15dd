"""Asks the policy in force where a job goes."""

from collections.abc import Collection

from policies.deciding import Decision, Verdict, decide
from policies.hadoop import Locality, has_wanted_host
from policies.model import Job
from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.members.member import Member
from statestore.records import Placement
from yarnproto import errors
from yarnproto.errors import HadoopError

_PASSED_OVER = "did not take the call"
# A job is refused only on facts this fresh, since its label or queue may have just been added.
_FRESH_SECONDS = 5.0
# The exceptions that an RM has for the same jobs.
_REFUSALS = {Verdict.TOO_LARGE: errors.INVALID_RESOURCE_REQUEST, Verdict.UNKNOWN_LABEL: errors.INVALID_LABEL_REQUEST}


def placement_of(job: Job, decision: Decision, policy_version: int) -> Placement:
    return Placement(
        reason=f"rule {decision.rule.name}",
        rule=decision.rule.name,
        policy=decision.rule.policy_name,
        policy_version=policy_version,
        scores={member_id: round(score, 3) for member_id, score in decision.scores.items()},
        rejected=decision.rejected,
        queue=job.queue,
        node_label=job.node_label,
        size={name: float(amount) for name, amount in job.size.items() if amount},
    )


class Placer:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation

    def place(
        self, job: Job, passed_over: Collection[str], only: Member | None, is_application: bool = True
    ) -> tuple[Member, Placement]:
        federation, policy = self._federation, self._federation.policy
        if policy.rules is None:
            raise Unavailable(f"this router cannot read the policy: {policy.problem}")
        views = [member.view for member in ([only] if only else federation.members)]
        if passed_over:
            views = [view._replace(obstacle=_PASSED_OVER) if view.id in passed_over else view for view in views]
        decision = decide(policy.rules, job, views, federation.random)
        if decision.verdict == Verdict.PLACE:
            member = federation.by_id[next(iter(decision.scores))]
            member.count_placement(job)
            return member, placement_of(job, decision, policy.version)
        if decision.verdict == Verdict.WAIT or (not decision.refusal and self._refresh_old_facts()):
            raise Unavailable(f"no sub-cluster can take this job now ({decision.explanation()})")
        class_name = _REFUSALS.get(decision.verdict, errors.YARN) if is_application else errors.YARN
        raise HadoopError(class_name, f"No sub-cluster can run this job ({decision.explanation()}).")

    def _refresh_old_facts(self) -> bool:
        too_old = self._federation.now() - _FRESH_SECONDS
        old = [member for member in self._federation.members if member.obstacle is None and member.facts_time < too_old]
        for member in old:
            member.facts_wanted.set()
        return bool(old)

    def pin(
        self, member: Member, reason: str, passed_over: Collection[str], only: Member | None
    ) -> tuple[Member, Placement]:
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
