"""The router's Kerberos tickets. They are renewed in the background, so that using one never waits for a KDC."""

import asyncio
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gssapi
import structlog
from cachetools import TTLCache

from router.security.gss import KERBEROS, SPNEGO, principal_name, translated
from router.security.threads import Threads
from yarnproto.rpc.sasl import SaslError

log = structlog.get_logger()

# Callers wait this long for a KDC. The request itself goes on, because the library may yet try another KDC.
_PATIENCE_SECONDS = 2.0
_REQUEST_SECONDS = 60.0
# After a failure or a refusal, the KDC is not asked for that ticket again for this long.
PAUSE_SECONDS = 5.0
_TICK_SECONDS = 0.5
_UNUSED_SECONDS = 3600
FRESH_LOGIN_SECONDS = 600
_REQUESTS_PER_REALM = 16
# The library counts whole seconds, and would ask the KDC by itself for a ticket that has just ended.
_MARGIN_SECONDS = 1
_SILENCE = "Kerberos: the KDC does not answer"

_Flag = gssapi.RequirementFlag
_FLAGS = _Flag.mutual_authentication | _Flag.out_of_sequence_detection | _Flag.integrity | _Flag.confidentiality


class Service(NamedTuple):
    """What a ticket is for. A name such as HTTP@host leaves the realm to krb5.conf, and `realm` is then a guess."""

    name: str
    realm: str
    is_web: bool = False

    def start(self, credentials: gssapi.Credentials) -> tuple[gssapi.SecurityContext, bytes]:
        """With the first token, from credentials that have the ticket. It may ask DNS for the host's full name."""
        with translated():
            context = gssapi.SecurityContext(name=self._name(), creds=credentials, **self._options())
            context.__DEFER_STEP_ERRORS__ = False  # type: ignore[attr-defined]
            return context, context.step() or b""

    def add_ticket(self, credentials: gssapi.Credentials) -> int:
        """Asks the KDC, and gives the seconds for which the ticket is valid."""
        return gssapi.raw.init_sec_context(self._name(), credentials, **self._options()).lifetime or 0

    def _name(self) -> gssapi.Name:
        is_whole = "/" in self.name
        return principal_name(self.name) if is_whole else gssapi.Name(self.name, gssapi.NameType.hostbased_service)

    def _options(self) -> dict[str, Any]:
        return {"mech": SPNEGO} if self.is_web else {"mech": KERBEROS, "flags": _FLAGS}


class Issued(NamedTuple):
    credentials: gssapi.Credentials
    start: float
    end: float


class Ticket:
    """The newest ticket for one purpose. However many want a newer one, a single request goes to the KDC."""

    def __init__(self, request: Callable[[], Awaitable[tuple[gssapi.Credentials, int]]]) -> None:
        self._request = request
        self._requesting: asyncio.Task[None] | None = None
        self._due = self._paused_until = self._patient_until = 0.0
        self.issued: Issued | None = None
        self.problem: str | None = None  # with the last request
        self.users = Threads(1)

    @property
    def seconds_left(self) -> float:
        return max(self.issued.end - time.time(), 0) if self.issued else 0

    async def valid(self) -> Issued:
        """Raises SaslError."""
        if not self.seconds_left:
            self._ask()
            await self.settled()
        if self.issued is None or not self.seconds_left:
            raise SaslError(self.problem or "Kerberos: the ticket has ended")
        return self.issued

    async def replace(self, doubted: Issued | None) -> bool:
        """Says whether there is now a newer one. The old one stays until then, since the fault may be elsewhere."""
        if self.issued is doubted:
            if self._ask():
                self._paused_until = time.monotonic() + PAUSE_SECONDS
            await self.settled()
        return self.issued is not doubted

    def renew_if_due(self) -> None:
        if time.time() >= self._due:
            self._ask()

    async def settled(self) -> None:
        if self._requesting is not None and (patience := self._patient_until - time.monotonic()) > 0:
            await asyncio.wait([self._requesting], timeout=patience)
        self.note_silence()

    def note_silence(self) -> None:
        if self._requesting is not None and time.monotonic() >= self._patient_until - 0.01:  # Timers may be early.
            self.problem = _SILENCE

    def close(self) -> None:
        if self._requesting is not None:
            self._requesting.cancel()

    def _ask(self) -> bool:
        if self._requesting is not None or time.monotonic() < self._paused_until:
            return False
        self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        self._requesting = asyncio.create_task(self._fetch())
        return True

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                credentials, seconds = await self._request()
        except (SaslError, TimeoutError) as error:
            self.problem, self._paused_until = str(error) or _SILENCE, time.monotonic() + PAUSE_SECONDS
        else:
            now = time.time()
            self.issued, self.problem = Issued(credentials, now, now + seconds - _MARGIN_SECONDS), None
            self._due = now + seconds * random.uniform(0.4, 0.5)  # so that tickets of one age do not fall due together
        finally:
            self._requesting = None


class Tickets:
    """The login, and a ticket for each service. Each has its own cache, so that it can be replaced alone."""

    def __init__(self, principal: str, keytab: Path) -> None:
        self._principal = principal
        self._keytab = keytab
        self._next_cache = _new_cache()
        self.login = Ticket(partial(Threads(_REQUESTS_PER_REALM).run, self._log_in))
        self._services: TTLCache[Service, Ticket] = TTLCache(100_000, _UNUSED_SECONDS)
        # A KDC that hangs holds up no other realm.
        self._threads: defaultdict[str, Threads] = defaultdict(lambda: Threads(_REQUESTS_PER_REALM))

    @property
    def seconds_left(self) -> float:
        """Of the ticket that ends first."""
        return min(ticket.seconds_left for ticket in self._kept().values())

    def has(self, service: Service) -> bool:
        return (ticket := self._services.get(service)) is not None and ticket.seconds_left > 0

    def of(self, service: Service) -> Ticket:
        ticket = self._services[service] = self._services.get(service) or Ticket(partial(self._request, service))
        return ticket

    async def keep_renewing(self) -> None:
        was_failing = False
        while True:
            kept = self._kept()
            for ticket in kept.values():
                ticket.note_silence()
                ticket.renew_if_due()
            failing = next((name for name, ticket in kept.items() if ticket.problem), None)
            if failing and not was_failing:
                problem, left = kept[failing].problem, int(self.seconds_left)
                log.warning("cannot renew Kerberos tickets", principal=failing, reason=problem, seconds_left=left)
            elif was_failing and not failing:
                log.info("Kerberos tickets are being renewed again")
            was_failing = failing is not None
            await asyncio.sleep(_TICK_SECONDS)

    def close(self) -> None:
        for ticket in (self.login, *self._services.values()):
            ticket.close()

    def _kept(self) -> dict[str, Ticket]:
        """A service for which there never was a ticket may be a wrong guess of a realm or a host."""
        with self._services.timer:  # which stops its clock, so that nothing expires on the way
            used = {service.name: ticket for service, ticket in self._services.items() if ticket.issued}
        return {self._principal: self.login} | used

    def _log_in(self) -> tuple[gssapi.Credentials, int]:
        """It reads the keytab anew. The library logs in only if the cache is empty, and cannot empty one."""
        with translated():
            acquire = partial(gssapi.Credentials, name=principal_name(self._principal), usage="initiate")
            cache = self._next_cache
            seconds = acquire(mechs=[KERBEROS], store={"client_keytab": str(self._keytab), "ccache": cache}).lifetime
            self._next_cache = _new_cache()
            # With keys at hand, the library would log in again by itself, in the middle of a handshake.
            keyless = acquire(mechs=[KERBEROS, SPNEGO], store={"client_keytab": "MEMORY:empty", "ccache": cache})
            return keyless, seconds

    async def _request(self, service: Service) -> tuple[gssapi.Credentials, int]:
        self.login.renew_if_due()  # No ticket outlives the login that it came from.
        await self.login.settled()
        login = await self.login.valid()

        def request() -> tuple[gssapi.Credentials, int]:
            with translated():
                copy = gssapi.Credentials(token=login.credentials.export())  # Its cache is freed with it.
                return copy, service.add_ticket(copy)

        try:
            return await self._threads[service.realm].run(request)
        except SaslError:
            # The KDC may no longer honour the login, as after a change of its own key.
            if time.time() - login.start > FRESH_LOGIN_SECONDS and await self.login.replace(login):
                return await self._request(service)
            raise


def _new_cache() -> str:
    return f"MEMORY:{secrets.token_hex(8)}"
