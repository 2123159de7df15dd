"""yarn-router app ..."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from router.cli import output
from router.cli.options import DEFAULT_ADMIN, DEFAULT_CONNECTION, AdminOptions, Json, Positive, RouterOptions, pairs
from router.cli.policy_commands import show_placement
from router.user_files import UserError
from yarnproto import ids, pb, states
from yarnproto.pb import admin_pb2 as api
lazy from router.client import launch

app = App("app", help="Submit, follow and kill applications.")


@app.command
def submit(
    *command: str,
    name: str = "",
    queue: str = "default",
    memory: Positive = 512,
    vcores: Positive = 1,
    env: tuple[str, ...] = (),
    tag: tuple[str, ...] = (),
    application_type: Annotated[str, Parameter(name="--type")] = "YARN",
    node_label: str | None = None,
    wait: bool = False,
    json: Json = False,
    connection: RouterOptions = DEFAULT_CONNECTION,
) -> int:
    """Submit an application, and print its id.

    Args:
        command: The application master's command line, after `--`.
        name: The application's name.
        queue: The queue to run in.
        memory: The master's memory in MiB.
        vcores: The master's cores.
        env: NAME=VALUE for the master's environment.
        tag: A tag for the application.
        application_type: The application's type.
        node_label: Run only on nodes with this label.
        wait: Wait for the end, and fail unless the application succeeds.
    """
    if not command:
        raise UserError("give the application master's command line after --")
    with connection.client() as client:
        context = launch(
            command,
            name=name,
            queue=queue,
            memory_mb=memory,
            vcores=vcores,
            environment=pairs(env, "--env"),
            tags=tag,
            application_type=application_type,
            node_label=node_label,
        )
        application_id = client.submit(context)
        if not json:
            print(application_id, flush=True)
        report = client.wait(application_id) if wait else client.report(application_id)
    described = _describe(report)
    if json:
        output.as_json(described)
    if report.final_application_status in (pb.APP_FAILED, pb.APP_KILLED):
        raise UserError(f"{application_id} {described['final_status']}: {report.diagnostics.strip()}")
    return 0


@app.command(name="list")
def list_applications(
    *,
    state: tuple[str, ...] = (),
    everything: Annotated[bool, Parameter(name="--all")] = False,
    owner: tuple[str, ...] = (),
    queue: tuple[str, ...] = (),
    tag: tuple[str, ...] = (),
    limit: Positive | None = None,
    json: Json = False,
    connection: RouterOptions = DEFAULT_CONNECTION,
) -> None:
    """List the applications of all sub-clusters: by default those that have not ended.

    Args:
        state: Only in this state, such as RUNNING.
        everything: Ended ones too.
        owner: Only this user's.
        queue: Only in this queue.
        tag: Only with this tag.
        limit: At most this many, in no particular order.
    """

    known = dict(pb.YarnApplicationStateProto.items())
    for wrong in (each for each in state if each.upper() not in known):
        raise UserError(f"{wrong!r} is not a state: choose from {', '.join(known)}")
    filters = pb.GetApplicationsRequestProto(
        application_states=[known[each.upper()] for each in state] or (() if everything else states.UNFINISHED),
        users=owner,
        queues=queue,
        applicationTags=[each.lower() for each in tag],  # as Hadoop's clients do
        limit=limit,
    )
    with connection.client() as client:
        described = sorted(map(_describe, client.applications(filters)), key=lambda each: each["start_ms"])
        if client.missing:
            output.warn(f"not answering, or closed to you, so the list may be out of date: {', '.join(client.missing)}")
    if json:
        output.as_json(described)
    else:
        columns = ("id", "state", "final_status", "user", "queue", "type", "name")
        output.table([each.upper() for each in columns], ([each[key] for key in columns] for each in described))


@app.command
def status(application_id: str, /, *, json: Json = False, connection: RouterOptions = DEFAULT_CONNECTION) -> None:
    """Show one application."""
    with connection.client() as client:
        described = _describe(client.report(application_id))
    if json:
        output.as_json(described)
    else:
        described |= {"tags": ", ".join(described["tags"]), "progress": f"{described['progress']:.0%}"}
        output.fields(
            {
                key.removesuffix("_ms").replace("_", " "): output.moment(value) if key.endswith("_ms") else value
                for key, value in described.items()
            }
        )


@app.command
def kill(application_id: str, /, *, reason: str | None = None, connection: RouterOptions = DEFAULT_CONNECTION) -> None:
    """Kill an application, and wait until it has ended.

    Args:
        reason: Shown in the application's diagnostics.
    """
    with connection.client() as client:
        client.kill(application_id, reason)
        print(application_id, _describe(client.report(application_id))["state"])


@app.command
def why(application_id: str, /, *, json: Json = False, connection: AdminOptions = DEFAULT_ADMIN) -> None:
    """Show why an application went to its sub-cluster."""

    show_placement(connection.call("getHome", api.HomeQuery(id=application_id), api.Home).placement, json)


def _describe(report: pb.ApplicationReportProto) -> dict[str, Any]:

    return {
        "id": ids.application_text(report.applicationId),
        "name": report.name,
        "type": report.applicationType,
        "user": report.user,
        "queue": report.queue,
        "tags": list(report.applicationTags),
        "state": pb.YarnApplicationStateProto.Name(report.yarn_application_state),
        "final_status": pb.FinalApplicationStatusProto.Name(report.final_application_status).removeprefix("APP_"),
        "progress": report.progress,
        "start_ms": report.startTime,
        "finish_ms": report.finishTime,
        "tracking_url": report.trackingUrl,
        "diagnostics": report.diagnostics,
    }
