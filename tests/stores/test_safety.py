"""Servers that would lose records, and passwords."""

import asyncio
import signal

import pytest

from localstores import MariaDB, PostgreSQL, Redis, RedisWithSentinel
from localstores.servers import PASSWORD
from statestore.backend import StoreError, StoreUnavailable, WritesRefused
from statestore.store import Swap
from statestore.urls import backend_for, without_password
from tests.commands import one_line_error, yarn_router
from tests.rig import Rig, fails_with, until
from tests.stores.test_contract import home, insert
from yarnproto import errors


@pytest.mark.real
@pytest.mark.parametrize(
    ("server", "options", "remedy"),
    [
        (Redis, ["--appendonly", "no"], "appendonly yes"),
        (Redis, ["--maxmemory-policy", "allkeys-lru"], "maxmemory-policy noeviction"),
        (PostgreSQL, ["-F"], "fsync = on"),
        (MariaDB, ["--innodb-flush-log-at-trx-commit=0"], "innodb_flush_log_at_trx_commit = 1"),
    ],
)
async def test_a_server_that_is_not_durable_is_refused(open_store, server, options, remedy):
    with server(*options) as running, pytest.raises(StoreError, match=remedy):
        await open_store(running.new_url())


@pytest.mark.real
@pytest.mark.parametrize("name", ["postgresql", "mysql", "redis", "sentinel"])
def test_a_wrong_password_is_one_line_that_does_not_hold_it(servers, name):
    line = one_line_error("store", "upgrade", "--store", servers[name].new_url().replace(PASSWORD, "wr0ng"))
    assert ":***@127.0.0.1" in line
    assert "wr0ng" not in line


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:hunter2@h/db",
        "postgresql://u:x@hunter2@h/db",
        "postgresql://h/db?password=hunter2&sslmode=require",
        "postgresql://u:hunter2%00@h/db",
        "postgresql://u:hunter2@[::1/db",
        "mysql://u:hunter2/x@h/db",
        "redis://:hunter2@h:port",
        "postgress://u:hunter2@h",
        "postgresql://h:1/db?password=x@hunter2",
        "u:hunter2@h",
        "host=h password=hunter2",
        "postgresql://localhost/d?oauth_client_secret=hunter2",
        "postgresql://localhost/d?scram_client_key=hunter2&scram_server_key=hunter2",
    ],
)
async def test_no_url_shows_its_password(url):
    assert "hunter2" not in without_password(url)
    try:
        await backend_for(url).close()
    except StoreError as error:
        assert "hunter2" not in str(error)


@pytest.mark.real
async def test_a_claim_counts_only_once_the_replica_has_it(open_store):
    with RedisWithSentinel() as redis:
        store = await open_store(redis.new_url())
        redis.servers[1].send_signal(signal.SIGSTOP)
        for _ in ("the write", "its repeat"):
            with pytest.raises(StoreUnavailable, match="0 of 1 replicas"):
                await insert(store, home())
            await until(lambda: store.breaker.outage is None)
        redis.servers[1].send_signal(signal.SIGCONT)
        assert (await insert(store, home())).nonce == "n1"


@pytest.mark.real
async def test_with_replicas_all_members_are_asked_before_not_found(empty_rig, servers):
    rig = empty_rig
    await rig.add_standard_members()
    await rig.start_router(store=servers["sentinel"].new_url())
    moved = await rig.direct(rig.west).submit(application_id="application_1_0001")
    for stale in (moved, "application_1_0002"):
        await insert(rig.store, home(stale))  # as if a failover had lost the move from east
    assert (await rig.client.report(moved)).rmClusterId == "west"
    assert (await rig.store.get_home(moved)).sub_cluster == "west"
    await rig.silence("west")
    with fails_with(errors.STANDBY):
        await rig.client.report("application_1_0002")


@pytest.mark.real
async def test_a_store_that_lost_everything_heals(empty_rig):
    rig = empty_rig
    await rig.add_standard_members()
    with Redis() as redis:
        await rig.start_router(store=redis.new_url(), hold_seconds=20)
        before = await rig.client.submit()
        redis.command("FLUSHALL")
        await rig.federation.refresh()
        assert rig.starts(await rig.client.submit()) == {"east": 1}
        await rig.sweep()
        assert (await rig.store.get_home(before)).sub_cluster == "east"
        await rig.aclose()


@pytest.mark.real
async def test_a_store_that_lost_its_last_writes(empty_rig):
    rig = empty_rig
    await rig.add_standard_members()
    with Redis("--appendfsync", "everysec") as redis:
        url = redis.new_url()
        await rig.start_router(store=url, hold_seconds=20)
        await rig.set_policy("[[rule]]\ntargets = 'east'")
        await rig.client.new_id()
        (log,) = redis.directory.glob("appendonlydir/*.incr.aof")
        saved = log.read_bytes()
        lost = [await rig.client.submit() for _ in range(100)]
        await rig.set_policy("[[rule]]\ntargets = 'west'", version=2)
        redis.stop()
        await until(lambda: rig.store.breaker.outage)
        log.write_bytes(saved)
        await asyncio.to_thread(redis.start)
        await until(lambda: rig.store.breaker.outage is None)
        await rig.federation.refresh()
        fresh = await rig.start_router(store=url, hold_seconds=20)
        assert fresh.dispatcher.federation.policy.version == 2
        for client in (rig.driver(fresh.rpc), rig.client):
            assert set(lost).isdisjoint([await client.new_id() for _ in range(100)])
            for each in (lost.pop(0), lost.pop()):
                assert rig.starts(await client.submit(application_id=each)) == {"east": 1}
        await rig.aclose()


@pytest.mark.real
async def test_a_router_restores_its_copy_to_an_emptied_store(empty_rig):
    rig = empty_rig
    await rig.add_standard_members()
    with Redis() as redis:
        url = redis.new_url()
        async with Rig(rig.directory) as first:
            first.members = rig.members
            await first.start_router(store=url)
            await first.set_policy("[[rule]]\ntargets = 'west'")
            await until(lambda: b"policy" in next(rig.directory.glob("copy-*.json")).read_bytes())
        redis.command("FLUSHALL")
        await rig.start_router(store=url)
        assert rig.starts(await rig.client.submit()) == {"west": 1}
        await rig.aclose()


@pytest.mark.real
async def test_a_full_redis_refuses_claims_and_lets_retention_work(open_store):
    with Redis() as redis:
        store = await open_store(redis.new_url())
        old = await insert(store, home())
        await store.hold_lease("sweep", "me", 1)
        redis.command("CONFIG", "SET", "maxmemory", "1")
        await store.open()
        with pytest.raises(WritesRefused, match="maxmemory"):
            await insert(store, home("application_1_0002"))
        assert await store.hold_lease("sweep", "me", 2)
        assert await store.swap_home(Swap(old.id, old.nonce, None)) is None


@pytest.mark.parametrize("command", ["export", "upgrade"])
def test_a_url_in_the_wrong_place_does_not_show_its_password(command):
    result = yarn_router("store", command, "postgresql://u:hunter2@127.0.0.1/db", expect=1 + (command == "upgrade"))
    assert "hunter2" not in result.stderr


def test_a_mistyped_store_is_not_exported_as_empty(tmp_path):
    assert "holds nothing" in one_line_error("store", "export", "--store", f"sqlite:///{tmp_path}/typo.db")
