"""Looking for an id on all members, when no record says where it is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from router.core.calls import Caller, Outcome, Unavailable
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.members.fanout import ask_all, ask_one
from router.core.members.member import Member
from statestore.records import Summary
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError

# Hadoop's AMRMProxy gives this name to an application's secondary masters.
_SECONDARY_PREFIX = "UnmanagedAM-"


class Sighting(NamedTuple):
    member: Member
    summary: Summary


class Inquiry(NamedTuple):
    """How to ask one RM whether it has a certain application or reservation."""

    method: str
    request: bytes
    # What an answer shows of it, or None if it is not there. Raises any error that leaves this open.
    read: Callable[[bytes | HadoopError], Summary | None]

    async def ask(self, member: Member, caller: Caller, deadline: float) -> Summary | None:
        try:
            return self.read(await ask_one(member, self.method, caller, self.request, deadline))
        except HadoopError as error:
            return self.read(error)


def application_inquiry(application_id: str) -> Inquiry:
    def read(answer: bytes | HadoopError) -> Summary | None:
        if isinstance(answer, bytes):
            return summaries.of_report(pb.GetApplicationReportResponseProto.FromString(answer).application_report)
        if answer.is_not_found:
            return None
        raise answer

    request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(application_id))
    return Inquiry("getApplicationReport", request.SerializeToString(), read)


def reservation_inquiry(reservation_id: str, queue: str) -> Inquiry:
    def read(answer: bytes | HadoopError) -> Summary | None:
        if isinstance(answer, bytes):
            for found in pb.ReservationListResponseProto.FromString(answer).reservations:
                return reservation_summary(found.user, queue, found.reservation_definition, pb.ACCEPTED)
        elif answer.class_name != errors.YARN or answer.is_denial:
            raise answer  # A plain YarnException says that this RM has no such reservable queue.
        return None

    request = pb.ReservationListRequestProto(queue=queue, reservation_id=reservation_id, start_time=-1, end_time=-1)
    return Inquiry("listReservations", request.SerializeToString(), read)


def reservation_summary(user: str, queue: str, definition: pb.ReservationDefinitionProto, state: int) -> Summary:
    return Summary(
        user=summaries.text(user),
        queue=summaries.text(queue),
        name=summaries.text(definition.reservation_name),
        start_ms=definition.arrival,
        finish_ms=definition.deadline,
        state=state,
    )


def primary_first(summary: Summary) -> tuple[bool, bool, int]:
    """Sorts the reports of one id so that the application itself comes before its secondary masters."""
    return summary.unmanaged, summary.name.startswith(_SECONDARY_PREFIX), summary.start_ms


def is_secondary(summary: Summary, primary: Summary) -> bool:
    """Whether, of two reports of one id, the first is only another master of the second."""
    is_marked = not primary.unmanaged or summary.name.startswith(_SECONDARY_PREFIX)
    return summary.unmanaged and summary.user == primary.user and is_marked


async def search(federation: Federation, inquiry: Inquiry, caller: Caller, deadline: float) -> Sighting | None:
    """None only if every member says that it has no such thing. Raises Unavailable if that stays open."""
    asked = federation.members
    sighting = await _search(asked, inquiry, caller, deadline)
    if sighting is None:
        await federation.refresh()  # Only the store knows whether these are all the members.
        if federation.members != asked:
            raise Unavailable("the membership has just changed")
    return sighting


async def _search(members: Sequence[Member], inquiry: Inquiry, caller: Caller, deadline: float) -> Sighting | None:
    def is_managed(outcome: Outcome) -> bool:
        summary = inquiry.read(outcome) if isinstance(outcome, bytes) else None
        return summary is not None and not summary.unmanaged

    if not members:
        raise Unavailable("the federation has no sub-clusters")
    sightings, doubts = await survey(members, inquiry, caller, deadline, is_managed)
    best = min(sightings, key=lambda sighting: primary_first(sighting.summary), default=None)
    # An unmanaged master may be the secondary of an application on a member that did not say.
    if doubts and (best is None or best.summary.unmanaged):
        raise max(doubts.values(), key=lambda doubt: isinstance(doubt, Unavailable))
    return best


async def survey(
    members: Sequence[Member],
    inquiry: Inquiry,
    caller: Caller,
    deadline: float,
    is_enough: Callable[[Outcome], bool] | None = None,
) -> tuple[list[Sighting], dict[Member, Exception]]:
    """The members that have it, and those that have not said."""
    outcomes = await ask_all(members, inquiry.method, caller, inquiry.request, deadline, is_enough=is_enough)
    sightings: list[Sighting] = []
    doubts: dict[Member, Exception] = {}
    for member, outcome in outcomes.items():
        try:
            if isinstance(outcome, Unavailable):
                doubts[member] = Unavailable(str(outcome))
            elif summary := inquiry.read(outcome):
                sightings.append(Sighting(member, summary))
        except HadoopError as error:
            doubts[member] = error
    return sightings, doubts
