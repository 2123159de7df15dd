"""Starting, aborting and judging drills."""

from contextlib import suppress

from msgspec.structs import replace

from router.admin.forms import as_message
from router.admin.impact import impact_of, refuse_stranding, stranded_names
from router.admin.refusals import refused
from router.admin.sub_clusters import named
from router.core.calls import Call
from router.core.context import Core
from router.core.homes.summaries import text
from router.drills.runner import Superseded, amend, with_event
from statestore.records import Drill, DrillKind, DrillPhase, DrillPlan, Intent
from statestore.store import DRILL, DRILL_HISTORY, ONLY
from yarnproto.pb import admin_pb2 as api

_LONGEST_SECONDS = 3600
_REPORTS_KEPT = 100


def _plan(given: api.DrillPlan) -> DrillPlan:
    if given.kind not in list(DrillKind):
        raise ValueError(f"{given.kind!r} is not a drill: choose from {', '.join(DrillKind)}")
    kind, times = DrillKind(given.kind), (given.seconds, given.most_detect_seconds, given.most_pause_seconds)
    if not all(0 <= seconds <= _LONGEST_SECONDS for seconds in times):
        raise ValueError(f"a drill's times must be between 0 and {_LONGEST_SECONDS} s")
    if (given.all_traffic and kind != DrillKind.BLACKOUT) or (given.by_caller and kind != DrillKind.RM_FAILOVER):
        raise ValueError("only a blackout takes --all-traffic, and only rm-failover takes --command")
    return DrillPlan(
        kind,
        given.sub_cluster,
        seconds=given.seconds or 30,
        most_detect_seconds=given.most_detect_seconds or 3,
        most_pause_seconds=given.most_pause_seconds or (20 if kind == DrillKind.RM_FAILOVER else 3),
        queue=text(given.queue) or "default",
        all_traffic=given.all_traffic,
        by_caller=given.by_caller,
    )


def describe(drill: Drill) -> api.Drill:
    described = as_message(replace(drill, timeline=tuple(sorted(drill.timeline, key=lambda e: e.time_ms))), api.Drill())
    if drill.phase != DrillPhase.DONE:
        return described
    plan, results, add = drill.plan, drill.results, described.objectives.add
    add(name="ran its course", wanted="yes", found=drill.problem or "yes", met=not drill.problem)
    for name, most, seconds in (
        ("time to detect", plan.most_detect_seconds, results.detect_seconds),
        ("longest pause", plan.most_pause_seconds, results.longest_pause_seconds),
    ):
        found = f"{seconds:.2f} s" if seconds >= 0 else "never"
        add(name=name, wanted=f"at most {most:g} s", found=found, met=0 <= seconds <= most)
    for name in ("failed", "lost", "duplicated", "misplaced"):
        count = getattr(results, name)
        add(name=f"{name} canaries", wanted="0", found=f"{count} of {results.canaries}", met=not count)
    if plan.kind != DrillKind.RM_FAILOVER:
        add(
            name="stranded",
            wanted="nothing",
            found=", ".join(drill.stranded_names) or "nothing",
            met=not drill.stranded_names,
        )
    described.passed = all(objective.met for objective in described.objectives)
    return described


async def start_drill(core: Core, call: Call[api.DrillRequest]) -> api.Drill:
    federation, request, store = core.federation, call.message, core.federation.store
    plan = _plan(request.plan)
    member, last = await named(federation, call, plan.sub_cluster), await store.get(DRILL, ONLY)
    busy = refused("Another drill is under way. Wait for it, or abort it.")
    if last is not None and last.phase != DrillPhase.DONE:
        raise busy
    if member.sickness or (member.obstacle and plan.kind != DrillKind.RM_FAILOVER):
        raise refused(f"A drill would show nothing on {member.id} now: {member.sickness or member.obstacle}.")
    drill = Drill(last.number + 1 if last else 1, plan, text(call.caller.user), text(request.reason), store.now_ms())
    described = describe(drill)
    described.stranded.CopyFrom(await impact_of(federation, member, replace(member.info, intent=Intent.CORDONED)))
    drill = replace(drill, stranded_names=tuple(stranded_names(described.stranded)))
    if request.dry_run:
        return described
    if not request.force and plan.kind != DrillKind.RM_FAILOVER:  # A failover is meant to be only a pause.
        refuse_stranding(described.stranded)

    def follow(stored: Drill | None) -> Drill:
        if stored != last:
            raise busy
        return drill

    if last is not None:
        await store.update(DRILL_HISTORY, str(last.number), lambda _: last)
    await store.update(DRILL, ONLY, follow)
    await store.remove(DRILL_HISTORY, str(drill.number - _REPORTS_KEPT))
    await federation.refresh()
    call.audit_as(f"drill {drill.number}: {plan.kind}")
    return described


async def _numbered(core: Core, number: int) -> Drill:
    drill = await core.federation.store.get(DRILL, ONLY)
    if drill is not None and number not in (0, drill.number):
        drill = await core.federation.store.get(DRILL_HISTORY, str(number))
    if drill is None:
        raise refused(f"There is no drill {number}." if number else "No drill has been run.")
    return drill


async def get_drill(core: Core, call: Call[api.DrillQuery]) -> api.Drill:
    return describe(await _numbered(core, call.message.number))


async def list_drills(core: Core, call: Call) -> api.Drills:
    stored = await core.federation.store.read([DRILL_HISTORY.name, DRILL.name])
    drills = {each.number: each for kind in (DRILL_HISTORY, DRILL) for each in kind.select(stored).values()}
    return api.Drills(drills=[describe(drills[number]) for number in sorted(drills, reverse=True)])


async def _interrupt(core: Core, call: Call[api.DrillQuery], problem: str, caller_is_done: bool) -> api.Drill:
    store, drill = core.federation.store, await _numbered(core, call.message.number)
    call.audit_as(f"drill {drill.number}")
    call.goes_to(drill.plan.sub_cluster)

    def change(drill: Drill) -> Drill:
        drill = replace(drill, problem=drill.problem or problem, caller_is_done=drill.caller_is_done or caller_is_done)
        return with_event(drill, store.now_ms(), f"Cut short: {problem}") if problem else drill

    with suppress(Superseded):
        drill = await amend(store, drill.number, change)
        await core.federation.refresh()
        return describe(drill)
    raise refused(f"Drill {drill.number} has already ended.")


async def abort_drill(core: Core, call: Call[api.DrillQuery]) -> api.Drill:
    problem = text(f"aborted by {call.caller.user}: {call.message.reason}".removesuffix(": "))
    return await _interrupt(core, call, problem, caller_is_done=False)


async def note_failback(core: Core, call: Call[api.DrillQuery]) -> api.Drill:
    return await _interrupt(core, call, text(call.message.reason), caller_is_done=True)
