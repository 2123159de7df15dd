"""Hadoop's federation store in MySQL. Only the columns that every release has are read."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

from sqlalchemy import Executable, column, exc, select, table

from router.hadoop_store.source import PAGE, HadoopHome, HadoopMember, HadoopPolicy, SourceError
from statestore.backend import StoreError, StoreUnavailable
from statestore.sql.dialects import MYSQL

_QUERY_SECONDS = 30
_NO_SUCH_TABLE = 1146


class _MissingTable(SourceError):
    pass


def _select(name: str, *columns: str) -> Any:
    return select(table(name, *map(column, columns)))


class MySqlSource:
    def __init__(self, location: str) -> None:
        # Parsers would take part of such a password for the host, and then name it in their errors.
        if re.search("[@/?#].*@", location):
            raise SourceError("write @, /, ? and # in its user name and password as %40, %2F, %3F and %23")
        try:
            self._engine = MYSQL.create_engine(f"mysql://{location}")
        except StoreError as error:
            raise SourceError(str(error)) from None
        except ValueError, exc.ArgumentError:
            raise SourceError("it should look like mysql://USER:PASSWORD@HOST:PORT/DATABASE") from None

    async def close(self) -> None:
        await self._engine.dispose()

    async def members(self) -> list[HadoopMember]:
        rows = await self._rows(_select("membership", "subClusterId", "clientRMServiceAddress", "state"))
        return [HadoopMember(member_id, address or "", state or "") for member_id, address, state in rows]

    async def policies(self) -> list[HadoopPolicy]:
        rows = await self._rows(_select("policies", "queue", "policyType", "params"))
        return [HadoopPolicy(queue, manager or "", parameters or b"") for queue, manager, parameters in rows]

    def applications(self) -> AsyncIterator[list[HadoopHome]]:
        return self._homes("applicationsHomeSubCluster", "applicationId")

    async def reservations(self) -> AsyncIterator[list[HadoopHome]]:
        try:
            async for page in self._homes("reservationsHomeSubCluster", "reservationId"):
                yield page
        except _MissingTable:
            return  # Hadoop 3.3 has none.

    async def _homes(self, name: str, key: str) -> AsyncIterator[list[HadoopHome]]:
        """By key, so that no transaction stays open on a database that is still in use."""
        query, last = _select(name, key, "homeSubCluster").order_by(column(key)).limit(PAGE), ""
        while rows := await self._rows(query.where(column(key) > last)):
            yield [HadoopHome(home_id, sub_cluster or "") for home_id, sub_cluster in rows]
            last = rows[-1][0]

    async def _rows(self, query: Executable) -> Sequence[Any]:
        try:
            async with asyncio.timeout(_QUERY_SECONDS), self._engine.connect() as connection:
                return (await connection.execute(query)).all()
        except TimeoutError:
            raise SourceError(f"no answer within {_QUERY_SECONDS} s") from None
        except exc.DBAPIError as error:
            details = error.orig.args if error.orig and error.orig.args else (error,)
            if details[0] == _NO_SUCH_TABLE:
                raise _MissingTable(f"it is not a federation store of Hadoop's: {details[-1]}") from None
            raise SourceError(str(details[-1])) from None
        except (StoreUnavailable, OSError, TypeError) as error:  # The last is for an option that the driver lacks.
            raise SourceError(str(error)) from None
