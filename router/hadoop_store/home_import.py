"""Hadoop's homes become records, but only on a member's own word: the same record that a router would adopt."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection

from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.homes.ledger import Ledger
from router.core.homes.search import Sighting
from router.hadoop_store.home_check import HomeCheck
from router.hadoop_store.import_report import ImportCounts, ImportReport
from router.hadoop_store.source import HadoopHome, Source
from yarnproto import ids
from yarnproto.errors import HadoopError

_Locate = Callable[[HadoopHome], Awaitable[Sighting | None]]


class HomeImporter:
    def __init__(
        self, federation: Federation, hadoop_ids: Collection[str], report: ImportReport, progress: Callable[[int], None]
    ) -> None:
        self._federation = federation
        self._homes = Ledger(federation)
        self._hadoop_ids = hadoop_ids  # of the sub-clusters that are members here
        self._report = report
        self._progress = progress
        self._rows_read = 0
        self._rows_corrected = 0

    async def run(self, source: Source) -> None:
        locator = HomeCheck(self._federation)
        await self._take_all(source.applications(), "application_", locator.application, self._report.applications)
        await self._take_all(source.reservations(), "reservation_", locator.reservation, self._report.reservations)
        if self._rows_corrected:
            self._report.notes.append(
                f"Found on another sub-cluster than Hadoop's store says: {self._rows_corrected:,}."
            )

    async def _take_all(
        self, pages: AsyncIterator[list[HadoopHome]], prefix: str, locate: _Locate, part: ImportCounts
    ) -> None:
        async for page in pages:
            await asyncio.gather(*(self._take(row, prefix, locate, part) for row in page))
            self._rows_read += len(page)
            self._progress(self._rows_read)

    async def _take(self, row: HadoopHome, prefix: str, locate: _Locate, part: ImportCounts) -> None:
        try:
            home_id = ids.canonical(row.id)
        except ValueError:
            home_id = ""
        if not home_id.startswith(prefix):
            return part.leave_out(row.id, "it is not an id of that kind")
        if await self._homes.get(home_id):
            part.present += 1
            return None
        try:
            found = await locate(row._replace(id=home_id))
        except (Unavailable, HadoopError) as error:
            reason = error.headline if isinstance(error, HadoopError) else str(error)
            return part.leave_out(row.id, f"not every sub-cluster has said whether it has it: {reason}")
        if found is None:
            return part.leave_out(row.id, self._why_missing(row))
        if not self._report.dry_run:
            await self._homes.adopt(home_id, found)
        part.added += 1
        self._rows_corrected += found.member.id != row.sub_cluster

    def _why_missing(self, row: HadoopHome) -> str:
        if row.sub_cluster and row.sub_cluster not in self._hadoop_ids:
            return f"no sub-cluster has it, and its home {row.sub_cluster} is not in the federation"
        return "no sub-cluster has it: it ended and was forgotten, or never arrived"
