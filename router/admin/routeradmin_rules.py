"""Hadoop's per-queue policies as rules in a policy file, whose other rules and comments stay as they are."""

import glob
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import Table

from policies.parsing import Catalog, parse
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
    document = tomlkit.parse(text)
    rules = parse(text, catalog, is_stored=True).rules
    tables: Any = document.setdefault("rule", tomlkit.aot())
    if not all(isinstance(table, Table) for table in tables):
        raise ValueError("this needs a policy that is written with [[rule]] tables")
    saved = {pattern_for(each.queue): each for each in save}
    dropped = {*saved, *map(pattern_for, delete)}
    for index in reversed(range(len(rules))):
        if queue_of(rules[index]) in dropped:
            del tables[index]
    kept = [rule for rule in rules if queue_of(rule) not in dropped]
    # A rule for some of the same queue's jobs must stay ahead, or it could never match.
    narrower = (
        index + 1
        for index, rule in enumerate(kept)
        if set(rule.match.patterns.get("queue", "*")) <= saved.keys() - {"*"}
    )
    position = max(narrower, default=0)
    for pattern, each in reversed(saved.items()):
        tables.insert(len(tables) if pattern == OTHER_QUEUES else position, _table(pattern, each))
    return tomlkit.dumps(document)


def _table(pattern: str, saved: QueuePolicy) -> Table:
    def inline(values: Mapping[str, object]) -> object:
        table = tomlkit.inline_table()
        table.update(values)
        return table

    table = tomlkit.table()
    table["name"] = "other queues" if pattern == OTHER_QUEUES else f"queue {pattern}"
    if pattern != OTHER_QUEUES:
        table["match"] = inline({"queue": pattern})
    table["policy"] = saved.policy
    if saved.policy in WEIGHTED_POLICIES:
        table["weights"] = inline(saved.weights)
    return table.add(tomlkit.nl())
