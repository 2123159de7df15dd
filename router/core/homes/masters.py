"""Reports that share an id: an application and its secondary masters, or applications of different RMs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from router.core.federation import Federation
from router.core.homes.search import is_secondary, primary_first
from router.core.members.member import Member
from statestore.backend import StoreUnavailable
from statestore.records import Summary


class Master[Report](NamedTuple):
    member: Member
    summary: Summary
    report: Report


def by_application[Report](masters: Iterable[Master[Report]]) -> list[list[Master[Report]]]:
    """Each application with its secondary masters after it. RMs that start in one millisecond give out the same ids."""
    applications: list[list[Master[Report]]] = []
    for master in sorted(masters, key=lambda each: primary_first(each.summary)):
        if primary := next((each for each in applications if is_secondary(master.summary, each[0].summary)), None):
            primary.append(master)
        else:
            applications.append([master])
    return applications


async def are_all_secondary[Report](
    federation: Federation, application_id: str, masters: Sequence[Master[Report]]
) -> bool:
    """Whether these passed a list's filters, and the application that they belong to did not."""
    if masters[0].summary.unmanaged:
        with suppress(StoreUnavailable):  # Without the record, one item too many is better than one too few.
            home = await federation.store.get_home(application_id)
            if home is not None and home.summary.user == masters[0].summary.user:
                return all(each.member.id != home.sub_cluster for each in masters)
    return False
