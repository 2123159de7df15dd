"""What every back end must do, against its real server."""

import asyncio
import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace

from statestore import backend
from statestore.backend import Document, Premise, StoreError
from statestore.records import Home, Intent, Phase, Placement, SubClusterInfo, Summary
from statestore.sql import tables
from statestore.store import MEMBERS, ONLY, PULSE, Kind, Swap
from tests.stores.conftest import names_of_servers

NOTES = Kind("note", str)


@pytest.fixture(params=names_of_servers())
def url(request, servers):
    return servers[request.param].new_url()


def home(home_id="application_1_0001", nonce="n1", sub_cluster="east", phase=Phase.CLAIMED, written_ms=0, name="x"):
    return Home(home_id, sub_cluster, nonce, 1, phase, Summary("alice", name=name), Placement("why"), written_ms)


def insert(store, new, **options):
    return store.swap_home(Swap(new.id, None, new, **options))


async def test_the_first_insert_wins_and_a_repeat_shows_its_own_nonce(store):
    first = await insert(store, home(name="a \0 '\"%s 🐘\n"))
    assert first.summary.name == "a \0 '\"%s 🐘\n"
    assert abs(first.written_ms - time.time() * 1000) < 60_000
    assert await insert(store, home(nonce="n2", sub_cluster="west")) == first
    assert await insert(store, home()) == first
    assert [await store.get_home(first.id), await store.get_home("application_1_0002")] == [first, None]


async def test_a_change_or_delete_needs_the_present_nonce(store):
    first = await insert(store, home())
    assert await store.swap_home(Swap(first.id, "N1", home(nonce="n2"))) == first
    moved = await store.swap_home(Swap(first.id, "n1", home(nonce="n2", sub_cluster="west")))
    assert (await store.list_homes("east", closed=False), await store.list_homes("west", closed=False)) == ([], [moved])
    assert await store.swap_home(Swap(first.id, "n1", None)) == moved
    assert await store.swap_home(Swap(first.id, "n2", None)) is None
    assert await store.swap_home(Swap(first.id, "n2", home(nonce="n3"))) is None
    assert await store.list_homes("west", closed=False) == []


async def test_each_swap_of_a_batch_has_its_own_outcome(store):
    old = {each: await insert(store, home(each)) for each in ("taken", "changed", "stale", "deleted", "kept")}
    swaps = [
        Swap("new", None, home("new", "n2")),
        Swap("taken", None, home("taken", "n2")),
        Swap("changed", "n1", home("changed", "n2", phase=Phase.FINISHED)),
        Swap("stale", "n0", home("stale", "n2")),
        Swap("missing", "n1", home("missing", "n2")),
        Swap("deleted", "n1", None),
        Swap("kept", "n0", None),
    ]
    results = await asyncio.gather(*map(store.swap_home, swaps))
    assert [each and each.nonce for each in results] == ["n2", "n1", "n2", "n1", None, None, "n1"]
    assert results == [await store.get_home(swap.id) for swap in swaps]
    assert (results[1], await store.list_homes("east", closed=True)) == (old["taken"], [results[2]])


async def test_of_two_routers_that_change_a_home_one_wins(url, open_store):
    stores, ids = [await open_store(url), await open_store(url)], [f"a{number}" for number in range(200)]
    await asyncio.gather(*(insert(stores[0], home(each, "old")) for each in ids))
    first, second = await asyncio.gather(
        *(
            asyncio.gather(*(store.swap_home(Swap(each, "old", home(each, f"n{n}"))) for each in ids))
            for n, store in enumerate(stores)
        )
    )
    assert first == second
    assert "old" not in {each.nonce for each in first}


async def test_a_trial_write_leaves_nothing_behind(store):
    await store.backend.try_writing(100)
    assert (await store.read(None), [each async for page in store.scan_homes() for each in page]) == ([], [])


async def test_a_claim_checks_intent(store):
    assert await insert(store, home(), premise=Premise()) is None
    for intent in Intent:
        await store.update(MEMBERS, "east", lambda _, intent=intent: SubClusterInfo("east", ("a:1",), intent=intent))
        claimed = await insert(store, home(intent.value), premise=Premise())
        assert (claimed is not None) == (intent == Intent.ACTIVE)


async def test_a_claim_checks_the_incarnation_and_the_pulse(store):
    await store.update(MEMBERS, "east", lambda _: SubClusterInfo("east", ("a:1",), incarnation="second"))
    await store.put(Document(PULSE.name, ONLY, 7, b'{"era": "now"}'))
    for number, (premise, holds) in enumerate(
        [
            (Premise("second", "now", 7), True),
            (Premise("second", "now", 6), True),
            (Premise(None, "now", 7), True),
            (Premise("second", "now", 8), False),
            (Premise("second", "before", 7), False),
            (Premise(None, "before", 7), False),
            (Premise("", "now", 7), False),
        ]
    ):
        assert (await insert(store, home(f"a{number}"), premise=premise) is not None) == holds, premise


async def test_a_lease_does_not_outlast_a_step_back_of_the_clock(store, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(store, "now_ms", lambda: int(time.time() + 3600) * 1000)
        assert await store.hold_lease("sweep", "first", 30)
    assert await store.hold_lease("sweep", "second", 30)


async def test_racing_routers_agree_on_every_home(url, open_store):
    stores = await asyncio.gather(*(open_store(url) for _ in range(3)))  # They also create the format together.
    ids = [f"application_1_{number}" for number in range(200)]
    results = await asyncio.gather(
        *(asyncio.gather(*(insert(store, home(each, f"n{n}")) for each in ids)) for n, store in enumerate(stores))
    )
    assert results[0] == results[1] == results[2]


async def test_concurrent_claims_share_a_commit_and_a_bad_one_fails_alone(store, monkeypatch):
    sizes, swap_homes = [], store.backend.swap_homes
    monkeypatch.setattr(store.backend, "swap_homes", lambda swaps: sizes.append(len(swaps)) or swap_homes(swaps))
    await asyncio.gather(*(insert(store, home(f"a{number}")) for number in range(50)))
    assert sizes == [50]
    results = await asyncio.gather(
        *(insert(store, home(each)) for each in ("b", "x" * 65, "c")), return_exceptions=True
    )
    assert [type(result) for result in results] == [Home, StoreError, Home]


async def test_lists_are_per_member_and_newest_first(store):
    await insert(store, home("elsewhere", sub_cluster="East", phase=Phase.FINISHED))
    for number, phase in enumerate(Phase, start=1):
        await insert(store, home(phase.name, phase=phase, written_ms=number))

    async def listed(**options):
        return [each.id for each in await store.list_homes("east", **options)]

    assert await listed(closed=False) == ["LIVE", "CLAIMED"]
    assert await listed(closed=True, limit=2) == ["FINISHED", "LOST"]
    assert await listed(closed=True, before_ms=5) == ["LOST", "ABSENT"]
    live = await store.get_home("LIVE")
    await store.swap_home(Swap("LIVE", live.nonce, replace(live, nonce="n2", phase=Phase.FINISHED, written_ms=0)))
    assert (await listed(closed=False), await listed(closed=True, limit=1)) == (["CLAIMED"], ["LIVE"])


async def test_documents_change_by_compare_and_set(url, open_store):
    first, second = await open_store(url), await open_store(url)
    await asyncio.gather(*(each.update(NOTES, "k", lambda old: (old or "") + "x") for each in [first, second] * 3))
    await first.update(NOTES, "K", lambda _: "y" * 200_000)
    assert await second.all(NOTES) == {"k": "x" * 6, "K": "y" * 200_000}
    assert (await first.remove(NOTES, "k"), await second.remove(NOTES, "k")) == (True, False)


async def test_a_lease_runs_by_the_stores_clock(url, open_store):
    first, second = await open_store(url), await open_store(url)
    second._clock_offset += 3600
    assert await first.hold_lease("sweep", "a", 600)
    assert not await second.hold_lease("sweep", "b", 600)
    assert await first.hold_lease("sweep", "a", 0.001)
    await asyncio.sleep(0.3)
    assert await second.hold_lease("sweep", "b", 600)


async def test_another_format_is_refused_and_only_sqlite_upgrades_itself(store, url, open_store, monkeypatch):
    monkeypatch.setattr(backend, "FORMAT_VERSION", 0)
    with pytest.raises(StoreError, match=r"format 1.*upgrade yarn-router"):
        await open_store(url)
    monkeypatch.setattr(backend, "FORMAT_VERSION", 2)
    if url.startswith("sqlite"):
        await open_store(url)
    else:
        with pytest.raises(StoreError, match="store upgrade"):
            await open_store(url)


@pytest.mark.real
@pytest.mark.parametrize("name", ["sqlite", "postgresql", "mysql", "mysql8"])
async def test_the_migrations_make_the_tables_that_the_code_uses(servers, open_store, name):
    store = await open_store(servers[name].new_url())

    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        return compare_metadata(context, tables.metadata)

    assert await store.backend._run(differences) == []
