"""The router's certificate and the authorities that it trusts, as they are now."""

import asyncio
import ssl
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import grpc
lazy from cryptography import x509  # A router without TLS is smaller.

from router.security.renewable import Renewable
from router.user_files import UserError


class Identity(NamedTuple):
    context: ssl.SSLContext
    certificate: bytes
    key: bytes
    start: datetime
    end: datetime

    @property
    def seconds_left(self) -> float:
        return (self.end - datetime.now(UTC)).total_seconds()


class Authorities(NamedTuple):
    context: ssl.SSLContext
    certificates: bytes


class TlsFiles:
    """Raises UserError. Each part is renewed by itself, so that a fault in one file holds up no other."""

    def __init__(
        self, certificate: Path | None, key: Path | None, client_ca: Path | None, trusted_ca: Path | None
    ) -> None:
        self.identity: Renewable[Identity] | None = None
        if certificate is not None and key is not None:
            make = partial(_identity, certificate, key)
            self.identity = Renewable("tls_certificate", [certificate, key], make, _check_dates)
        self._client_ca = _renewable_authorities("tls_client_ca", client_ca)
        self._trusted_ca = _renewable_authorities("tls_trusted_ca", trusted_ca)
        self._parts = [part for part in (self.identity, self._client_ca, self._trusted_ca) if part is not None]
        self._to_members: tuple[object, grpc.ChannelCredentials] | None = None

    @property
    def problems(self) -> list[str]:
        return [part.problem for part in self._parts if part.problem is not None]

    async def follow(self) -> None:
        await asyncio.gather(asyncio.Future(), *(part.follow() for part in self._parts))  # for ever, even with none

    def client_ca(self) -> bytes:
        return self._client_ca.current.certificates if self._client_ca else b""

    def https_client(self) -> ssl.SSLContext | bool:
        """As aiohttp takes it: True stands for the system's authorities."""
        return self._trusted_ca.current.context if self._trusted_ca else True

    def grpc_client(self) -> grpc.ChannelCredentials:
        """The same object until a file is renewed."""
        own = self.identity.current if self.identity else None
        trusted = self._trusted_ca.current.certificates if self._trusted_ca else None
        basis = (trusted, own.key, own.certificate) if own else (trusted, None, None)
        if self._to_members is None or self._to_members[0] != basis:
            self._to_members = basis, grpc.ssl_channel_credentials(*basis)
        return self._to_members[1]

    def grpc_server(self, *, is_mutual: bool) -> grpc.ServerCredentials | None:
        if (identity := self.identity) is None:
            return None

        def basis() -> tuple[list[tuple[bytes, bytes]], bytes | None]:
            own = identity.current
            return [(own.key, own.certificate)], self.client_ca() if is_mutual else None

        in_use = basis()

        def if_renewed() -> grpc.ServerCertificateConfiguration | None:
            """gRPC calls this on a thread of its own, before each handshake."""
            nonlocal in_use
            if (now := basis()) == in_use:
                return None
            in_use = now
            return grpc.ssl_server_certificate_configuration(*now)

        first = grpc.ssl_server_certificate_configuration(*in_use)
        return grpc.dynamic_ssl_server_credentials(first, if_renewed, is_mutual)  # type: ignore[arg-type]


def _identity(certificate_file: Path, key_file: Path, certificate: bytes, key: bytes) -> Identity:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate_file, key_file, password="")
        own = x509.load_pem_x509_certificate(certificate)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot use tls_certificate with tls_key: {error}") from None
    return Identity(context, certificate, key, own.not_valid_before_utc, own.not_valid_after_utc)


def _check_dates(identity: Identity) -> None:
    if not identity.start <= datetime.now(UTC) < identity.end:
        raise UserError(f"tls_certificate is valid only from {identity.start} to {identity.end}")


def _renewable_authorities(setting: str, path: Path | None) -> Renewable[Authorities] | None:
    def make(certificates: bytes) -> Authorities:
        try:
            return Authorities(ssl.create_default_context(cafile=path), certificates)
        except OSError as error:
            raise UserError(f"cannot use {setting}: {error}") from None

    return None if path is None else Renewable(setting, [path], make)
