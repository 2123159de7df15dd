"""Turns the security settings into objects. A mistake in them is one line at start."""

import asyncio
import socket
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

import grpc

from router.core.context import Core
from router.security.own_hosts import OwnHosts
from router.security.tls_files import TlsFiles
from router.security.user_names import NameRules
from router.settings import Settings
from router.user_files import UserError
from yarnproto.rpc.sasl import SaslError

if TYPE_CHECKING:
    from router.security.authenticator import Authenticator
    from router.security.kerberos import Kerberos


async def log_in(settings: Settings, stack: AsyncExitStack) -> Kerberos | None:
    """Needs no KDC, so that a router can start while that is down."""
    if settings.auth != "kerberos" or settings.keytab is None:
        return None
    try:
        from router.security.kerberos import Kerberos
    except ImportError as error:
        raise UserError(f"auth = kerberos needs the extra: pip install '.[kerberos]' ({error})") from None
    kerberos = Kerberos(settings.principal, settings.keytab, settings.rm_principal, settings.protection)
    stack.callback(kerberos.close)
    try:
        await kerberos.check_key(kerberos.principal)
    except SaslError as error:
        raise UserError(f"{settings.keytab} cannot serve {kerberos.principal} ({error}): see `klist -k`") from None
    return kerberos


def router_user(settings: Settings, kerberos: Kerberos | None) -> str:
    if kerberos is None:
        return settings.router_user
    if name := NameRules(settings.auth_to_local).short_name(kerberos.principal, kerberos.realm):
        return name
    raise UserError(f"no rule in auth_to_local gives a user for {kerberos.principal}")


def authenticator(settings: Settings, kerberos: Kerberos | None, tls: TlsFiles, core: Core) -> Authenticator | None:
    if kerberos is None:
        return None
    from router.security.authenticator import Authenticator

    return Authenticator(kerberos, NameRules(settings.auth_to_local), settings.proxy_users, tls.client_ca, core)


async def own_hosts(settings: Settings) -> OwnHosts:
    if settings.auth != "simple":  # Without auth all callers are local, and with Kerberos no name is checked.
        return OwnHosts(settings.host_names, takes_any_address=False)
    machine = socket.gethostname(), await asyncio.to_thread(socket.getfqdn)
    listeners = (address.host for address in settings.listeners.values())
    return OwnHosts([*settings.host_names, *machine, *listeners], takes_any_address=True)


def tls_files(settings: Settings) -> TlsFiles:
    return TlsFiles(settings.tls_certificate, settings.tls_key, settings.tls_client_ca, settings.tls_trusted_ca)


def grpc_ports(settings: Settings, tls: TlsFiles) -> dict[str, grpc.ServerCredentials | None]:
    """A gRPC port either demands a client certificate or never asks for one, so there may be two."""
    ports = {str(settings.grpc): tls.grpc_server(is_mutual=False)}
    if settings.grpc_mutual is not None:
        ports[str(settings.grpc_mutual)] = tls.grpc_server(is_mutual=True)
    return ports


def time_left(kerberos: Kerberos | None, tls: TlsFiles) -> dict[str, float]:
    """By the names of the metrics."""
    left = {"kerberos_tickets_left_seconds": kerberos.tickets.seconds_left} if kerberos else {}
    return left | ({"tls_certificate_left_seconds": tls.identity.current.seconds_left} if tls.identity else {})
