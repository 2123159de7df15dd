"""A store that answers but takes no writes is not up."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import pytest
from structlog.testing import capture_logs

from localhadoop.network import LOOPBACK, AddressPool, port_of
from localstores import PostgreSQL, Redis, Valkey
from localstores.servers import PASSWORD
from statestore.backend import StoreUnavailable, WritesRefused
from statestore.eras import Eras
from statestore.outages import Breaker
from statestore.records import Phase
from tests.faults.world import VirtualTimeLoop
from tests.rig import until
from tests.routing.test_metrics import scrape
from tests.stores.conftest import ALL_SERVERS
from tests.stores.link import Link
from tests.stores.test_contract import home, insert

full = pytest.mark.full


async def store_findings(rig, level):
    findings = (await rig.admin("diagnose")).findings
    return " ".join(each.text for each in findings if (each.subject, each.level) == ("store", level))


async def assert_noticed_and_overcome(rig, url, spoil, cause, mend):
    await rig.add_standard_members()
    await rig.start_router(store=url, hold_seconds=20)
    before, breaker = await rig.client.submit(), rig.store.breaker
    era = rig.federation.eras.pulse.era
    with capture_logs() as logged:
        await spoil()
        await until(lambda: breaker.refusal and not breaker.outage, 60)
        assert "yarn_router_store_up 0.0" in await scrape(rig.server.http)
        assert cause in await store_findings(rig, "error")
        with pytest.raises(StoreUnavailable):
            for number in range(200):  # A full disk may have gaps for a few.
                await insert(rig.store, home(f"refused{number}"))
        await until(lambda: not breaker.outage)
        assert (await rig.store.get_home(before)).sub_cluster == "east"
        assert (await rig.client.report(before)).rmClusterId == "east"
        await mend()
        await until(lambda: breaker.is_up, 60)
    events = [each["event"] for each in logged if "the store takes" in each["event"]]
    assert events == ["the store takes no writes, so no job can be submitted", "the store takes writes again"]
    assert "yarn_router_store_up 1.0" in await scrape(rig.server.http)
    assert await store_findings(rig, "error") == ""
    assert await rig.federation.era() != era
    assert rig.starts(await rig.client.submit()) == {"east": 1}


def demote(server, pool):
    if isinstance(server, PostgreSQL):
        server.stop()
        (server.directory / "data/standby.signal").touch()
        server.start()
    elif isinstance(server, Redis):
        server.command("REPLICAOF", LOOPBACK, port_of(pool.reserve()))
    else:
        server.sql("SET GLOBAL read_only = ON")


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("postgresql", "read-only"),
        pytest.param("mysql8", "read-only", marks=full),
        pytest.param("redis", "replica", marks=full),
    ],
)
async def test_a_standby_until_the_address_leads_to_a_new_primary(empty_rig, open_store, name, cause):
    rig, pool = empty_rig, AddressPool()
    rig.callback(pool.close)
    old, new = (rig.enter_context(ALL_SERVERS[name]()) for _ in range(2))
    await open_store(new.new_url())
    link = await rig.enter_async_context(Link(old.address))

    async def point_at_the_new():
        link.target = new.address

    url = link.to(old.new_url())
    await assert_noticed_and_overcome(rig, url, lambda: asyncio.to_thread(demote, old, pool), cause, point_at_the_new)


@pytest.mark.real
async def test_one_refusal_ends_the_era_since_the_retry_may_reach_another_server(servers, open_store):
    server = servers["mysql"]
    store = await open_store(server.new_url())
    eras = Eras(store, lambda: "first")
    await eras.follow(None)
    server.sql("SET GLOBAL read_only = ON")
    try:
        with pytest.raises(WritesRefused):
            await insert(store, home())
    finally:
        server.sql("SET GLOBAL read_only = OFF")
    assert eras.is_behind


@pytest.mark.real
@pytest.mark.parametrize(
    ("server", "setting", "cause"),
    [
        (Redis, "maxmemory", "maxmemory"),
        pytest.param(Valkey, "maxmemory", "maxmemory", marks=full),
        pytest.param(Redis, "min-replicas-to-write", "NOREPLICAS", marks=full),
    ],
)
async def test_a_redis_that_refuses(empty_rig, server, setting, cause):
    redis = empty_rig.enter_context(server())

    def set_to(value):
        return lambda: asyncio.to_thread(redis.command, "CONFIG", "SET", setting, value)

    await assert_noticed_and_overcome(empty_rig, redis.new_url(), set_to(1), cause, set_to(0))


async def test_doctor_names_an_outage_and_still_checks_the_sub_clusters(rig, monkeypatch):
    monkeypatch.setattr(rig.store.breaker, "outage", "it is switched off")
    assert "it is switched off" in await store_findings(rig, "error")
    assert {"east", "west"} <= {each.subject for each in (await rig.admin("diagnose")).findings}


@pytest.mark.real
async def test_a_sweep_makes_room_on_a_full_redis(empty_rig):
    rig = empty_rig
    redis = rig.enter_context(Redis())
    await rig.add_standard_members()
    await rig.start_router(store=redis.new_url())
    old = await insert(rig.store, home(phase=Phase.FINISHED, written_ms=1))
    redis.command("CONFIG", "SET", "maxmemory", "1")
    await rig.direct(rig.east).submit()  # The sweep cannot record this one.
    with suppress(WritesRefused):
        await rig.sweep()
    assert await rig.store.get_home(old.id) is None


@contextmanager
def small_disk(directory, monkeypatch):
    """For the servers that are made meanwhile."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", directory], check=True)
    try:
        with monkeypatch.context() as patched:
            patched.setattr(tempfile, "tempdir", directory)
            yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.mark.real
@full
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount a small disk")
@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("sqlite", (), "disk"),
        ("postgresql", (), "No space left"),
        ("mysql", (), "full"),
        ("mysql8", (), "no answer"),  # It waits for room.
        ("redis", ("--appendfsync", "everysec"), "No space left"),
    ],
)
async def test_a_full_disk(empty_rig, monkeypatch, name, options, cause):
    rig = empty_rig
    disk = rig.enter_context(tempfile.TemporaryDirectory())
    rig.enter_context(small_disk(disk, monkeypatch))
    server = rig.enter_context(ALL_SERVERS[name](*options))
    ballast = server.directory / "ballast"

    async def fill():
        with suppress(OSError), ballast.open("wb", buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free)
        with suppress(StoreUnavailable):  # The server's files still have gaps.
            for number in range(100_000):
                await insert(rig.store, home(f"a{number}", name=os.urandom(300).hex()))

    async def make_room():
        ballast.unlink()
        if name == "mysql8":  # It would look for room again only after a minute.
            server.stop()
            await asyncio.to_thread(server.start)

    await assert_noticed_and_overcome(rig, server.new_url(), fill, cause, make_room)


def test_a_server_on_which_only_commits_hang_stays_down_between_reconnections():
    async def main():
        can_commit = asyncio.Event()
        breaker = Breaker(lambda: asyncio.sleep(0.01))

        async def try_writing(records):
            await can_commit.wait()

        watching = asyncio.create_task(breaker.watch_writes(try_writing))
        await asyncio.sleep(15)
        for _ in range(200):
            assert not breaker.is_up
            await asyncio.sleep(0.3)
        can_commit.set()
        await asyncio.sleep(7)
        assert breaker.is_up
        watching.cancel()

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        runner.run(main())


@pytest.mark.real
@pytest.mark.parametrize(
    "options", [("--rename-command", "CONFIG", ""), ("--user", "limited", "on", ">x", "~*", "+@all", "-@admin")]
)
async def test_doctor_says_what_a_redis_without_config_hides(empty_rig, options):
    rig = empty_rig
    url = rig.enter_context(Redis(*options)).new_url()
    await rig.add_standard_members()
    await rig.start_router(store=url.replace(f":{PASSWORD}", "limited:x") if "limited" in options else url)
    assert rig.starts(await rig.client.submit()) == {"east": 1}
    assert "not checked: `appendfsync always`." in await store_findings(rig, "warning")
    assert rig.store.backend.may_lose_writes
