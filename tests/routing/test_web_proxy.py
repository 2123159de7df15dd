"""/proxy, with the simulated RM and small web servers as masters."""

import asyncio
import gzip
import json
import ssl

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from yarl import URL

from localhadoop import Authority
from router.client import launch
from router.frontends.web_proxy import urls
from router.frontends.web_proxy.nodes import Nodes
from router.upstream import page_client
from tests.masters import NODE_HOST, OUTSIDE_HOST, RM_HOST, ROUTER_HOST, Site, echo
from tests.rig import until
from tests.routing.test_metrics import scrape
from yarnproto import pb

BROWSER = {"Sec-Fetch-Mode": "navigate"}


@pytest.fixture
async def new_site(empty_rig):
    async with Site(empty_rig) as site:
        yield site.start


@pytest.fixture
async def site(new_site):
    return await new_site()


def redirect_to(location):
    async def page(request):
        if request.path == "/end":
            return await echo(request)
        return web.Response(status=302, headers={"Location": location.replace("OWN", str(request.url.origin()))})

    return page


async def seen(site, path, verb="GET", **options):
    """What the master saw of this request."""
    response = await site.fetch(path, verb, **options)
    assert response.status == 200, response.body
    return json.loads(response.body)


@pytest.mark.parametrize(
    "rest", ["/", "/api/v1/jobs?status=running&status=failed", "/a%2Fb/%0A/c%20d//e;f?q=%26+x;y&flag&op=LIST&z=%FF"]
)
async def test_path_and_query_arrive_unchanged(site, rest):
    master = await site.master()
    assert (await seen(site, f"/proxy/{master.id}{rest}"))["path"] == rest


@pytest.mark.parametrize(("rest", "arrives_as"), [("", "/ui/?a=1"), ("/", "/ui/?a=1"), ("/x?b=2", "/ui/x?a=1&b=2")])
async def test_they_are_joined_to_a_tracking_url_without_a_scheme(site, rest, arrives_as):
    server = await site.server()
    application_id = await site.application(f"{server.url.removeprefix('http://')}/ui/?a=1")
    assert (await seen(site, f"/proxy/{application_id}{rest}"))["path"] == arrives_as


@pytest.mark.parametrize(
    ("host", "accepts", "comes_from"),
    [
        (NODE_HOST, None, ROUTER_HOST),
        (NODE_HOST, [ROUTER_HOST], ROUTER_HOST),
        (NODE_HOST, [RM_HOST], RM_HOST),
        (OUTSIDE_HOST, [RM_HOST, ROUTER_HOST], RM_HOST),
    ],
)
@pytest.mark.parametrize("verb", ["GET", "PUT"])
async def test_each_kind_of_filter_is_passed_as_the_caller_and_with_no_credential(
    site, host, accepts, comes_from, verb
):
    master = await site.master(host=host, accepts=accepts)
    headers = {
        "Cookie": "other=secret; proxy-user=secret",
        "Authorization": "Basic secret",
        "X-Hadoop-Delegation-Token": "secret",
    }
    for _ in range(2):
        path = f"/proxy/{master.id}/a?user.name=bob&delegation=secret&%64elegation=secret"
        saw = await seen(site, path, verb, headers=headers, data=b"text" if verb == "PUT" else None)
        assert (saw["from"], saw["verb"], saw["path"]) == (comes_from, verb, "/a?user.name=bob")
        assert saw["headers"]["Cookie"] == "proxy-user=bob"
        assert saw["body"] == ("text" if verb == "PUT" else "")
        assert "secret" not in str(saw)
    # It is turned away once at most, and never calls a host that is no node.
    assert len(master.requests) == 2 + (accepts == [RM_HOST])


@pytest.mark.parametrize(("signer", "comes_from"), [("site", ROUTER_HOST), ("rm", RM_HOST)])
async def test_a_master_whose_certificate_the_router_does_not_trust_is_left_to_its_rm(
    new_site, tmp_path, signer, comes_from
):
    authorities = {name: Authority(tmp_path / name) for name in ("site", "rm")}
    site = await new_site(tls_trusted_ca=authorities["site"].certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authorities[signer].issue("master", hosts=[NODE_HOST]))
    assert (await seen(site, f"/proxy/{(await site.master(tls=tls)).id}/"))["from"] == comes_from


async def test_a_standalone_proxy_takes_the_place_of_the_rms(site):
    master, proxy = await site.master(host=OUTSIDE_HOST), await site.server(host=RM_HOST)
    east = site.rig.federation.by_id["east"]
    east.note_facts(replace(east.facts, proxy_address=proxy.url.removeprefix("http://")))
    path = f"/proxy/{master.id}/a?user.name=bob"
    assert (await seen(site, path))["path"] == path
    assert (await site.fetch(path, headers=BROWSER)).headers["Location"] == proxy.url + path
    assert master.requests == site.proxied == []


@given(
    st.lists(
        st.sampled_from([*"/\\?#@:[]%. ;\n\0\xe9\u2100", "http://", "https://", "node", "80", "%2e", "xn--", "::1"])
    )
)
def test_any_tracking_url_is_refused_or_keeps_its_server(pieces):
    if (base := urls.web_address("".join(pieces))) is not None:
        joined = str(urls.below(base, URL("/@other/a?b", encoded=True)))
        assert joined.isascii() and joined.isprintable()
        assert urls.same_server(URL(joined, encoded=True), base)


async def test_a_caller_without_a_name_is_not_nameless_to_the_master(site):
    master = await site.master()
    assert (await seen(site, f"/proxy/{master.id}/"))["headers"]["Cookie"] == "proxy-user=dr.who"


async def test_a_query_cannot_speak_to_the_rms_sign_in(site):
    master = await site.master(host=OUTSIDE_HOST)
    query = "user.name=bob&doA%C5%BF=root&x=1;doAs=root&op=getDelegationToken&USER.NAME=root&op=list"
    await seen(site, f"/proxy/{master.id}/?{query}")
    assert site.proxied[0].rel_url.raw_query_string == "user.name=bob&x=1%3BdoAs%3Droot&op=list"


@pytest.mark.parametrize("host", [NODE_HOST, OUTSIDE_HOST])
async def test_a_reply_is_sandboxed_and_sets_nothing(site, host):
    unwanted = ("Set-Cookie", "Clear-Site-Data", "Access-Control-Allow-Origin", "Service-Worker-Allowed", "Alt-Svc")

    async def page(request):
        headers = {**dict.fromkeys(unwanted, "*"), "Content-Security-Policy": "sandbox allow-same-origin"}
        return web.Response(status=418, text="<p>", content_type="text/html", headers=headers)

    response = await site.fetch(f"/proxy/{(await site.master(page, host)).id}/")
    assert (response.status, response.body, response.content_type) == (418, b"<p>", "text/html")
    assert response.headers.getall("Content-Security-Policy") == ["sandbox"]
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert not any(name in response.headers for name in unwanted)


async def test_a_packed_body_stays_packed_and_head_has_none(site):
    packed = gzip.compress(bytes(1_000_000))

    async def page(request):
        return web.Response(body=packed, headers={"Content-Encoding": "gzip"})

    path = f"/proxy/{(await site.master(page)).id}/"
    assert (await site.fetch(path)).body == packed
    head = await site.fetch(path, "HEAD")
    assert (head.status, head.content_length, head.body) == (200, len(packed), b"")


@pytest.mark.parametrize("location", ["/end?a=%26", "end?a=%26", "OWN/end?a=%26"])
async def test_a_masters_redirect_to_itself_is_followed(site, location):
    master = await site.master(redirect_to(location))
    assert (await seen(site, f"/proxy/{master.id}/"))["path"] == "/end?a=%26"
    response = await site.fetch(f"/proxy/{master.id}/?user.name=bob", "PUT")
    assert response.headers["Location"] == f"/proxy/{master.id}/end?a=%26"


@pytest.mark.parametrize("host", [NODE_HOST, OUTSIDE_HOST])
async def test_a_redirect_to_any_other_server_is_left_to_the_caller(site, host):
    other = await site.server(host=host)
    response = await site.fetch(f"/proxy/{(await site.master(redirect_to(f'{other.url}/x?y'))).id}/")
    assert (response.status, response.headers["Location"], other.requests) == (302, f"{other.url}/x?y", [])


@pytest.mark.parametrize("location", ["javascript:alert(1)", "file:///x", "http://[", "http://host:port/"])
async def test_a_redirect_that_is_not_to_the_web_is_dropped(site, location):
    response = await site.fetch(f"/proxy/{(await site.master(redirect_to(location))).id}/")
    assert (response.status, response.headers.get("Location")) == (302, None)


@pytest.mark.parametrize("host", [NODE_HOST, OUTSIDE_HOST])
async def test_a_master_that_lets_nobody_in_makes_no_loop(site, host):
    master = await site.master(host=host, accepts=[])
    response = await site.fetch(f"/proxy/{master.id}/")
    assert (response.status, b"turns the web proxy of east away" in response.body) == (502, True)
    assert [each.remote for each in master.requests] == [ROUTER_HOST] * (host == NODE_HOST) + [RM_HOST]


async def test_endless_redirects_end(site):
    master = await site.master(redirect_to("OWN/again"))
    assert (await site.fetch(f"/proxy/{master.id}/")).status == 500  # That is the RM's word, which gives up too.
    assert [each.remote for each in master.requests].count(ROUTER_HOST) == 6


async def test_a_router_on_a_node_does_not_answer_its_own_proxy(site):
    site.node_host = ROUTER_HOST
    response = await site.fetch(f"/proxy/{await site.application(site.router)}/metrics")
    assert (response.status, b"yarn_router" in response.body) == (502, False)


async def test_a_filters_probe_does_not_reach_the_master(site):
    master = await site.master()
    assert (await site.fetch(f"/proxy/{master.id}", headers={"User-Agent": "Java/17.0.2"})).status == 200
    assert master.requests == []
    await seen(site, f"/proxy/{master.id}/", headers={"User-Agent": "Java/17.0.2"})


async def test_the_rms_own_proxy_gets_through_to_a_master_that_knows_only_routers(site):
    master = await site.master(accepts=[ROUTER_HOST])
    async with site.http.get(f"http://{site.rms[0].web_address}/proxy/{master.id}/a") as response:
        assert (await response.json())["path"] == "/a"
    saw = await seen(site, f"/proxy/redirect/{master.id}/a", headers={"Cookie": "proxy-user=bob"})
    assert saw["headers"]["Cookie"] == "proxy-user=bob"


async def test_a_filters_redirect_already_has_the_tracking_urls_path(site):
    application_id = await site.application(f"{(await site.server()).url}/ui/")
    for asked, reached in [("/ui/a", "/ui/a"), ("/ui", "/ui/"), ("/uint", "/ui/uint")]:
        assert (await seen(site, f"/proxy/redirect/{application_id}{asked}"))["path"] == reached
    assert (await seen(site, f"/proxy/{application_id}/ui/a"))["path"] == "/ui/ui/a"


@pytest.mark.parametrize(
    ("named", "container_on", "dialled"),
    [
        (f"{NODE_HOST}:4040", "", NODE_HOST),
        (f"{NODE_HOST}:1023", NODE_HOST, None),
        (f"{OUTSIDE_HOST}:4040", NODE_HOST, None),
        (f"{NODE_HOST}.example:4040", NODE_HOST, None),
        ("127.example:4040", NODE_HOST, None),
        ("127.0.0.1:4040", "localhost", "localhost"),
        ("LocalHost.example:4040", "localhost", "localhost"),
    ],
)
async def test_only_the_rms_own_name_for_a_node_is_dialled(site, named, container_on, dialled):
    """Nothing is sent here."""
    site.run_master_on(container_on)
    application_id = await site.application(named)
    report, federation = site.cluster.report(site.cluster.applications[application_id]), site.rig.federation
    found = await Nodes(site.rig.server.dispatcher).address_for(
        federation.by_id["east"], federation.router_caller, report, URL(f"http://{named}")
    )
    assert (found and found.host) == dialled


@pytest.mark.parametrize("rest", ["/../x", "/a/..", "/%2e%2E/x", "/..%2Fx", "/..;a/x", "/a%5C..%5Cx", "/a%2F../x"])
async def test_a_path_cannot_climb_out(site, rest):
    master = await site.master(host=OUTSIDE_HOST)
    assert ((await site.fetch(f"/proxy/{master.id}{rest}")).status, site.proxied) == (400, [])


async def test_refusals(site):
    master = await site.master()
    site.hidden_from.add("eve")
    path = f"/proxy/{master.id}/"
    await seen(site, path)
    for status, *request, headers in [
        (403, f"{path}?user.name=eve", "GET", {}),
        (403, path, "PUT", {}),
        (403, f"/proxy/redirect/{master.id}/", "PUT", {"Cookie": "proxy-user=bob"}),
        (403, f"{path}?user.name=bob", "PUT", {"Origin": "null"}),
        (403, path, "GET", {"Sec-Fetch-Dest": "serviceworker"}),
        (405, f"{path}?user.name=bob", "POST", {}),
        (400, "/proxy/nonsense/", "GET", {}),
        (400, "/proxy/", "GET", {}),
        (400, f"/proxy/application_1_{2**31}/", "GET", {}),
        (404, "/proxy/application_1_1/", "GET", {}),
    ]:
        assert (await site.fetch(*request, headers=headers)).status == status, request
    assert len(master.requests) == 1


async def test_a_browser_is_sent_to_the_homes_proxy_if_that_gets_in(site):
    master, closed = await site.master(), await site.master(accepts=[ROUTER_HOST])
    for headers in (BROWSER, {"Upgrade-Insecure-Requests": "1"}):
        response = await site.fetch(f"/proxy/{master.id}/jobs/?id=1", headers=headers)
        assert response.headers["Location"] == f"http://{site.rms[0].web_address}/proxy/{master.id}/jobs/?id=1"
    await seen(site, f"/proxy/{closed.id}/", headers=BROWSER)
    await seen(site, f"/proxy/{master.id}/", headers={**BROWSER, "X-Forwarded-Context": "/gateway/default"})


async def test_a_history_page_is_a_redirect(site):
    history = await site.server()
    application_id = await site.application(f"{history.url}/history/1#top")
    await site.rig.client.kill(application_id)
    response = await site.fetch(f"/proxy/{application_id}/jobs?a=%26&delegation=secret")
    assert (response.status, response.headers["Location"]) == (302, f"{history.url}/history/1/jobs?a=%26#top")
    assert history.requests == []


@pytest.mark.parametrize("url", ["N/A", "", "javascript://x/%0Aalert(1)", "http://", "http://x:99999", "a\r\nb: c"])
async def test_without_a_page_the_console_stands_in(site, url):
    application_id = await site.application(url)
    for ending in ("", "/"):
        response = await site.fetch(f"/proxy/{application_id}{ending}")
        assert response.headers["Location"] == f"/console/#/applications/{application_id}"
    assert (await site.fetch(f"/proxy/{application_id}/api")).status == 404


async def test_a_job_that_waits_in_its_queue_is_try_later(site):
    site.cluster.scheduler.memory = 0
    application_id = await site.rig.client.submit(launch(["sleep", "3600"]))
    site.tracking_urls[application_id] = "N/A"
    response = await site.fetch(f"/proxy/{application_id}/api")
    assert (response.status, response.headers["Retry-After"]) == (503, "1")


@pytest.mark.parametrize("host", [NODE_HOST, OUTSIDE_HOST])
async def test_a_request_waits_out_a_failover_and_the_masters_return(new_site, host):
    site = await new_site(hold_seconds=20)
    master = await site.master(host=host)
    await seen(site, f"/proxy/{master.id}/")
    await site.rig.silence("east")
    application = site.cluster.applications[master.id]
    application.state, site.tracking_urls[master.id] = pb.ACCEPTED, "N/A"
    waiting = asyncio.create_task(seen(site, f"/proxy/{master.id}/a"))
    await site.rms[1].start()
    await until(lambda: any(call.method.name == "getApplicationReport" for call in site.rms[1].recent_calls))
    assert "/console/" in (await site.fetch(f"/proxy/{master.id}/a", headers=BROWSER)).headers["Location"]
    application.state, site.tracking_urls[master.id] = pb.RUNNING, master.url
    assert (await waiting)["path"] == "/a"


async def test_a_slow_reader_slows_the_master_and_its_leaving_frees_the_slot(new_site):
    site = await new_site(limits={"proxy_requests": 2, "proxy_requests_per_user": 1})
    sent = []

    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(bytes(65536))
            sent.append(65536)

    async def has_stalled():
        before = len(sent)
        await asyncio.sleep(0.2)
        return len(sent) == before

    async def status_for(user):
        async with site.request(path + user) as response:
            return response.status

    path = f"/proxy/{(await site.master(endless)).id}/?user.name="
    async with site.request(path + "ann"):
        await until(has_stalled)
        assert sum(sent) < 64 << 20  # The sockets' own buffers take some megabytes.
        assert b"proxy_requests_per_user" in (await site.fetch(path + "ann")).body
        async with site.request(path + "bob") as second:
            assert (second.status, await status_for("cat")) == (200, 503)

    async def is_served():
        return await status_for("ann") == 200

    await until(is_served)


@pytest.mark.parametrize("ending", ["breaks", "hangs"])
async def test_a_body_that_is_not_whole_does_not_look_whole(new_site, ending):
    site = await new_site(limits={"proxy_seconds": 2})

    async def page(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"half")
        await has_begun.wait()
        if ending == "breaks":
            request.transport.abort()
        await asyncio.Event().wait()

    has_begun = asyncio.Event()
    async with site.request(f"/proxy/{(await site.master(page)).id}/") as response:
        has_begun.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_silent_master_is_asked_once(new_site, monkeypatch):
    monkeypatch.setattr(page_client, "SILENCE_SECONDS", 0.5)
    site = await new_site()
    master = await site.master(lambda request: asyncio.Event().wait())
    response = await site.fetch(f"/proxy/{master.id}/")
    assert (response.status, b"said nothing" in response.body, site.proxied) == (502, True, [])


async def test_requests_are_counted_and_a_put_is_audited_and_never_repeated(new_site, tmp_path):
    site = await new_site(audit_log=str(tmp_path / "audit"))

    async def page(request):
        if request.path == "/lost":
            request.transport.abort()
        return web.Response()

    master = await site.master(page)
    for verb, path, status in [("GET", "", 200), ("PUT", "", 200), ("PUT", "lost", 502)]:
        assert (await site.fetch(f"/proxy/{master.id}/{path}?user.name=bob", verb)).status == status
    assert len(master.requests) == 3
    records = [json.loads(line) for line in (tmp_path / "audit").read_text().splitlines()[1:]]
    assert [(each["action"], each["user"], each["target"], each["result"]) for each in records] == [
        ("PUT /proxy", "bob", master.id, result) for result in ("ok", "in_doubt")
    ]
    text = await scrape(site.rig.server.http)
    assert 'call_seconds_count{method="GET /proxy",sub_cluster="east"} 1.0' in text
    assert 'call_errors_total{kind="in_doubt",method="PUT /proxy",sub_cluster="east"} 1.0' in text
