"""Documents and homes in two tables, through SQLAlchemy Core."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

import msgspec
from sqlalchemy import BigInteger, Connection, Executable, bindparam, exc, literal_column, select

from statestore.backend import (
    MEMBER_KIND,
    ONLY,
    PULSE_KIND,
    Document,
    EncodedSwap,
    Premise,
    StoreError,
    StoreUnavailable,
    needs_migration,
)
from statestore.records import Intent, Pulse, SubClusterInfo
from statestore.sql import schema
from statestore.sql.dialects import Dialect
from statestore.sql.tables import documents, homes

T = TypeVar("T")

_PAGE = 2000
_HOMES_BY_ID = select(homes.c.id, homes.c.body).where(homes.c.id.in_(bindparam("ids", expanding=True)))
_IS_EXPECTED = (homes.c.id == bindparam("home_id")) & (homes.c.nonce == bindparam("expected"))
_UPDATE_HOME = homes.update().where(_IS_EXPECTED)
_DELETE_HOME = homes.delete().where(_IS_EXPECTED)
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
    """Connections are in autocommit mode, so that a read is one round trip."""

    may_lose_writes = False

    def __init__(self, url: str, dialect: Dialect) -> None:
        self._dialect = dialect
        self._engine = dialect.create_engine(url)
        self._now = select(literal_column(dialect.now_ms, BigInteger))
        self._insert_home = dialect.insert_if_absent(homes)
        self._insert_document = dialect.insert_if_absent(documents).execution_options(preserve_rowcount=True)

    async def open(self, upgrade: bool) -> None:
        dialect = self._dialect
        may_upgrade = upgrade or dialect.upgrades_itself

        def inspect(connection: Connection) -> int | None:
            if dialect.durability and not connection.exec_driver_sql(dialect.durability.query).scalar():
                raise StoreError(f"it can lose commits in a crash: set {dialect.durability.setting}")
            return schema.stored_format(connection)

        def migrate_once(connection: Connection) -> None:
            if dialect.lock_schema:
                connection.exec_driver_sql(dialect.lock_schema)
            if needs_migration(schema.stored_format(connection), may_upgrade):
                schema.migrate(connection)

        if needs_migration(await self._run(inspect), may_upgrade):
            try:
                await self._run(migrate_once, in_transaction=True)
            finally:
                await self._engine.dispose()  # MySQL's lock lasts as long as its connection.

    async def close(self) -> None:
        await self._engine.dispose()

    async def read(self, kinds: Sequence[str] | None) -> tuple[int, list[Document]]:
        def read(connection: Connection) -> tuple[int, list[Document]]:
            query = select(documents) if kinds is None else select(documents).where(documents.c.kind.in_(kinds))
            found = [Document(*row) for row in connection.execute(query)] if kinds != [] else []
            return connection.execute(self._now).scalar_one(), found

        return await self._run(read)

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
        present = _present_state(connection, asked) if asked else {}
        statements: dict[Executable, list[dict[str, Any]]] = {self._insert_home: [], _UPDATE_HOME: [], _DELETE_HOME: []}
        # In order of id, so that two routers lock their rows in the same order.
        for home_id, expected, new, premise in sorted(swaps, key=lambda swap: swap.id):
            if new is None:
                statements[_DELETE_HOME].append({"home_id": home_id, "expected": expected})
            elif premise and not _holds(premise, present.get(new.sub_cluster)):
                continue
            elif expected is None:
                statements[self._insert_home].append({"id": home_id, **new._asdict()})
            else:
                statements[_UPDATE_HOME].append({"home_id": home_id, "expected": expected, **new._asdict()})
        for statement, rows in statements.items():
            if rows:
                connection.execute(statement, rows)
        return _bodies(connection, [swap.id for swap in swaps])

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
        return await self._run(lambda connection: connection.execute(statement).rowcount == 1)

    async def _run(self, work: Callable[[Connection], T], *, in_transaction: bool = False) -> T:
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
            async with self._engine.connect() as connection:
                return await connection.run_sync(transact if in_transaction else work)
        except StoreError:
            raise
        except (exc.DataError, exc.IntegrityError, exc.ProgrammingError) as error:
            raise StoreError(_reason(error)) from None
        except Exception as error:  # Drivers raise classes of their own, and OSError, while they connect.
            raise StoreUnavailable(_reason(error)) from None


def _present_state(connection: Connection, member_ids: set[str]) -> dict[str, Premise]:
    """By member. One that is not active has no incarnation here."""
    state = {}
    for name, body, pulse_version, pulse in connection.execute(_LOCK_MEMBERS, {"ids": list(member_ids)}):
        member = _decode_member(body)
        incarnation = member.incarnation if member.intent == Intent.ACTIVE else None
        state[name] = Premise(incarnation, _decode_pulse(pulse or b"{}").era, pulse_version or 0)
    return state


def _holds(premise: Premise, present: Premise | None) -> bool:
    if present is None or present.era != premise.era or present.pulse_version < premise.pulse_version:
        return False
    return premise.incarnation in (None, present.incarnation)


def _bodies(connection: Connection, ids: Sequence[str]) -> list[bytes | None]:
    found = {home_id: body for home_id, body in connection.execute(_HOMES_BY_ID, {"ids": ids})}  # noqa: C416
    return [found.get(home_id) for home_id in ids]


def _reason(error: Exception) -> str:
    """The driver's own words. SQLAlchemy's would add the statement and its values."""
    return str(getattr(error, "orig", None) or error) or type(error).__name__
