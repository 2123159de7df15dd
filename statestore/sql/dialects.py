"""What differs between SQL servers."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import URL, Insert, Table, event, make_url
from sqlalchemy.dialects import mysql
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_random
lazy from sqlalchemy.dialects import postgresql

from statestore.backend import StoreError
from statestore.patience import renew_patience
from statestore.sql.tls import explaining_tls, mysql_tls
lazy from statestore.sql.libpq import connector

# A router that freezes inside a transaction must not keep its locks.
_IDLE_TRANSACTION_SECONDS = 10
_SQLITE_REFUSALS = ("SQLITE_READONLY", "SQLITE_FULL", "SQLITE_IOERR")
# Read-only, not permitted, disk full, and an error of the disk, such as a quota.
_POSTGRESQL_REFUSALS = {"25006", "42501", "53100", "58030"}
# Read-only in three ways, not permitted, disk full, table full, and three errors of the disk.
_MYSQL_REFUSALS = {1290, 1792, 1836, 1142, 1021, 1114, 3, 1026, 1030}


class Durability(NamedTuple):
    query: str  # true if commits reach the disk
    setting: str


@dataclass(frozen=True)
class Dialect:
    create_engine: Callable[[str], AsyncEngine]
    now_ms: str
    insert_if_absent: Callable[[Table], Insert]
    insert_or_replace: Callable[[Table], Insert]
    # Whether this error of the driver's says that the server is full, read-only, or forbids the write.
    is_refusal: Callable[[Any], bool]
    begin: str = "BEGIN"
    # Changes when the server restarts, or another takes over.
    server_identity: str = "0"
    # Keeps other routers out while the tables are made.
    lock_schema: str | None = None
    unlock_schema: str | None = None
    durability: Durability | None = None
    # Whether a router may migrate the store by itself, because no other release shares it.
    upgrades_itself: bool = False


def _engine(url: URL | str, *on_connect: str, **options: Any) -> AsyncEngine:
    # No overflow: such a connection is closed after one use, and costs many round trips to make.
    engine = create_async_engine(
        url, isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True, pool_size=8, max_overflow=0, **options
    )

    @event.listens_for(engine.sync_engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        cursor = connection.cursor()
        for statement in on_connect:
            cursor.execute(statement)
        renew_patience()

    event.listen(engine.sync_engine, "after_cursor_execute", lambda *_: renew_patience())
    return engine


# SQLite does not wait for its lock here, as it does elsewhere, when two routers start together.
@retry(
    retry=retry_if_exception_message(match="database is locked"),
    wait=wait_random(0, 0.05),
    stop=stop_after_delay(5),
    reraise=True,
)
def _use_write_ahead_log(path: Path) -> None:
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")


def _sqlite_engine(text: str) -> AsyncEngine:
    url = make_url(text)
    if not url.database or url.database == ":memory:":
        raise StoreError("a SQLite store needs a file, as in sqlite:///state.db")
    path = Path(url.database).expanduser()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
        _use_write_ahead_log(path)
    except sqlite3.Error as error:
        raise StoreError(str(error)) from None
    except OSError as error:
        raise StoreError(f"cannot create {path}: {error.strerror}") from None
    url = url.set(drivername="sqlite+aiosqlite", database=str(path))
    return _engine(url, "PRAGMA synchronous = FULL")


def _postgresql_engine(text: str) -> AsyncEngine:
    return _engine("postgresql+psycopg://", async_creator=connector(text), use_native_hstore=False)


def _mysql_engine(text: str) -> AsyncEngine:
    logging.getLogger("asyncmy").setLevel(logging.ERROR)  # It warns of each row that INSERT IGNORE leaves out.
    url = make_url(text)
    tls = mysql_tls(url)
    url = url.difference_update_query([name for name in url.query if name.startswith("ssl")])
    engine = _engine(
        url.set(drivername="mysql+asyncmy").update_query_dict({"charset": "utf8mb4"}),
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        # MySQL has no limit for idle transactions alone. Only MariaDB reads the comment.
        f"SET time_zone = '+00:00', wait_timeout = 60 /*M! , idle_transaction_timeout = {_IDLE_TRANSACTION_SECONDS} */",
        pool_recycle=45,
    )

    @event.listens_for(engine.sync_engine, "do_connect")
    def connect(driver: Any, _: object, arguments: Any, options: Any) -> Any:
        # Without TLS, a server that has not cached the password wants it encrypted with a key that it sends itself.
        # Whoever could swap that key could also take over the connection.
        options = {"allow_public_key_retrieval": True, **options}
        with explaining_tls("ssl_ca", "ssl-mode=DISABLED"):
            connection = driver.connect(*arguments, **options, ssl=tls)
        renew_patience()
        return connection

    return engine


def _postgresql_insert(table: Table) -> Insert:
    return postgresql.insert(table).on_conflict_do_nothing()


def _postgresql_replace(table: Table) -> Insert:
    insert = postgresql.insert(table)
    values = {each.name: each for each in insert.excluded if not each.primary_key}
    return insert.on_conflict_do_update(constraint=table.primary_key, set_=values)


def _mysql_replace(table: Table) -> Insert:
    insert = mysql.insert(table)
    return insert.on_duplicate_key_update({each.name: each for each in insert.inserted if not each.primary_key})


SQLITE = Dialect(
    create_engine=_sqlite_engine,
    now_ms="CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    insert_if_absent=lambda table: table.insert().prefix_with("OR IGNORE"),
    insert_or_replace=lambda table: table.insert().prefix_with("OR REPLACE"),
    is_refusal=lambda error: getattr(error, "sqlite_errorname", "").startswith(_SQLITE_REFUSALS),
    # Otherwise a transaction takes the write lock only at its first write, after it has read intents.
    begin="BEGIN IMMEDIATE",
    upgrades_itself=True,
)
POSTGRESQL = Dialect(
    create_engine=_postgresql_engine,
    now_ms="CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)",
    insert_if_absent=_postgresql_insert,
    insert_or_replace=_postgresql_replace,
    is_refusal=lambda error: error.sqlstate in _POSTGRESQL_REFUSALS,
    # Each transaction brings its settings, because a pooler may give the next one to another session.
    begin=(
        "BEGIN ISOLATION LEVEL READ COMMITTED;"
        f"SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_SECONDS}s';"
        "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
    ),
    server_identity="CAST(EXTRACT(EPOCH FROM pg_postmaster_start_time()) * 1000000 AS BIGINT)",
    lock_schema="SELECT pg_advisory_xact_lock(hashtext('yarn_router_schema'))",
    durability=Durability("SELECT current_setting('fsync') = 'on'", "fsync = on"),
)
MYSQL = Dialect(
    create_engine=_mysql_engine,
    now_ms="CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)",
    insert_if_absent=lambda table: table.insert().prefix_with("IGNORE"),
    insert_or_replace=_mysql_replace,
    is_refusal=lambda error: bool(error.args) and error.args[0] in _MYSQL_REFUSALS,
    lock_schema="SELECT GET_LOCK('yarn_router_schema', 60)",
    unlock_schema="SELECT RELEASE_LOCK('yarn_router_schema')",
    durability=Durability("SELECT @@innodb_flush_log_at_trx_commit IN (1, 3)", "innodb_flush_log_at_trx_commit = 1"),
)
