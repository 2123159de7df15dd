"""Wires one router process together."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from aiohttp.web import get

from router.admin.doctor import Setup
from router.admin.methods import HADOOP_ADMIN_METHODS, admin_methods
from router.core.dispatch import Dispatcher
from router.core.methods import METHODS
from router.drills.observer import DrillObserver
from router.frontends.console.site import console_routes
from router.frontends.grpc import GrpcServer
from router.frontends.http import HttpServer
from router.frontends.metrics import Metrics
from router.frontends.rest.adapter import rest_routes
from router.frontends.rpc import RpcServer
from router.frontends.scheduler_relay import SchedulerRelay
from router.frontends.web_proxy.handler import proxy_routes
from router.membership.supervisor import Supervisor
from router.runtime import credentials
from router.runtime.open_federation import open_federation
from router.runtime.sockets import bind, reserved
from router.settings import LISTENERS, PORT_NAMES, Settings
from router.sweep import Sweeper
from router.upstream.page_client import PageClient
from router.upstream.transports import connect
from router.user_files import UserError
from yarnproto.addresses import Address
from yarnproto.rpc.framing import ADMIN_PROTOCOL, CLIENT_PROTOCOL

log = structlog.get_logger()


@dataclass(frozen=True)
class Running:
    dispatcher: Dispatcher
    rpc: Address
    grpc: Address
    admin_rpc: Address
    http: Address
    scheduler: Address | None


@contextmanager
def with_ports(settings: Settings) -> Iterator[Settings]:
    """Refuses a port that is in use, and puts a free one in place of each 0."""
    with ExitStack() as stack:
        ports = {name: stack.enter_context(reserved(at, PORT_NAMES[name])) for name, at in _required(settings).items()}
        if len(set(ports.values())) < len(ports):
            raise UserError(f"each of {', '.join(ports)} needs a port of its own")
        # Only now can this be seen: a worker would share the port with another router's workers as with its own.
        is_relay_off = "scheduler" not in ports and not _is_free(settings.scheduler, ports.values())
        yield settings.model_copy(update=ports | ({"scheduler": None} if is_relay_off else {}))


def _is_free(address: Address | None, own: Iterable[Address]) -> bool:
    if address is not None and all(each.port != address.port for each in own):
        with suppress(UserError), reserved(address, LISTENERS["scheduler"]):
            return True
    return False


def _required(settings: Settings) -> dict[str, Address]:
    """Most jobs do without the relay, so a router whose operator has not asked for it starts without it too."""
    is_asked_for = "scheduler" in settings.model_fields_set
    return {name: address for name, address in settings.listeners.items() if name != "scheduler" or is_asked_for}


def _relay_socket(settings: Settings, shares_ports: bool) -> socket.socket | None:
    try:
        if settings.scheduler is not None:
            return bind(settings.scheduler, LISTENERS["scheduler"], shares_ports)
    except UserError:
        if "scheduler" in _required(settings):
            raise
    log.warning("the scheduler relay is off, because its default port is taken: set `scheduler`")
    return None


@asynccontextmanager
async def running(settings: Settings, workers_directory: Path | None = None) -> AsyncIterator[Running]:
    """Raises UserError if the router cannot start."""
    shares_ports = settings.workers > 1
    async with AsyncExitStack() as stack:
        if not shares_ports:
            settings = stack.enter_context(with_ports(settings))
        tls, kerberos = credentials.tls_files(settings), await credentials.log_in(settings, stack)
        await stack.enter_async_context(_in_background(tls.follow()))
        settings = settings.model_copy(update={"router_user": credentials.router_user(settings, kerberos)})
        if kerberos is not None:
            await stack.enter_async_context(_in_background(kerberos.tickets.keep_renewing()))
        own_hosts = await credentials.own_hosts(settings)
        # From loopback, no other machine can be reached.
        own_host = None if settings.http.is_wildcard or settings.http.is_loopback else settings.http.host
        web = PageClient(settings.router_user, kerberos, tls.https_client, settings.plain_http_to_members, own_host)
        stack.push_async_callback(web.close)
        connect_rm = partial(connect, kerberos=kerberos, credentials=tls.grpc_client if kerberos else None)
        federation = await open_federation(settings, connect_rm, web, stack)
        dispatcher = Dispatcher(federation)
        metrics = Metrics(dispatcher, partial(credentials.time_left, kerberos, tls), workers_directory)
        await stack.enter_async_context(_in_background(metrics.keep_sharing()))
        supervisor = Supervisor(federation, web.configuration)
        await stack.enter_async_context(_in_background(supervisor.run()))
        await supervisor.first_look()
        store = federation.store
        await stack.enter_async_context(_in_background(store.breaker.watch_writes(store.backend.try_writing)))
        sweeper = Sweeper(dispatcher.core)
        await stack.enter_async_context(_in_background(sweeper.run()))
        await stack.enter_async_context(_in_background(DrillObserver(dispatcher).run()))
        if relay_socket := _relay_socket(settings, shares_ports):
            stack.enter_context(relay_socket)
        setup = Setup(settings.rpc, settings.scheduler if relay_socket else None, settings.proxy_users.keys(), tls)
        authenticator, admin = (
            credentials.authenticator(settings, kerberos, tls, dispatcher.core),
            admin_methods(web, kerberos, sweeper, setup),
        )
        accept = None
        if authenticator is not None:
            from router.frontends.secure_rpc import AuthenticatingTransport  # It needs the extra for Kerberos.

            accept = partial(AuthenticatingTransport, authenticator=authenticator)
            federation.access.user_of = authenticator.user_of
        rpc_server = partial(
            RpcServer, dispatcher, limits=settings.limits, backlog=federation.budget.backlog, accept=accept
        )
        rpc = rpc_server({CLIENT_PROTOCOL: METHODS})
        admin_rpc = rpc_server({ADMIN_PROTOCOL: HADOOP_ADMIN_METHODS}, is_for_administrators=True)
        grpc = GrpcServer(dispatcher, admin, federation, authenticator, shares_ports)
        pages = [*rest_routes(dispatcher), *console_routes(dispatcher, admin), get("/metrics", metrics.serve)]
        http = HttpServer(federation, [*pages, *proxy_routes(dispatcher, web)], authenticator, own_hosts)
        relay = SchedulerRelay(dispatcher.core)
        # All ports stop taking calls together, and each then waits for its own to end.
        grace = settings.hold_seconds + 1
        stack.push_async_callback(
            lambda: asyncio.gather(
                http.finish(), relay.finish(), *(each.finish(grace) for each in (rpc, admin_rpc, grpc))
            )
        )
        await rpc.start(bind(settings.rpc, LISTENERS["rpc"], shares_ports))
        await admin_rpc.start(bind(settings.admin_rpc, LISTENERS["admin_rpc"], shares_ports))
        await grpc.start(credentials.grpc_ports(settings, tls))
        await http.start(bind(settings.http, LISTENERS["http"], shares_ports), tls.identity)
        if relay_socket:
            await relay.start(relay_socket)
        yield Running(dispatcher, settings.rpc, settings.grpc, settings.admin_rpc, settings.http, settings.scheduler)


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    def report_failure(task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            # A router that no longer follows its members must not go on serving.
            log.critical("stopping after an internal error", exc_info=task.exception())
            os.kill(os.getpid(), signal.SIGTERM)

    task = asyncio.create_task(work)
    task.add_done_callback(report_failure)
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
