"""Documents and homes in two tables, through SQLAlchemy Core."""

import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import msgspec
from sqlalchemy import BigInteger, Connection, Executable, bindparam, exc, literal_column, select

from statestore.backend import (
    MEMBER_KIND,
    ONLY,
    PULSE_KIND,
    TRIAL_RECORD,
    Document,
    EncodedHome,
    EncodedSwap,
    Premise,
    StoreError,
    StoreUnavailable,
    WritesRefused,
    needs_migration,
)
from statestore.patience import renew_patience
from statestore.records import Intent, Pulse, SubClusterInfo
from statestore.sql import schema
from statestore.sql.dialects import Dialect
from statestore.sql.tables import documents, homes

_PAGE = 500
# Another router may be creating the tables, from far away.
_SCHEMA_LOCK_SECONDS = 60
_HAS_ID = homes.c.id.in_(bindparam("ids", expanding=True))
_HOMES_BY_ID = select(homes.c.id, homes.c.body).where(_HAS_ID)
_LOCK_HOMES = (
    select(homes.c.id, homes.c.nonce, homes.c.body)
    .where(_HAS_ID)
    .order_by(homes.c.id)
    .with_for_update()
    .with_hint(homes, "FORCE INDEX (PRIMARY)", "mysql")  # It would scan a small table, and wait for others' rows.
)
_DELETE_HOMES = homes.delete().where(_HAS_ID)
_pulses = documents.alias("pulse")
_PULSE = [
    select(column).filter_by(kind=PULSE_KIND, name=ONLY).scalar_subquery()
    for column in (_pulses.c.version, _pulses.c.body)
]
# The shared lock makes a cordon wait for the claims that have already passed the check. A subquery locks nothing.
_LOCK_MEMBERS = (
    select(documents.c.name, documents.c.body, *_PULSE)
    .where(documents.c.kind == MEMBER_KIND, documents.c.name.in_(bindparam("ids", expanding=True)))
    .with_for_update(read=True)
)
_decode_member = msgspec.json.Decoder(SubClusterInfo).decode
_decode_pulse = msgspec.json.Decoder(Pulse).decode


class SqlBackend:
    """Connections are in autocommit mode, so that a read is one round trip.

    The number of round trips never follows the size of a batch, since the server may be far away.
    """

    may_lose_writes = False
    unchecked: Sequence[str] = ()

    def __init__(self, url: str, dialect: Dialect) -> None:
        self._dialect = dialect
        self._engine = dialect.create_engine(url)
        self._server: object = None  # the one that `open` found
        server = literal_column(dialect.server_identity, BigInteger)
        self._now = select(literal_column(dialect.now_ms, BigInteger), server)
        self._all_documents = self._now.add_columns(documents)
        self._some_documents = self._all_documents.where(documents.c.kind.in_(bindparam("kinds", expanding=True)))
        self._lock_members = _LOCK_MEMBERS.add_columns(server)
        self._insert_home = dialect.insert_if_absent(homes).execution_options(preserve_rowcount=True)
        self._replace_home = dialect.insert_or_replace(homes)
        self._insert_document = dialect.insert_if_absent(documents).execution_options(preserve_rowcount=True)

    async def open(self, upgrade: bool) -> None:
        dialect = self._dialect
        may_upgrade = upgrade or dialect.upgrades_itself

        def inspect(connection: Connection) -> int | None:
            if dialect.durability and not connection.exec_driver_sql(dialect.durability.query).scalar():
                raise StoreError(f"it can lose commits in a crash: set {dialect.durability.setting}")
            self._server = connection.execute(self._now).one()[1]
            return schema.stored_format(connection)

        def migrate_once(connection: Connection) -> None:
            if dialect.lock_schema:
                renew_patience(_SCHEMA_LOCK_SECONDS)
                connection.exec_driver_sql(dialect.lock_schema)
            if needs_migration(schema.stored_format(connection), may_upgrade):
                schema.migrate(connection)
            if dialect.unlock_schema:
                connection.exec_driver_sql(dialect.unlock_schema)

        await self._engine.dispose()
        if needs_migration(await self._run(inspect), may_upgrade):
            await self._run(migrate_once, in_transaction=True)

    async def close(self) -> None:
        await self._engine.dispose()

    async def read(self, kinds: Sequence[str] | None) -> tuple[int, list[Document]]:
        def read(connection: Connection) -> tuple[int, list[Document]]:
            query = self._all_documents if kinds is None else self._some_documents
            rows = connection.execute(query, {"kinds": kinds}).all() if kinds != [] else []
            now_ms, server, *_ = rows[-1] if rows else connection.execute(self._now).one()
            self._check_server(server)
            return now_ms, [Document(*row[2:]) for row in rows]

        return await self._run(read)

    def _check_server(self, server: object) -> None:
        """Behind a pooler, no connection breaks in a failover. It must end the era all the same, as an outage does."""
        if self._server not in (None, server):
            raise StoreUnavailable("the server has restarted, or another has taken its place")

    async def page_of(self, kind: str, cursor: str) -> tuple[list[Document], str | None]:
        query = select(documents).filter_by(kind=kind).where(documents.c.name > cursor).order_by(documents.c.name)
        page = await self._run(lambda connection: [Document(*row) for row in connection.execute(query.limit(_PAGE))])
        return page, page[-1].key if len(page) == _PAGE else None

    async def get(self, kind: str, key: str) -> Document | None:
        query = select(documents).filter_by(kind=kind, name=key)
        row = await self._run(lambda connection: connection.execute(query).first())
        return None if row is None else Document(*row)

    async def put(self, document: Document, expected_version: int) -> bool:
        kind, key, version, body = document
        if not expected_version:
            return await self._changes_a_row(
                self._insert_document.values(kind=kind, name=key, version=version, body=body)
            )
        update = documents.update().filter_by(kind=kind, name=key, version=expected_version)
        return await self._changes_a_row(update.values(version=version, body=body))

    async def delete(self, kind: str, key: str, expected_version: int) -> bool:
        return await self._changes_a_row(documents.delete().filter_by(kind=kind, name=key, version=expected_version))

    async def get_homes(self, ids: Sequence[str]) -> list[bytes | None]:
        return await self._run(lambda connection: _bodies(connection, ids))

    async def swap_homes(self, swaps: Sequence[EncodedSwap]) -> list[bytes | None]:
        return await self._run(lambda connection: self._swap(connection, swaps), in_transaction=True)

    def _swap(self, connection: Connection, swaps: Sequence[EncodedSwap]) -> list[bytes | None]:
        asked = {swap.new.sub_cluster for swap in swaps if swap.new and swap.premise}
        present = self._present_state(connection, asked) if asked else {}
        # In order of id, so that two routers lock their rows in the same order.
        allowed = [
            swap
            for swap in sorted(swaps, key=lambda swap: swap.id)
            if not (swap.new and swap.premise) or _holds(swap.premise, present.get(swap.new.sub_cluster))
        ]
        inserts = {swap.id: swap.new for swap in allowed if swap.new and swap.expected is None}
        in_place: dict[str, bytes | None] = {}
        if inserts and connection.execute(self._insert_home, _rows(inserts)).rowcount == len(inserts):
            in_place = {home_id: new.body for home_id, new in inserts.items()}
        if changes := {swap.id: swap for swap in allowed if swap.expected is not None}:
            in_place |= self._change(connection, changes)
        if unknown := [swap.id for swap in swaps if swap.id not in in_place]:
            in_place.update(zip(unknown, _bodies(connection, unknown), strict=True))
        return [in_place[swap.id] for swap in swaps]

    def _present_state(self, connection: Connection, member_ids: set[str]) -> dict[str, Premise]:
        """By member. One that is not active has no incarnation here."""
        state = {}
        for name, body, version, pulse, server in connection.execute(self._lock_members, {"ids": list(member_ids)}):
            self._check_server(server)
            member = _decode_member(body)
            incarnation = member.incarnation if member.intent == Intent.ACTIVE else None
            state[name] = Premise(incarnation, _decode_pulse(pulse or b"{}").era, version or 0)
        return state

    def _change(self, connection: Connection, swaps: dict[str, EncodedSwap]) -> dict[str, bytes | None]:
        """Compares here, under locks, because MySQL's driver would send each UPDATE in a round trip of its own."""
        in_place: dict[str, bytes | None] = dict.fromkeys(swaps)
        replaced, deleted = {}, []
        for home_id, nonce, body in connection.execute(_LOCK_HOMES, {"ids": list(swaps)}):
            if nonce != swaps[home_id].expected:
                in_place[home_id] = body
            elif new := swaps[home_id].new:
                replaced[home_id], in_place[home_id] = new, new.body
            else:
                deleted.append(home_id)
        if replaced:
            connection.execute(self._replace_home, _rows(replaced))
        if deleted:
            connection.execute(_DELETE_HOMES, {"ids": deleted})
        return in_place

    async def try_writing(self, records: int) -> None:
        trial = {f"trial_{secrets.token_hex(8)}": EncodedHome("", "", False, 0, TRIAL_RECORD) for _ in range(records)}

        def insert_and_delete(connection: Connection) -> None:
            connection.execute(self._insert_home, _rows(trial))
            connection.execute(_DELETE_HOMES, {"ids": list(trial)})

        await self._run(insert_and_delete, in_transaction=True)

    async def list_homes(self, sub_cluster: str, closed: bool, limit: int | None, before_ms: int | None) -> list[bytes]:
        # Compared with a parameter, because SQLite uses no index for a bare boolean column.
        query = select(homes.c.body).filter_by(sub_cluster=sub_cluster, closed=bindparam("closed", closed))
        if before_ms is not None:
            query = query.where(homes.c.written_ms < before_ms)
        query = query.order_by(homes.c.written_ms.desc()).limit(limit)
        return await self._run(lambda connection: list(connection.scalars(query)))

    async def scan_homes(self) -> AsyncIterator[list[bytes]]:
        after = ""

        def next_page(connection: Connection) -> Sequence[Any]:
            query = select(homes.c.id, homes.c.body).where(homes.c.id > after).order_by(homes.c.id).limit(_PAGE)
            return connection.execute(query).all()

        while rows := await self._run(next_page):
            yield [row.body for row in rows]
            after = rows[-1].id

    async def _changes_a_row(self, statement: Executable) -> bool:
        return await self._run(lambda connection: connection.execute(statement).rowcount == 1, in_transaction=True)

    async def _run[T](self, work: Callable[[Connection], T], *, in_transaction: bool = False) -> T:
        def transact(connection: Connection) -> T:
            try:
                connection.exec_driver_sql(self._dialect.begin)
                result = work(connection)
                connection.exec_driver_sql("COMMIT")
            except Exception:
                connection.invalidate()  # Closing it ends the transaction, in whatever state that is.
                raise
            return result

        try:
            pool = self._engine.pool
            async with self._engine.connect() as connection:
                result = await connection.run_sync(transact if in_transaction else work)
                if pool is not self._engine.pool:
                    await connection.invalidate()  # Its pool was given up meanwhile, and would never close it.
                return result
        except StoreError, StoreUnavailable:
            raise
        except Exception as error:  # Drivers raise classes of their own, and OSError, while they connect.
            if in_transaction and isinstance(error, exc.DBAPIError) and self._dialect.is_refusal(error.orig):
                raise WritesRefused(_reason(error)) from None
            if isinstance(error, exc.DataError | exc.IntegrityError | exc.ProgrammingError):
                raise StoreError(_reason(error)) from None
            raise StoreUnavailable(_reason(error)) from None


def _rows(new_homes: dict[str, EncodedHome]) -> list[dict[str, Any]]:
    return [{"id": home_id, **new._asdict()} for home_id, new in new_homes.items()]


def _holds(premise: Premise, present: Premise | None) -> bool:
    if present is None or present.era != premise.era or present.pulse_version < premise.pulse_version:
        return False
    return premise.incarnation in (None, present.incarnation)


def _bodies(connection: Connection, ids: Sequence[str]) -> list[bytes | None]:
    found = {home_id: body for home_id, body in connection.execute(_HOMES_BY_ID, {"ids": ids})}  # noqa: C416
    return [found.get(home_id) for home_id in ids]


def _reason(error: Exception) -> str:
    """The driver's own words. SQLAlchemy's would add the statement and its values."""
    return " ".join(str(getattr(error, "orig", None) or error).split()) or type(error).__name__
