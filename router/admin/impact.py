"""What a change to a member would leave without any member."""

from collections.abc import Sequence

from policies.hadoop import Reject
from policies.matching import Match
from policies.model import Job, MemberView
from policies.rules import FALLBACK, Rule, RuleSet
from router.admin.refusals import refused
from router.core.federation import Federation
from router.core.members.member import Member
from statestore.records import Intent, SubClusterInfo
from yarnproto.pb import admin_pb2 as api

_NAMES_SHOWN = 10


def impact_of(federation: Federation, member: Member, changed: SubClusterInfo) -> api.Impact:
    """Other members count only while they take jobs, and this one whenever it is meant to."""
    rules = federation.policy.rules or RuleSet()
    others = [each.view for each in federation.members if each is not member and each.obstacle is None]

    def available(info: SubClusterInfo) -> list[MemberView]:
        return [*others, member.view._replace(labels=info.labels)] if info.intent == Intent.ACTIVE else others

    before, after = available(member.info), available(changed)

    def serves(views: Sequence[MemberView], rule: Rule, queue: str | None) -> bool:
        if queue is not None:
            views = [view for view in views if (found := view.queue(queue)) and found.is_running]
        return bool(rule.usable_members(views))

    def is_stranded(rule: Rule, queue: str | None = None) -> bool:
        return not isinstance(rule.policy, Reject) and serves(before, rule, queue) and not serves(after, rule, queue)

    has_catch_all = any(rule.match.covers(Match()) for rule in rules.rules)
    leaves = [path for path, queue in member.facts.queues.items() if not queue.childQueues]
    return api.Impact(
        rules=[rule.name for rule in (*rules.rules, *(() if has_catch_all else (FALLBACK,))) if is_stranded(rule)],
        queues=[path for path in leaves if is_stranded(rules.rule_for(Job("", path), before), path)],
    )


def stranded_names(impact: api.Impact) -> list[str]:
    """The first few."""
    names = [*(f"rule {name}" for name in impact.rules), *(f"queue {name}" for name in impact.queues)]
    return names if len(names) <= _NAMES_SHOWN else [*names[:_NAMES_SHOWN], f"{len(names) - _NAMES_SHOWN} more"]


def refuse_stranding(impact: api.Impact) -> None:
    if names := stranded_names(impact):
        raise refused(f"This would strand {', '.join(names)}. Use --force to do it anyway.")
