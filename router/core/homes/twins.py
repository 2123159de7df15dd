"""Two RMs that start in the same millisecond give out the same ids (YARN-9528), so one id can name two applications."""

from collections.abc import Collection

import structlog

from router.core.calls import Call, Unavailable
from router.core.federation import Federation
from router.core.homes.masters import Master, by_application
from router.core.homes.search import Sighting, application_inquiry, survey
from statestore.records import Home, Phase, Summary
from statestore.store import ONLY, SHARED_TIMESTAMPS
from yarnproto import errors, ids
from yarnproto.errors import HadoopError

log = structlog.get_logger()

_TIMESTAMPS_KEPT = 100
# A slow member must leave time for the call itself.
_SURVEY_SECONDS = 3.0


def is_same_application(home: Home, seen: Summary) -> bool:
    """A sub-cluster may have been added again under another name. Only its RM knows a claim's start time."""
    return seen.user == home.summary.user and (home.phase == Phase.CLAIMED or seen.start_ms == home.summary.start_ms)


class Twins:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation

    def sharers(self, home_id: str) -> set[str]:
        """The members that are known to share this id's timestamp: none, or at least two."""
        timestamp, federation = ids.timestamp_of(home_id), self._federation
        found = {member.id for member in federation.members if member.facts.cluster_timestamp == timestamp}
        found.update(federation.shared_timestamps.get(timestamp, ()))
        return found if len(found) > 1 else set()

    async def note(self, timestamp: int, member_ids: Collection[str]) -> None:
        """Tells all routers. It must outlast the RMs' restarts, because their applications do."""
        if set(member_ids) <= set(self._federation.shared_timestamps.get(timestamp, ())):
            return

        def add(stored: dict[int, tuple[str, ...]] | None) -> dict[int, tuple[str, ...]]:
            known = dict(stored or {})
            known[timestamp] = tuple(sorted({*known.pop(timestamp, ()), *member_ids}))
            return dict(list(known.items())[-_TIMESTAMPS_KEPT:])

        log.warning("sub-clusters give out the same ids", sub_clusters=sorted(member_ids), timestamp=timestamp)
        await self._federation.store.update(SHARED_TIMESTAMPS, ONLY, add)
        await self._federation.refresh()

    async def note_running_rms(self) -> None:
        started: dict[int, list[str]] = {}
        for member in self._federation.members:
            if member.facts.known:
                started.setdefault(member.facts.cluster_timestamp, []).append(member.id)
        for timestamp, member_ids in started.items():
            if len(member_ids) > 1:
                await self.note(timestamp, member_ids)

    async def meant_by(self, call: Call, home: Home | None) -> Sighting | None:
        """The application that the call is about, if any member or the record knows one. It never guesses."""
        federation = self._federation
        seconds = max((member.latency.allowing(_SURVEY_SECONDS) for member in federation.members), default=0)
        deadline = federation.now() + min((call.deadline - federation.now()) / 2, seconds)
        sightings, doubts = await survey(federation.members, application_inquiry(call.key), call.caller, deadline)
        if home is not None and home.phase != Phase.ABSENT:
            member = await federation.home_of(home)
            if not any(each.member is member or is_same_application(home, each.summary) for each in sightings):
                sightings.append(Sighting(member, home.summary))
        found = [masters[0].report for masters in by_application(Master(*each, each) for each in sightings)]
        if len(found) > 1:
            federation.in_background(self.note(ids.timestamp_of(call.key), [each.member.id for each in found]))
        own = [each for each in found if each.summary.user == call.caller.short_name]
        if call.method.changes_state or not own:
            unheard = {member.id for member, doubt in doubts.items() if isinstance(doubt, Unavailable)}
            if silent := unheard & self.sharers(call.key) - {each.member.id for each in found}:
                raise Unavailable(f"sub-cluster {min(silent)} may have another {call.key}, and has not said")
        if len(candidates := own or found) > 1:
            places = " and ".join(f"one of {each.summary.user} in {each.member.id}" for each in candidates)
            raise ambiguous(call.key, places)
        # An unmanaged master may be the secondary of an application on a member that did not say.
        if doubts and home is None and all(each.summary.unmanaged for each in candidates):
            return None
        return next(iter(candidates), None)


def ambiguous(home_id: str, places: str) -> HadoopError:
    return HadoopError(
        errors.YARN,
        f"{home_id} may mean {places}, whose ResourceManagers started in the same millisecond. "
        "Send this call to the ResourceManager that you mean.",
    )
