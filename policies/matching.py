"""Which jobs a rule is for, and an index that finds the first matching rule among thousands."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate
from operator import or_

from policies.globs import Globs
from policies.model import Job
from yarnproto.queue_paths import full_path
from yarnproto.resources import Amounts

TEXT_FIELDS = ("queue", "user", "type", "name", "tags", "node_label")
# A tag takes time by the square of its length, so the more a job has, the less of each is compared.
_CHARACTERS_OF_ALL_TAGS = 2000
_CHARACTERS_OF_ANY_TAG = 100  # all that an RM takes by default

# Field -> the job's values for it. A job may have several tags, and its queue several spellings.
Values = Mapping[str, Sequence[str]]


def job_values(job: Job, *queue_paths: str) -> Values:
    tag_length = max(_CHARACTERS_OF_ANY_TAG, _CHARACTERS_OF_ALL_TAGS // (len(job.tags) or 1))
    return {
        "queue": (*queue_paths, full_path(job.queue)),
        "user": (job.user,),
        "type": (job.application_type.lower(),),
        "name": (job.name,),
        "tags": [tag[:tag_length].lower() for tag in job.tags],
        "node_label": (job.node_label,),
    }


def normalised(field_name: str, pattern: str) -> str:
    if field_name == "queue" and not pattern.startswith(("*", "root*")):
        return full_path(pattern)
    return pattern.lower() if field_name in ("type", "tags") else pattern


@dataclass(frozen=True, slots=True)
class Match:
    """A job must meet every condition, and meets one by matching any of its patterns."""

    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    min_size: Amounts = field(default_factory=dict)
    max_size: Amounts = field(default_factory=dict)


class _Field:
    def __init__(self, name: str, matches: Sequence[Match]) -> None:
        self.name = name
        self.unconstrained = 0
        rules_by_pattern: dict[str, int] = {}
        for number, match in enumerate(matches):
            rule = 1 << number
            if name not in match.patterns:
                self.unconstrained |= rule
            for pattern in match.patterns.get(name, ()):
                # The patterns of a long list share one integer, which may have 600 bytes.
                rules_by_pattern[pattern] = rules_by_pattern[pattern] | rule if pattern in rules_by_pattern else rule
        self.globs = Globs(rules_by_pattern)


class _Minimums:
    def __init__(self, of_rules: Iterable[Amounts]) -> None:
        found: dict[str, dict[int | Fraction, int]] = {}
        for number, minimums in enumerate(of_rules):
            for name, least in minimums.items():
                rules = found.setdefault(name, {})
                rules[least] = rules.get(least, 0) | 1 << number
        # For each resource: its bounds in rising order, and for each the rules that ask for that much or more.
        self._steps = []
        for name, rules in found.items():
            bounds = sorted(rules)
            self._steps.append(
                (name, bounds, [*accumulate(map(rules.__getitem__, bounds[::-1]), or_, initial=0)][::-1])
            )

    def unmet(self, size: Amounts, where_missing: float = 0) -> int:
        rules = 0
        for name, bounds, asking in self._steps:
            rules |= asking[bisect_right(bounds, size.get(name, where_missing))]
        return rules


def _negated(size: Amounts) -> Amounts:
    return {name: -amount for name, amount in size.items()}


class MatchIndex:
    """Sets of rules are bits of an integer."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self._all = (1 << len(matches)) - 1
        used = (name for name in TEXT_FIELDS if any(name in match.patterns for match in matches))
        self._fields = [_Field(name, matches) for name in used]
        self._minimums = _Minimums(match.min_size for match in matches)
        self._negated_maximums = _Minimums(_negated(match.max_size) for match in matches)

    def first(self, values: Values, size: Amounts) -> int | None:
        """The number of the first that accepts the job."""
        rules = self._all & ~self._minimums.unmet(size) & ~self._negated_maximums.unmet(_negated(size))
        for each in self._fields:
            fitting = each.unconstrained
            for value in values[each.name]:
                fitting |= each.globs.fitting(value)
            rules &= fitting
        return _lowest(rules)

    def first_covering(self, other: Match) -> int | None:
        """The number of the first that surely accepts every job that `other` does. It may miss cases."""
        rules = self._all & ~self._minimums.unmet(other.min_size)
        rules &= ~self._negated_maximums.unmet(_negated(other.max_size), -math.inf)
        for each in self._fields:
            if each.name == "tags" and "tags" not in other.patterns:  # Not even "*" fits a job without tags.
                rules &= each.unconstrained
            for pattern in other.patterns.get(each.name, ["*"]):
                rules &= each.unconstrained | each.globs.covering(pattern)
        return _lowest(rules)


def _lowest(rules: int) -> int | None:
    return (rules & -rules).bit_length() - 1 if rules else None
