"""Where a row's application or reservation really is.

Hadoop's rows name no owner, and a failed or repeated submit leaves a wrong one. So a row only says whom to ask first.
"""

import asyncio
from contextlib import suppress

from router.core.calls import Unavailable
from router.core.federation import Federation
from router.core.homes.search import Sighting, application_inquiry, reservation_summary, search
from router.core.members.facts import QUEUE_TREE, Facts
from router.core.members.member import Member
from router.hadoop_store.source import HadoopHome
from statestore.records import Summary
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError

_CALL_SECONDS = 30.0


class HomeCheck:
    """Its methods give None if every member says no, and raise Unavailable or HadoopError if that stays open."""

    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._caller = federation.router_caller
        self._listing = asyncio.Lock()
        self._reservations: dict[Member, dict[str, Summary]] | None = None
        self._doubt: str | None = None

    async def application(self, row: HadoopHome) -> Sighting | None:
        inquiry = application_inquiry(row.id)
        if named := self._federation.by_id.get(row.sub_cluster):
            with suppress(Unavailable, HadoopError):
                summary = await inquiry.ask(named, self._caller, self._deadline())
                # An unmanaged master may be the secondary of an application elsewhere.
                if summary and not summary.unmanaged:
                    return Sighting(named, summary)
        return await search(self._federation, inquiry, self._caller, self._deadline())

    async def reservation(self, row: HadoopHome) -> Sighting | None:
        """An RM finds one only by its queue, which the row lacks. So all queues' reservations are listed, once."""
        async with self._listing:
            if self._reservations is None:
                members = self._federation.members
                lists = await asyncio.gather(*map(self._reservations_at, members))
                self._reservations = dict(zip(members, lists, strict=True))
        sightings = [Sighting(member, held[row.id]) for member, held in self._reservations.items() if row.id in held]
        if not sightings and self._doubt:
            raise Unavailable(self._doubt)
        return min(sightings, key=lambda each: each.member.id != row.sub_cluster, default=None)

    async def _reservations_at(self, member: Member) -> dict[str, Summary]:
        found: dict[str, Summary] = {}
        try:
            tree = await self._federation.ask(member, "getQueueInfo", QUEUE_TREE, _CALL_SECONDS)
            # Releases differ in which of a queue's names they know its plan by.
            for queue in sorted(Facts(queue_tree=tree).paths_by_name, key=len):
                found |= await self._reservations_in(member, queue)
        except (Unavailable, HadoopError) as error:
            self._doubt = f"sub-cluster {member.id} did not list its reservations: {error}"
        return found

    async def _reservations_in(self, member: Member, queue: str) -> dict[str, Summary]:
        request = pb.ReservationListRequestProto(queue=queue, start_time=-1, end_time=-1)
        try:
            answer = await self._federation.ask(member, "listReservations", request, _CALL_SECONDS)
        except HadoopError as error:
            # A plain YarnException says that the queue takes no reservations.
            if error.class_name != errors.YARN or error.is_denial:
                self._doubt = f"sub-cluster {member.id} did not list the reservations of {queue}: {error.headline}"
            return {}
        return {
            ids.reservation_text(each.reservation_id): reservation_summary(
                each.user, queue, each.reservation_definition, pb.ACCEPTED
            )
            for each in pb.ReservationListResponseProto.FromString(answer).reservations
        }

    def _deadline(self) -> float:
        return self._federation.now() + _CALL_SECONDS
