"""yarn-router subcluster ..."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from router.cli import output
from router.cli.options import DEFAULT_ADMIN, AdminOptions, Force, Json, Reason, Seconds, pairs
from router.user_files import UserError
from yarnproto.pb import admin_pb2 as api
lazy from router.client import YarnClient
lazy from router.membership.yarn_site import RmAddresses, read_conf_dir

app = App("subcluster", help="Add, change, drain and remove sub-clusters.")

_DRAIN_POLL_SECONDS = 2.0
_DryRun = Annotated[bool, Parameter(help="Only show what it would strand.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Details:
    from_conf: Path | None = None
    """A Hadoop configuration directory, whose yarn-site.xml has the addresses."""
    scheduler: tuple[str, ...] = ()
    """Each RM's scheduler address, if the router cannot learn it."""
    admin: tuple[str, ...] = ()
    """Each RM's admin address."""
    web: tuple[str, ...] = ()
    """Each RM's web address."""
    label: tuple[str, ...] = ()
    """NAME=VALUE, for rules to select by."""

    def described(self, member_id: str, client: tuple[str, ...]) -> api.SubCluster:
        def listed(given: tuple[str, ...], from_file: tuple[str, ...]) -> list[str]:
            return [address for text in given or from_file for address in text.split(",")]

        found = read_conf_dir(self.from_conf) if self.from_conf else RmAddresses((), (), (), ())
        return api.SubCluster(
            id=member_id,
            client_addresses=listed(client, found.client),
            scheduler_addresses=listed(self.scheduler, found.scheduler),
            admin_addresses=listed(self.admin, found.admin),
            web_addresses=listed(self.web, found.web),
            labels=pairs(self.label, "--label"),
        )


_NO_DETAILS = Details()


@app.command
def add(
    member_id: str,
    /,
    *addresses: str,
    activate: bool = False,
    details: Details = _NO_DETAILS,
    reason: Reason = "",
    connection: AdminOptions = DEFAULT_ADMIN,
) -> None:
    """Check an RM, or an HA set of them, and add it as a sub-cluster.

    Args:
        addresses: Each RM's client address, as HOST:PORT.
        activate: Give it jobs at once. Without this it joins cordoned.
    """

    with connection.client() as client:
        joining = api.Joining(sub_cluster=details.described(member_id, addresses), activate=activate, reason=reason)
        print(f"{member_id} is in the federation, and {client.call('addSubCluster', joining, api.SubCluster).intent}.")
    if not activate:
        print(f"Next: yarn-router doctor --canary {member_id}, then yarn-router subcluster uncordon {member_id}")


@app.command
def update(
    member_id: str,
    /,
    *,
    client_address: Annotated[tuple[str, ...], Parameter(name="--client")] = (),
    details: Details = _NO_DETAILS,
    remove_label: tuple[str, ...] = (),
    reason: Reason = "",
    force: Force = False,
    dry_run: _DryRun = False,
    connection: AdminOptions = DEFAULT_ADMIN,
) -> None:
    """Change a sub-cluster's addresses or labels.

    Args:
        client_address: Each RM's client address.
        remove_label: The name of a label to take away.
    """

    with connection.client() as client:
        described = details.described(member_id, client_address)
        change = api.MemberChange(sub_cluster=described, remove_labels=remove_label, reason=reason, force=force)
        if _change(client, "updateSubCluster", change, dry_run):
            print(f"{member_id} is updated.")


@app.command(name="list")
def list_members(
    *,
    with_removed: Annotated[bool, Parameter(name="--all")] = False,
    json: Json = False,
    connection: AdminOptions = DEFAULT_ADMIN,
) -> None:
    """List the sub-clusters, with intent, health and load.

    Args:
        with_removed: Removed ones too.
    """

    members = connection.call("listSubClusters", api.MembersQuery(with_removed=with_removed), api.SubClusters)
    if json:
        output.as_json(list(members.sub_clusters))
        return
    rows = [_overview(each) for each in members.sub_clusters]
    headings = ("id", "intent", "health", "nodes", "memory", "running", "pending", "rm", "labels")
    output.table([each.upper() for each in headings], ([row[key] for key in headings] for row in rows))


def _overview(member: api.SubCluster) -> dict[str, object]:
    health = member.health
    figures = {
        "nodes": health.nodes,
        "memory": f"{health.used_memory_mb / 1024:,.0f} of {health.memory_mb / 1024:,.0f} GiB",
        "running": health.running,
        "pending": health.pending,
    }
    return {
        "id": member.id,
        "intent": member.intent if member.state == "SC_RUNNING" else f"{member.intent} ({member.state})",
        "health": health.status,
        **(figures if health.HasField("running") else dict.fromkeys(figures, "unknown")),
        "rm": health.active_address,
        "labels": " ".join(f"{name}={value}" for name, value in sorted(member.labels.items())),
    }


@app.command
def show(member_id: str, /, *, json: Json = False, connection: AdminOptions = DEFAULT_ADMIN) -> None:
    """Show one sub-cluster, and who changed it, when and why."""

    member = connection.call("getSubCluster", api.MemberQuery(id=member_id), api.SubCluster)
    if json:
        output.as_json(member)
        return
    addresses = {
        kind: " ".join(getattr(member, f"{kind}_addresses")) for kind in ("client", "scheduler", "admin", "web")
    }
    health = f"{member.health.status}: {member.health.detail}".removesuffix(": ")
    output.fields({**_overview(member), "health": health, **addresses})
    if member.changes:
        print()
        rows = ((output.moment(each.time_ms), each.author, each.what, each.reason) for each in member.changes)
        output.table(("WHEN", "WHO", "WHAT", "WHY"), rows)


def show_impact(impact: api.Impact) -> None:
    for kind, names in (("rules", impact.rules), ("queues", impact.queues)):
        if names:
            output.text(f"No other sub-cluster can take these {kind}: {', '.join(names)}")
    if not impact.rules and not impact.queues:
        print("No rule or queue is stranded.")


def _change(
    client: YarnClient, method: str, change: api.MemberChange | api.IntentChange, dry_run: bool
) -> api.MemberChanged | None:

    change.dry_run = True
    show_impact(client.call(method, change, api.MemberChanged).stranded)
    change.dry_run = False
    return None if dry_run else client.call(method, change, api.MemberChanged)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class IntentOptions:
    reason: Reason = ""
    force: Force = False
    dry_run: _DryRun = False
    connection: AdminOptions = DEFAULT_ADMIN

    def set_intent(self, member_id: str, intent: str, confirm_stopped: bool = False) -> None:

        change = api.IntentChange(
            id=member_id, intent=intent, reason=self.reason, force=self.force, confirm_stopped=confirm_stopped
        )
        with self.connection.client() as client:
            if changed := _change(client, "setIntent", change, self.dry_run):
                failed = f" Its {changed.declared_failed} unfinished now report FAILED." * confirm_stopped
                print(f"{member_id} is {changed.sub_cluster.intent}.{failed}", flush=True)


_NO_OPTIONS = IntentOptions()


@app.command
def cordon(member_id: str, /, *, options: IntentOptions = _NO_OPTIONS) -> None:
    """Give a sub-cluster no new jobs. Those that it has go on."""
    options.set_intent(member_id, "cordoned")


@app.command
def uncordon(member_id: str, /, *, options: IntentOptions = _NO_OPTIONS) -> None:
    """Give a sub-cluster new jobs again."""
    options.set_intent(member_id, "active")


@app.command
def drain(
    member_id: str, /, *, wait: bool = False, timeout: Seconds | None = None, options: IntentOptions = _NO_OPTIONS
) -> None:
    """Give a sub-cluster no new jobs, so that it empties. Nothing is killed.

    Args:
        wait: Show what is left until nothing is.
        timeout: Wait this many seconds at most. Then list what is left, and fail.
    """

    options.set_intent(member_id, "draining")
    if options.dry_run or not (wait or timeout):
        return
    give_up, shown = time.monotonic() + (timeout or float("inf")), None
    with options.connection.client() as client:

        def work_left() -> api.Homes:
            client.patience_seconds = give_up - time.monotonic()  # Its RM may fail over meanwhile.
            return client.call("listWork", api.MemberQuery(id=member_id), api.Homes)

        while (work := work_left()).total:
            if work.total != shown:
                shown = work.total
                which = (
                    f"the oldest is {work.homes[0].id}" if work.homes else "its RM hides them from the router's user"
                )
                print(f"{shown} left; {which}", file=sys.stderr, flush=True)
            if (left := give_up - time.monotonic()) <= 0:
                rows = (
                    (each.id, output.moment(each.start_ms), each.user, each.queue, each.name) for each in work.homes
                )
                output.table(("ID", "STARTED", "USER", "QUEUE", "NAME"), rows)
                raise UserError(f"{member_id} still has {work.total} unfinished. Nothing was killed.")
            time.sleep(min(_DRAIN_POLL_SECONDS, left))
    print(f"{member_id} is empty.")


@app.command
def remove(member_id: str, /, *, confirm_stopped: bool = False, options: IntentOptions = _NO_OPTIONS) -> None:
    """Cordon a sub-cluster, and remove it if it is empty.

    Args:
        confirm_stopped: Its RM is gone for good. Its unfinished applications will report FAILED.
    """
    options.set_intent(member_id, "removed", confirm_stopped)
