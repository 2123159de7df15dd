"""Small web servers that stand in for a master and for an RM's web proxy, behind the simulated RM."""

from contextlib import AsyncExitStack
from urllib.parse import quote

import aiohttp
from aiohttp import web
from yarl import URL

from router.client import launch
from router.sandbox.cluster import SimulatedCluster
from router.sandbox.resource_manager import SimulatedRM
from router.sandbox.web_pages import web_application
from tests.rig import until
from yarnproto import ids, pb

# All of 127/8 is this machine, so each part can have a host of its own.
ROUTER_HOST, NODE_HOST, RM_HOST, OUTSIDE_HOST = "127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4"


async def echo(request):
    seen = {"path": request.raw_path, "from": request.remote, "headers": dict(request.headers)}
    return web.json_response(seen | {"verb": request.method, "body": await request.text()})


class Server:
    """With `accepts`, it sends other hosts to the router as a master's filter does."""

    def __init__(self, site, page, accepts):
        self.site, self.page, self.accepts = site, page, accepts
        self.requests = []
        self.url = self.id = None

    async def handle(self, request):
        self.requests.append(request)
        if self.accepts is not None and request.remote not in self.accepts:
            location = f"{self.site.router}/proxy/redirect/{self.id}{request.raw_path}"
            return web.Response(status=302, headers={"Location": location})
        return await self.page(request)


class Site(AsyncExitStack):
    """A router in front of one sub-cluster, whose only node is NODE_HOST."""

    def __init__(self, rig):
        super().__init__()
        self.rig = rig
        self.cluster = SimulatedCluster("east", nodes=100)
        self.tracking_urls = {}
        self.hidden_from = set()
        self.node_host = NODE_HOST
        self.proxied = []

    async def start(self, **settings):
        handlers, nodes = self.cluster.handlers, self.cluster.handlers["getClusterNodes"]

        def list_nodes(caller, request):
            listed = nodes(caller, request)
            for node in listed.nodeReports:
                node.nodeId.host = self.node_host
            return listed

        self._plain_report = handlers["getApplicationReport"]
        handlers.update(getClusterNodes=list_nodes, getApplicationReport=self._report)
        self.rms = [await self.rig.enter_async_context(SimulatedRM(self.cluster, self._rm_pages)) for _ in range(2)]
        self.rms[1].stop()
        self.rig.rms["east"], self.rig.members["east"] = self.rms[0], ",".join(str(rm.address) for rm in self.rms)
        self.router = f"http://{(await self.rig.start_router(**settings)).http}"
        await until(lambda: self.rig.federation.by_id["east"].web_addresses)
        self._from_rm = await self._client(connector=aiohttp.TCPConnector(local_addr=(RM_HOST, 0), ssl=False))
        self.http = await self._client(auto_decompress=False, connector=aiohttp.TCPConnector(limit=0))
        return self

    async def _client(self, **options):
        return await self.enter_async_context(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar(), **options))

    async def server(self, page=echo, host=NODE_HOST, accepts=None, tls=None):
        server = Server(self, page, accepts)
        runner = web.ServerRunner(web.Server(server.handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        self.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, host, 0, ssl_context=tls).start()
        server.url = f"{'https' if tls else 'http'}://{host}:{runner.addresses[0][1]}"
        return server

    async def application(self, tracking_url):
        application_id = await self.rig.client.submit(launch(["sleep", "3600"]))
        self.tracking_urls[application_id] = tracking_url
        return application_id

    async def master(self, *arguments, **options):
        server = await self.server(*arguments, **options)
        server.id = await self.application(server.url)
        return server

    def request(self, path, verb="GET", **options):
        return self.http.request(verb, URL(self.router + path, encoded=True), allow_redirects=False, **options)

    async def fetch(self, path, verb="GET", **options):
        async with self.request(path, verb, **options) as response:
            response.body = await response.read()
            return response

    def _report(self, caller, request):
        answer = self._plain_report(caller, request)
        if caller.user in self.hidden_from:
            answer.application_report.currentApplicationAttemptId.attemptId = -1
        else:
            answer.application_report.originalTrackingUrl = self.tracking_urls[
                ids.application_text(request.application_id)
            ]
        return answer

    def run_master_on(self, host):
        """From now on the RM says that masters' containers are on this node."""
        attempt = {"am_container_id": {"id": 1}}
        self.cluster.handlers.update(
            getApplicationAttemptReport=lambda *_: pb.GetApplicationAttemptReportResponseProto(
                application_attempt_report=attempt
            ),
            getContainerReport=lambda *_: pb.GetContainerReportResponseProto(
                container_report={"node_id": {"host": host}}
            ),
        )

    def _rm_pages(self, rm):
        async def proxy(request):
            """It follows redirects, and passes on all of the reply's headers that matter here."""
            if not rm.is_active:
                return web.Response(status=307, text="This is standby RM.")
            self.proxied.append(request)
            application_id = request.match_info["id"]
            url = self.tracking_urls[application_id] + request.raw_path.removeprefix(f"/proxy/{application_id}")
            headers = {
                "User-Agent": request.headers["User-Agent"],
                "Cookie": f"proxy-user={quote(request.query.get('user.name', 'dr.who'))}",
            }
            options = {"headers": headers, "data": await request.read(), "allow_redirects": False}
            for _ in range(10):  # By hand, because aiohttp would drop the cookie on the way to another host.
                async with self._from_rm.request(request.method, URL(url, encoded=True), **options) as reply:
                    kept = {name: reply.headers[name] for name in ("Content-Type", "Location") if name in reply.headers}
                    if reply.status != 302 or request.method == "PUT":
                        kept["Set-Cookie"] = "hadoop.auth=session-at-the-rm"
                        return web.Response(status=reply.status, body=await reply.read(), headers=kept)
                    url = reply.headers["Location"]
            return web.Response(status=500)

        pages = web_application(rm)
        pages.router.add_route("*", "/proxy/{id}/{rest:.*}", proxy)
        return pages
