"""yarn-router doctor"""

import time
from typing import TYPE_CHECKING

from router.cli import output
from router.cli.options import DEFAULT_ADMIN, AdminOptions, Json, Seconds
from yarnproto.pb import admin_pb2 as api

if TYPE_CHECKING:
    from router.client import YarnClient


def doctor(
    *,
    canary: str = "",
    queue: str = "default",
    timeout: Seconds = 120,
    json: Json = False,
    connection: AdminOptions = DEFAULT_ADMIN,
) -> int:
    """Check the store and the sub-clusters, and say how to fix what is wrong. It fails if it finds an error.

    Args:
        canary: Also run a real container in this sub-cluster, even if it is cordoned.
        queue: The canary's queue.
        timeout: How many seconds the canary may take.
    """

    with connection.client() as client:
        findings = list(client.call("diagnose", api.Nothing(), api.Diagnosis).findings)
        if canary:
            findings.append(_canary(client, api.CanaryRequest(sub_cluster=canary, queue=queue), timeout))
    if json:
        output.as_json(list(findings))
    else:
        for each in findings:
            output.text(f"{each.level:<8}{each.subject}: {each.text}" + f"\n{'':<8}Fix: {each.fix}" * bool(each.fix))
    return int(any(each.level == "error" for each in findings))


def _canary(client: "YarnClient", request: api.CanaryRequest, timeout: float) -> api.Diagnosis.Finding:

    query, give_up = client.call("startCanary", request, api.HomeQuery), time.monotonic() + timeout
    while (
        not (finding := client.call("checkCanary", query, api.Diagnosis.Finding)).level and time.monotonic() < give_up
    ):
        time.sleep(0.2)
    finding.level = finding.level or "error"
    return finding
