"""Between an RM's reports and the summaries that stand in for them."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import cast

from statestore.records import Summary
from yarnproto import ids, pb, states
from yarnproto.queue_paths import full_path

# A summary is made before any RM has checked the request, so its size is bounded here.
_MAX_TEXT = 1000
_MAX_TAGS = 100
_NO_LIMIT = 2**63 - 1


def text(value: str | bytes) -> str:
    """protobuf hands over bytes in place of a string that is not UTF-8."""
    return value[:_MAX_TEXT] if isinstance(value, str) else value[:_MAX_TEXT].decode(errors="replace")


def _tags(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(map(text, tags))[:_MAX_TAGS])


def of_submission(context: pb.ApplicationSubmissionContextProto, user: str, now_ms: int) -> Summary:
    return Summary(
        user=user,
        queue=text(context.queue) or "default",
        name=text(context.application_name),
        application_type=text(context.applicationType),
        tags=_tags(context.applicationTags),
        start_ms=now_ms,
        unmanaged=context.unmanaged_am,
    )


def of_report(report: pb.ApplicationReportProto) -> Summary:
    return Summary(
        user=text(report.user),
        queue=text(report.queue),
        name=text(report.name),
        application_type=text(report.applicationType),
        tags=_tags(report.applicationTags),
        start_ms=report.startTime,
        finish_ms=report.finishTime,
        state=report.yarn_application_state,
        final_status=report.final_application_status,
        unmanaged=report.unmanaged_application,
    )


def as_report(application_id: str, summary: Summary, diagnostics: str) -> pb.ApplicationReportProto:
    """What the summary lacks is filled as an RM fills it for a caller without view rights."""
    proto_id = ids.parse_application(application_id)
    unknown = pb.ResourceProto(memory=-1, virtual_cores=-1)
    return pb.ApplicationReportProto(
        applicationId=proto_id,
        currentApplicationAttemptId=pb.ApplicationAttemptIdProto(application_id=proto_id, attemptId=-1),
        user=summary.user,
        queue=summary.queue,
        name=summary.name,
        applicationType=summary.application_type,
        applicationTags=summary.tags,
        startTime=summary.start_ms,
        submitTime=summary.start_ms,
        finishTime=summary.finish_ms,
        yarn_application_state=cast("pb.YarnApplicationStateProto.ValueType", summary.state),
        final_application_status=cast("pb.FinalApplicationStatusProto.ValueType", summary.final_status),
        unmanaged_application=summary.unmanaged,
        progress=1.0 if summary.state in states.FINAL else 0.0,
        diagnostics=summary.declared or diagnostics,
        host="N/A",
        rpc_port=-1,
        trackingUrl="N/A",
        originalTrackingUrl="N/A",
        priority=pb.PriorityProto(priority=0),
        app_resource_Usage=pb.ApplicationResourceUsageReportProto(
            num_used_containers=-1,
            num_reserved_containers=-1,
            used_resources=unknown,
            reserved_resources=unknown,
            needed_resources=unknown,
        ),
    )


def _is_in_queue(own: str, has_ended: bool, queue: str) -> bool:
    """A queue goes by its path or its short name. A parent holds only the applications that have not ended."""
    if has_ended:
        return queue in (own, own.rpartition(".")[2])
    path = full_path(own)
    return queue in path.split(".") or f"{path}.".startswith(f"{full_path(queue)}.")


def start_range(request: pb.GetApplicationsRequestProto) -> list[int]:
    """An RM takes the two ends of a range in either order, and includes both."""
    return sorted((request.start_begin, request.start_end if request.HasField("start_end") else _NO_LIMIT))


def list_filter(request: pb.GetApplicationsRequestProto, user: str) -> Callable[[Summary], bool]:
    """The filters of getApplications, as an RM applies them for `user`. The limit is not among them."""
    types = {text(each).lower() for each in request.application_types}
    wanted_states, users, tags = (
        set(request.application_states),
        set(request.users),
        _tags(request.applicationTags),
    )
    queues = set(map(text, request.queues))
    start = start_range(request)
    finish = sorted((request.finish_begin, request.finish_end if request.HasField("finish_end") else _NO_LIMIT))

    is_own, name = request.scope == pb.OWN, text(request.name) if request.HasField("name") else None

    @cache
    def is_in_queues(own: str, has_ended: bool) -> bool:
        return any(_is_in_queue(own, has_ended, queue) for queue in queues)

    def passes(summary: Summary) -> bool:
        return (
            (not wanted_states or summary.state in wanted_states)
            and (not is_own or summary.user == user)
            and (not types or summary.application_type.lower() in types)
            and (not users or summary.user in users)
            and (not queues or is_in_queues(summary.queue, summary.state in states.FINAL))
            and (not tags or any(tag in summary.tags for tag in tags))
            and (name is None or summary.name == name)
            and start[0] <= summary.start_ms <= start[1]
            and finish[0] <= summary.finish_ms <= finish[1]
        )

    return passes
