"""The few things that the router writes or reads itself, between the RM's REST shapes and its RPC messages."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from router.frontends.rest.formats import Tree, listed
from yarnproto import ids, pb, token_formats
from yarnproto.pb.web_pb2 import WebRequest

_NO_LIMIT = 2**63 - 1
_STATE = re.compile(rb'(?:"state" ?: ?"|<state>)([A-Z_]+)')
_STATES = {name.encode(): number for name, number in pb.YarnApplicationStateProto.items()}
_RANGES = {
    "startedTimeBegin": "start_begin",
    "startedTimeEnd": "start_end",
    "finishedTimeBegin": "finish_begin",
    "finishedTimeEnd": "finish_end",
    "limit": "limit",
}


def segment(value: str) -> str:
    """For a path. Nothing in it can lead to another of the RM's pages."""
    if not re.fullmatch(r"[\w\[][\w.:@\[\]-]{0,500}", value):
        raise ValueError(f"{value[:100]!r} is not an id or a name")
    return quote(value, safe=":@")


def parameter(request: WebRequest, name: str) -> str:
    return next((each.value for each in request.query if each.name == name), "")


def _words(request: WebRequest, name: str, *more: str) -> list[str]:
    values = [*more, *(each.value for each in request.query if each.name == name)]
    return [word.strip() for value in values for word in value.split(",") if word.strip()]


def state_in(answer: bytes) -> int:
    found = _STATE.search(answer)
    return _STATES.get(found[1], 0) if found else 0


def list_request(request: WebRequest) -> pb.GetApplicationsRequestProto:
    """All filters of /apps but finalStatus, which RPC lacks. Raises ValueError."""
    filters = pb.GetApplicationsRequestProto(
        application_states=[
            pb.YarnApplicationStateProto.Value(word.upper())
            for word in _words(request, "states", parameter(request, "state"))
        ],
        application_types=_words(request, "applicationTypes"),
        applicationTags=[word.lower() for word in _words(request, "applicationTags")],
        users=filter(None, [parameter(request, "user")]),
        queues=filter(None, [parameter(request, "queue")]),
        name=next((each.value for each in request.query if each.name == "name"), None),
    )
    for name, field in _RANGES.items():
        if value := parameter(request, name):
            setattr(filters, field, int(value))
    if filters.HasField("limit") and filters.limit <= 0:
        raise ValueError("limit must be above 0")
    for kind in ("startedTime", "finishedTime"):
        if not 0 <= int(parameter(request, f"{kind}Begin") or 0) <= int(parameter(request, f"{kind}End") or _NO_LIMIT):
            raise ValueError(f"{kind}Begin must be between 0 and {kind}End")
    if final_status := parameter(request, "finalStatus"):
        pb.FinalApplicationStatusProto.Value(f"APP_{final_status}")  # Only to refuse one that does not exist.
    return filters


def application_info(report: pb.ApplicationReportProto) -> Tree:
    usage = report.app_resource_Usage
    return {
        "id": ids.application_text(report.applicationId),
        "user": report.user,
        "name": report.name,
        "queue": report.queue,
        "state": pb.YarnApplicationStateProto.Name(report.yarn_application_state),
        "finalStatus": pb.FinalApplicationStatusProto.Name(report.final_application_status).removeprefix("APP_"),
        "progress": report.progress * 100,
        "trackingUI": "UNASSIGNED",
        "diagnostics": report.diagnostics,
        "clusterId": report.applicationId.cluster_timestamp,
        "applicationType": report.applicationType,
        "applicationTags": ",".join(report.applicationTags),
        "priority": report.priority.priority,
        "startedTime": report.startTime,
        "launchTime": report.launchTime,
        "finishedTime": report.finishTime,
        "elapsedTime": max(report.finishTime - report.startTime, 0),
        "allocatedMB": usage.used_resources.memory,
        "allocatedVCores": usage.used_resources.virtual_cores,
        "runningContainers": usage.num_used_containers,
        "memorySeconds": usage.memory_seconds,
        "vcoreSeconds": usage.vcore_seconds,
        "unmanagedApplication": report.unmanaged_application,
    }


def new_application_info(response: pb.GetNewApplicationResponseProto) -> Tree:
    largest = response.maximumCapability
    entries = [
        {
            "maximumAllocation": _NO_LIMIT,
            "minimumAllocation": 0,
            "name": entry.key,
            "resourceType": "COUNTABLE",
            "units": entry.units,
            "value": entry.value,
        }
        for entry in largest.resource_value_map
    ]
    return {
        "application-id": ids.application_text(response.application_id),
        "maximum-resource-capability": {
            "memory": largest.memory,
            "vCores": largest.virtual_cores,
            "resourceInformations": {"resourceInformation": entries},
        },
    }


def part(tree: Any, *path: str) -> Tree:
    for name in path:
        tree = tree.get(name) or {}
        if isinstance(tree, str) and not tree.strip():
            tree = {}
        if not isinstance(tree, dict):
            raise ValueError(f"{name} must be one object")
    return dict(tree)


def text(tree: Tree, name: str) -> str:
    value = tree.get(name)
    if isinstance(value, dict | list):
        raise ValueError(f"{name} must be one value")
    return "" if value is None else str(value)


def _resource(tree: Tree) -> pb.ResourceProto:
    resource = pb.ResourceProto(memory=int(text(tree, "memory") or 0), virtual_cores=int(text(tree, "vCores") or 0))
    for entry in objects(part(tree, "resourceInformations"), "resourceInformation"):
        amount = int(text(entry, "value") or 0)
        resource.resource_value_map.add(key=text(entry, "name"), units=text(entry, "units"), value=amount)
    return resource


def objects(tree: Tree, name: str) -> list[Tree]:
    return [part({name: each}, name) for each in listed(tree.get(name))]


def _tokens(submission: Tree) -> pb.ContainerLaunchContextProto | None:
    """It is for the RM to judge credentials that cannot be read."""
    by_alias = {}
    with suppress(ValueError):
        for entry in objects(part(submission, "am-container-spec", "credentials", "tokens"), "entry"):
            with suppress(ValueError):
                by_alias[text(entry, "key")] = token_formats.from_text(text(entry, "value"))
        if by_alias:
            return pb.ContainerLaunchContextProto(tokens=token_formats.to_credentials(by_alias))
    return None


def submission_context(tree: Tree) -> pb.ApplicationSubmissionContextProto:
    """What placement and the renewal of tokens read of a submit. Raises ValueError."""
    reservation, label = text(tree, "reservation-id"), text(tree, "app-node-label-expression")
    return pb.ApplicationSubmissionContextProto(
        application_id=ids.parse_application(text(tree, "application-id")),
        application_name=text(tree, "application-name"),
        queue=text(tree, "queue"),
        applicationType=text(tree, "application-type"),
        applicationTags=map(str, listed(part(tree, "application-tags").get("tag"))),
        unmanaged_am=text(tree, "unmanaged-AM").strip().lower() == "true",
        resource=_resource(part(tree, "resource")),
        node_label_expression=text(tree, "am-container-node-label-expression") or label,
        reservation_id=ids.parse_reservation(reservation) if reservation else None,
        am_container_spec=_tokens(tree),
    )


def reservation_request(tree: Tree) -> pb.ReservationSubmissionRequestProto:
    """What placement reads of a reservation. Raises ValueError."""
    request = pb.ReservationSubmissionRequestProto(
        reservation_id=ids.parse_reservation(text(tree, "reservation-id")), queue=text(tree, "queue")
    )
    given, definition = part(tree, "reservation-definition"), request.reservation_definition
    definition.arrival, definition.deadline = (int(text(given, name) or 0) for name in ("arrival", "deadline"))
    definition.reservation_name = text(given, "reservation-name")
    for each in objects(part(given, "reservation-requests"), "reservation-request"):
        definition.reservation_requests.reservation_resources.add(capability=_resource(part(each, "capability")))
    return request
