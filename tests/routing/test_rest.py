import asyncio
import json

import aiohttp
import pytest
import xmltodict
from aiohttp import web
from aiohttp.test_utils import TestServer

from router.client import launch
from router.frontends.rest.adapter import MISSING_HEADER
from router.frontends.rest.totals import total
from statestore.records import Phase
from tests.rig import until


class Rest:
    def __init__(self, session, server):
        self.session, self.base = session, f"http://{server.http}"

    async def __call__(self, name, expect=200, user="alice", **options):
        verb, path = name.split()
        params = {**({"user.name": user} if user else {}), **options.pop("params", {})}
        url = self.base + (path[1:] if path.startswith("//") else f"/ws/v1/cluster{path}")
        async with self.session.request(verb, url, params=params, allow_redirects=False, **options) as response:
            text, self.headers = await response.text(), response.headers
        assert response.status == expect, text
        return json.loads(text) if text.startswith("{") else xmltodict.parse(text) if text.startswith("<") else text

    async def submit(self, expect=202, **fields):
        application_id = (await self("POST /apps/new-application"))["application-id"]
        body = {"application-id": application_id, "am-container-spec": {"commands": {"command": "sleep 3600"}}}
        await self("POST /apps", expect, json=body | {"resource": {"memory": 512, "vCores": 1}} | fields)
        return application_id


async def rest_of(rig):
    session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
    return Rest(await rig.enter_async_context(session), rig.server)


@pytest.fixture
async def rest(rig):
    return await rest_of(rig)


async def test_submit_follows_the_policy_and_keeps_one_home(rig, rest):
    await rig.set_policy("[[rule]]\nmatch = { tags = 'far', min_size = { memory = 512 } }\ntargets = 'west'")
    application_id = await rest.submit(**{"application-tags": {"tag": "far"}})
    assert rest.headers["Location"] == f"{rest.base}/ws/v1/cluster/apps/{application_id}"
    await rig.set_policy("[[rule]]\ntargets = 'east'", version=2)
    await rig.client.report(application_id)
    await rig.client.submit(application_id=application_id)
    assert rig.starts(application_id) == {"west": 1}
    await rest.submit(400, resource={"memory": 10**9})


async def test_a_forgotten_application_keeps_its_end(rig, rest):
    application_id = await rig.client.submit()
    await rest(f"PUT /apps/{application_id}/state", 202, json={"state": "KILLED"})
    await rig.sweep()
    rig.east.cluster.scheduler.forget(application_id)
    assert (await rest(f"GET /apps/{application_id}"))["app"]["finalStatus"] == "KILLED"
    xml = {"Accept": "application/xml"}
    assert await rest(f"GET /apps/{application_id}/state", headers=xml) == {"appstate": {"state": "KILLED"}}


async def test_only_a_missing_application_closes_its_record(rig, rest):
    application_id = await rig.client.submit()
    await rig.sweep()
    await rest(f"GET /apps/{application_id}/timeouts", 404)  # A simulated RM has no such page.
    await rig.sweep()
    assert (await rig.store.get_home(application_id)).phase == Phase.LIVE


@pytest.mark.parametrize("accept", ["application/json", "application/xml"])
async def test_lists_fold_secondary_masters_and_stand_in_for_a_silent_member(rig, rest, accept):
    async def listed(**params):
        apps = (await rest("GET /apps", params=params, headers={"Accept": accept}))["apps"]["app"]
        return {each["id"]: each for each in (apps if isinstance(apps, list) else [apps])}

    name = '</app><app><id>x</id>","id":"y'
    application_id = await rig.client.submit(launch(["sleep", "3600"], name=name))
    secondary = launch(["sleep", "3600"], name="UnmanagedAM-x", tags=["secondary"])
    secondary.unmanaged_am = True
    await rig.direct(rig.west).submit(secondary, application_id)
    everything = await listed()
    assert (len(everything), everything[application_id]["name"]) == (4, name)
    assert int(everything[application_id]["runningContainers"]) == 2
    assert len(await listed(limit=2)) == 2
    assert not (await rest("GET /apps", params={"applicationTags": "secondary"}))["apps"]
    wanted = await rig.direct(rig.west).submit(launch(["sleep", "3600"], tags=["secondary"]), "application_2_0001")
    assert (await listed(applicationTags="secondary", limit=1)).keys() == {wanted}
    assert (await listed(subCluster="east")).keys() == {application_id}
    await rest("GET /apps/application_1_0001", 404)
    await rig.sweep()
    await rig.silence("east")
    assert "not answering" in (await listed(states="running", user="alice"))[application_id]["diagnostics"]
    assert rest.headers[MISSING_HEADER] == "east"
    await rest("GET /apps/application_1_0001", 503)
    assert rest.headers["Retry-After"]


async def test_a_failover_is_a_pause_and_no_redirect_leaks(empty_rig):
    rig = empty_rig
    await rig.add_standard_members()
    standby = await rig.add_standby("east")
    await rig.start_router(hold_seconds=20)
    rest = await rest_of(rig)
    application_id = await rest.submit()
    rig.east.stop()
    held = asyncio.create_task(rest(f"GET /apps/{application_id}/state"))
    await until(lambda: rig.federation.by_id["east"].silence)
    await standby.start()
    assert await held == {"state": "RUNNING"}
    assert (await rest("GET /info"))["clusterInfo"]["haState"] == "ACTIVE"
    assert (await rest("GET /metrics"))["clusterMetrics"]["activeNodes"] == 1004


async def test_guards(rig, rest):
    application_id = await rig.client.submit()
    kill = f"PUT /apps/{application_id}/state"
    await rest(kill, 401, user=None, json={"state": "KILLED"})
    for origin in ("https://elsewhere.example", rest.base, "null"):
        await rest(kill, 403, json={"state": "KILLED"}, headers={"Origin": origin})
    await rest(kill, 401, user=None, json={}, headers={"Cookie": 'hadoop.auth="u=alice&t=simple&s=of-an-rm"'})
    await rest("GET /apps", 400, headers={"Host": "localhost:abc"})
    await rest("POST /apps", 400, data="{}", headers={"Content-Encoding": "gzip"})
    await rest("GET /nonsense", 404)
    await rest("GET /apps", 403, headers={"Host": "rebound.example"})
    assert (await rig.client.report(application_id)).finishTime == 0
    for path in ("/apps/nonsense", "/nodes/..%2F..%2Fconf", "/queues/a;b/access", "/apps?subCluster=nowhere"):
        await rest(f"GET {path}", 400)
    for body in (
        "",
        "{",
        "[]",
        "[" * 100_000,
        '{"application-id": {}}',
        '{"application-id": "application_1_1", "resource": 1}',
    ):
        await rest("POST /apps", 400, data=body)
    bomb = '<!DOCTYPE a [<!ENTITY e SYSTEM "file:///nowhere">]><a>&e;</a>'
    await rest("POST /apps", 400, data=bomb, headers={"Content-Type": "application/xml"})


def test_a_queue_is_weighted_by_the_size_of_each_member():
    def scheduler(*queues):
        return {"scheduler": {"schedulerInfo": {"capacity": 100.0, "queues": {"queue": list(queues)}}}}

    def queue(name, share, applications):
        limits = {"maximumAllocation": {"memory": 1024 * applications}, "maxParallelApps": 2**31 - 1}
        return {
            "queueName": name,
            "capacity": share,
            "absoluteCapacity": share,
            "numApplications": applications,
            **limits,
        }

    merged = total([(300, scheduler(queue("a", 100.0, 1))), (100, scheduler(queue("a", 20.0, 2), queue("7", 80.0, 5)))])
    assert merged == scheduler(queue("a", 80.0, 3) | {"maximumAllocation": {"memory": 2048}}, queue("7", 20.0, 5))


async def test_audit_records_say_who_did_what_and_hold_no_secret(empty_rig):
    rig, log = empty_rig, empty_rig.directory / "audit.log"
    await rig.add_standard_members()
    await rig.start_router(audit_log=str(log))
    rest = await rest_of(rig)
    application_id = await rig.driver(rig.server.rpc, "eve\n{}").submit(launch(["x"], environment={"KEY": "hunter2"}))
    await rest(f"PUT /apps/{application_id}/state", 401, user=None, json={})
    await rig.admin("setIntent", id="west", intent="cordoned", dry_run=True)
    await rig.admin("setIntent", id="west", intent="cordoned")
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [
        [each[key] for key in ("user", "address", "action", "target", "sub_cluster", "result")] for each in records
    ] == [
        ["eve\n{}", "127.0.0.1", "submitApplication", application_id, "east", "ok"],
        ["dr.who", "127.0.0.1", "PUT /apps/{app}/state", "", "", "denied"],
        ["olga", "127.0.0.1", "setIntent", "cordoned", "west", "ok"],
    ]
    assert "hunter2" not in log.read_text()


async def test_what_rest_alone_has_seen_end_is_not_run_again(rig, rest):
    application_id = await rest.submit()
    await rest(f"PUT /apps/{application_id}/state", 202, json={"state": "KILLED"})
    await rig.until_phase(application_id, Phase.FINISHED)
    rig.east.cluster.scheduler.forget(application_id)
    await rest.submit(**{"application-id": application_id})
    assert rig.starts(application_id) == {"east": 1}


@pytest.mark.parametrize("status", [200, 404, 503])
async def test_another_servers_page_is_not_the_rms_word(rig, rest, status):
    application_id = await rig.client.submit()
    stranger = web.Application()

    async def page(request):
        return web.Response(status=status, text="<html/>", content_type="text/html")

    stranger.router.add_route("*", "/{any:.*}", page)
    server = await rig.enter_async_context(TestServer(stranger))
    await rig.admin("updateSubCluster", sub_cluster={"id": "east", "web_addresses": [f"127.0.0.1:{server.port}"]})
    await rest(f"GET /apps/{application_id}/state", 503)
    await rest("GET /metrics", 404 if status == 404 else 503)
