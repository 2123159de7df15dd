"""What a change to a member would leave without any member."""

from policies.hadoop import Reject
from policies.matching import Match
from policies.model import Job, MemberView
from policies.rules import FALLBACK, Reach, Rule, RuleSet
from router.admin.refusals import refused
from router.core.federation import Federation
from router.core.members.member import Member
from statestore.batching import in_turns
from statestore.records import Intent, SubClusterInfo
from yarnproto.pb import admin_pb2 as api

_NAMES_SHOWN = 10
_PER_TURN = 20


async def impact_of(federation: Federation, member: Member, changed: SubClusterInfo) -> api.Impact:
    """Other members count only while they take jobs, and this one whenever it is meant to."""
    await federation.policy.caught_up()
    rules = federation.policy.rules or RuleSet()
    views = {each.id: each.view for each in federation.members if each is not member and each.obstacle is None}
    others = Reach(views.values())
    views[member.id] = member.view
    before, after = (
        Reach([member.view._replace(labels=info.labels)] if info.intent == Intent.ACTIVE else [])
        for info in (member.info, changed)
    )

    def serves(reach: Reach, rule: Rule, queue: str | None) -> bool:
        return any(queue is None or _runs(views[member_id], queue) for member_id in reach.of(rule))

    def is_stranded(rule: Rule, queue: str | None = None) -> bool:
        if isinstance(rule.policy, Reject):
            return False
        return serves(before, rule, queue) and not serves(after, rule, queue) and not serves(others, rule, queue)

    impact = api.Impact()
    async for some in in_turns((*rules.rules, *(() if rules.first_covering(Match()) else (FALLBACK,))), _PER_TURN):
        impact.rules.extend(rule.name for rule in some if is_stranded(rule))
    leaves = (path for path, queue in member.facts.queues.items() if not queue.childQueues)
    async for paths in in_turns(leaves, _PER_TURN):
        impact.queues.extend(path for path in paths if is_stranded(rules.rule_for(Job("", path), ()), path))
    return impact


def _runs(member: MemberView, queue: str) -> bool:
    return (found := member.queue(queue)) is not None and found.is_running


def stranded_names(impact: api.Impact) -> list[str]:
    """The first few."""
    names = [*(f"rule {name}" for name in impact.rules), *(f"queue {name}" for name in impact.queues)]
    return names if len(names) <= _NAMES_SHOWN else [*names[:_NAMES_SHOWN], f"{len(names) - _NAMES_SHOWN} more"]


def refuse_stranding(impact: api.Impact) -> None:
    if names := stranded_names(impact):
        raise refused(f"This would strand {', '.join(names)}. Use --force to do it anyway.")
