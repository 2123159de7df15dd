"""From a job, the rules and the members to ranked candidates, with a reason for each member that is not one."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from random import Random

from policies.hadoop import Reject
from policies.least_loaded import demand_with
from policies.model import Job, MemberView, Refusal
from policies.rules import Rule, RuleSet
from yarnproto import resources

_NOT_TARGETED = "not among the rule's targets"
# Their masters read the client's configuration. Others may find the scheduler in their node's.
_NEEDS_SCHEDULER_ADDRESS = re.compile("spark|mapreduce|tez", re.IGNORECASE)


class Verdict(Enum):
    PLACE = "place"
    WAIT = "wait"  # Nothing can take it now.
    REFUSE = "refuse"
    TOO_LARGE = "too large"
    UNKNOWN_LABEL = "unknown label"


@dataclass(slots=True)
class Decision:
    rule: Rule
    verdict: Verdict = Verdict.REFUSE
    scores: dict[str, float] = field(default_factory=dict)  # best first
    rejected: dict[str, str] = field(default_factory=dict)
    refusal: str = ""  # the policy's own words, if it turned the job away

    def explanation(self) -> str:
        reasons = "; ".join(f"{each}: {reason}" for each, reason in self.rejected.items() if reason != _NOT_TARGETED)
        return f"rule {self.rule.name}: {self.refusal or reasons or 'it targets no sub-cluster'}"


def decide(rules: RuleSet, job: Job, members: Sequence[MemberView], random: Random) -> Decision:
    """`members` are in order of id."""
    decision = Decision(rules.rule_for(job, members))
    if isinstance(decision.rule.policy, Reject):  # whatever state the members are in
        decision.refusal = decision.rule.policy.message
        return decision
    tiers = decision.rule.members_by_tier(members)
    targeted = [member for tier in tiers for member in tier]
    if len(targeted) < len(members):
        targeted_ids = {member.id for member in targeted}
        decision.rejected = {member.id: _NOT_TARGETED for member in members if member.id not in targeted_ids}
    decision.verdict = _filter(job, targeted, decision.rejected) if members else Verdict.WAIT
    tiers = [[member for member in tier if member.id not in decision.rejected] for tier in tiers]
    try:
        _choose(decision, job, tiers, random)
    except Refusal as refusal:
        decision.verdict, decision.refusal = Verdict.REFUSE, str(refusal)
    return decision


def _filter(job: Job, members: Sequence[MemberView], rejected: dict[str, str]) -> Verdict:
    """Notes who cannot take the job, and gives the verdict for the case that nobody does."""
    queues = [member.queue(job.queue) for member in members]
    # If no member knows the queue the RMs decide, since they may create or map it.
    needs_queue = any(queues)
    verdicts = set()
    for member, queue in zip(members, queues, strict=True):
        verdict, reason = Verdict.WAIT, member.obstacle
        if member.largest_container is None:
            reason = reason or "has not answered yet"
        elif name := resources.excess(job.size, member.largest_container):
            verdict, reason = Verdict.TOO_LARGE, f"its largest container has too little {name}"
        elif job.node_label and job.node_label not in member.node_labels:
            verdict, reason = Verdict.UNKNOWN_LABEL, f"has no node label {job.node_label}"
        elif needs_queue and queue is None:
            verdict, reason = Verdict.REFUSE, f"has no queue {job.queue}"
        elif queue is not None and not queue.is_running:
            verdict, reason = Verdict.REFUSE, f"queue {queue.path} is stopped"
        elif not reason and not member.is_scheduler_known and _NEEDS_SCHEDULER_ADDRESS.search(job.application_type):
            reason = f"its scheduler address is not known; give it with `subcluster update {member.id} --scheduler`"
        if reason is not None:
            rejected[member.id] = reason
            verdicts.add(verdict)
    return next(
        (each for each in (Verdict.WAIT, Verdict.TOO_LARGE, Verdict.UNKNOWN_LABEL) if each in verdicts), Verdict.REFUSE
    )


def _choose(decision: Decision, job: Job, tiers: list[list[MemberView]], random: Random) -> None:
    """The first tier with room. If all are full, the job waits in the RM queue of the first that is up.

    A member that is still cold after an outage is the last resort, so that a failover is only a pause.
    """
    members = [member for tier in tiers for member in tier]
    cold = {
        member.id: "warming up after an outage"
        for member in members
        if member.ramp < 1 and random.random() >= member.ramp
    }
    full = {member.id: "full" for member in members if demand_with(job, member) > 1} if len(tiers) > 1 else {}
    for passed in (full | cold, cold, full, {}) if full or cold else ({},):
        for tier in tiers:
            candidates = [member for member in tier if member.id not in passed]
            if candidates and (scores := _scores(decision.rule, job, candidates, random)):
                decision.verdict, decision.scores = Verdict.PLACE, scores
                if len(scores) < len(members):
                    _note_unranked(decision, tiers, candidates, full | cold)
                return
    _note_unranked(decision, tiers, members, {})


def _note_unranked(
    decision: Decision, tiers: list[list[MemberView]], offered: list[MemberView], passed: dict[str, str]
) -> None:
    passed = passed | {member.id: f"left out by policy {decision.rule.policy_name}" for member in offered}
    for tier in tiers:
        for member in tier:
            if member.id not in decision.scores:
                decision.rejected[member.id] = passed.get(member.id, "in another tier")


def _scores(rule: Rule, job: Job, members: list[MemberView], random: Random) -> dict[str, float]:
    """A plug-in can neither pick a member that it was not offered, nor fail more than this one job."""
    try:
        given = rule.policy.scores(job, members, random)
        scores = [(member.id, float(given[member.id])) for member in members if member.id in given]
        if not math.isfinite(sum(score for _, score in scores)):
            raise ValueError("a score is not a finite number")
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(f"policy {rule.policy_name} failed with {type(error).__name__}: {error}") from error
    return dict(sorted(scores, key=lambda pair: -pair[1]))
