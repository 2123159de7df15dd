"""One request to /proxy: its limits, what is passed on in each direction, and its count and audit."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from urllib.parse import unquote_plus

from aiohttp import web
from yarl import URL

from router.core.calls import ANONYMOUS, Answer, Call, Caller, Method, NoReply, NotSent, Route
from router.core.context import forward
from router.core.dispatch import ABANDONED, Dispatcher
from router.core.limits import over_limit
from router.frontends.console.application_page import console_page
from router.frontends.http import BODY, CALLER, status_of
from router.frontends.web_proxy import urls
from router.frontends.web_proxy.masters import Master, Masters, NoPage, NotRegistered, is_own_page
from router.upstream.page_client import SILENCE_SECONDS, Page, PageClient, PageRequest
from yarnproto import errors
from yarnproto.errors import HadoopError

# The verbs that an RM's proxy takes. With POST, whoever may view a Flink job could run code as its owner.
_METHODS = {
    verb: Method(
        name=f"{verb} /proxy", route=Route.HOME, handler=forward, changes_state=verb == "PUT", for_administrators=False
    )
    for verb in ("GET", "HEAD", "PUT")
}
# Only these pass, so no credential reaches a master, and no master sets a cookie or a rule for the router's origin.
_REQUEST_HEADERS = ("Accept", "Accept-Charset", "Accept-Encoding", "Accept-Language", "Content-Type")
_RESPONSE_HEADERS = (
    "Content-Disposition",
    "Content-Encoding",
    "Content-Language",
    "Content-Length",
    "Content-Type",
    "Last-Modified",
    "Retry-After",
)
# The sandbox gives a page an origin of its own, and no scripts or forms.
_OWN_HEADERS = {"Content-Security-Policy": "sandbox", "Cache-Control": "no-store"}
_SCRIPTS = ("script", "serviceworker", "sharedworker", "worker")
_JAVA = re.compile(r"(^| )Java/\S+$")
_PAUSE_SECONDS = 0.25
# A page is streamed, so its buffers hold about this much however slow its reader is.
_BYTES_EACH = 512 * 1024


def proxy_routes(dispatcher: Dispatcher, client: PageClient) -> list[web.AbstractRouteDef]:
    proxy, path = _WebProxy(dispatcher, client), r"/proxy/{rest:[\s\S]*}"
    return [web.get(path, proxy.serve), web.put(path, proxy.serve), web.options(path, _sign_in)]


async def _sign_in(request: web.Request) -> web.Response:
    """Hadoop's Java clients get their cookie with OPTIONS."""
    return web.Response()


class _WebProxy:
    def __init__(self, dispatcher: Dispatcher, client: PageClient) -> None:
        self._dispatcher = dispatcher
        self._federation = dispatcher.federation
        self._limits = dispatcher.federation.options.limits
        self._masters = Masters(dispatcher, client)
        self._in_flight: Counter[str] = Counter()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        call: Call = Call(_METHODS[request.method], self._caller(request), b"", lambda call, answer: None)
        outcome: Answer = ABANDONED
        try:
            response, outcome = await self._answer(request, call)
        except HadoopError as error:
            response, outcome = _refusal(error), error
        finally:
            self._dispatcher.account_for(call, outcome)
        return response

    def _caller(self, request: web.Request) -> Caller:
        """An RM's proxy that a master has sent here names its user as it does for a master."""
        caller, named = request[CALLER], unquote_plus(request.cookies.get("proxy-user", ""))
        is_sent_here = _is_from_filter(request) and caller.user == ANONYMOUS
        # Without Kerberos a name is only ever a claim. With it, this one proves nothing.
        if is_sent_here and named and request.method != "PUT" and self._federation.access.auth != "kerberos":
            return caller._replace(user=named)
        return caller

    async def _answer(self, request: web.Request, call: Call) -> tuple[web.StreamResponse, Answer]:
        try:
            application_id, rest = urls.split_request(request.rel_url)
        except ValueError as error:
            raise HadoopError(errors.ILLEGAL_ARGUMENT, str(error)) from None
        call.is_about(application_id)
        if _is_filter_probe(request, application_id):
            return web.Response(text=f"The master's pages are below /proxy/{application_id}/.\n"), b""
        if call.method.changes_state and call.caller.user == ANONYMOUS:
            raise HadoopError(errors.ACCESS_CONTROL, f"{call.method.name} needs a named caller.")
        if request.headers.get("Sec-Fetch-Dest") in _SCRIPTS:
            raise HadoopError(errors.ACCESS_CONTROL, "No page may load a master's script from this router.")
        with self._slot(call.caller.user):
            give_up = self._federation.now() + self._limits.proxy_seconds
            try:
                async with asyncio.timeout_at(give_up):
                    found = await self._open_when_ready(request, call, rest)
            except TimeoutError:
                message = "The master did not answer within the router's limits.proxy_seconds."
                raise HadoopError(errors.IO if call.method.changes_state else errors.RPC_SERVER, message) from None
            if isinstance(found, str):
                return web.Response(status=302, headers={"Location": found, **_OWN_HEADERS}), b""
            with closing(found[1]):
                return await _pass_on(request, *found, give_up)

    @contextmanager
    def _slot(self, user: str) -> Iterator[None]:
        if self._in_flight[user] >= self._limits.proxy_requests_per_user:
            raise over_limit("you have too many requests to masters in flight", "proxy_requests_per_user")
        if self._in_flight.total() >= self._limits.proxy_requests:
            raise over_limit("too many requests to masters are in flight", "proxy_requests")
        if not self._federation.budget.pin(_BYTES_EACH):
            raise over_limit("too many requests are in flight", "buffered_bytes")
        self._in_flight[user] += 1
        try:
            yield
        finally:
            self._federation.budget.unpin(_BYTES_EACH)
            self._in_flight[user] -= 1
            if not self._in_flight[user]:
                del self._in_flight[user]

    async def _open_when_ready(self, request: web.Request, call: Call, rest: URL) -> tuple[Master, Page] | str:
        """Waits out a failover, or the start of a master, as other calls do."""
        give_up = self._federation.now() + self._federation.options.hold_seconds
        while True:
            try:
                return await self._open(request, call, rest)
            except NoPage:
                if request.method != "PUT" and (rest.raw_path == "/" or _is_navigation(request)):
                    return console_page(call.key)
                raise
            except NotSent as obstacle:
                if isinstance(obstacle, NotRegistered) and _is_navigation(request):
                    return console_page(call.key)
                if self._federation.now() >= give_up:
                    raise HadoopError(errors.STANDBY, f"Try again later: {obstacle}.") from None
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _open(self, request: web.Request, call: Call, rest: URL) -> tuple[Master, Page] | str:
        """The master's reply, or the address to which the caller is sent."""
        master = await self._masters.find(call)
        if isinstance(master, URL):
            return str(urls.below(master, rest))
        if _is_from_filter(request):
            # A filter names its whole path, which begins with the tracking URL's. Tez's is /ui.
            rest = urls.without_base(master.tracking_url, rest)
        wanted = PageRequest(request.method, call.caller, _only(_REQUEST_HEADERS, request.headers), request.get(BODY))
        # On the home's origin a page needs no sandbox, so its scripts work.
        if _is_navigation(request) and await self._masters.is_open_to_home(master, wanted):
            return f"{master.home_proxy}/proxy/{call.key}{rest.raw_path_qs}"
        return master, await self._masters.fetch(master, rest, wanted)


async def _pass_on(
    request: web.Request, master: Master, page: Page, give_up: float
) -> tuple[web.StreamResponse, Answer]:
    response = web.StreamResponse(status=page.status, headers=_only(_RESPONSE_HEADERS, page.headers) | _OWN_HEADERS)
    if location := _location(master, page):
        response.headers["Location"] = location
    with suppress(NoReply, TimeoutError, ConnectionError):
        async with asyncio.timeout_at(give_up):
            await response.prepare(request)
            async for piece in page.pieces():
                async with asyncio.timeout(SILENCE_SECONDS):
                    await response.write(piece)
        return response, b"" if page.status < 400 else HadoopError(errors.YARN, f"The master said {page.status}.")
    # The status has gone out, so only a broken connection can tell the caller that the body is not whole.
    if request.transport is not None:
        request.transport.abort()
    return response, HadoopError(errors.IO if request.method == "PUT" else errors.RPC_SERVER, "The body broke off.")


def _location(master: Master, page: Page) -> str | None:
    """A redirect that the router has not followed is the caller's to follow."""
    if (target := page.location) is None:
        return None
    if is_own_page(master, target):
        return f"/proxy/{master.application_id}{urls.without_base(master.tracking_url, target).raw_path_qs}"
    is_for_proxy = target.raw_path.startswith(f"/proxy/{master.application_id}")
    return target.raw_path_qs if is_for_proxy else str(target)


def _only(names: Iterable[str], headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name in names if (value := headers.get(name)) and value.isprintable()}


def _is_navigation(request: web.Request) -> bool:
    """A browser sends the first header only over HTTPS. A gateway such as Knox would lead a redirect back here."""
    headers = request.headers
    is_browser = headers.get("Sec-Fetch-Mode") == "navigate" or "Upgrade-Insecure-Requests" in headers
    return request.method == "GET" and is_browser and "X-Forwarded-Context" not in headers


def _is_from_filter(request: web.Request) -> bool:
    return request.path.startswith("/proxy/redirect/")


def _is_filter_probe(request: web.Request, application_id: str) -> bool:
    """Before a filter redirects a stranger, it asks which of its proxies answers.

    If that led to the master again, and the filter turned the router away too, it would ask again without end.
    """
    is_java = _JAVA.search(request.headers.get("User-Agent", "")) is not None
    return is_java and request.method == "GET" and request.raw_path == f"/proxy/{application_id}"


def _refusal(error: HadoopError) -> web.Response:
    status = status_of(error, 502)
    headers = {"Retry-After": "1"} if status == 503 else {}
    return web.Response(status=status, text=f"{error.headline}\n", headers=headers | _OWN_HEADERS)
