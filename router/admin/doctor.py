"""Checks on the store and the members, each with the way to fix what it finds."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import suppress
from itertools import filterfalse, islice
from typing import TYPE_CHECKING, NamedTuple

from policies import parsing
from router.admin import doctor_credentials, doctor_placement
from router.core.calls import ANONYMOUS, Call, Caller, Unavailable
from router.core.context import Core
from router.core.federation import Federation
from router.core.members.endpoints import ask_once
from router.core.members.fanout import ask_one
from router.core.members.member import Member
from router.drills import failover
from router.membership import identity
from router.membership.address_learning import how_to_give
from router.security.tls_files import TlsFiles
from router.upstream.http_client import HttpClient
from statestore.backend import StoreError, StoreUnavailable, WritesRefused
from statestore.records import Intent
from yarnproto import errors, pb
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2 as api

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos

Finding = api.Diagnosis.Finding

_CALL_SECONDS = 3.0
# An RM's clock is read from an HTTP header, which has whole seconds.
_MOST_SKEW_SECONDS = 5.0
_NAMES_SHOWN = 10


class Setup(NamedTuple):
    """What the checks need to know of this router's settings."""

    rpc: Address
    scheduler: Address | None  # None if the relay is off
    proxy_users: Collection[str]
    tls: TlsFiles


def _ok(subject: str, text: str) -> Finding:
    return Finding(level="ok", subject=subject, text=text)


def _warning(subject: str, text: str, fix: str) -> Finding:
    return Finding(level="warning", subject=subject, text=text, fix=fix)


def _error(subject: str, text: str, fix: str) -> Finding:
    return Finding(level="error", subject=subject, text=text, fix=fix)


async def diagnose(web: HttpClient, kerberos: Kerberos | None, setup: Setup, core: Core, call: Call) -> api.Diagnosis:
    federation = core.federation

    async def collect(findings: AsyncIterator[Finding]) -> list[Finding]:
        return [finding async for finding in findings]

    checks = [_store(federation), *(_member(federation, web, member) for member in federation.members)]
    checks += [doctor_placement.of_member(federation, member) for member in federation.members]
    if kerberos is not None:
        # Any user but the router's own shows whether it may act for others.
        user = call.caller.user if call.caller.user not in (ANONYMOUS, federation.router_caller.user) else "nobody"
        checks += [
            doctor_credentials.login(kerberos),
            *(_proxying(federation, web, member, user) for member in federation.members),
        ]
    found = [finding for findings in await asyncio.gather(*map(collect, checks)) for finding in findings]
    found += [*_relay(setup), *_proxy_users(federation, setup), *doctor_credentials.certificate(setup.tls)]
    found += doctor_placement.container_sizes(federation.members)
    return api.Diagnosis(findings=[*found, *await asyncio.to_thread(list, _federation(federation))])


async def _store(federation: Federation) -> AsyncIterator[Finding]:
    store, started = federation.store, federation.now()
    try:
        await store.read([])
        yield _ok("store", f"It answers in {(federation.now() - started) * 1000:.0f} ms.")
        for member in [each for each in federation.by_id.values() if each.is_removed]:
            if await store.list_homes(member.id, closed=False, limit=1):
                fix = f"Add it again, or run `subcluster remove {member.id} --confirm-stopped`."
                yield _error(member.id, "It was removed, but has open records.", fix)
        if store.breaker.refusal is None:
            with suppress(WritesRefused):  # The breaker notes it.
                await store.breaker.call(store.backend.try_writing, 1)
    except (StoreUnavailable, StoreError) as error:
        yield _error("store", f"It does not answer: {error}", "Start it, or check the router's `store` setting.")
    if refusal := store.breaker.refusal:
        fix = "Make room on it, or let the address in `store` lead to a primary that can commit."
        yield _error("store", f"It takes no writes, so no job can be submitted: {refusal}", fix)
    if store.breaker.outage:
        return
    if unchecked := ", ".join(f"`{setting}`" for setting in store.backend.unchecked):
        yield _warning("store", f"It hides settings, so this was not checked: {unchecked}.", "Ask whoever runs it.")
    elif store.backend.may_lose_writes:
        yield _warning("store", "A crash or failover can lose its last writes.", "docs/stores.md has the settings.")
    yield _clock("router", federation.options.wall_clock() - store.now_ms() / 1000)


def _relay(setup: Setup) -> Iterator[Finding]:
    if not setup.rpc.is_loopback and (setup.scheduler is None or setup.scheduler.is_loopback):
        state = "is off" if setup.scheduler is None else f"listens only at {setup.scheduler}"
        text = f"Jobs may come from other machines, but the scheduler relay {state}, so Tez's masters cannot reach it."
        yield _warning("router", text, f"Set `scheduler` to {setup.rpc.host}:PORT, and give clients that port.")


def _proxy_users(federation: Federation, setup: Setup) -> Iterator[Finding]:
    """Oozie, Hive and Livy act for others, and the RMs' rules for them no longer mean what they did."""
    if federation.access.auth == "kerberos":
        text = (
            f"The setting proxy_users lets {', '.join(sorted(setup.proxy_users)) or 'no service'} act for others. "
            "RMs see such calls as the router's own, so they apply "
            f"hadoop.proxyuser.{federation.router_caller.short_name}.* and not their rules for Oozie, Hive or Livy."
        )
        yield _ok("proxy users", text)
    elif federation.access.auth == "simple":
        text = (
            "RMs see the calls of Oozie, Hive or Livy come from the router's machine, "
            "so each one's hadoop.proxyuser.NAME.hosts must include the routers."
        )
        yield _ok("proxy users", text)


async def _proxying(federation: Federation, web: HttpClient, member: Member, user: str) -> AsyncIterator[Finding]:
    if member.silence is not None:
        return
    keys = f"hadoop.proxyuser.{federation.router_caller.short_name}"
    try:
        deadline = federation.now() + member.latency.allowing(_CALL_SECONDS)
        await ask_one(member, "getClusterMetrics", Caller(user), b"", deadline)
        yield _ok(member.id, f"The router may act for {user}.")
    except Unavailable as error:
        fix = doctor_credentials.handshake_fix(str(error)) or "See whether its RM is overloaded, and run this again."
        yield _error(member.id, f"A call for {user} did not get through: {error}", fix)
    except HadoopError as error:
        fix = f"Set {keys}.hosts and .users or .groups in its RMs' core-site.xml."
        yield _error(member.id, f"The router may not act for {user}: {error}", fix)
    outcomes = await asyncio.gather(*(web.sign_in(url, user) for url in member.web_addresses), return_exceptions=True)
    if outcomes and all(isinstance(each, Exception) for each in outcomes):
        why = "; ".join(map(str, outcomes))
        fix = "Turn on the RM's SPNEGO and its delegation-token filter, which reads doAs."
        yield _warning(member.id, f"REST cannot reach it: {why}", doctor_credentials.handshake_fix(why) or fix)


def _clock(subject: str, skew: float) -> Finding:
    if abs(skew) <= _MOST_SKEW_SECONDS:
        return _ok(subject, "Its clock agrees with the store's.")
    return _warning(subject, f"Its clock is {skew:+.0f} s from the store's.", "Run NTP on both machines.")


async def _silence(federation: Federation, member: Member) -> Finding:
    """The reason for which it fell silent may no longer be the obstacle, so each RM is asked again."""
    name, first_reason, caller = member.id, member.silence, federation.router_caller
    rms = [federation.connect(endpoint.address) for endpoint in member.endpoints]
    asking = (ask_once(rm, "getClusterMetrics", caller, b"", _CALL_SECONDS) for rm in rms)
    for outcome in await asyncio.gather(*asking, return_exceptions=True):
        if isinstance(outcome, Unavailable) and (fix := doctor_credentials.handshake_fix(str(outcome))):
            return _error(name, f"The router cannot sign in to its RM: {outcome}", fix)
    fix = (
        f"Start its RM, correct the address with `subcluster update {name} --client`, "
        "or remove it with --confirm-stopped."
    )
    return _error(name, f"No RM answers: {first_reason}", fix)


async def _member(federation: Federation, web: HttpClient, member: Member) -> AsyncIterator[Finding]:
    name, user = member.id, federation.router_caller.short_name
    update = f"`subcluster update {name}"
    if member.silence is not None:
        yield await _silence(federation, member)
        return
    if member.lag is not None:
        fix = "Look for long garbage collections and a full call queue in its RM, and run this again."
        yield _warning(name, f"Its RM is {member.lag.value}, and has not answered the last probe.", fix)
        return
    if member.refusal is not None:
        yield _error(name, f"It refuses the router: {member.refusal}", f"Let {user} call it, or set `router_user`.")
        return
    if member.active_nodes:
        yield _ok(name, f"Its RM answers at {member.active.address}, with {member.active_nodes} nodes.")
    else:
        yield _error(name, "It has no running nodes.", "Start its NodeManagers.")
    if member.info.intent != Intent.ACTIVE or member.obstacle != member.sickness:
        yield _warning(
            name, f"It takes no new jobs: {member.obstacle}.", f"`subcluster uncordon {name}`, when it should."
        )
    with suppress(StoreUnavailable, StoreError):  # The store has a finding of its own.
        for twin in await identity.twins_of(federation, member):
            yield _error(name, f"It is the same RM as {twin.id}.", "Keep one of the two ids.")
    for finding in _addresses(member):
        yield finding
    yield await _view_rights(federation, member)
    for address, role in (await failover.roles(federation, member)).items():
        if isinstance(role, HadoopError) and role.class_name == errors.NO_SUCH_PROTOCOL:
            continue  # It is no HA set.
        if isinstance(role, HadoopError):
            yield _warning(name, f"{address} refuses the router: {role}", f"For drills, add {user} to yarn.admin.acl.")
        elif isinstance(role, Exception):
            yield _warning(name, f"An RM's admin port does not answer: {role}", f"Start that RM, or {update} --admin`.")
    for url in member.web_addresses:
        try:
            yield _clock(f"{name} {url}", await web.clock(url) - federation.store.now_ms() / 1000)
        except Unavailable as error:
            yield _warning(name, f"A web address does not answer: {error}", f"Start that RM, or {update} --web`.")


def _addresses(member: Member) -> Iterator[Finding]:
    name, schedulers, fix = member.id, member.scheduler_addresses, how_to_give(member)
    why = f" The obstacles: {found}." if (found := member.facts.address_obstacles) else ""
    if not schedulers:
        text = "Its scheduler address is not known, so it takes no Spark, MapReduce or Tez jobs."
        yield _error(name, text + why, fix)
    elif len(schedulers) < len(member.endpoints):
        yield _error(name, "Not every RM's scheduler address is known, so masters may not find it.", fix)
    elif len(schedulers) > len(member.endpoints):
        text = "It is an HA set, but the router has fewer client addresses than it has RMs."
        yield _error(name, text, f"`subcluster update {name} --from-conf DIR`, or --client for each RM.")
    if not member.web_addresses or not member.admin_addresses:
        yield _warning(name, "Its web or admin address is not known, which REST, rmadmin and drills need." + why, fix)


async def _view_rights(federation: Federation, member: Member) -> Finding:
    caller = federation.router_caller
    with suppress(Unavailable, HadoopError):
        answer = await federation.ask(member, "getQueueUserAcls", None, member.latency.allowing(_CALL_SECONDS))
        rights = pb.GetQueueUserAclsInfoResponseProto.FromString(answer).queueUserAcls
        if any(each.queueName == "root" and pb.QACL_ADMINISTER_QUEUE in each.userAcls for each in rights):
            return _ok(member.id, f"{caller.short_name} may see all its applications.")
    text = (
        f"{caller.short_name} does not administer its root queue, so its lists may hide applications from the router."
    )
    return _warning(member.id, text, f"Add {caller.short_name} to the root queue's acl_administer_queue.")


def _federation(federation: Federation) -> Iterator[Finding]:
    if not federation.members:
        yield _error("sub-clusters", "There are none.", "`subcluster add ID HOST:PORT --activate`")
    try:
        if federation.policy.problem or federation.policy.rules is None:
            raise parsing.PolicyError(federation.policy.problem)
        parsing.check(federation.policy.rules, federation.views)
        yield _ok("policy", f"Version {federation.policy.version} fits the sub-clusters.")
    except parsing.PolicyError as error:
        yield _warning("policy", str(error), "Correct it with `policy show` and `policy apply`.")
    known = [member for member in federation.members if member.facts.known]
    yield from _differences("queues", known, lambda member: member.facts.queues)
    yield from _differences("node labels", known, lambda member: member.facts.label_names)


def _differences(what: str, members: list[Member], names: Callable[[Member], Collection[str]]) -> Iterator[Finding]:
    everywhere = sorted({name for member in members for name in names(member)})
    lacking = {
        member.id: list(islice(filterfalse(names(member).__contains__, everywhere), _NAMES_SHOWN + 1))
        for member in members
    }
    for member_id, absent in lacking.items():
        if absent:
            shown = ", ".join(absent[:_NAMES_SHOWN]) + (" and more" if len(absent) > _NAMES_SHOWN else "")
            yield _warning(
                member_id, f"It lacks the {what} {shown}.", "Add them there, if their jobs are to fail over."
            )
    if not any(lacking.values()):
        yield _ok(what, "All sub-clusters have the same.")
