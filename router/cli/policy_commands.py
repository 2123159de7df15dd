"""yarn-router policy ..."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from router.cli import output
from router.cli.options import DEFAULT_ADMIN, AdminOptions, Json, Positive, Yes, confirm, pairs
from router.user_files import read_text
from yarnproto.pb import admin_pb2 as api
lazy from router.client import YarnClient, launch

app = App("policy", help="Show, change and try out the rules that place applications.")


@app.command
def show(*, at_version: Positive | None = None, json: Json = False, connection: AdminOptions = DEFAULT_ADMIN) -> None:
    """Print the policy in force.

    Args:
        at_version: Print this earlier version instead.
    """

    policy = connection.call("getPolicy", api.PolicyQuery(version=at_version or 0), api.PolicyVersion)
    if json:
        output.as_json(policy)
    elif policy.version:
        output.text(policy.text)
    else:
        print("# No policy has been applied. Every job goes to the least loaded sub-cluster.")


@app.command
def history(*, json: Json = False, connection: AdminOptions = DEFAULT_ADMIN) -> None:
    """List the policy's versions, newest first."""

    versions = connection.call("listPolicies", api.Nothing(), api.PolicyHistory).versions
    if json:
        output.as_json(list(versions))
    else:
        rows = ((each.version, output.moment(each.time_ms), each.author, each.comment) for each in versions)
        output.table(("VERSION", "APPLIED", "BY", "COMMENT"), rows)


@app.command
def apply(
    file: Path,
    /,
    *,
    comment: str = "",
    if_version: int | None = None,
    dry_run: bool = False,
    yes: Yes = False,
    connection: AdminOptions = DEFAULT_ADMIN,
) -> None:
    """Check a policy file, show how it differs, and put it in force on all routers.

    Args:
        comment: Kept in the history.
        if_version: Refuse unless this version is in force.
        dry_run: Only check it and show the difference.
    """

    text = read_text(file)
    with connection.client() as client:
        _apply(client, api.PolicyChange(text=text, comment=comment, expected_version=if_version), dry_run, yes)


@app.command
def rollback(version: Positive | None = None, /, *, yes: Yes = False, connection: AdminOptions = DEFAULT_ADMIN) -> None:
    """Apply an earlier version again, as a new one: by default the one before the present."""

    with connection.client() as client:
        present = client.call("getPolicy", api.PolicyQuery(), api.PolicyVersion).version
        wanted = version or max(present - 1, 0)
        text = client.call("getPolicy", api.PolicyQuery(version=wanted), api.PolicyVersion).text if wanted else ""
        change = api.PolicyChange(text=text, comment=f"rollback to version {wanted}", expected_version=present)
        _apply(client, change, dry_run=False, yes=yes)


def _apply(client: YarnClient, change: api.PolicyChange, dry_run: bool, yes: bool) -> None:

    change.dry_run = True
    preview = client.call("applyPolicy", change, api.PolicyChanged)
    output.text(preview.diff or f"Version {preview.old_version} already has this text.")
    if preview.diff and not dry_run:
        confirm("Apply this?", yes)
        change.dry_run, change.expected_version = False, preview.old_version
        print(f"Version {client.call('applyPolicy', change, api.PolicyChanged).new_version} is in force.")


@app.command
def explain(
    *,
    queue: str = "default",
    owner: str = "",
    name: str = "",
    application_type: Annotated[str, Parameter(name="--type")] = "YARN",
    tag: tuple[str, ...] = (),
    node_label: str | None = None,
    memory: Positive = 1024,
    vcores: Positive = 1,
    resource: tuple[str, ...] = (),
    file: Path | None = None,
    json: Json = False,
    connection: AdminOptions = DEFAULT_ADMIN,
) -> None:
    """Show where a job would go now, and why. Nothing is submitted.

    Args:
        owner: The submitting user, if that is not you.
        memory: The master's memory in MiB.
        resource: NAME=AMOUNT of a custom resource, such as yarn.io/gpu=1.
        file: Use this policy file in place of the policy in force.
    """
    with connection.client() as client:
        job = launch(
            [name],
            queue=queue,
            memory_mb=memory,
            vcores=vcores,
            tags=tag,
            application_type=application_type,
            node_label=node_label,
        )
        for key, amount in pairs(resource, "--resource").items():
            job.resource.resource_value_map.add(key=key, value=int(amount))
        query = api.PlacementQuery(submission=job, user=owner, policy_text=read_text(file) if file else None)
        show_placement(client.call("explainPlacement", query, api.Placement), json)


def show_placement(placement: api.Placement, json: bool) -> None:
    if json:
        output.as_json(placement)
        return
    described: dict[str, object] = {"sub-cluster": placement.sub_cluster or "none", "reason": placement.reason}
    if placement.policy:
        described |= {"policy": placement.policy, "policy version": placement.policy_version}
    output.fields(described)
    ranked = sorted(placement.scores.items(), key=lambda pair: (pair[0] != placement.sub_cluster, -pair[1]))
    rows = [(member, f"{score:g}", "") for member, score in ranked]
    rows += [(member, "-", reason) for member, reason in sorted(placement.rejected.items())]
    if rows:
        print()
        output.table(("SUB-CLUSTER", "SCORE", "REJECTED"), rows)


@app.command
def replay(
    file: Path, /, *, limit: Positive = 1000, json: Json = False, connection: AdminOptions = DEFAULT_ADMIN
) -> None:
    """Show where recent submissions would go under a policy file, with the sub-clusters as they are now.

    Args:
        limit: How many submissions, up to 10,000.
    """

    query = api.ReplayQuery(policy_text=read_text(file), limit=limit)
    jobs = connection.call("replayPolicy", query, api.Replay).jobs
    if json:
        output.as_json(list(jobs))
        return
    moves = Counter(
        (job.home.placement.rule, job.home.sub_cluster, job.now.rule, job.now.sub_cluster or job.now.reason)
        for job in jobs
    )
    output.table(
        ("JOBS", "OLD RULE", "WENT TO", "NEW RULE", "WOULD GO TO"),
        ((count, *move) for move, count in moves.most_common()),
    )
