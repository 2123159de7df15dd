"""Hadoop's sub-clusters become members."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from router.core.federation import Federation
from router.core.homes.summaries import text
from router.core.members.member import Member
from router.hadoop_store.import_report import ImportReport
from router.hadoop_store.source import HadoopMember, SourceError
from router.membership import identity, registry
from statestore.backend import Document
from statestore.records import Change, Intent, SubClusterInfo, SubClusterState
from statestore.store import MEMBERS


async def import_members(
    federation: Federation, rows: Sequence[HadoopMember], author: str, report: ImportReport
) -> dict[str, str]:
    """Gives, for each of Hadoop's ids that jobs could go to, the member that it is here."""
    await federation.refresh()
    await asyncio.gather(*(_find_rm(federation, member) for member in federation.members))
    had_members, renamed = bool(federation.members), {}
    # An RM that was given a new id has left its old row behind, so the running ones come first.
    for row in sorted(rows, key=lambda row: (row.state != SubClusterState.RUNNING, row.id)):
        try:
            info = _member_of(row, author, federation.store.now_ms())
        except ValueError as error:
            if row.state == SubClusterState.RUNNING:
                renamed[row.id] = await _stand_in(federation, row, error)
            report.members.leave_out(row.id, str(error))
            continue
        if known := federation.by_id.get(info.id):
            _keep(known, info, report)
        elif twin := await _twin_of(federation, info.client_addresses, ask=had_members):
            report.members.leave_out(row.id, f"its RM is already in the federation, as {twin.id}")
            if info.intent == Intent.ACTIVE:
                renamed[row.id] = twin.id
        else:
            await _add(federation, info, report)
            if info.intent != Intent.ACTIVE:
                report.notes.append(f"{row.id} is {row.state} in Hadoop's store, so it comes in cordoned.")
    await asyncio.gather(*(_find_rm(federation, member) for member in federation.members if not member.silence))
    _advise(federation, report)
    return {member.id: member.id for member in federation.members} | renamed


def _member_of(row: HadoopMember, author: str, now_ms: int) -> SubClusterInfo:
    """Only with its client address. Hadoop's other three would hide a standby's, which a router learns."""
    intent = Intent.ACTIVE if row.state == SubClusterState.RUNNING else Intent.CORDONED
    change = Change(now_ms, author, f"imported, {intent}", f"{text(row.state)} in Hadoop's store")
    return registry.checked(SubClusterInfo(row.id, (row.client_address,), intent=intent, changes=(change,)))


def _keep(known: Member, info: SubClusterInfo, report: ImportReport) -> None:
    report.members.present += 1
    if known.is_removed:
        report.notes.append(f"{known.id} was removed here, and stays removed.")
    elif (address := info.client_addresses[0]) not in known.info.client_addresses:
        ours = ",".join(known.info.client_addresses)
        report.notes.append(f"{known.id} keeps its addresses {ours}. Hadoop's store has {address}.")


async def _stand_in(federation: Federation, row: HadoopMember, error: ValueError) -> str:
    """Routers that lack a running sub-cluster would say "not found" of its applications, so the import needs it."""
    if row.id in federation.by_id:
        return row.id
    with suppress(ValueError):
        if twin := await _twin_of(federation, registry.checked_client_addresses([row.client_address]), ask=True):
            return twin.id
    raise SourceError(
        f"its running sub-cluster {row.id!r} at {row.client_address!r} cannot be imported ({error}). "
        "Add its RM with `yarn-router subcluster add`, and import again."
    )


async def _twin_of(federation: Federation, addresses: Sequence[str], ask: bool) -> Member | None:
    """Hadoop stores numeric addresses, so an RM that was added here by name can only be told by asking."""
    twins = [member for member in federation.members if addresses[0] in member.info.client_addresses]
    if ask and not twins:
        with suppress(ValueError):
            twins = await identity.members_at(federation, addresses)
    return next(iter(twins), None)


async def _add(federation: Federation, info: SubClusterInfo, report: ImportReport) -> None:
    if report.dry_run:  # Only this process gets to know it.
        federation.apply([Document(MEMBERS.name, info.id, 1, msgspec.json.encode(info))])
    else:
        await registry.register_if_new(federation.store, info)
        await federation.refresh()
    report.members.added += 1


async def _find_rm(federation: Federation, member: Member) -> None:
    """Once, so that a dead member is not waited for with every id."""
    try:
        active = await identity.answering(federation, member.info.client_addresses)
    except ValueError as error:
        member.mark_silent(str(error))
    else:
        member.mark_answering(next(each for each in member.endpoints if each.address in active))


def _advise(federation: Federation, report: ImportReport) -> None:
    for member in federation.members:
        if member.silence is not None:
            report.notes.append(
                f"{member.id} cannot be asked: {member.silence}. Until it answers or is removed, a router says "
                '"try later" of every id that no other sub-cluster has.'
            )
    if report.members.added:
        report.notes.append(
            "Hadoop stores only the active RM of an HA set. Add each standby with `yarn-router subcluster update`."
        )
