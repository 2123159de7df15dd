"""yarn-router drill ..."""

import os
import subprocess
import sys
import time
from contextlib import redirect_stdout
from typing import Literal

from cyclopts import App

from router.cli import output
from router.cli.options import DEFAULT_ADMIN, AdminOptions, Force, Json, Positive, Reason, Seconds, Yes, confirm
from router.cli.subcluster_commands import show_impact
from router.user_files import UserError
from yarnproto.pb import admin_pb2 as api
lazy from router.client import YarnClient

app = App("drill", help="Rehearse the loss of a sub-cluster or an RM.")

_POLL_SECONDS = 0.2


@app.command
def run(
    kind: Literal["evacuate", "blackout", "rm-failover"],
    member_id: str,
    /,
    *,
    seconds: Seconds | None = None,
    max_detect: Seconds | None = None,
    max_pause: Seconds | None = None,
    queue: str = "default",
    all_traffic: bool = False,
    command: str = "",
    failback_command: str = "",
    reason: Reason = "",
    force: Force = False,
    dry_run: bool = False,
    yes: Yes = False,
    json: Json = False,
    connection: AdminOptions = DEFAULT_ADMIN,
) -> int:
    """Run a drill with canary applications, and fail back. The exit status is 0 if it met its objectives.

    Args:
        seconds: How long the fault lasts (30).
        max_detect: The objective for the slowest router to notice (3).
        max_pause: The objective for the slowest canary (3, or 20 in rm-failover).
        queue: The canaries' queue.
        all_traffic: In a blackout, hold users' own status and kill calls too.
        command: In rm-failover, your own shell command in place of an HA transition. It runs here.
        failback_command: Your own shell command to run when the fault ends.
        dry_run: Only show what it would strand.
    """

    if failback_command and not command:
        raise UserError("--failback-command goes with --command")
    plan = api.DrillPlan(
        kind=kind,
        sub_cluster=member_id,
        seconds=seconds or 0,
        most_detect_seconds=max_detect or 0,
        most_pause_seconds=max_pause or 0,
        queue=queue,
        all_traffic=all_traffic,
        by_caller=bool(command),
    )
    request = api.DrillRequest(plan=plan, reason=reason, force=force, dry_run=True)
    with connection.client() as client, redirect_stdout(sys.stderr if json else sys.stdout):
        preview = client.call("startDrill", request, api.Drill)
        print(f"{kind} of {member_id} for {preview.plan.seconds:g} s.")
        show_impact(preview.stranded)
        if dry_run:
            return 0
        confirm("Start the drill?", yes)
        request.dry_run = False
        drill = _follow(client, client.call("startDrill", request, api.Drill).number, command, failback_command)
    output.as_json(drill) if json else _show_verdict(drill)
    return 0 if drill.passed else 1


def _follow(client: YarnClient, number: int, command: str, failback_command: str) -> api.Drill:
    """Prints the timeline as it grows. Ctrl-C aborts the drill, and a second one stops following it."""

    shown: set[tuple[int, str]] = set()

    def tell(method: str, reason: str = "") -> api.Drill:
        return client.call(method, api.DrillQuery(number=number, reason=reason), api.Drill)

    def follow_while(*phases: str) -> api.Drill:
        while True:
            drill = tell("getDrill")
            for event in drill.timeline:
                if (event.time_ms, event.text) not in shown:
                    shown.add((event.time_ms, event.text))
                    _show_event(drill, event)
            if drill.phase not in phases:
                return drill
            time.sleep(_POLL_SECONDS)

    started = None
    try:
        if (drill := follow_while("preparing")).phase == "fault":
            started = drill
            if status := _run(command, drill):
                tell("abortDrill", f"the command ended with status {status}")
        follow_while("fault")
    except KeyboardInterrupt:
        tell("abortDrill", "interrupted")
    finally:  # even if the router has gone
        status = _run(failback_command, started) if started else 0
    if command and tell("getDrill").phase != "done":
        tell("noteFailback", f"the command to fail back ended with status {status}" if status else "")
    return follow_while("preparing", "fault", "recovering")


def _run(command: str, drill: api.Drill) -> int:
    environment = os.environ | {"DRILL_SUB_CLUSTER": drill.plan.sub_cluster}
    return subprocess.call(command, shell=True, env=environment, stdout=sys.stderr) if command else 0


def _show_event(drill: api.Drill, event: api.Drill.Event) -> None:
    print(f"{(event.time_ms - drill.start_ms) / 1000:7.1f} s  {output.plain(event.text)}", flush=True)


def _verdict(drill: api.Drill) -> str:
    return drill.phase if drill.phase != "done" else "passed" if drill.passed else "FAILED"


def _show_verdict(drill: api.Drill) -> None:
    if drill.objectives:
        print()
        rows = ((each.name, each.wanted, "yes" if each.met else "NO", each.found) for each in drill.objectives)
        output.table(("OBJECTIVE", "WANTED", "MET", "FOUND"), rows)
    print(f"\nDrill {drill.number}: {_verdict(drill)}")


@app.command(name="list")
def list_drills(*, json: Json = False, connection: AdminOptions = DEFAULT_ADMIN) -> None:
    """List the drills, newest first."""

    drills = connection.call("listDrills", api.Nothing(), api.Drills).drills
    if json:
        output.as_json(list(drills))
        return
    rows = (
        (each.number, output.moment(each.start_ms), each.plan.kind, each.plan.sub_cluster, each.author, _verdict(each))
        for each in drills
    )
    output.table(("DRILL", "STARTED", "KIND", "SUB-CLUSTER", "BY", "VERDICT"), rows)


@app.command
def show(number: Positive | None = None, /, *, json: Json = False, connection: AdminOptions = DEFAULT_ADMIN) -> None:
    """Show a drill's report: by default the latest."""

    drill = connection.call("getDrill", api.DrillQuery(number=number or 0), api.Drill)
    if json:
        output.as_json(drill)
        return
    started = f"{output.moment(drill.start_ms)} by {drill.author}"
    output.text(f"{drill.plan.kind} of {drill.plan.sub_cluster}, {started}. {drill.reason}\n")
    for event in drill.timeline:
        _show_event(drill, event)
    _show_verdict(drill)


@app.command
def abort(*, reason: Reason = "", connection: AdminOptions = DEFAULT_ADMIN) -> None:
    """End the fault of the drill that is under way. It then fails back and cleans up."""

    print(f"Drill {connection.call('abortDrill', api.DrillQuery(reason=reason), api.Drill).number} is aborted.")
