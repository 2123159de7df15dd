"""HTTP to members' daemons."""

import ssl
from collections.abc import Awaitable, Callable
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import aiohttp
import msgspec
from cachetools import TTLCache
from yarl import URL

from router.core.calls import ANONYMOUS, Caller, NoReply, NotSent
from router.core.web_answers import REST_PREFIX
from router.upstream.rpc import CONNECT_SECONDS
from yarnproto.addresses import Address
from yarnproto.rpc.sasl import SaslError

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos

# For the router's own short questions, which a large RM may still take seconds over.
_OWN_TIMEOUT = aiohttp.ClientTimeout(10, sock_connect=CONNECT_SECONDS)
_SESSION_SECONDS = 300
_COOKIE = "hadoop.auth"
# Any node may answer the router's own questions. The longest answer is a daemon's settings.
_MOST_OWN_BYTES = 8 << 20

STANDBY_WORDS = (b"This is standby", b"Can not find any active")

Query = list[tuple[str, str]]
# The authorities that are trusted now. True stands for the system's.
Trust = Callable[[], ssl.SSLContext | bool]
_Read = Callable[[aiohttp.ClientResponse], Awaitable[bytes]]


class NoTls(NotSent):
    """The port does not speak TLS."""


class Withheld(NotSent):
    """A Hadoop daemon answers, but does not show the router its settings."""


class Reply(NamedTuple):
    head: aiohttp.ClientResponse
    body: bytes

    @property
    def is_standby(self) -> bool:
        """A standby redirects, or says so in plain text if no RM is active."""
        return 300 <= self.head.status < 400 or self.body.startswith(STANDBY_WORDS)

    @property
    def refuses_ticket(self) -> bool:
        """A caller who has signed in gets a cookie, even with a page that is closed to it."""
        cookie = self.head.cookies.get(_COOKIE)
        return self.head.status in (401, 403) and cookie is not None and not cookie.value and b"GSS" in self.body

    @property
    def wants_kerberos(self) -> bool:
        return self.head.status == 401 and self.head.headers.get("WWW-Authenticate", "").startswith("Negotiate")


class _Property(msgspec.Struct):
    key: str
    value: str | None = None


class _Configuration(msgspec.Struct):
    properties: list[_Property]


class HttpClient:
    """Methods raise NotSent or NoReply. A redirect is never followed."""

    def __init__(
        self,
        user: str,
        kerberos: Kerberos | None = None,
        tls: Trust = lambda: True,
        allows_plain: bool = False,
    ) -> None:
        self._allows_plain = allows_plain
        self._router = Caller(user, is_router=True)
        self._kerberos = kerberos
        self._tls = tls
        # By address: the cookie of the router's own sign-in there.
        self._sessions: TTLCache[str, str] = TTLCache(10_000, _SESSION_SECONDS)
        # No cookie jar: one user's sign-in at an RM must never ride on another's call.
        self._http = aiohttp.ClientSession(
            cookie_jar=aiohttp.DummyCookieJar(),
            connector=aiohttp.TCPConnector(limit=0, limit_per_host=256),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        )
        self._http._retry_connection = False  # It would send a PUT again by itself. There is no public switch.

    async def rest(self, base_url: str, verb: str, path: str, caller: Caller, query: Query, **options: Any) -> Reply:
        """In the caller's name."""
        if self._kerberos is not None:
            if (cookie := self._sessions.get(base_url)) is None:
                cookie = self._sessions[base_url] = await self.sign_in(base_url, caller.user)
            options["headers"]["Cookie"] = cookie
        reply = await self._fetch(verb, f"{base_url}{REST_PREFIX}{path}", [*self._naming(caller), *query], **options)
        if self._kerberos is not None and reply.head.status == 401:
            self._sessions.pop(base_url, None)
            if not reply.body or b"Authentication required" in reply.body or "WWW-Authenticate" in reply.head.headers:
                raise NotSent(f"{base_url} has ended the router's session")
        return reply

    async def sign_in(self, base_url: str, user: str) -> str:
        """An RM that ignored doAs would give every caller the router's rights, so this sees that it does not."""
        user = ANONYMOUS if user == self._router.user else user
        reply = await self._negotiate(
            f"{base_url}{REST_PREFIX}/userinfo", [*self._naming(self._router), ("doAs", user)]
        )
        # A refusal to act for this user shows that too.
        is_heeded = (
            b'"requestedUser":%b' % msgspec.json.encode(user) in reply.body or b"AuthorizationException" in reply.body
        )
        if reply.is_standby or not is_heeded or _COOKIE not in reply.head.cookies:
            problem = (
                "is a standby" if reply.is_standby else f"does not let the router act for users ({reply.head.status})"
            )
            raise NotSent(f"{base_url} {problem}")
        return f'{_COOKIE}="{reply.head.cookies[_COOKIE].value}"'

    async def configuration(self, base_url: str) -> dict[str, str]:
        """The settings that a Hadoop daemon runs with, with their variables resolved.

        The router signs in only if it is asked to, since many clusters with Kerberos leave their web ports open.
        """
        url, naming = f"{base_url}/conf", self._naming(self._router)
        ban = self._ban_on_signing_in(url)
        reply = await self._get(url, [("user.name", ANONYMOUS)] if ban else naming, {})
        # Hadoop's filter sets or clears its cookie even when it refuses, which tells it from other servers.
        refusal = Withheld if _COOKIE in reply.head.cookies else NotSent
        if reply.wants_kerberos and self._kerberos is not None:
            try:
                reply = await self._negotiate(url, naming)
            except NotSent as error:
                raise refusal(str(error)) from None
        if reply.head.status in (401, 403):
            raise refusal(f"{url} is closed to the router (status {reply.head.status})")
        try:
            found = msgspec.json.decode(reply.body, type=_Configuration)
        except msgspec.DecodeError, RecursionError:
            raise NoReply(f"{base_url}/conf gave no settings (status {reply.head.status})") from None
        return {each.key: each.value for each in found.properties if each.value is not None}

    async def clock(self, base_url: str) -> float:
        reply = await self._negotiate(f"{base_url}{REST_PREFIX}/info", self._naming(self._router))
        try:
            return parsedate_to_datetime(reply.head.headers.get("Date", "")).timestamp()
        except ValueError:
            raise NoReply(f"{base_url} does not say its time (status {reply.head.status})") from None

    async def close(self) -> None:
        await self._http.close()

    def _naming(self, caller: Caller) -> Query:
        real_user = self._router.user if self._kerberos and not caller.is_router else caller.real_user
        if real_user is not None:
            return [("user.name", real_user), ("doAs", caller.user)]
        return [] if caller.user == ANONYMOUS else [("user.name", caller.user)]

    def _ban_on_signing_in(self, url: str) -> str | None:
        """The answer has a cookie with which anybody could act as the router, and so as any user."""
        if self._kerberos is None or self._allows_plain or _is_private(URL(url)):
            return None
        return f"{url} has no TLS, and the setting plain_http_to_members is off"

    async def _negotiate(self, url: str, query: Query) -> Reply:
        if ban := self._ban_on_signing_in(url):
            raise NotSent(ban)
        if self._kerberos is None:
            return await self._get(url, query, {})
        try:
            while True:
                opening = await self._kerberos.negotiate(URL(url).host or "")
                reply = await self._get(url, query, {"Authorization": opening.header})
                if not reply.refuses_ticket:
                    return reply
                await opening.replace_ticket(f"status {reply.head.status}")
        except SaslError as error:
            raise NotSent(f"{url}: {error}") from None

    async def _get(self, url: str, query: Query, headers: dict[str, str]) -> Reply:
        try:
            headers = {"Accept": "application/json", **headers}
            return await self._fetch("GET", url, query, _short_body, headers=headers, timeout=_OWN_TIMEOUT)
        except NoReply as error:
            raise NotSent(str(error)) from None  # Nothing of the caller's has gone out.

    async def _fetch(
        self, verb: str, url: str, query: Query, read: _Read = aiohttp.ClientResponse.read, **options: Any
    ) -> Reply:
        try:
            target = URL(url, encoded=True).with_query(query)
            async with self._http.request(verb, target, allow_redirects=False, ssl=self._tls(), **options) as response:
                return Reply(response, await read(response))
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
            raise NotSent(f"{url} has a certificate that tls_trusted_ca does not vouch for ({reason})") from None
        except aiohttp.ClientConnectorSSLError as error:
            raise NoTls(f"{url}: {error}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise NotSent(f"{url}: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NoReply(f"{url}: {str(error) or 'no reply in time'}") from None


async def _short_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > _MOST_OWN_BYTES:
            raise aiohttp.ClientPayloadError(f"its answer has more than {_MOST_OWN_BYTES >> 20} MiB")
    return bytes(body)


def _is_private(url: URL) -> bool:
    """Whether the network cannot read what is sent there."""
    return url.scheme == "https" or Address(url.host or "", 0).is_loopback
