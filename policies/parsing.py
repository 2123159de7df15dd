"""Reads and checks a policy file. Its text names policies, and never code to import."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from policies import hadoop
from policies.least_loaded import LeastLoaded
from policies.matching import TEXT_FIELDS, Match, normalised
from policies.model import MemberView, Policy
from policies.rules import EVERY_MEMBER, Reach, Rule, RuleSet
from policies.sticky import Sticky
from yarnproto import resources
from yarnproto.nesting import parse_toml
from yarnproto.spelling import suggestion

MAX_CHARACTERS = 1_000_000
MAX_RULES = 5000
# No more of a job's texts is compared, and fnmatch takes time by the square of a pattern's length.
_MAX_PATTERN = 1000

Catalog = Mapping[str, type[Policy]]
BUILT_IN: Catalog = {
    "least-loaded": LeastLoaded,
    "sticky": Sticky,
    "uniform": hadoop.Uniform,
    "weighted": hadoop.Weighted,
    "priority": hadoop.Priority,
    "hash": hadoop.Hash,
    "load-based": hadoop.LoadBased,
    "locality": hadoop.Locality,
    "reject": hadoop.Reject,
}
_RULE_KEYS = ("name", "match", "targets", "policy", "worker_size")
_SIZES = ("min_size", "max_size")


class PolicyError(ValueError):
    """Its text says where the mistake is."""


def parse(text: str, catalog: Catalog, *, is_stored: bool = False) -> RuleSet:
    """In a stored policy, a plug-in that is missing or broken fails only the jobs of its own rules."""
    if len(text) > MAX_CHARACTERS:
        raise PolicyError(f"a policy may have {MAX_CHARACTERS:,} characters")
    try:
        document = parse_toml(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise PolicyError(f"not valid TOML: {error}") from None
    _refuse_unknown(document, ["rule"])
    tables = document.get("rule", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise PolicyError("start each rule with [[rule]], in double brackets")
    if len(tables) > MAX_RULES:
        raise PolicyError(f"a policy may have {MAX_RULES:,} rules")
    rules: dict[str, Rule] = {}
    for number, table in enumerate(tables, start=1):
        try:
            rule = _rule(table, f"#{number}", catalog, is_stored)
            if rules.setdefault(rule.name, rule) is not rule:
                raise PolicyError("an earlier rule has the same name")
        except PolicyError as error:
            raise PolicyError(f"rule {number}{f' ({name})' if (name := table.get('name')) else ''}: {error}") from None
    return RuleSet(list(rules.values()))


def _rule(table: dict[str, Any], default_name: str, catalog: Catalog, is_stored: bool) -> Rule:
    name = _typed(table.get("name", default_name), str, "name")
    if not name.strip():
        raise PolicyError("name is empty")
    policy_name = _typed(table.get("policy", "least-loaded"), str, "policy").strip().lower().replace("_", "-")
    parameters = {key: value for key, value in table.items() if key not in _RULE_KEYS}
    policy: Policy
    try:
        if policy_name not in catalog:
            raise PolicyError(f"unknown policy {policy_name!r}{suggestion(policy_name, catalog)}")
        policy = _policy(catalog[policy_name], parameters)
    except PolicyError as error:
        if not is_stored or policy_name in BUILT_IN:
            raise
        policy = hadoop.Reject(f"plug-in {policy_name} is not installed on this router, or fails: {error}")
    match, tiers = _match(table.get("match", {}), is_stored), _tiers(table.get("targets", EVERY_MEMBER))
    return Rule(name, match, tiers, policy_name, policy, _worker_size(table.get("worker_size", {})))


def _worker_size(value: object) -> dict[str, int]:
    size = _size({"memory": value} if isinstance(value, int) else value, "worker_size")
    if any(amount <= 0 for amount in size.values()):
        raise PolicyError("worker_size: each amount must be above 0")
    return size


def _policy(kind: type[Policy], parameters: dict[str, Any]) -> Policy:
    _refuse_unknown(parameters, [*_RULE_KEYS, *(each.name for each in dataclasses.fields(kind))])  # type: ignore[arg-type]
    try:
        return msgspec.convert(parameters, kind)
    except Exception as error:  # A plug-in's own checks may raise anything.
        raise PolicyError(
            str(error).replace("`$.", "`").replace("Object missing required field", "missing key")
        ) from None


def _match(value: object, is_stored: bool) -> Match:
    table = _typed(value, dict[str, Any], "match")
    _refuse_unknown(table, [*TEXT_FIELDS, *_SIZES], "match.")
    patterns = {
        name: [normalised(name, pattern.strip()) for pattern in _one_or_more(table[name], f"match.{name}")]
        for name in TEXT_FIELDS
        if name in table
    }
    for name, some in patterns.items():
        if not is_stored and max(map(len, some)) > _MAX_PATTERN:
            raise PolicyError(f"match.{name}: a pattern may have {_MAX_PATTERN:,} characters")
    least, most = (_size(table.get(name, {}), f"match.{name}") for name in _SIZES)
    for name in least.keys() & most.keys():
        if least[name] > most[name]:
            raise PolicyError(f"can never match: min_size has more {name} than max_size")
    return Match(patterns, least, most)


def _size(value: object, key: str) -> dict[str, int]:
    sizes: dict[str, int] = _typed(value, dict[str, int], key)
    for name in sizes.keys() - {"memory", resources.MEMORY, resources.VCORES}:
        # Any other name is a custom resource, unless it looks like a slip.
        if hint := suggestion(name, ["memory", resources.VCORES]):
            raise PolicyError(f"unknown key {key}.{name}{hint}")
    return {resources.MEMORY if name == "memory" else name: amount for name, amount in sizes.items()}


def _tiers(value: object) -> tuple[frozenset[str], ...]:
    is_tiered = isinstance(value, list) and any(isinstance(each, list) for each in value)
    tiers = value if isinstance(value, list) and is_tiered else [value]
    return tuple(frozenset(target.strip() for target in _one_or_more(tier, "targets")) for tier in tiers)


def _one_or_more(value: object, key: str) -> list[str]:
    texts = value if isinstance(value, str) else _typed(value, str | list[str], key)
    if texts == []:
        raise PolicyError(f"{key} is an empty list, which nothing can match")
    return [texts] if isinstance(texts, str) else list(texts)


def _typed(value: object, kind: Any, key: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise PolicyError(f"{key}: {error}") from None


def _refuse_unknown(table: Mapping[str, object], known: Collection[str], prefix: str = "") -> None:
    for key in table:
        if key not in known:
            raise PolicyError(
                f"unknown key {prefix}{key}{suggestion(key, known) or ' (known: ' + ', '.join(known) + ')'}"
            )


def check(rules: RuleSet, members: Sequence[MemberView]) -> None:
    """The mistakes that only the other rules and the membership show. Raises PolicyError."""
    ids, reach = {member.id for member in members}, Reach(members)
    known = reach.ids_by_target
    for number, rule in enumerate(rules.rules, start=1):
        where = f"rule {number} ({rule.name})"
        for target in sorted({target for tier in rule.tiers for target in tier} - {EVERY_MEMBER}):
            if target not in known:
                raise PolicyError(f"{where}: targets: no sub-cluster is {target!r}{suggestion(target, known)}")
        for member_id in rule.weights or ():
            if member_id not in ids:
                raise PolicyError(f"{where}: weights: no sub-cluster is {member_id!r}{suggestion(member_id, ids)}")
        if members and not any(reach.of(rule)):
            raise PolicyError(f"{where}: none of its targets has a weight above 0")
        if (first := rules.first_covering(rule.match)) is not None and first is not rule:
            raise PolicyError(f"{where}: can never match, because rule {first.name} takes all its jobs: move it up")
