"""The router's own Kerberos identity, towards callers and towards RMs. What may block runs in a thread."""

import base64
import fnmatch
import socket
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gssapi

from router.security.gss import Exchange, in_thread, principal_name
from router.security.threads import Threads
from router.security.ticket_faults import NO_TICKET, TICKET_REFUSED
from router.security.tickets import Service, Tickets
from yarnproto.rpc.sasl import Protection, SaslError


class Opening(NamedTuple):
    """The start of a handshake with a server."""

    service: Service
    exchange: Exchange
    token: bytes
    # Takes the words with which the server refused the ticket, as after a change of its key. Raises SaslError unless
    # there is now a newer one.
    replace_ticket: Callable[[str], Awaitable[None]]

    @property
    def header(self) -> str:
        return f"Negotiate {base64.b64encode(self.token).decode()}"


class Kerberos:
    def __init__(
        self, principal: str, keytab: Path, rm_principal: str | list[str], protections: Collection[Protection]
    ) -> None:
        self.principal = principal.replace("_HOST", socket.getfqdn().lower())
        self.protections = protections
        self.tickets = Tickets(self.principal, keytab)
        self._keytab = keytab
        expected = [rm_principal] if isinstance(rm_principal, str) else rm_principal
        self._rm_patterns = [each.rpartition("@")[::2] for each in expected]
        # Both are by the host that was dialled.
        self._realm_of_rm: dict[str, str] = {}
        self._full_names: dict[str, str] = {}
        self._look_ups = Threads(16)
        # Only for steps that need no other server.
        self._local = ThreadPoolExecutor(2, "kerberos")

    @property
    def realm(self) -> str:
        return self.principal.rpartition("@")[2]

    def close(self) -> None:
        self.tickets.close()
        self._local.shutdown(wait=False, cancel_futures=True)

    async def check_key(self, principal: str) -> None:
        """Raises SaslError unless the keytab has it."""
        await in_thread(self._local, lambda: self._keys(principal_name(principal)))

    async def check_login(self) -> None:
        """Raises SaslError unless the keytab and the KDC allow a login now."""
        login = self.tickets.login
        await login.replace(login.issued)
        if login.problem is not None:
            raise SaslError(login.problem)

    def _keys(self, name: gssapi.Name | None) -> gssapi.Credentials:
        return gssapi.Credentials(name=name, usage="accept", store={"keytab": str(self._keytab)})

    async def accept(self) -> Exchange:
        """For any principal in the keytab, which is read anew, so that its keys can be replaced."""
        keys = await in_thread(self._local, lambda: self._keys(None))
        return Exchange(gssapi.SecurityContext(creds=keys, usage="accept"), self._local)

    async def initiate(self, service: str, host: str, dialled_host: str) -> Opening:
        """With an RM that calls itself service/host. An RM does not say its realm."""
        claimed = f"{service}/{host}"

        def realms_that_fit(own_host: str) -> list[str]:
            patterns = ((pattern.replace("_HOST", own_host.lower()), realm) for pattern, realm in self._rm_patterns)
            return [
                realm for pattern, realm in patterns if "@" not in claimed and fnmatch.fnmatchcase(claimed, pattern)
            ]

        realms = realms_that_fit(dialled_host) or realms_that_fit(self._full_names.get(dialled_host, dialled_host))
        if not realms:
            self._full_names[dialled_host] = await self._look_ups.run(partial(socket.getfqdn, dialled_host))
            realms = realms_that_fit(self._full_names[dialled_host])
        if not realms:
            raise SaslError(f"Kerberos: the RM is {claimed!r}, which the setting rm_principal does not allow")
        opening = await self._open_any(
            Service(f"{claimed}@{realm}", realm) for realm in self._likeliest_first(realms, dialled_host)
        )
        self._realm_of_rm[dialled_host] = opening.service.realm
        return opening

    async def negotiate(self, host: str) -> Opening:
        """SPNEGO, for the host's realm as krb5.conf or a referral gives it, or else for one of the RMs' realms."""
        realms = self._likeliest_first((realm for _, realm in self._rm_patterns), host)
        names = [(f"HTTP@{host}", realms[0]), *((f"HTTP/{host}@{realm}", realm) for realm in realms)]
        return await self._open_any(Service(name, realm, is_web=True) for name, realm in names)

    def _likeliest_first(self, realms: Iterable[str], host: str) -> list[str]:
        return sorted(dict.fromkeys(realms), key=lambda realm: realm != self._realm_of_rm.get(host))

    async def _open_any(self, services: Iterable[Service]) -> Opening:
        """With the first of these for which the router has a ticket, or else gets one."""
        failures = []
        for service in sorted(services, key=self.tickets.has, reverse=True):
            try:
                return await self._open(service)
            except SaslError as error:
                failures.append(str(error))
        raise SaslError(f"{NO_TICKET} {service.name}: {'; '.join(dict.fromkeys(failures))}")

    async def _open(self, service: Service) -> Opening:
        ticket = self.tickets.of(service)
        issued = await ticket.valid()
        context, token = await ticket.users.run(partial(service.start, issued.credentials))

        async def replace_ticket(refusal: str) -> None:
            if await ticket.replace(issued):
                return
            if ticket.problem is not None:
                raise SaslError(f"{NO_TICKET} {service.name} in place of a refused one: {ticket.problem}")
            raise SaslError(f"{TICKET_REFUSED} {service.name} ({refusal})")

        return Opening(service, Exchange(context, self._local), token, replace_ticket)
