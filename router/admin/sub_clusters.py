"""Adding, changing and showing members, for operators and for members that speak for themselves."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from router.admin.forms import as_message
from router.admin.impact import impact_of, refuse_stranding
from router.admin.refusals import refused
from router.core.calls import Call
from router.core.context import Core
from router.core.federation import Federation
from router.core.homes.summaries import text
from router.core.members.member import Member
from router.membership import identity, registry
from statestore.records import Change, Intent, SubClusterInfo, SubClusterState
from statestore.store import MEMBERS
from yarnproto.pb import admin_pb2 as api
from yarnproto.spelling import suggestion

_FIRST_LOOK_SECONDS = 5.0
_ADDRESS_FIELDS = ("client_addresses", "scheduler_addresses", "admin_addresses", "web_addresses")


def health_of(member: Member) -> api.SubCluster.Health:
    status, detail = "healthy", ""
    if member.is_removed:
        return api.SubCluster.Health(status="removed")
    if member.silence is not None or member.seems_dark:
        status, detail = "not answering", member.silence or "blacked out by a drill"
    elif member.lag is not None:
        status = member.lag.value
    elif member.refusal is not None:
        status, detail = "refusing probes", member.refusal
    elif not member.active_nodes:
        status = "no nodes"
    elif member.recovery.ramp < 1:
        status, detail = "warming up", f"at {member.recovery.ramp:.0%} of its share"
    detail = detail or (f"in a drill: {member.drill.kind}" if member.drill else "")
    if not member.is_load_known:
        return api.SubCluster.Health(status=status, detail=detail, active_address=member.active.address)
    return api.SubCluster.Health(
        status=status,
        detail=detail,
        active_address=member.active.address,
        nodes=member.active_nodes,
        memory_mb=member.total_memory,
        used_memory_mb=member.load.allocatedMemoryMB,
        pending_memory_mb=member.load.pendingMemoryMB,
        running=member.load.numAppsRunning,
        pending=member.load.numAppsPending,
    )


def describe(member: Member) -> api.SubCluster:
    """With the addresses that were learned, where none were given."""
    learned = {name: getattr(member, name) for name in _ADDRESS_FIELDS[1:]}
    return as_message(replace(member.info, **learned), api.SubCluster(health=health_of(member)))


async def named(federation: Federation, call: Call, member_id: str, *, even_removed: bool = False) -> Member:
    await federation.refresh()
    member = federation.by_id.get(member_id)
    if member is None:
        raise refused(f"There is no sub-cluster {member_id!r}{suggestion(member_id, federation.by_id)}.")
    call.goes_to(member.id)
    if member.is_removed and not even_removed:
        raise refused(f"Sub-cluster {member_id} was removed. Add it again to use it.")
    return member


async def revise(
    federation: Federation, call: Call, member: Member, what: str, change: Callable[[SubClusterInfo], SubClusterInfo]
) -> None:
    """Changes a member's record atomically, and notes who did it, when and why."""
    note = _note(federation, call, what)

    def revised(stored: SubClusterInfo | None) -> SubClusterInfo:
        old = stored or member.info
        new = change(old)
        return old if new == old else registry.with_change(new, note)

    await federation.store.update(MEMBERS, member.id, revised)
    await federation.refresh()


def _note(federation: Federation, call: Call, what: str) -> Change:
    call.audit_as(what)
    return Change(federation.store.now_ms(), text(call.caller.user), what, text(getattr(call.message, "reason", "")))


def _given(described: api.SubCluster) -> SubClusterInfo:
    addresses = (tuple(getattr(described, name)) for name in _ADDRESS_FIELDS)
    client, scheduler, admin, web = addresses
    return SubClusterInfo(described.id, client, scheduler, admin, web, dict(described.labels))


def _merged(old: SubClusterInfo, given: SubClusterInfo) -> SubClusterInfo:
    addresses = {name: getattr(given, name) for name in _ADDRESS_FIELDS if getattr(given, name)}
    return registry.checked(replace(old, labels=old.labels | given.labels, **addresses))


def _vacated(info: SubClusterInfo, incarnation: str) -> SubClusterInfo:
    """For an id that passes to what may be another cluster."""
    return replace(info, scheduler_addresses=(), admin_addresses=(), web_addresses=(), incarnation=incarnation)


async def _refuse_twin(federation: Federation, info: SubClusterInfo) -> list[Member]:
    """Gives the member itself if these addresses lead to the RM that it has now."""
    registry.refuse_shared_address(info, (member.info for member in federation.members))
    same = await identity.members_at(federation, info.client_addresses)
    for twin in same:
        if twin.id != info.id:
            raise refused(f"That RM is already in the federation, as {twin.id}.")
    return same


async def _is_same_cluster(federation: Federation, member: Member, new: SubClusterInfo) -> bool:
    """Whether that is proven."""
    if await _refuse_twin(federation, new):
        return True
    if member.silence is None:
        return False
    homes = await federation.store.list_homes(member.id, closed=False, limit=1000)  # Some may be reservations.
    homes += await federation.store.list_homes(member.id, closed=True, limit=identity.APPLICATIONS_TO_TRY)
    return await identity.has_any(federation, new.client_addresses, homes)


async def _is_vacant(federation: Federation, member: Member) -> bool:
    """Otherwise another RM would say "not found" of what runs on the old one."""
    return member.silence is not None and not await federation.store.list_homes(member.id, closed=False, limit=1)


async def add_sub_cluster(core: Core, call: Call[api.Joining]) -> api.SubCluster:
    federation, intent = core.federation, Intent.ACTIVE if call.message.activate else Intent.CORDONED
    info = registry.checked(
        replace(_given(call.message.sub_cluster), intent=intent, incarnation=federation.new_nonce())
    )
    call.goes_to(info.id)
    taken = refused(f"Sub-cluster {info.id} is already in the federation. Use `subcluster update` to change it.")
    await federation.refresh()
    if former := federation.by_id.get(info.id):
        if not former.is_removed:
            raise taken
        await core.homes.declare_all_failed(former)
    await _refuse_twin(federation, info)
    note = _note(federation, call, f"added, {intent}")

    def join(stored: SubClusterInfo | None) -> SubClusterInfo:
        if stored is not None and stored.intent != Intent.REMOVED:
            raise taken
        return registry.with_change(replace(info, changes=stored.changes if stored else ()), note)

    started = federation.now()
    call.may_have_run()
    await federation.store.update(MEMBERS, info.id, join)
    member = await named(federation, call, info.id)
    # The next command should find its queues, addresses and health known.
    give_up = min(started + _FIRST_LOOK_SECONDS, call.deadline - 0.1)
    while (member.facts_time < started or not member.facts.addresses_for) and federation.now() < give_up:
        await asyncio.sleep(0.02)
    return describe(member)


async def update_sub_cluster(core: Core, call: Call[api.MemberChange]) -> api.MemberChanged:
    federation, request = core.federation, call.message
    member, given = await named(federation, call, request.sub_cluster.id), _given(request.sub_cluster)
    for name in request.remove_labels:
        if name not in member.info.labels:
            raise refused(f"Sub-cluster {member.id} has no label {name!r}{suggestion(name, member.info.labels)}.")

    incarnation = ""

    def change(old: SubClusterInfo) -> SubClusterInfo:
        if incarnation:
            old = _vacated(old, incarnation)
        kept = {name: value for name, value in old.labels.items() if name not in request.remove_labels}
        return _merged(replace(old, labels=kept), given)

    new = change(member.info)
    if new.client_addresses != member.info.client_addresses and not await _is_same_cluster(federation, member, new):
        if not request.force and not await _is_vacant(federation, member):
            raise refused(
                f"That is not known to be the RM of {member.id}, but may be another RM. Use --force to switch."
            )
        incarnation = federation.new_nonce()
        new = change(member.info)
    impact = await impact_of(federation, member, new)
    if not request.dry_run:
        if not request.force:
            refuse_stranding(impact)
        fields = [name for name in (*_ADDRESS_FIELDS, "labels") if getattr(new, name) != getattr(member.info, name)]
        await revise(federation, call, member, f"changed {', '.join(fields).replace('_', ' ')}", change)
    return api.MemberChanged(sub_cluster=describe(federation.by_id[member.id]), stranded=impact)


async def get_sub_cluster(core: Core, call: Call[api.MemberQuery]) -> api.SubCluster:
    return describe(await named(core.federation, call, call.message.id, even_removed=True))


async def list_sub_clusters(core: Core, call: Call[api.MembersQuery]) -> api.SubClusters:
    """From memory, so that it works while the store is down."""
    members = (member for _, member in sorted(core.federation.by_id.items()))
    shown = (member for member in members if call.message.with_removed or not member.is_removed)
    return api.SubClusters(sub_clusters=map(describe, shown))


def _state(name: str, default: SubClusterState) -> SubClusterState:
    if name and name not in list(SubClusterState):
        raise ValueError(f"{name!r} is not one of {', '.join(SubClusterState)}")
    return SubClusterState(name or default)


async def register_sub_cluster(core: Core, call: Call[api.Joining]) -> api.SubCluster:
    federation, described = core.federation, call.message.sub_cluster
    intent = Intent.ACTIVE if call.message.activate else Intent.CORDONED
    given = registry.checked(replace(_given(described), intent=intent, capability=described.capability))
    state = _state(described.state, SubClusterState.RUNNING)
    await federation.refresh()
    if member := federation.by_id.get(given.id):
        # One RM of an HA set may know only its own addresses.
        united = {name: (*getattr(member.info, name), *getattr(given, name)) for name in _ADDRESS_FIELDS}
        is_new = not set(given.client_addresses) <= set(member.info.client_addresses)
        if is_new and not await _is_same_cluster(federation, member, given):
            if not await _is_vacant(federation, member):
                raise refused(
                    f"That is not known to be the RM of {member.id}. An operator can use `subcluster update`."
                )
            given = replace(given, incarnation=federation.new_nonce())
        else:
            given = replace(given, **united)
    else:
        with suppress(identity.NoActiveRm):  # An RM may register while it is starting.
            await _refuse_twin(federation, given)
    note = _note(federation, call, "registered itself")

    def register(stored: SubClusterInfo | None) -> SubClusterInfo:
        info = stored or given
        info = _merged(_vacated(info, given.incarnation) if given.incarnation else info, given)
        return replace(
            info if info == stored else registry.with_change(info, note),
            state=state,
            last_start_ms=described.last_start_ms,
            last_heartbeat_ms=note.time_ms,
            capability=given.capability,
        )

    await federation.store.update(MEMBERS, given.id, register)
    return describe(await named(federation, call, given.id, even_removed=True))


async def _hear(core: Core, call: Call[api.Heartbeat], default: SubClusterState) -> api.SubCluster:
    federation, beat = core.federation, call.message
    member = federation.by_id.get(beat.id) or await named(federation, call, beat.id, even_removed=True)
    call.goes_to(member.id)
    state = _state(beat.state, default)

    def heard(stored: SubClusterInfo | None) -> SubClusterInfo:
        info, now_ms = stored or member.info, federation.store.now_ms()
        capability = beat.capability or info.capability
        return registry.checked(replace(info, state=state, last_heartbeat_ms=now_ms, capability=capability))

    info = await federation.store.update(MEMBERS, member.id, heard)
    # A refresh reads every member's record, so one for each heartbeat would cost by the square of their number.
    if replace(info, last_heartbeat_ms=member.info.last_heartbeat_ms, capability=member.info.capability) != member.info:
        await federation.refresh()
    described = describe(member)
    described.last_heartbeat_ms, described.capability = info.last_heartbeat_ms, info.capability
    return described


async def heartbeat(core: Core, call: Call[api.Heartbeat]) -> api.SubCluster:
    return await _hear(core, call, SubClusterState.RUNNING)


async def deregister_sub_cluster(core: Core, call: Call[api.Heartbeat]) -> api.SubCluster:
    return await _hear(core, call, SubClusterState.UNREGISTERED)
