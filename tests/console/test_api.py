"""The console's addresses and JSON, without a browser."""

import asyncio
import gc

import pytest

from router.frontends.console import index_cache, links
from router.frontends.console.search_index import SearchIndex
from statestore.backend import StoreUnavailable
from statestore.records import Home, Intent, Phase, Placement, Summary
from statestore.store import Swap
from tests.rig import until
from yarnproto import pb


@pytest.fixture(autouse=True)
def always_fresh(monkeypatch):
    monkeypatch.setattr(index_cache, "_FRESH_SECONDS", 0)


async def get(http, path, **query):
    async def loaded():
        async with http.get(f"/console/api/{path}", params=query, raise_for_status=True) as response:
            body = await response.json()
        return "loading" not in body and body

    return await until(loaded)


async def record(rig, numbers, member="east", phase=Phase.FINISHED, **fields):
    now_ms = rig.store.now_ms()

    def swap(number):
        given = {"user": "alice", "queue": "root.default", "name": f"job {number}", "state": pb.FINISHED} | fields
        summary = Summary(start_ms=now_ms - 10_000 + number, **given)
        home = Home(f"application_1_{number:04d}", member, "n", 1, phase, summary, Placement("test", rule="all"))
        return rig.store.swap_home(Swap(home.id, None, home))

    await asyncio.gather(*map(swap, numbers))


async def until_total(http, total):
    async def has_total():
        return (await get(http, "applications"))["paging"]["total"] == total

    await until(has_total)


async def test_the_addresses_of_an_rm_lead_to_the_console(http):
    for path in ("/", "/cluster", "/cluster/app/application_1_0001"):
        async with http.get(path) as response:
            assert (response.status, response.url.path) == (200, "/console/")
            assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    for path, status in {
        "/cluster/app/nonsense": 404,
        "/console/go/nonsense/logs": 404,
        "/console/api/applications/nonsense": 400,
        "/console/api/applications/application_1_0001": 404,
        "/console/api/nodes?page=x": 400,
        "/console/api/nodes?state=x": 400,
    }.items():
        async with http.get(path) as response:
            assert response.status == status, path


async def test_search_filters_and_paging(rig, http):
    await record(rig, range(1, 121))
    await record(rig, [121], "west", Phase.LIVE, user="bob", queue="root.ml.gpu", state=pb.RUNNING, tags=("Urgent",))
    await record(rig, [122], phase=Phase.ABSENT)

    async def names(**query):
        return [each["name"] for each in (await get(http, "applications", **query))["applications"]]

    assert await names() == [f"job {number}" for number in range(121, 71, -1)]
    assert await names(page=99) == [f"job {number}" for number in range(21, 0, -1)]
    only = {"member": "west", "user": "bob", "queue": "ml", "state": "unfinished", "search": "urgent JOB"}
    for name, value in only.items():
        assert await names(**{name: value}) == ["job 121"], name
    counts = (await get(http, "placements"))["counts"]
    assert {member: sum(each) for member, each in counts.items()} == {"east": 120, "west": 1}


async def test_the_list_follows_small_and_large_changes(rig, http, monkeypatch):
    monkeypatch.setattr(index_cache, "_CATCH_UP_LIMITS", (2, 10))
    await until_total(http, 0)
    await record(rig, range(5))
    await until_total(http, 5)
    await record(rig, range(5, 40))
    await until_total(http, 40)


async def test_others_summaries_are_hidden_once_callers_are_authenticated(rig, http, monkeypatch):
    await record(rig, [1])
    await record(rig, [2], user="bob")
    monkeypatch.setattr(rig.federation.access, "auth", "simple")
    as_bob = {"user.name": "bob"}
    assert [each["user"] for each in (await get(http, "applications", **as_bob))["applications"]] == ["bob"]
    assert sum((await get(http, "placements", **as_bob))["counts"]["east"]) == 1
    async with http.get("/console/api/applications/application_1_0001", params=as_bob) as response:
        assert response.status == 404


async def test_nothing_is_kept_when_nobody_looks(rig, http, monkeypatch):
    def listings():
        return {id(each) for each in gc.get_objects() if type(each) is SearchIndex}

    monkeypatch.setattr(index_cache, "IDLE_SECONDS", 0.5)
    before = listings()
    await get(http, "applications")
    await until(lambda: listings() <= before)


async def test_the_last_list_stands_while_the_store_is_down(rig, http, monkeypatch):
    async def down(*_):
        raise StoreUnavailable("it is switched off")

    await record(rig, [1])
    await until_total(http, 1)
    monkeypatch.setattr(rig.store.backend, "open", down)
    rig.store.breaker.trip("it is switched off")
    assert (await get(http, "status"))["is_store_down"]
    assert (await get(http, "applications"))["paging"]["total"] == 1


async def test_pages_go_on_without_a_member_that_hangs(rig, http):
    application_id = await rig.client.submit()
    rig.east.freeze()
    shown, queues, nodes = await asyncio.gather(
        *(get(http, path) for path in (f"applications/{application_id}", "queues", "nodes"))
    )
    assert "summary" in shown["stale"]
    assert queues["missing"] == nodes["missing"] == ["east"]


async def test_a_change_needs_the_token_and_json(rig, http, token):
    change, bearer = {"id": "west", "intent": "cordoned"}, {"Authorization": f"Bearer {token()}"}

    async def status(query="?user.name=olga", **options):
        async with http.post(f"/console/api/setIntent{query}", **options) as response:
            return response.status

    assert await status(json=change) == 403
    assert await status(data=change, headers=bearer) == 415
    assert await status(json=change, headers=bearer | {"Origin": "http://elsewhere.example"}) == 403
    assert await status(json=[], headers=bearer) == await status(json={"x": 1}, headers=bearer) == 400
    assert rig.federation.by_id["west"].info.intent == Intent.ACTIVE
    assert await status(json=change, headers=bearer) == 200
    assert rig.federation.by_id["west"].info.intent == Intent.CORDONED
    async with http.get("/console/api/getPolicy") as response:
        assert response.status == 403


@pytest.mark.parametrize("given", ["javascript:alert(1)", "N/A", "//elsewhere.example", "http://a/\r\nb", ""])
def test_only_web_addresses_become_links(given):
    assert links.web_url(given) == ""
