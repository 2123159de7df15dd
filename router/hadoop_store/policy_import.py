"""Hadoop's policies become rules, in one new policy version. The rules that are there keep their jobs."""

from collections.abc import Mapping, Sequence

from policies.matching import Match, MatchIndex
from policies.parsing import parse
from policies.rules import Rule
from router.admin import policy_versions
from router.admin.routeradmin_rules import (
    OTHER_QUEUES,
    POLICY_OF_MANAGER,
    WEIGHTED_POLICIES,
    QueuePolicy,
    edited,
    pattern_for,
    queue_of,
)
from router.core.federation import Federation
from router.hadoop_store.import_report import ImportReport
from router.hadoop_store.source import HadoopPolicy
from router.hadoop_store.weights import router_weights
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2 as api

_HADOOPS_PACKAGE = "org.apache.hadoop.yarn.server.federation.policies.manager"
_HADOOPS_DEFAULT = QueuePolicy(OTHER_QUEUES, "uniform", {})


async def import_policies(
    federation: Federation,
    rows: Sequence[HadoopPolicy],
    member_ids: Mapping[str, str],
    author: str,
    report: ImportReport,
) -> None:
    old, catalog = await policy_versions.current(federation), federation.policy.catalog
    new = translated(rows, member_ids, report)
    try:
        rules = parse(old.text, catalog, is_stored=True).rules
        present = _PresentRules(rules)
        new = [each for each in new if _is_new(each, present, report)]
        if new:
            text, comment = edited(old.text, catalog, new), "yarn-router import-hadoop"
            change = api.PolicyChange(text=text, comment=comment, expected_version=old.version, dry_run=report.dry_run)
            report.policy_diff = (await policy_versions.apply_as(federation, author, change)).diff
    except (ValueError, HadoopError) as error:
        reason = error.message if isinstance(error, HadoopError) else str(error)
        for each in new:
            report.policies.leave_out(each.queue, f"the policy cannot be changed: {reason}")
        return
    report.policies.added = len(new)
    if _HADOOPS_DEFAULT in new and all(row.queue != OTHER_QUEUES for row in rows):
        report.notes.append(
            "Hadoop's store has no policy for `*`, so other queues get Hadoop's default, uniform. "
            "Change the last rule if the Router's own settings name another yarn.federation.policy-manager."
        )


def translated(rows: Sequence[HadoopPolicy], member_ids: Mapping[str, str], report: ImportReport) -> list[QueuePolicy]:
    """One for each queue. Hadoop tells `a` from `root.a` and rules do not, so the full path wins."""
    by_pattern: dict[str, QueuePolicy] = {}
    for row in sorted(rows, key=lambda row: (not row.queue.startswith("root."), row.queue)):
        try:
            policy = _policy_of(row, member_ids, report)
        except ValueError as error:
            report.policies.leave_out(row.queue, str(error))
            continue
        first = by_pattern.setdefault(pattern_for(row.queue), policy)
        if (first.policy, first.weights) != (policy.policy, policy.weights):
            report.policies.leave_out(row.queue, f"it is the same queue as {first.queue}, whose policy differs")
    if all(row.queue != OTHER_QUEUES for row in rows):
        by_pattern[OTHER_QUEUES] = _HADOOPS_DEFAULT
    return list(by_pattern.values())


def _policy_of(row: HadoopPolicy, member_ids: Mapping[str, str], report: ImportReport) -> QueuePolicy:
    package, _, manager = row.manager.rpartition(".")
    if package != _HADOOPS_PACKAGE or manager not in POLICY_OF_MANAGER:
        raise ValueError(f"there is no policy here for the manager {row.manager!r}")
    policy = POLICY_OF_MANAGER[manager]
    given = router_weights(row.parameters) if policy in WEIGHTED_POLICIES else {}
    weights = {member_ids[name]: weight for name, weight in sorted(given.items()) if name in member_ids}
    if policy in WEIGHTED_POLICIES and not any(weights.values()):
        raise ValueError("it gives no sub-cluster a weight above 0")
    if strangers := sorted(given.keys() - member_ids.keys()):
        report.notes.append(f"Queue {row.queue} loses its weights for {', '.join(strangers)}: no such sub-cluster.")
    return QueuePolicy(row.queue, policy, weights)


class _PresentRules:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.by_queue = {queue_of(rule): rule for rule in reversed(rules)}
        self._specific = [rule for rule in rules if queue_of(rule) != OTHER_QUEUES]
        self._index = MatchIndex([Match({"queue": rule.match.patterns.get("queue", ["*"])}) for rule in self._specific])

    def reaching(self, pattern: str) -> Rule | None:
        """The first rule, other than the last resort, that is for some jobs of that queue."""
        number = self._index.first_covering(Match({"queue": [pattern]}))
        return None if number is None else self._specific[number]


def _is_new(wanted: QueuePolicy, rules: _PresentRules, report: ImportReport) -> bool:
    pattern = pattern_for(wanted.queue)
    if same := rules.by_queue.get(pattern):
        if (same.policy_name, getattr(same.policy, "weights", {})) == (wanted.policy, wanted.weights):
            report.policies.present += 1
        else:
            report.policies.leave_out(wanted.queue, f"rule {same.name!r} says otherwise, and stays")
        return False
    # A queue's rule would go ahead of the others, and take jobs from them.
    if pattern != OTHER_QUEUES and (other := rules.reaching(pattern)):
        report.policies.leave_out(wanted.queue, f"rule {other.name!r} already decides for jobs of this queue")
        return False
    return True
