"""What sites put between a router and its database: a pooler, libpq's parameters, and MySQL's way of logging in."""

import asyncio
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from localhadoop import Authority
from localstores import PgBouncer, PostgreSQL, TlsPostgreSQL
from router.hadoop_store.mysql import MySqlSource
from statestore.backend import Premise, StoreUnavailable
from statestore.records import SubClusterInfo
from statestore.sql.libpq import parameters_of
from statestore.store import MEMBERS
from tests.rig import until
from tests.stores.test_contract import NOTES, home, insert

real = pytest.mark.real


@pytest.fixture(scope="module")
def pooler():
    with PgBouncer("--synchronous_commit=off") as pooler:
        yield pooler


async def crash(server):
    server.stop()
    await asyncio.to_thread(server.start)


@real
@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda store: insert(store, home()), lambda store: store.get_home(home().id)),
        (lambda store: store.update(NOTES, "k", lambda _: "kept"), lambda store: store.get(NOTES, "k")),
    ],
    ids=["claim", "document"],
)
async def test_behind_a_pooler_a_write_outlives_a_crash_whatever_the_default(pooler, open_store, write, read):
    url = pooler.new_url()
    store = await open_store(url)
    pooler.server.sql("CHECKPOINT")
    # It would otherwise flush a lazy commit a moment later.
    next(each for each in psutil.Process(pooler.server.pid).children() if "walwriter" in each.cmdline()[0]).suspend()
    written = await write(store)
    await crash(pooler.server)
    assert await read(await open_store(url)) == written


@real
@pytest.mark.parametrize(
    "operation", [lambda store: insert(store, home(), premise=Premise()), lambda store: store.read([MEMBERS.name])]
)
async def test_a_restart_behind_a_pooler_is_an_outage_though_no_connection_breaks(pooler, open_store, operation):
    store = await open_store(pooler.new_url())
    await store.update(MEMBERS, "east", lambda _: SubClusterInfo("east", ("a:1",)))
    await crash(pooler.server)
    with pytest.raises(StoreUnavailable, match="has restarted"):
        await operation(store)
    await until(lambda: store.breaker.recoveries)  # That ends the era.
    assert await store.get_home(home().id) is None
    assert await operation(store)


@real
async def test_libpqs_parameters_take_effect(open_store, tmp_path):
    authority = Authority(tmp_path)
    with TlsPostgreSQL(authority) as server:
        store = await open_store(
            f"{server.new_url()}?sslrootcert={authority.certificate}&channel_binding=require&connect_timeout=30"
            "&keepalives_idle=17&options=-c%20work_mem%3D7MB"
        )

        def in_force(connection):
            descriptor = connection.connection.driver_connection.fileno()
            with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
                idle = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)
            return idle, connection.exec_driver_sql("SHOW work_mem").scalar()

        assert await store.backend._run(in_force) == (17, "7MB")


@real
async def test_channel_binding_is_insisted_on(servers, open_store):
    with pytest.raises(StoreUnavailable, match="channel binding required"):
        await open_store(f"{servers['postgresql'].new_url()}?channel_binding=require")


@real
@pytest.mark.full
async def test_of_several_hosts_the_silent_and_the_read_only_are_passed_over(open_store):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        PostgreSQL() as standby,
        PostgreSQL() as primary,
    ):
        standby.new_url()
        standby.sql("ALTER DATABASE store1 SET default_transaction_read_only = on")
        hosts = f"127.0.0.1:{silent.getsockname()[1]},{standby.address},{primary.address}"
        url = primary.new_url().replace(primary.address, hosts)
        store = await open_store(f"{url}?target_session_attrs=read-write&connect_timeout=6")
        await store.breaker.call(store.open)  # Longer than the router's own timeout.
        assert (await insert(store, home())).nonce == "n1"


def test_a_password_needs_only_the_documented_encoding():
    assert parameters_of("postgresql://u:50% a+b:c=&%40@localhost/d")["password"] == "50% a+b:c=&@"


def test_the_url_and_the_environment_come_before_the_defaults(monkeypatch):
    monkeypatch.setenv("PGAPPNAME", "other")
    monkeypatch.delenv("PGGSSENCMODE", raising=False)
    found = parameters_of("postgresql://localhost/d?connect_timeout=9")
    assert (found["connect_timeout"], found["gssencmode"], found.get("application_name")) == ("9", "disable", None)


@real
@pytest.mark.parametrize("options", ["", "?ssl-mode=DISABLED", "?ssl-mode=REQUIRED"])
async def test_mysql_logs_in_with_a_cold_password_cache(servers, open_store, options):
    server = servers["mysql8"]
    url = server.new_url() + options
    await open_store(url)
    server.sql(
        "CREATE TABLE policies (queue text, policyType text, params blob); INSERT INTO policies VALUES ('q', 't', 'p');"
        "FLUSH PRIVILEGES",  # That empties the cache.
        database=urlsplit(url).username,
    )
    source = MySqlSource(url.removeprefix("mysql://"))
    assert [each.queue for each in await source.policies()] == ["q"]
    await source.close()
