"""yarn-router doctor"""

import time
from pathlib import Path

from router.cli import output
from router.cli.options import DEFAULT_ADMIN, AdminOptions, Json, Seconds
from router.user_files import UserError
from yarnproto.pb import admin_pb2 as api
lazy from router.cli.client_check import check_client
lazy from router.client import YarnClient


def doctor(
    *,
    client_conf: Path | None = None,
    canary: str = "",
    canary_user: str = "",
    queue: str = "default",
    timeout: Seconds = 120,
    json: Json = False,
    connection: AdminOptions = DEFAULT_ADMIN,
) -> int:
    """Check the store and the sub-clusters, and say how to fix what is wrong. It fails if it finds an error.

    Args:
        client_conf: Check this configuration directory of a client instead, and the ports that it names. Any user may.
        canary: Also run a real container in this sub-cluster, even if it is cordoned.
        canary_user: Who runs the canary, if the nodes run no container for the router's own user.
        queue: The canary's queue.
        timeout: How many seconds the canary may take.
    """
    if client_conf is not None:
        if canary:
            raise UserError("--client-conf and --canary are separate checks: give one at a time")
        findings = [_as_message(each._asdict()) for each in check_client(client_conf, connection.ca)]
    else:
        with connection.client() as client:
            findings = list(client.call("diagnose", api.Nothing(), api.Diagnosis).findings)
            if canary:
                request = api.CanaryRequest(sub_cluster=canary, queue=queue, user=canary_user)
                findings.append(_canary(client, request, timeout))
    if json:
        output.as_json(list(findings))
    else:
        for each in findings:
            output.text(f"{each.level:<8}{each.subject}: {each.text}" + f"\n{'':<8}Fix: {each.fix}" * bool(each.fix))
    return int(any(each.level == "error" for each in findings))


def _as_message(fields: dict[str, str]) -> api.Diagnosis.Finding:
    """A file's name may be bytes that are not UTF-8."""
    return api.Diagnosis.Finding(**{name: output.plain(text) for name, text in fields.items()})


def _canary(client: YarnClient, request: api.CanaryRequest, timeout: float) -> api.Diagnosis.Finding:
    query, give_up = client.call("startCanary", request, api.HomeQuery), time.monotonic() + timeout
    while (
        not (finding := client.call("checkCanary", query, api.Diagnosis.Finding)).level and time.monotonic() < give_up
    ):
        time.sleep(0.2)
    finding.level = finding.level or "error"
    return finding
