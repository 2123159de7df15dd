"""Where an application's pages are, outside the router."""

from contextlib import suppress
from typing import cast

from router.core.calls import Caller
from router.core.dispatch import Dispatcher
from router.core.homes.summaries import text
from router.core.members.member import Member
from router.core.methods import METHODS
from router.frontends.console.json_api import read
from yarnproto import pb
from yarnproto.errors import HadoopError


def web_url(given: str | bytes) -> str:
    """Empty unless it is safe to follow. A master chooses its own tracking URL."""
    url = text(given)
    return url if url.startswith(("http://", "https://")) and url.isprintable() else ""


def rm_page(member: Member | None, path: str) -> str:
    if member is None or not member.web_addresses:
        return ""
    # Addresses are listed in the same order of RMs. If they are not, a standby redirects to the active one.
    position = member.endpoints.index(member.active) if len(member.web_addresses) == len(member.endpoints) else 0
    return web_url(member.web_addresses[position].rstrip("/") + path)


def home_page(member: Member | None, application_id: str) -> str:
    return rm_page(member, f"/cluster/app/{application_id}")


async def master_logs(dispatcher: Dispatcher, caller: Caller, report: pb.ApplicationReportProto) -> str:
    container = await master_container(dispatcher, caller, report)
    return web_url(container.log_url) if container else ""


async def master_container(
    dispatcher: Dispatcher, caller: Caller, report: pb.ApplicationReportProto
) -> pb.ContainerReportProto | None:
    """None unless the master's container is alive: an RM's RPC port forgets the others."""
    if report.currentApplicationAttemptId.attemptId > 0 and not report.unmanaged_application:
        with suppress(HadoopError):
            query = pb.GetApplicationAttemptReportRequestProto(
                application_attempt_id=report.currentApplicationAttemptId
            )
            attempt = (
                await read(dispatcher, METHODS["getApplicationAttemptReport"], caller, query)
            ).application_attempt_report
            if attempt.HasField("am_container_id"):
                wanted = pb.GetContainerReportRequestProto(container_id=attempt.am_container_id)
                answer = await read(dispatcher, METHODS["getContainerReport"], caller, wanted)
                return cast(pb.ContainerReportProto, answer.container_report)
    return None
