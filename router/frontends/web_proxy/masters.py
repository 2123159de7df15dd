"""Finding an application's master, and the way to it that its web filter accepts.

A filter lets in only the hosts that the job's configuration names: the routers, the home's RMs, or both. So there are
two ways, straight to the master and through the home's own proxy. Each is tried at most once for a request.
"""

from contextlib import suppress
from dataclasses import dataclass

from cachetools import TTLCache
from yarl import URL

from router.core.calls import Call, NoReply, NotSent, Unavailable
from router.core.dispatch import Dispatcher
from router.core.members.member import Member
from router.core.methods import METHODS
from router.frontends.console.json_api import ask
from router.frontends.console.links import rm_page
from router.frontends.http import LOOP_STATUS
from router.frontends.web_proxy import urls
from router.frontends.web_proxy.nodes import Nodes
from router.upstream.page_client import Page, PageClient, PageRequest, TooSlow
from yarnproto import errors, ids, pb, states
from yarnproto.errors import HadoopError

_REMEMBERED = 10_000
_REMEMBERED_SECONDS = 300
_MAX_REDIRECTS = 5
# What a filter says to a stranger when none of the proxies that it knows answers.
_FILTER_FAILURE = b"Could not determine the proxy server"


class NoPage(HadoopError):
    """The application has no page of its own, or none yet."""


class NotRegistered(NotSent):
    """The master is starting, or its RM has failed over, so the RM does not know its address now."""


class _Shut(Exception):
    """This way does not lead to the master, and asking again would not help."""


@dataclass
class Master:
    application_id: str
    home: Member
    tracking_url: URL
    # Where the router may call it, if anywhere.
    node_url: URL | None
    shuts_out_router: bool = False
    shuts_out_home: bool | None = None

    @property
    def home_proxy(self) -> str:
        """The base URL of the proxy that its home runs, or "" if that is not known."""
        rm = rm_page(self.home, "")
        standalone = self.home.facts.proxy_address
        return f"{rm.partition(':')[0] or 'http'}://{standalone}" if standalone else rm


class Masters:
    def __init__(self, dispatcher: Dispatcher, client: PageClient) -> None:
        self._dispatcher = dispatcher
        self._federation = dispatcher.federation
        self._client = client
        self._nodes = Nodes(dispatcher)
        self._known: TTLCache[str, Master] = TTLCache(_REMEMBERED, _REMEMBERED_SECONDS)

    async def find(self, call: Call) -> Master | URL:
        """The running master, or the history page. The RM is asked each time, so that its ACLs always apply.

        Raises HadoopError, or NotRegistered.
        """
        query = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(call.key))
        seconds = self._federation.options.hold_seconds
        asked, answer = await ask(self._dispatcher, METHODS["getApplicationReport"], call.caller, query, seconds)
        call.goes_to(asked.member_id)
        report = pb.GetApplicationReportResponseProto.FromString(answer).application_report
        home, state = self._federation.by_id.get(asked.member_id), report.yarn_application_state
        url = urls.web_address(report.originalTrackingUrl, rm_page(home, "").partition(":")[0] or "http")
        # An RM gives its own page for an application that has ended without naming one.
        if url is not None and state in states.FINAL and url.path != f"/cluster/app/{call.key}":
            return url
        if url is None or home is None or state in states.FINAL:
            raise _why_no_page(call.key, report)
        master = self._known.get(call.key)
        if master is None or (master.home, master.tracking_url) != (home, url):
            node_url = await self._nodes.address_for(home, call.caller, report, url)
            master = self._known[call.key] = Master(call.key, home, url, node_url)
        return master

    async def fetch(self, master: Master, rest: URL, request: PageRequest) -> Page:
        """Raises HadoopError, or NotSent while the home has no active RM."""
        ways = [self._straight, self._through_home]
        obstacles: list[Exception] = []
        for way in reversed(ways) if master.shuts_out_router else ways:
            try:
                return await way(master, rest, request)
            except (_Shut, NotSent) as obstacle:
                obstacles.append(obstacle)
            except NoReply as error:
                if request.verb == "PUT":
                    raise HadoopError(errors.IO, f"The request may or may not have taken effect: {error}.") from None
                obstacles.append(_Shut(error))
                if isinstance(error, TooSlow):
                    break
        reasons = ", and ".join(map(str, obstacles))
        if any(isinstance(each, NotSent) for each in obstacles):
            raise NotSent(reasons)
        self._known.pop(master.application_id, None)  # The RM may only have been too slow to name its node.
        raise HadoopError(errors.RPC_SERVER, f"The master of {master.application_id} cannot be reached: {reasons}.")

    async def is_open_to_home(self, master: Master, request: PageRequest) -> bool:
        """Whether a browser can see the master's pages at the home's own proxy, as far as the router can tell."""
        if master.node_url is not None and master.shuts_out_home is None:
            with suppress(_Shut, Unavailable):
                (await self._through_home(master, URL("/"), PageRequest("GET", request.caller, {}, None))).close()
        return bool(master.home_proxy) and not (master.node_url and master.shuts_out_home)

    async def _straight(self, master: Master, rest: URL, request: PageRequest) -> Page:
        if master.node_url is None:
            raise _Shut(f"its address is not that of a container on a node of {master.home.id}")
        try:
            page = await self._follow(master, urls.below(master.node_url, rest), request)
        except (_Shut, NotSent) as obstacle:
            master.shuts_out_router = True
            raise _Shut(obstacle) from None
        master.shuts_out_router = False
        return page

    async def _follow(self, master: Master, url: URL, request: PageRequest) -> Page:
        """Like an RM's proxy it follows redirects, but only those that stay on the same port of the same node."""
        for _ in range(1 + _MAX_REDIRECTS):
            page = await self._client.from_master(url, request)
            target = page.location
            if _is_turned_away(master, page):
                page.close()
                raise _Shut("it turns the router away")
            if target is None or request.verb == "PUT" or not is_own_page(master, target):
                return page
            page.close()
            url = urls.below(url.origin(), target)
        raise _Shut("it redirects without end")

    async def _through_home(self, master: Master, rest: URL, request: PageRequest) -> Page:
        home = master.home
        if not master.home_proxy:
            raise _Shut(f"the web address of {home.id} is not known")
        if home.facts.proxy_address and self._federation.access.auth == "kerberos":
            raise _Shut(f"the standalone web proxy of {home.id} does not let the router act for users")
        others = () if home.facts.proxy_address else home.web_addresses
        obstacles = []
        for base_url in dict.fromkeys([master.home_proxy, *(each.rstrip("/") for each in others)]):
            try:
                page = await self._client.through_home(base_url, master.application_id, rest, request)
            except NotSent as obstacle:
                obstacles.append(str(obstacle))
                continue
            master.shuts_out_home = _is_turned_away(master, page)
            if not master.shuts_out_home:
                return page
            page.close()
            raise _Shut(f"it turns the web proxy of {home.id} away")
        raise NotSent(", and ".join(obstacles))


def is_own_page(master: Master, url: URL) -> bool:
    """Whether the master redirects to itself, under either of its names."""
    is_own = any(each and urls.same_server(url, each) for each in (master.node_url, master.tracking_url))
    return is_own and not url.raw_path.startswith(f"/proxy/{master.application_id}")


def _is_turned_away(master: Master, page: Page) -> bool:
    """A filter redirects to its proxy. An RM follows that, and so may bring a router's refusal back."""
    if (target := page.location) is not None:
        return target.raw_path.startswith(f"/proxy/redirect/{master.application_id}")
    return page.status == LOOP_STATUS or (page.status == 500 and _FILTER_FAILURE in page.opening)


def _why_no_page(application_id: str, report: pb.ApplicationReportProto) -> Exception:
    state = report.yarn_application_state
    # That is all that an RM shows to a caller whom its ACLs keep out.
    if state == pb.RUNNING and report.currentApplicationAttemptId.attemptId < 0:
        return HadoopError(errors.ACCESS_CONTROL, f"You may not view {application_id}.")
    if state == pb.RUNNING or state in states.FINAL:
        return NoPage(errors.APPLICATION_NOT_FOUND, f"{application_id} has no page of its own that you may view.")
    if report.launchTime > 0:
        return NotRegistered(f"the master of {application_id} has not registered with its RM")
    return NoPage(errors.STANDBY, f"Try again later: {application_id} has not started.")
