"""Rules, as compiled from a policy file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from policies.hadoop import Locality
from policies.least_loaded import LeastLoaded
from policies.matching import Match, MatchIndex, job_values
from policies.model import Job, MemberView, Policy, queue_paths
from yarnproto.resources import Amounts

EVERY_MEMBER = "*"


def selects(target: str, member: MemberView) -> bool:
    """A target is a member's id, LABEL=VALUE, or "*"."""
    label, is_label, value = target.partition("=")
    return member.labels.get(label) == value if is_label else target in (member.id, EVERY_MEMBER)


@dataclass(frozen=True)
class Rule:
    name: str
    match: Match = field(default_factory=Match)
    # Jobs go to no member outside these.
    tiers: tuple[frozenset[str], ...] = (frozenset({EVERY_MEMBER}),)
    policy_name: str = "least-loaded"
    policy: Policy = field(default_factory=LeastLoaded)
    worker_size: Amounts = field(default_factory=dict)

    def members_by_tier(self, members: Sequence[MemberView]) -> list[list[MemberView]]:
        """Each member is in the first tier that selects it, unless the rule's weights leave it out."""
        if weights := getattr(self.policy, "weights", None):
            members = [member for member in members if weights.get(member.id)]
        tiers: list[list[MemberView]] = []
        for targets in self.tiers:
            if EVERY_MEMBER in targets:
                return [*tiers, list(members)]
            labels = [target for target in targets if "=" in target]
            chosen: list[MemberView] = []
            left: list[MemberView] = []
            for member in members:
                is_chosen = member.id in targets or (labels and any(selects(each, member) for each in labels))
                (chosen if is_chosen else left).append(member)
            tiers.append(chosen)
            members = left
        return tiers

    def usable_members(self, members: Sequence[MemberView]) -> list[str]:
        """Those that it could ever choose, as far as its targets and weights say."""
        return [member.id for tier in self.members_by_tier(members) for member in tier]


# For the jobs that no rule matches.
FALLBACK = Rule("(no rule)")


class RuleSet:
    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.rules = rules
        self.needs_hosts = any(isinstance(rule.policy, Locality) for rule in rules)
        self._index = MatchIndex([rule.match for rule in rules])

    def rule_for(self, job: Job, members: Sequence[MemberView]) -> Rule:
        if not self.rules:
            return FALLBACK
        number = self._index.first(job_values(job, *queue_paths(job, members)), job.size)
        return FALLBACK if number is None else self.rules[number]
