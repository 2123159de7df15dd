"""The doctor's canary."""

import re
from functools import partial

from router.admin.refusals import refused
from router.admin.sub_clusters import named
from router.client import launch
from router.core.calls import Call, Caller
from router.core.context import Core
from router.core.federation import Federation
from router.core.homes.search import application_inquiry
from router.core.members.fanout import ask_one
from router.core.retry import hold
from router.drills import canaries
from yarnproto import ids, pb, states
from yarnproto.addresses import Address
from yarnproto.pb import admin_pb2 as api

# Succeeds if the node can reach one of the HOST PORT pairs that follow.
_REACH = 'while [ $# -gt 0 ]; do timeout 5 bash -c \': < "/dev/tcp/$0/$1"\' "$1" "$2" && exit 0; shift 2; done; exit 42'
_NAME = "yarn-router-doctor"
_USER = re.compile(r"\w[\w.$-]{0,254}")
# The ways in which the Linux container executor turns a user down.
_USER_REFUSED = re.compile(
    r"Requested user \S+ is (banned|not \w+ and has id .*)|User \S+ not found|Running as root is not allowed"
)
_ANOTHER_USER = (
    "Run it as an ordinary user who has an account on the nodes, with --canary-user NAME. "
    "The nodes' container-executor.cfg refuses those in banned.users and those below min.user.id."
)


def _owner(federation: Federation, user: str) -> Caller:
    return federation.router_caller if user in ("", federation.router_caller.short_name) else Caller(user)


async def start_canary(core: Core, call: Call[api.CanaryRequest]) -> api.HomeQuery:
    """A real container, which ends with status 0 if it can reach its scheduler as a master must."""
    member = await named(core.federation, call, call.message.sub_cluster)
    if (user := call.message.user) and not _USER.fullmatch(user):
        raise refused(f"{user[:100]!r} is not a user's short name.")
    owner = _owner(core.federation, user)
    if not member.scheduler_addresses:
        raise refused(f"The scheduler address of {member.id} is not known. `doctor` says more.")
    pairs = [str(part) for address in member.scheduler_addresses for part in Address.parse(address)]
    context = launch(["bash", "-c", _REACH, "canary", *pairs], memory_mb=128)
    context.MergeFrom(canaries.canary(_NAME, call.message.queue or "default", canaries.SPARE_LIFE_SECONDS))
    call.is_about(await hold(call, partial(canaries.enrol, core, member, context, owner)))
    try:
        await hold(call, partial(canaries.submit_to, core.federation, member, context, owner))
    finally:
        call.may_have_run()  # After a "try later" the caller would start another.
    return api.HomeQuery(id=call.key)


async def check_canary(core: Core, call: Call[api.HomeQuery]) -> api.Diagnosis.Finding:
    federation, home = core.federation, await core.homes.get(ids.canonical(call.message.id))
    if home is None or home.summary.name != _NAME:
        raise refused(f"{call.message.id} is no canary.")
    member, inquiry = await federation.home_of(home), application_inquiry(home.id)
    ask = partial(
        ask_one, member, inquiry.method, _owner(federation, home.summary.user), inquiry.request, call.deadline
    )
    answer = await hold(call, ask)
    report = pb.GetApplicationReportResponseProto.FromString(answer).application_report
    # It is no real master, so an RM calls it failed whatever its status.
    if report.yarn_application_state == pb.FINISHED or "exitCode: 0" in report.diagnostics:
        level, text, fix = "ok", "It ran, and reached its scheduler.", ""
    elif "exitCode: 42" in report.diagnostics:
        level, text, fix = "error", "It ran, but could not reach its scheduler.", "`subcluster update --scheduler`"
    elif refusal := _USER_REFUSED.search(report.diagnostics):
        level, text, fix = "error", f"The node runs no container for {home.summary.user}: {refusal[0]}", _ANOTHER_USER
    elif report.yarn_application_state in states.FINAL:
        level, text, fix = "error", report.diagnostics.strip(), "Look at the logs of the RM and the node."
    else:
        level, text, fix = "", "It has not run in time.", "Make room in its queue, or name another with --queue."
    return api.Diagnosis.Finding(level=level, subject=f"{member.id} canary {home.id}", text=text, fix=fix)
