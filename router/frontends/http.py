"""The HTTP port: who is calling, the guards that all its pages share, and health checks."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, cast
from urllib.parse import quote, unquote

from aiohttp import BytesPayload, web
from aiohttp.typedefs import Handler

from router.core.calls import ANONYMOUS, Caller
from router.core.federation import Federation
from router.frontends.connection_limits import ConnectionLimiter
from router.frontends.tls_listener import TlsListener
from router.security.bearer import with_admin_token
from router.security.own_hosts import OwnHosts
from router.security.renewable import Renewable
from router.security.tls_files import Identity
from router.security.turned_away import TurnedAway, note_refusal
from router.upstream import page_client
from statestore.batching import next_turn
from yarnproto import errors
from yarnproto.errors import HadoopError

if TYPE_CHECKING:
    from router.security.authenticator import Authenticator

CALLER = web.RequestKey("caller", Caller)
BODY = web.RequestKey("body", bytes)
COOKIE = "hadoop.auth"
LOOP_STATUS = 508

_EXTRA_HEADERS = web.RequestKey("extra headers", list[tuple[str, str]])
_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+)(?::([0-9]{1,5}))?")
_STATUSES = {
    errors.ILLEGAL_ARGUMENT: 400,
    errors.APPLICATION_NOT_FOUND: 404,
    errors.IO: 502,
    errors.RPC_SERVER: 502,
    errors.STANDBY: 503,
    errors.RETRIABLE: 503,
}
_SAFE_VERBS = ("GET", "HEAD", "OPTIONS")
_HEALTH_PATHS = ("/healthz", "/readyz")
# These hold nothing of any user.
_OPEN_PATHS = (*_HEALTH_PATHS, "/metrics")
# A ticket that lists a user's groups is long.
_MAX_HEADER_BYTES = 65536
# Smaller bodies fit a socket's own buffer.
_SMALL_BYTES = 65536


class _Counted(asyncio.Protocol):
    """Shows aiohttp's connections to the limiter."""

    def __init__(self, inner: asyncio.Protocol, limiter: ConnectionLimiter) -> None:
        self._inner = inner
        self._limiter = limiter
        for name in ("data_received", "eof_received", "pause_writing", "resume_writing"):
            setattr(self, name, getattr(inner, name))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_SMALL_BYTES)  # With TLS, the default is eight times that.
        self._limiter.enter(self._transport)
        self._inner.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._limiter.leave(self._transport)
        self._inner.connection_lost(exc)


class HttpServer:
    def __init__(
        self,
        federation: Federation,
        routes: Iterable[web.AbstractRouteDef],
        authenticator: Authenticator | None,
        own_hosts: OwnHosts,
    ) -> None:
        self._federation = federation
        self._own_hosts = own_hosts
        self._access = federation.access
        self._limits = federation.options.limits
        self._authenticator = authenticator
        self._limiter = ConnectionLimiter(self._limits, federation.budget.backlog)
        self._listener: asyncio.Server | TlsListener | None = None
        application = web.Application(middlewares=[self._guard])
        application.on_response_prepare.append(self._on_response)
        application.add_routes([web.get("/healthz", self._health), web.get("/readyz", self._readiness), *routes])
        self._runner = web.AppRunner(
            application,
            access_log=None,
            handler_cancellation=True,  # A held call is dropped when its caller goes.
            max_field_size=_MAX_HEADER_BYTES,
            shutdown_timeout=federation.options.hold_seconds + 1,
        )

    async def start(self, listening: socket.socket, tls: Renewable[Identity] | None) -> None:
        await self._runner.setup()
        new_connection = cast(web.Server, self._runner.server)

        def factory() -> asyncio.Protocol:
            return _Counted(new_connection(), self._limiter)

        if tls is None:
            self._listener = await asyncio.get_running_loop().create_server(factory, sock=listening, backlog=4096)
        else:
            self._listener = TlsListener(listening, tls, factory, self._limits, self._federation.counters)

    async def finish(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        await self._runner.cleanup()

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, request: web.Request) -> web.Response:
        """An outage of the store or a member is the same for all routers, so it takes none out of service."""
        return web.Response(text="ready\n") if self._listener else web.Response(status=503, text="stopping\n")

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get("User-Agent") == page_client.USER_AGENT:
            # A master can name a router as its address, or redirect to one.
            return web.Response(status=LOOP_STATUS, text="A router's web proxy may not call a router.\n")
        host = _HOST.fullmatch(request.host)
        if host is None or int(host[2] or 0) > 65535:
            raise web.HTTPBadRequest(text="The Host header is not a host.\n")
        if (request.content_length or 0) > self._limits.body_bytes:
            raise web.HTTPRequestEntityTooLarge(self._limits.body_bytes, request.content_length or 0)
        transport = cast(asyncio.Transport, request.transport)
        try:
            self._refuse_other_sites(request, host[1])
            caller = request[CALLER] = await self._caller(request)
            if caller.user == ANONYMOUS:
                self._limiter.wait_longer(transport)
            else:
                self._limiter.greet(transport, caller.user)
        except HadoopError as error:
            note_refusal(self._federation.counters, "http", request.remote or "", error)
            return _turned_away(error)
        if self._authenticator and caller.user == ANONYMOUS and not self._is_open_to(caller, request.path):
            # Every negotiation starts this way, so it is not noted.
            return _turned_away(HadoopError(errors.SASL, "This needs Kerberos or a delegation token."))
        try:
            if request.body_exists:
                request[BODY] = await self._read_body(request, transport)
            response = await handler(request)
        except web.RequestPayloadError:
            raise web.HTTPBadRequest(text="The body cannot be decoded.\n") from None
        if isinstance(response, web.Response):
            body = await response.body.as_bytes() if isinstance(response.body, BytesPayload) else response.body
            if isinstance(body, bytes | bytearray | memoryview) and len(body) > _SMALL_BYTES:
                response.body = self._counted_until_sent(memoryview(body), transport)
                response.headers["Content-Length"] = str(len(body))
        return response

    def _refuse_other_sites(self, request: web.Request, host: str) -> None:
        if self._authenticator is None and host not in self._own_hosts and request.path not in _HEALTH_PATHS:
            message = f"This router does not know {host} as its own name. If it is, add it to the setting host_names."
            raise TurnedAway("host", errors.ACCESS_CONTROL, message)
        if request.method not in _SAFE_VERBS and "Origin" in request.headers and not _is_from_console(request):
            raise TurnedAway("origin", errors.ACCESS_CONTROL, "A web page may change nothing through this router.")

    async def _counted_until_sent(self, body: memoryview, transport: asyncio.Transport) -> AsyncIterator[bytes]:
        """In pieces, each of which waits for the reader. TLS would take the whole at once, and not say when it left."""
        if not transport.is_closing():
            self._limiter.hold(transport, len(body))
        for start in range(0, len(body), _SMALL_BYTES):
            yield bytes(body[start : start + _SMALL_BYTES])
            await next_turn()
        self._limiter.hold(transport, 0)

    async def _read_body(self, request: web.Request, transport: asyncio.Transport) -> bytes:
        body = bytearray()
        async for piece in request.content.iter_any():
            body += piece
            if len(body) > self._limits.body_bytes:
                raise web.HTTPRequestEntityTooLarge(self._limits.body_bytes, len(body))
            if len(body) > _SMALL_BYTES:
                self._limiter.hold(transport, len(body))
        return bytes(body)

    def _is_open_to(self, stranger: Caller, path: str) -> bool:
        is_static = path.startswith("/console/") and not path.startswith(("/console/api/", "/console/go/"))
        return path in _OPEN_PATHS or is_static or self._access.has_admin_token(stranger)

    async def _caller(self, request: web.Request) -> Caller:
        address, authorization = request.remote or "", request.headers.get("Authorization", "")
        acting_as = next((value for name, value in request.query.items() if name.lower() == "doas"), None)
        if self._authenticator is not None:
            caller = await _proven_caller(self._authenticator, request, acting_as) or Caller(ANONYMOUS, address=address)
        else:
            if named := request.query.get("user.name"):  # Hadoop's clients give their name once, and then the cookie.
                _set_cookie(request, f"u={quote(named, safe='')}")
            # Cookies ignore ports, so an RM's own may arrive too. That has more fields.
            own_cookie = re.fullmatch("u=([^&]*)", request.cookies.get(COOKIE, ""))
            name = named or (unquote(own_cookie[1]) if own_cookie else "")
            caller = (
                Caller(acting_as, name, address) if name and acting_as else Caller(name or ANONYMOUS, None, address)
            )
        return with_admin_token(self._federation, "http", caller, authorization, request.secure)

    async def _on_response(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers.extend(request.get(_EXTRA_HEADERS, ()))
        if request.transport is not None:
            self._limiter.hold(request.transport, 0)  # The request's body is done with.


async def _proven_caller(authenticator: Authenticator, request: web.Request, acting_as: str | None) -> Caller | None:
    address = request.remote or ""
    if token := request.headers.get("X-Hadoop-Delegation-Token"):
        return await authenticator.by_token_text(token, acting_as, address)
    scheme, _, proof = request.headers.get("Authorization", "").partition(" ")
    principal: str | None
    if scheme == "Negotiate":
        principal, reply = await authenticator.by_negotiation(proof)
        request[_EXTRA_HEADERS] = [("WWW-Authenticate", f"Negotiate {reply}")]
        if cookie := await authenticator.cookie_for(principal):
            _set_cookie(request, cookie)
    else:
        principal = await authenticator.principal_in(request.cookies.get(COOKIE, ""))
    return await authenticator.proven(principal, acting_as, address) if principal else None


def _set_cookie(request: web.Request, value: str) -> None:
    attributes = "Path=/; HttpOnly; SameSite=Strict" + "; Secure" * request.secure
    request.setdefault(_EXTRA_HEADERS, []).append(("Set-Cookie", f'{COOKIE}="{value}"; {attributes}'))


def status_of(error: HadoopError, otherwise: int) -> int:
    return 403 if error.is_denial else _STATUSES.get(error.class_name, otherwise)


def _turned_away(error: HadoopError) -> web.Response:
    status = status_of(error, 401)
    headers = {401: {"WWW-Authenticate": "Negotiate"}, 503: {"Retry-After": "1"}}.get(status)
    response = web.Response(status=status, text=f"{error.headline}\n", headers=headers)
    response.force_close()
    return response


def _is_from_console(request: web.Request) -> bool:
    return request.path.startswith("/console/") and request.headers["Origin"].partition("://")[2] == request.host
