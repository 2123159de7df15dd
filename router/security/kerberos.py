"""The router's own Kerberos identity, and GSSAPI in both directions. What may block runs in a thread."""

import asyncio
import base64
import fnmatch
import secrets
import socket
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import gssapi
from gssapi.exceptions import GeneralError
from gssapi.raw.misc import GSSError

from yarnproto.rpc.sasl import MAX_WRAPPED_BYTES, Layer, Protection, SaslError

T = TypeVar("T")

_Flag = gssapi.RequirementFlag
_FLAGS = _Flag.mutual_authentication | _Flag.out_of_sequence_detection | _Flag.integrity | _Flag.confidentiality
_SPNEGO = gssapi.OID.from_int_seq("1.3.6.1.5.5.2")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except GSSError as error:
        causes = error.get_all_statuses(error.min_code, False) if error.min_code else []
        raise SaslError(f"Kerberos: {'; '.join(causes) or error.get_all_statuses(error.maj_code, True)[0]}") from None
    except (GeneralError, UnicodeError) as error:
        raise SaslError(f"Kerberos: {error}") from None


def _name(principal: str) -> gssapi.Name:
    return gssapi.Name(principal, gssapi.NameType.kerberos_principal)


class Exchange:
    """One security context, and then the protection that it gives. Methods raise SaslError."""

    def __init__(self, context: gssapi.SecurityContext, threads: ThreadPoolExecutor) -> None:
        # By default a failed step would return an error token, and raise only later.
        context.__DEFER_STEP_ERRORS__ = False  # type: ignore[attr-defined]
        self._context = context
        self._threads = threads
        self._seals = False
        self.peer_max_bytes = MAX_WRAPPED_BYTES

    @property
    def is_complete(self) -> bool:
        return bool(self._context.complete)

    @property
    def initiator(self) -> str:
        with _translated():
            return str(self._context.initiator_name)

    async def step(self, token: bytes | None) -> bytes:
        return await _in_thread(self._threads, lambda: self._context.step(token) or b"")

    def wrap(self, data: bytes) -> bytes:
        with _translated():
            return bytes(gssapi.raw.wrap(self._context, data, self._seals).message)

    def unwrap(self, token: bytes) -> bytes:
        with _translated():
            result = gssapi.raw.unwrap(self._context, token)
        if self._seals and not result.encrypted:
            raise SaslError("a frame came without encryption")
        return bytes(result.message)

    def naming(self, protections: Collection[Protection]) -> bytes:
        """The last round of RFC 4752: a server names those that it offers, and a client its choice."""
        most = MAX_WRAPPED_BYTES if max(protections) > Protection.authentication else 0
        return self.wrap(bytes([sum(set(protections))]) + most.to_bytes(3))

    def strongest_in(self, token: bytes, allowed: Collection[Protection]) -> Protection:
        named = self.unwrap(token).ljust(4, b"\0")
        self.peer_max_bytes = int.from_bytes(named[1:4])
        if common := [each for each in allowed if each & named[0]]:
            return max(common)
        raise SaslError(
            f"the other end wants another hadoop.rpc.protection than {', '.join(each.name for each in allowed)}"
        )

    def layer(self, protection: Protection) -> Layer | None:
        self._seals = protection == Protection.privacy
        return None if protection == Protection.authentication else self


async def _in_thread(threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
    def translated() -> T:
        with _translated():
            return work()

    return await asyncio.get_running_loop().run_in_executor(threads, translated)


class _Login:
    """The router's tickets for one realm's services, and a thread of its own: a KDC that hangs holds up no other."""

    def __init__(self, principal: str, keytab: Path) -> None:
        self._principal = principal
        # With a client keytab, the library gets a new ticket by itself once half of the old one's life is over.
        self._store: dict[bytes | str, bytes | str] = {
            "client_keytab": str(keytab),
            "ccache": f"MEMORY:{secrets.token_hex(8)}",
        }
        self.thread = ThreadPoolExecutor(1, "kerberos-initiate")

    def credentials(self) -> gssapi.Credentials:
        return gssapi.Credentials(name=_name(self._principal), usage="initiate", store=self._store)

    async def open(self, name: gssapi.Name, **options: Any) -> tuple[Exchange, bytes]:
        """With the first token, for which the KDC must know the name."""
        context = await _in_thread(
            self.thread,
            lambda: gssapi.SecurityContext(name=name, creds=self.credentials(), usage="initiate", **options),
        )
        exchange = Exchange(context, self.thread)
        return exchange, await exchange.step(None)


class Kerberos:
    def __init__(
        self, principal: str, keytab: Path, rm_principal: str | list[str], protections: Collection[Protection]
    ) -> None:
        self.principal = principal.replace("_HOST", socket.getfqdn().lower())
        self.protections = protections
        self._keytab = keytab
        expected = [rm_principal] if isinstance(rm_principal, str) else rm_principal
        self._rm_patterns = [each.rpartition("@")[::2] for each in expected]
        self._logins = {realm: _Login(self.principal, keytab) for _, realm in self._rm_patterns}
        self._realm_of_rm: dict[str, str] = {}  # by the host that was dialled
        # Apart, so that a KDC that hangs does not keep callers out. Accepting needs no KDC.
        self._accepting = ThreadPoolExecutor(2, "kerberos-accept")

    @property
    def realm(self) -> str:
        return self.principal.rpartition("@")[2]

    def close(self) -> None:
        for threads in (self._accepting, *(login.thread for login in self._logins.values())):
            threads.shutdown(wait=False, cancel_futures=True)

    async def check_key(self, principal: str) -> None:
        """Raises SaslError unless the keytab has it."""
        await _in_thread(self._accepting, lambda: self._keys(_name(principal)))

    async def check_login(self) -> None:
        login = self._logins.get(self.realm) or next(iter(self._logins.values()))
        await _in_thread(login.thread, login.credentials)

    def _keys(self, name: gssapi.Name | None) -> gssapi.Credentials:
        return gssapi.Credentials(name=name, usage="accept", store={"keytab": str(self._keytab)})

    async def accept(self) -> Exchange:
        """For any principal in the keytab, which is read anew, so that its keys can be replaced."""
        keys = await _in_thread(self._accepting, lambda: self._keys(None))
        return Exchange(gssapi.SecurityContext(creds=keys, usage="accept"), self._accepting)

    async def initiate(self, service: str, host: str, dialled_host: str) -> tuple[Exchange, bytes]:
        """With an RM that calls itself service/host, and the first token for it. An RM does not say its realm."""
        claimed = f"{service}/{host}"

        def realms_that_fit(own_host: str) -> list[str]:
            patterns = ((pattern.replace("_HOST", own_host.lower()), realm) for pattern, realm in self._rm_patterns)
            return [
                realm for pattern, realm in patterns if "@" not in claimed and fnmatch.fnmatchcase(claimed, pattern)
            ]

        realms = realms_that_fit(dialled_host) or realms_that_fit(await asyncio.to_thread(socket.getfqdn, dialled_host))
        if not realms:
            raise SaslError(f"Kerberos: the RM is {claimed!r}, which the setting rm_principal does not allow")
        with _translated():
            names = [(realm, _name(f"{claimed}@{realm}")) for realm in self._likeliest_first(realms, dialled_host)]
        self._realm_of_rm[dialled_host], exchange, token = await self._open_any(names, flags=_FLAGS)
        return exchange, token

    async def negotiate_header(self, host: str) -> str:
        """For the host's realm as krb5.conf or a referral gives it, or else for one of the RMs' realms."""
        realms = self._likeliest_first(self._logins, host)
        with _translated():
            names = [(realms[0], gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service))]
            names += [(realm, _name(f"HTTP/{host}@{realm}")) for realm in realms]
        _, _, token = await self._open_any(names, mech=_SPNEGO)
        return f"Negotiate {base64.b64encode(token).decode()}"

    def _likeliest_first(self, realms: Iterable[str], host: str) -> list[str]:
        return sorted(dict.fromkeys(realms), key=lambda realm: realm != self._realm_of_rm.get(host))

    async def _open_any(self, names: list[tuple[str, gssapi.Name]], **options: Any) -> tuple[str, Exchange, bytes]:
        """With the first of these, each in its realm, for which the router gets a ticket."""
        failures = []
        for realm, name in names:
            try:
                return realm, *await self._logins[realm].open(name, **options)
            except SaslError as error:
                failures.append(str(error))
        raise SaslError("; ".join(dict.fromkeys(failures)))
