"""From a job, the rules and the members to ranked candidates, with a reason for each member that is not one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from random import Random

from policies.foresight import Outlook, Prospect, foresee
from policies.hadoop import Reject
from policies.least_loaded import demand_with
from policies.model import Job, MemberView, Refusal
from policies.rules import Rule, RuleSet
from yarnproto import resources

NOT_TARGETED = "not among the rule's targets"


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
    doubt: str = ""  # why the best candidate may not run it

    def explanation(self) -> str:
        reasons = "; ".join(f"{each}: {reason}" for each, reason in self.rejected.items() if reason != NOT_TARGETED)
        return f"rule {self.rule.name}: {self.refusal or reasons or 'it targets no sub-cluster'}"


def decide(
    rules: RuleSet, job: Job, members: Sequence[MemberView], random: Random, excluded: Mapping[str, str] | None = None
) -> Decision:
    """`members` are in order of id. `excluded` gives the reasons of those that are no longer candidates."""
    decision = Decision(rule := rules.rule_for(job, members))
    if isinstance(rule.policy, Reject):  # whatever state the members are in
        decision.refusal = rule.policy.message
        return decision
    if rule.worker_size and not job.worker_size:
        job = replace(job, worker_size=rule.worker_size)
    tiers = rule.members_by_tier(members)
    outlooks = foresee(job, [member for tier in tiers for member in tier])
    if len(outlooks) < len(members):
        targeted = {each.member.id for each in outlooks}
        decision.rejected = {member.id: NOT_TARGETED for member in members if member.id not in targeted}
    if excluded:
        decision.rejected = {**excluded, **decision.rejected}
        outlooks = [each for each in outlooks if each.member.id not in excluded]
    try:
        for group in _groups(job, outlooks, has_choice=not excluded):
            by_id = {each.member.id: each for each in group}
            _choose(decision, job, [[by_id[m.id].member for m in tier if m.id in by_id] for tier in tiers], random)
            if decision.scores:
                chosen = by_id[next(iter(decision.scores))]
                decision.doubt = chosen.reason if chosen.prospect > Prospect.SPARE else ""
                break
    except Refusal as refusal:
        decision.verdict, decision.refusal = Verdict.REFUSE, str(refusal)
        return decision
    for member, prospect, reason in outlooks:
        if member.id not in decision.scores:
            is_unfit = prospect > Prospect.DOUBTFUL or not member.obstacle
            decision.rejected.setdefault(member.id, (is_unfit and reason) or member.obstacle or "full")
    if not decision.scores:
        decision.verdict = _verdict(job, outlooks) if members else Verdict.WAIT
    return decision


def _groups(job: Job, outlooks: list[Outlook], has_choice: bool) -> Iterator[list[Outlook]]:
    """Those that are up, as they are to be offered to the policy: best first."""
    by_prospect: dict[Prospect, list[Outlook]] = {}
    for each in outlooks:
        if not each.member.obstacle:
            by_prospect.setdefault(each.prospect, []).append(each)
    spares = by_prospect.get(Prospect.SPARE)
    if spares and all(demand_with(job, each.member) > 1 for each in by_prospect.get(Prospect.GOOD, ())):
        # One that has no nodes is elastic, and makes room.
        yield [each for each in spares if not each.member.load.memory or demand_with(job, each.member) <= 1]
    if fit := sorted(prospect for prospect in by_prospect if prospect <= Prospect.DOUBTFUL):
        yield from map(by_prospect.__getitem__, fit)
        return
    awaited = _awaited(outlooks)
    # An RM's refusal is a better answer than a job that waits for ever.
    worst = Prospect.HANGS if has_choice else Prospect.FAILED_AS_FORESEEN
    for prospect in sorted(by_prospect):
        # The cause of one failure may have passed, which only another try can show.
        is_retry = prospect == Prospect.FAILED_BEFORE and all(each.is_closed for each in awaited)
        if prospect <= worst and (is_retry or not awaited):
            yield by_prospect[prospect]


def _awaited(outlooks: list[Outlook]) -> list[MemberView]:
    """Those that would run the job, but take none at present."""
    return [each.member for each in outlooks if each.member.obstacle and each.prospect <= Prospect.DOUBTFUL]


def _verdict(job: Job, outlooks: list[Outlook]) -> Verdict:
    """For a job that no RM can be asked about now."""
    down = [each for each in outlooks if each.member.obstacle]
    if _awaited(outlooks):
        return Verdict.WAIT
    known = [(each.member, largest) for each in down if (largest := each.member.largest_container) is not None]
    if any(resources.excess(job.size, largest) for _, largest in known):
        return Verdict.TOO_LARGE
    if job.node_label and any(job.node_label not in member.node_labels for member, _ in known):
        return Verdict.UNKNOWN_LABEL
    # Its RM may yet map the job to another queue, so only that can say no.
    return Verdict.WAIT if down and len(down) == len(outlooks) else Verdict.REFUSE


def _choose(decision: Decision, job: Job, tiers: list[list[MemberView]], random: Random) -> None:
    """The first tier with room. If all are full, the job waits in the RM queue of the first that is up.

    A member that is overloaded, or still cold after an outage, gives way, but only to one that has room.
    """
    members = [member for tier in tiers for member in tier]
    cold = {
        member.id: "overloaded" if member.is_overloaded else "warming up after an outage"
        for member in members
        if member.is_overloaded or (member.ramp < 1 and random.random() >= member.ramp)
    }
    full = {}
    if len(tiers) > 1 or cold:
        full = {member.id: "full" for member in members if demand_with(job, member) > 1}

    def ranked_without(passed: dict[str, str]) -> tuple[dict[str, float], list[MemberView]] | None:
        for tier in tiers:
            candidates = [member for member in tier if member.id not in passed]
            if candidates and (scores := _scores(decision.rule, job, candidates, random)):
                return scores, candidates
        return None

    ranking = (ranked_without(full) if full and len(tiers) > 1 else None) or ranked_without({})
    if ranking is None:
        _note_unranked(decision, tiers, members, {})
        return
    if next(iter(ranking[0])) in cold:
        ranking = ranked_without(full | cold) or ranking
    decision.verdict, (decision.scores, offered) = Verdict.PLACE, ranking
    if len(decision.scores) < len(members):
        _note_unranked(decision, tiers, offered, full | cold)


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
