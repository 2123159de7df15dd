"""Turns the security settings into objects. A mistake in them is one line at start."""

import asyncio
import socket
import ssl
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from router.core.context import Core
from router.security.own_hosts import OwnHosts
from router.security.user_names import NameRules
from router.settings import Settings
from router.user_files import UserError, read_text
from yarnproto.rpc.sasl import SaslError

if TYPE_CHECKING:
    from router.security.authenticator import Authenticator
    from router.security.kerberos import Kerberos


async def log_in(settings: Settings, stack: AsyncExitStack) -> "Kerberos | None":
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


def router_user(settings: Settings, kerberos: "Kerberos | None") -> str:
    if kerberos is None:
        return settings.router_user
    if name := NameRules(settings.auth_to_local).short_name(kerberos.principal, kerberos.realm):
        return name
    raise UserError(f"no rule in auth_to_local gives a user for {kerberos.principal}")


def authenticator(settings: Settings, kerberos: "Kerberos | None", core: Core) -> "Authenticator | None":
    if kerberos is None:
        return None
    from router.security.authenticator import Authenticator

    client_ca = _pem(settings.tls_client_ca) or b""
    return Authenticator(kerberos, NameRules(settings.auth_to_local), settings.proxy_users, client_ca, core)


async def own_hosts(settings: Settings) -> OwnHosts:
    if settings.auth != "simple":  # Without auth all callers are local, and with Kerberos no name is checked.
        return OwnHosts(settings.host_names, takes_any_address=False)
    machine = socket.gethostname(), await asyncio.to_thread(socket.getfqdn)
    listeners = (address.host for address in settings.listeners.values())
    return OwnHosts([*settings.host_names, *machine, *listeners], takes_any_address=True)


def _pem(path: Path | None) -> bytes | None:
    return None if path is None else read_text(path).encode()


def server_tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
        if settings.tls_client_ca is not None:
            context.load_verify_locations(settings.tls_client_ca)  # Only gRPC uses it, but would not say what is wrong.
    except OSError as error:
        raise UserError(f"cannot use tls_certificate, tls_key or tls_client_ca: {error.strerror or error}") from None
    return context


def client_tls(settings: Settings) -> ssl.SSLContext | None:
    """None stands for the system's authorities."""
    try:
        return ssl.create_default_context(cafile=settings.tls_trusted_ca) if settings.tls_trusted_ca else None
    except OSError as error:
        raise UserError(f"cannot use tls_trusted_ca: {error.strerror or error}") from None


def grpc_ports(settings: Settings) -> dict[str, grpc.ServerCredentials | None]:
    """A gRPC port either demands a client certificate or never asks for one, so there may be two."""
    key, certificate = _pem(settings.tls_key), _pem(settings.tls_certificate)
    if key is None or certificate is None:
        return {str(settings.grpc): None}
    ports: dict[str, grpc.ServerCredentials | None] = {
        str(settings.grpc): grpc.ssl_server_credentials([(key, certificate)])
    }
    if settings.grpc_mutual is not None:
        mutual = grpc.ssl_server_credentials(
            [(key, certificate)], _pem(settings.tls_client_ca), require_client_auth=True
        )
        ports[str(settings.grpc_mutual)] = mutual
    return ports


def grpc_to_members(settings: Settings) -> grpc.ChannelCredentials | None:
    if settings.auth != "kerberos":
        return None
    return grpc.ssl_channel_credentials(
        *map(_pem, (settings.tls_trusted_ca, settings.tls_key, settings.tls_certificate))
    )
