"""Showing, changing and trying out policies."""

import asyncio

from policies import parsing
from policies.deciding import Verdict, decide
from policies.model import Job
from policies.rules import RuleSet
from router.admin.home_queries import describe_home, describe_placement
from router.admin.line_diff import unified_diff
from router.admin.refusals import invalid, refused
from router.core.calls import Call, Caller
from router.core.context import Core
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.experience import job_of
from router.core.homes.placement import placement_of
from router.core.homes.submit import application_job
from statestore.batching import in_turns
from statestore.records import PolicyVersion
from statestore.store import ONLY, POLICY, POLICY_HISTORY
from yarnproto.pb import admin_pb2 as api

_VERSIONS_KEPT = 100
_READ_TOGETHER = 5
_MOST_REPLAYED = 10_000
_NO_POLICY = PolicyVersion(0, "", "", 0, "")


async def current(federation: Federation) -> PolicyVersion:
    return await federation.store.get(POLICY, ONLY) or _NO_POLICY


def _describe(stored: PolicyVersion, with_text: bool = True) -> api.PolicyVersion:
    version, text, author, time_ms, comment = stored.version, stored.text, stored.author, stored.time_ms, stored.comment
    return api.PolicyVersion(version=version, text=text * with_text, author=author, time_ms=time_ms, comment=comment)


async def get_policy(core: Core, call: Call[api.PolicyQuery]) -> api.PolicyVersion:
    newest = await current(core.federation)
    if call.message.version in (0, newest.version):
        return _describe(newest)
    if older := await core.federation.store.get(POLICY_HISTORY, str(call.message.version)):
        return _describe(older)
    raise refused(f"There is no policy version {call.message.version}.")


async def list_policies(core: Core, call: Call) -> api.PolicyHistory:
    """A few at a time, because each version may be a megabyte."""
    store, newest = core.federation.store, await current(core.federation)
    versions = [_describe(newest, with_text=False)] if newest.version else []
    async for numbers in in_turns(range(newest.version - 1, 0, -1)[:_VERSIONS_KEPT], _READ_TOGETHER):
        older = await asyncio.gather(*(store.get(POLICY_HISTORY, str(number)) for number in numbers))
        versions += [_describe(each, with_text=False) for each in older if each]
    return api.PolicyHistory(versions=versions)


async def _checked(federation: Federation, text: str) -> RuleSet:
    await federation.refresh()
    views = federation.views

    def compile_and_check() -> RuleSet:
        rules = parsing.parse(text, federation.policy.catalog)
        parsing.check(rules, views)
        return rules

    try:
        return await asyncio.to_thread(compile_and_check)  # Thousands of rules take a while.
    except parsing.PolicyError as error:
        raise invalid(str(error)) from None


async def apply_policy(core: Core, call: Call[api.PolicyChange]) -> api.PolicyChanged:
    return await apply(core.federation, call, call.message)


async def apply(federation: Federation, call: Call, change: api.PolicyChange) -> api.PolicyChanged:
    changed = await apply_as(federation, call.caller.user, change)
    if changed.new_version != changed.old_version:
        call.audit_as(f"policy version {changed.new_version}")
    return changed


async def apply_as(federation: Federation, author: str, change: api.PolicyChange) -> api.PolicyChanged:
    store, old = federation.store, await current(federation)
    await _checked(federation, change.text)
    conflict = refused("Somebody else has changed the policy meanwhile. Look at it, and try again.")
    if change.HasField("expected_version") and change.expected_version != old.version:
        raise conflict
    diff = await asyncio.to_thread(unified_diff, old.text, change.text, f"version {old.version}", "new")
    if change.dry_run or not diff:
        return api.PolicyChanged(old_version=old.version, new_version=old.version, diff=diff)
    new = PolicyVersion(old.version + 1, change.text, author, store.now_ms(), summaries.text(change.comment))

    def supersede(stored: PolicyVersion | None) -> PolicyVersion:
        if (stored or _NO_POLICY) != old:
            raise conflict
        return new

    if old.version:
        await store.update(POLICY_HISTORY, str(old.version), lambda _: old)
    await store.update(POLICY, ONLY, supersede)
    await store.remove(POLICY_HISTORY, str(new.version - _VERSIONS_KEPT))
    await federation.refresh()
    await federation.policy.caught_up()
    return api.PolicyChanged(old_version=old.version, new_version=new.version, diff=diff)


def _dry_run(federation: Federation, rules: RuleSet, job: Job, version: int) -> api.Placement:
    decision = decide(rules, job, federation.views, federation.random)
    described = describe_placement(next(iter(decision.scores), ""), placement_of(job, decision, version))
    if decision.verdict != Verdict.PLACE:
        described.reason = f"{'held' if decision.verdict == Verdict.WAIT else 'refused'} ({decision.explanation()})"
    return described


async def explain_placement(core: Core, call: Call[api.PlacementQuery]) -> api.Placement:
    federation, query = core.federation, call.message
    user = Caller(query.user or call.caller.user).short_name
    job = application_job(query.submission, summaries.of_submission(query.submission, user, 0))
    job = await core.homes.experience.with_past(job)
    if query.HasField("policy_text"):
        return _dry_run(federation, await _checked(federation, query.policy_text), job, 0)
    if federation.policy.rules is None:
        raise refused(f"This router cannot read the policy: {federation.policy.problem}")
    return _dry_run(federation, federation.policy.rules, job, federation.policy.version)


async def replay_policy(core: Core, call: Call[api.ReplayQuery]) -> api.Replay:
    """Each job is judged alone, against the members as they are now."""
    federation, limit = core.federation, min(call.message.limit or 1000, _MOST_REPLAYED)
    rules = await _checked(federation, call.message.policy_text)
    recent = []
    for member_id in federation.by_id.copy():
        for closed in (False, True):
            homes = await federation.store.list_homes(member_id, closed=closed, limit=limit)
            recent += [home for home in homes if home.placement.rule]
            recent = sorted(recent, key=lambda home: -home.summary.start_ms)[:limit]
    replay = api.Replay()
    for home in recent:
        replay.jobs.add(home=describe_home(home), now=_dry_run(federation, rules, job_of(home), 0))
        await asyncio.sleep(0)
    return replay
