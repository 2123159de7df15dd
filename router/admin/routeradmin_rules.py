"""Hadoop's per-queue policies as rules in a policy file, whose other rules and comments stay as they are."""

import glob
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise, takewhile
from typing import NamedTuple

import tomlkit

from policies.parsing import MAX_RULES, Catalog, parse
from policies.rules import Rule
from yarnproto.queue_paths import full_path

# Hadoop's name for the queues that have no policy of their own.
OTHER_QUEUES = "*"
POLICY_OF_MANAGER = {
    "UniformBroadcastPolicyManager": "uniform",
    "HomePolicyManager": "uniform",
    "WeightedHomePolicyManager": "weighted",
    "PriorityBroadcastPolicyManager": "priority",
    "HashBroadcastPolicyManager": "hash",
    "WeightedLocalityPolicyManager": "locality",
    "RejectAllPolicyManager": "reject",
}
WEIGHTED_POLICIES = ("weighted", "priority", "locality")

# Finds each rule's header, and steps over the strings and comments that might look like one. The text is cut there,
# because tomlkit takes seconds and hundreds of megabytes to load a large file.
_HEADER_OR_TEXT = re.compile(
    r"""(?P<header>^[ \t]*\[\[[ \t]*(?:rule|"rule"|'rule')[ \t]*\]\])|\#.*"""
    r'|"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'
    r"|'''(?:[^']|'(?!''))*+'{3,5}|'[^']*+'",
    re.MULTILINE,
)


class QueuePolicy(NamedTuple):
    queue: str
    policy: str
    weights: Mapping[str, float]


def pattern_for(queue: str) -> str:
    return queue if queue == OTHER_QUEUES else glob.escape(full_path(queue))


def queue_of(rule: Rule) -> str | None:
    """The pattern of the one queue that the rule is for, if it has no other condition."""
    match = rule.match
    if match.min_size or match.max_size or match.patterns.keys() - {"queue"}:
        return None
    first, *more = match.patterns.get("queue", [OTHER_QUEUES])
    return None if more else first


def edited(text: str, catalog: Catalog, save: Iterable[QueuePolicy], delete: Iterable[str] = ()) -> str:
    """Raises ValueError."""
    rules = parse(text, catalog, is_stored=True).rules
    preface, *tables = _cut_at_rules(text.removeprefix("\ufeff"))
    if len(tables) != len(rules):
        raise ValueError("this needs a policy that is written with [[rule]] tables")
    saved = {pattern_for(each.queue): each for each in save}
    if len(saved) > MAX_RULES:
        raise ValueError(f"a policy may have {MAX_RULES:,} rules")
    dropped, queues = {*saved, *map(pattern_for, delete)}, saved.keys() - {OTHER_QUEUES}
    parts, position = [preface], 1
    for rule, table in zip(rules, tables, strict=True):
        if queue_of(rule) in dropped:
            parts.append(_closing_comments(table))
            continue
        parts.append(table)
        # A rule for some of the same queue's jobs must stay ahead, or it could never match.
        if queues.issuperset(rule.match.patterns.get("queue", "*")):
            position = len(parts)
    parts[position:position] = [_table(pattern, each) for pattern, each in saved.items() if pattern in queues]
    if OTHER_QUEUES in saved:
        parts.append(_table(OTHER_QUEUES, saved[OTHER_QUEUES]))
    return "".join(part if part.endswith("\n") else f"{part}\n" for part in parts if part)


def _cut_at_rules(text: str) -> list[str]:
    """What comes before the first rule, and then each rule."""
    starts = [found.start() for found in _HEADER_OR_TEXT.finditer(text) if found["header"]]
    return [text[start:end] for start, end in pairwise([0, *starts, len(text)])]


def _closing_comments(table: str) -> str:
    """They are likely to be about the next rule."""
    last = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), reversed(table.split("\n")))
    return "\n".join(reversed(list(last))).lstrip()


def _table(pattern: str, saved: QueuePolicy) -> str:
    def quoted(text: str) -> str:
        return tomlkit.string(text).as_string()

    lines = ["[[rule]]", f"name = {quoted('other queues' if pattern == OTHER_QUEUES else f'queue {pattern}')}"]
    if pattern != OTHER_QUEUES:
        lines.append(f"match = {{queue = {quoted(pattern)}}}")
    lines.append(f"policy = {quoted(saved.policy)}")
    if saved.policy in WEIGHTED_POLICIES:
        weights = (f"{tomlkit.key(name).as_string()} = {weight}" for name, weight in saved.weights.items())
        lines.append(f"weights = {{{', '.join(weights)}}}")
    return "\n".join([*lines, "\n"])
