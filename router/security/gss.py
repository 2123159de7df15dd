"""GSSAPI security contexts, with the library's errors as SaslError."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import gssapi
from gssapi.exceptions import GeneralError
from gssapi.raw.misc import GSSError

from yarnproto.rpc.sasl import MAX_WRAPPED_BYTES, Layer, Protection, SaslError

KERBEROS = gssapi.OID.from_int_seq("1.2.840.113554.1.2.2")
SPNEGO = gssapi.OID.from_int_seq("1.3.6.1.5.5.2")


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except GSSError as error:
        causes = error.get_all_statuses(error.min_code, False) if error.min_code else []
        raise SaslError(f"Kerberos: {'; '.join(causes) or error.get_all_statuses(error.maj_code, True)[0]}") from None
    except (GeneralError, UnicodeError) as error:
        raise SaslError(f"Kerberos: {error}") from None


def principal_name(principal: str) -> gssapi.Name:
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
        with translated():
            return str(self._context.initiator_name)

    async def step(self, token: bytes | None) -> bytes:
        return await in_thread(self._threads, lambda: self._context.step(token) or b"")

    def wrap(self, data: bytes) -> bytes:
        with translated():
            return bytes(gssapi.raw.wrap(self._context, data, self._seals).message)

    def unwrap(self, token: bytes) -> bytes:
        with translated():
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


async def in_thread[T](threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
    def perform() -> T:
        with translated():
            return work()

    return await asyncio.get_running_loop().run_in_executor(threads, perform)
