"""Rules, as compiled from a policy file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from policies.hadoop import Locality
from policies.least_loaded import LeastLoaded
from policies.matching import Match, MatchIndex, job_values
from policies.model import Job, MemberView, Policy, Weights, queue_paths
from yarnproto.resources import Amounts

EVERY_MEMBER = "*"


def targets_of(member: MemberView) -> list[str]:
    """All the ways in which a rule can name it."""
    return [member.id, EVERY_MEMBER, *map("=".join, member.labels.items())]


@dataclass(frozen=True)
class Rule:
    name: str
    match: Match = field(default_factory=Match)
    # Jobs go to no member outside these.
    tiers: tuple[frozenset[str], ...] = (frozenset({EVERY_MEMBER}),)
    policy_name: str = "least-loaded"
    policy: Policy = field(default_factory=LeastLoaded)
    worker_size: Amounts = field(default_factory=dict)

    @property
    def weights(self) -> Weights | None:
        return getattr(self.policy, "weights", None)

    @cached_property
    def _tier_numbers(self) -> dict[str, int]:
        """By target. A tier that could add no member has none."""
        numbers: dict[str, int] = {}
        count = 0
        for targets in self.tiers:
            if EVERY_MEMBER not in numbers and (new := targets.difference(numbers)):
                numbers |= dict.fromkeys(new, count)
                count += 1
        return numbers

    def members_by_tier(self, members: Sequence[MemberView]) -> list[list[MemberView]]:
        """Each member is in the first tier that selects it, unless the rule's weights leave it out."""
        if weights := self.weights:
            members = [member for member in members if weights.get(member.id)]
        numbers = self._tier_numbers
        if numbers.get(EVERY_MEMBER) == 0:
            return [list(members)]
        unselected = max(numbers.values()) + 1
        tiers: list[list[MemberView]] = [[] for _ in range(unselected + 1)]
        at_worst = numbers.get(EVERY_MEMBER, unselected)
        labels = {target.partition("=")[0] for target in numbers if "=" in target}
        for member in members:
            number = numbers.get(member.id, at_worst)
            for label in labels and labels.intersection(member.labels):
                number = min(number, numbers.get(f"{label}={member.labels[label]}", number))
            tiers[number].append(member)
        return tiers[:unselected]


class Reach:
    """Which of some members the rules can choose, as far as their targets and weights say."""

    def __init__(self, members: Iterable[MemberView]) -> None:
        self.ids_by_target: dict[str, list[str]] = {}
        for member in members:
            for target in targets_of(member):
                self.ids_by_target.setdefault(target, []).append(member.id)

    def of(self, rule: Rule) -> Iterator[str]:
        """It may give an id more than once."""
        weights = rule.weights
        for target in frozenset[str]().union(*rule.tiers):
            ids = self.ids_by_target.get(target, ())
            yield from filter(weights.get, ids) if weights else ids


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

    def first_covering(self, match: Match) -> Rule | None:
        """The first rule that surely takes every job which `match` accepts."""
        number = self._index.first_covering(match)
        return None if number is None else self.rules[number]
