"""Which jobs a rule is for, and an index that finds the first matching rule among thousands."""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from policies.model import Job
from yarnproto.queue_paths import full_path
from yarnproto.resources import Amounts

TEXT_FIELDS = ("queue", "user", "type", "name", "tags", "node_label")
_WILDCARD = re.compile(r"[*?\[\]]")

# Field -> the job's values for it. A job may have several tags, and its queue several spellings.
Values = Mapping[str, Sequence[str]]


def job_values(job: Job, *queue_paths: str) -> Values:
    return {
        "queue": (*queue_paths, full_path(job.queue)),
        "user": (job.user,),
        "type": (job.application_type.lower(),),
        "name": (job.name,),
        "tags": [tag.lower() for tag in job.tags],
        "node_label": (job.node_label,),
    }


def normalised(field_name: str, pattern: str) -> str:
    if field_name == "queue" and not pattern.startswith(("*", "root*")):
        return full_path(pattern)
    return pattern.lower() if field_name in ("type", "tags") else pattern


@dataclass
class Match:
    """A job must meet every condition, and meets one by matching any of its patterns."""

    patterns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    min_size: Amounts = field(default_factory=dict)
    max_size: Amounts = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._expressions = {
            name: re.compile("|".join(map(fnmatch.translate, patterns))).match
            for name, patterns in self.patterns.items()
        }

    def accepts(self, values: Values, size: Amounts) -> bool:
        for name, matches in self._expressions.items():
            if not any(map(matches, values[name])):
                return False
        return _at_least(size, self.min_size) and all(size.get(name, 0) <= most for name, most in self.max_size.items())

    def covers(self, other: "Match") -> bool:
        """True only if every job that `other` accepts is accepted here. It may miss cases."""
        return (
            all(self._covers_field(name, other) for name in self.patterns)
            and _at_least(other.min_size, self.min_size)
            and all(name in other.max_size and other.max_size[name] <= most for name, most in self.max_size.items())
        )

    def _covers_field(self, name: str, other: "Match") -> bool:
        mine = self.patterns[name]
        if name not in other.patterns:
            return "*" in mine and name != "tags"
        prefixes = tuple(each[:-1] for each in mine if each.endswith("*") and not _WILDCARD.search(each[:-1]))
        return all(
            theirs in mine
            or theirs.startswith(prefixes)
            or (not _WILDCARD.search(theirs) and self._expressions[name](theirs) is not None)
            for theirs in other.patterns[name]
        )


def _at_least(size: Amounts, minimum: Amounts) -> bool:
    return all(size.get(name, 0) >= least for name, least in minimum.items())


class _FieldIndex:
    """Sets of rules are bits of an integer. A pattern is filed under its longer literal end, or a piece inside."""

    def __init__(self, name: str, matches: Sequence[Match]) -> None:
        self.name = name
        self._unconstrained = 0
        self._by_inner_piece: dict[str, int] = {}
        # How to cut a value -> the piece that a rule needs there -> those rules.
        by_cut: dict[tuple[int | None, int | None], dict[str, int]] = {}
        for number, match in enumerate(matches):
            if name not in match.patterns:
                self._unconstrained |= 1 << number
            for pattern in match.patterns.get(name, ()):
                start, *rest = _WILDCARD.split(pattern)
                end = rest[-1] if rest else ""
                if rest and not start and not end and "[" not in pattern:
                    piece = max(rest, key=len)
                    self._by_inner_piece[piece] = self._by_inner_piece.get(piece, 0) | 1 << number
                    continue
                cut, piece = ((-len(end), None), end) if len(end) > len(start) else ((None, len(start)), start)
                rules = by_cut.setdefault(cut, {})
                rules[piece] = rules.get(piece, 0) | 1 << number
        self._by_cut = [(slice(*cut), rules) for cut, rules in by_cut.items()]

    def candidates(self, values: Iterable[str]) -> int:
        found = self._unconstrained
        for value in values:
            for cut, rules in self._by_cut:
                found |= rules.get(value[cut], 0)
            for piece in filter(value.__contains__, self._by_inner_piece):
                found |= self._by_inner_piece[piece]
        return found


class MatchIndex:
    def __init__(self, matches: Sequence[Match]) -> None:
        self._matches = matches
        used = (name for name in TEXT_FIELDS if any(name in match.patterns for match in matches))
        self._fields = [_FieldIndex(name, matches) for name in used]

    def first(self, values: Values, size: Amounts) -> int | None:
        for number in self._candidates(values):
            if self._matches[number].accepts(values, size):
                return number
        return None

    def _candidates(self, values: Values) -> Iterator[int]:
        rules = (1 << len(self._matches)) - 1
        for index in self._fields:
            rules &= index.candidates(values[index.name])
        while rules:
            lowest = rules & -rules
            yield lowest.bit_length() - 1
            rules ^= lowest
