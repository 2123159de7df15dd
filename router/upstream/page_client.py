"""HTTP to masters' pages, either straight or through their home's own web proxy. Bodies are streamed."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote_plus

import aiohttp
from yarl import URL

from router.core.calls import Caller, NoReply, NotSent
from router.upstream.http_client import STANDBY_WORDS, HttpClient, Trust
from router.upstream.rpc import CONNECT_SECONDS

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos

# An RM's proxy passes this header on, and keeps it when it follows a redirect. So a router knows a request that
# began at a router, wherever a master has led it.
USER_AGENT = "yarn-router-web-proxy"
# As long as an RM's proxy waits for a master.
SILENCE_SECONDS = 60.0

_PIECE_BYTES = 65536
_OPENING_BYTES = 4096
# The router's session at an RM may act for anyone, so a caller's query must not speak to the RM's sign-in filter.
_SIGN_IN_PARAMETERS = ("user.name", "doas", "delegation")


class TooSlow(NoReply):
    """The server took the request, and then said nothing."""


class PageRequest(NamedTuple):
    verb: str
    caller: Caller
    headers: Mapping[str, str]
    body: bytes | None


class Page:
    """A reply whose body is still to be read. Whoever gets one must close it."""

    def __init__(self, head: aiohttp.ClientResponse, opening: bytes) -> None:
        self.status = head.status
        self.headers = head.headers
        self.url = head.url
        # The start of the body, if that may show that the reply is a standby's or a filter's.
        self.opening = opening
        self._head = head

    @property
    def location(self) -> URL | None:
        """The HTTP address that it redirects to, if it does."""
        given = self.headers.get("Location", "")
        if 300 <= self.status < 400 and given and given.isprintable() and given.isascii():
            with suppress(ValueError):
                target = self.url.join(URL(given.replace(" ", "%20"), encoded=True))
                if target.scheme in ("http", "https") and target.raw_host and target.port:
                    return target
        return None

    async def pieces(self) -> AsyncIterator[bytes]:
        """Raises NoReply. Nothing more is read from the server until the next piece is wanted."""
        yield self.opening
        with _failures_of(self.url):
            async for piece in self._head.content.iter_chunked(_PIECE_BYTES):
                yield piece

    def close(self) -> None:
        self._head.close()


class PageClient(HttpClient):
    def __init__(
        self,
        user: str,
        kerberos: Kerberos | None,
        tls: Trust,
        allows_plain: bool,
        own_host: str | None,
    ) -> None:
        """A master's filter goes by the address that a request comes from, which is `own_host` if that is given."""
        super().__init__(user, kerberos, tls, allows_plain)
        self._to_masters = _session(own_host)
        self._to_homes = _session(None)

    async def from_master(self, url: URL, request: PageRequest) -> Page:
        # Always with a name: a master applies no ACL to a request that has none.
        cookie = f"proxy-user={quote_plus(request.caller.short_name, errors='replace')}"
        return await _open(self._to_masters, self._tls, url, request, cookie)

    async def through_home(self, base_url: str, application_id: str, rest: URL, request: PageRequest) -> Page:
        """`rest` is the path and query below the master's tracking URL."""
        url = URL(f"{base_url}/proxy/{application_id}{rest.raw_path}", encoded=True)
        query = [(name, value) for name, value in rest.query.items() if not _is_for_sign_in(name, value)]
        url = url.with_query([*self._naming(request.caller), *query])
        # This skips the page that warns of another user's master. The router's sandbox serves that purpose.
        approval = f"checked_{application_id}=true"
        for may_sign_in_again in (self._kerberos is not None, False):
            if self._kerberos is not None and base_url not in self._sessions:
                self._sessions[base_url] = await self.sign_in(base_url, request.caller.user)
            cookie = "; ".join(filter(None, (self._sessions.get(base_url), approval)))
            page = await _open(self._to_homes, self._tls, url, request, cookie)
            if page.status != 401 or not may_sign_in_again:
                break
            page.close()
            self._sessions.pop(base_url, None)
        if page.opening.startswith(STANDBY_WORDS):
            page.close()
            raise NotSent(f"{base_url} is a standby")
        return page

    async def close(self) -> None:
        await super().close()
        await self._to_masters.close()
        await self._to_homes.close()


def _is_for_sign_in(name: str, value: str) -> bool:
    # Java's comparison without case takes "doA\N{LATIN SMALL LETTER LONG S}" for "doAs", and so does casefold.
    return name.casefold() in _SIGN_IN_PARAMETERS or (name == "op" and value.upper().endswith("DELEGATIONTOKEN"))


def _session(own_host: str | None) -> aiohttp.ClientSession:
    # A connection serves one request, so that nothing which a master sends can pass for the answer to another.
    connector = aiohttp.TCPConnector(limit=0, force_close=True, local_addr=(own_host, 0) if own_host else None)
    session = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "Content-Type"),
        read_bufsize=_PIECE_BYTES,
    )
    session._retry_connection = False  # It would send a PUT again by itself. There is no public switch.
    return session


async def _open(session: aiohttp.ClientSession, tls: Trust, url: URL, request: PageRequest, cookie: str) -> Page:
    headers = {**request.headers, "User-Agent": USER_AGENT, "Cookie": cookie}
    with _failures_of(url):
        head = await session.request(
            request.verb, url, headers=headers, data=request.body, allow_redirects=False, ssl=tls()
        )
        try:
            opening = b""
            if head.status in (307, 500) or "Refresh" in head.headers:
                while len(opening) < _OPENING_BYTES and (piece := await head.content.read(_OPENING_BYTES)):
                    opening += piece
            if not 200 <= head.status < 600:
                raise NoReply(f"{url.origin()} gave status {head.status}")
        except BaseException:
            head.close()
            raise
    return Page(head, opening)


@contextmanager
def _failures_of(url: URL) -> Iterator[None]:
    """The messages quote nothing that the server sent, since it may not be a master at all."""
    try:
        yield
    except aiohttp.ClientSSLError:
        raise NotSent(f"{url.origin()} has no certificate that the router trusts") from None
    except aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError:
        raise NotSent(f"{url.origin()} takes no connection") from None
    except TimeoutError:
        raise TooSlow(f"{url.origin()} said nothing for {SILENCE_SECONDS:.0f} s") from None
    except aiohttp.ClientError, aiohttp.http.HttpProcessingError:
        raise NoReply(f"{url.origin()} gave no whole HTTP reply") from None
