"""A history of what clients, RMs and the store did, and the promises that it must keep."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

from yarnproto import ids


@dataclass
class Stay:
    """A time during which an RM had an application or a reservation."""

    member: str
    user: str
    start: float
    end: float = math.inf
    # An application that a failover loses before it is saved has not run.
    ran: bool = False
    finished: float = math.inf


@dataclass(frozen=True)
class Exchange:
    kind: str  # submit, poll or kill; for a reservation: submit, list or delete
    user: str
    start: float
    end: float
    outcome: str  # ok, not found, try later or refused
    is_accepted: bool = False  # as a poll's report says
    reported_user: str = ""
    # Made after all faults had ended.
    must_succeed: bool = False


@dataclass
class History:
    # Only the simulation sees the moment at which an application ends.
    has_endings: bool = False
    owners: dict = field(default_factory=dict)
    stays: dict = field(default_factory=lambda: defaultdict(list))
    exchanges: dict = field(default_factory=lambda: defaultdict(list))
    records_deleted: dict = field(default_factory=lambda: defaultdict(list))
    # When the store went back to before its last change of a record.
    records_rewound: dict = field(default_factory=lambda: defaultdict(list))
    members_removed: dict = field(default_factory=dict)
    # By application: the sub-clusters that refused it in their replies.
    refusals: dict = field(default_factory=lambda: defaultdict(list))
    ids_repeated: list = field(default_factory=list)
    # By application: the reservation that it names.
    reservations: dict = field(default_factory=dict)

    def violations(self):
        broken = [f"{promise}: {each}" for each in self.owners for promise in self._broken_for(each)]
        broken += [f"ran away from its reservation: {each}" for each in self.reservations if self._has_strayed(each)]
        return broken + [f"given out twice: {each}" for each in self.ids_repeated]

    def _has_strayed(self, application_id):
        """Its reservation was in another sub-cluster all the time from its first submit until an RM took it."""
        submitted = min((each.start for each in self.exchanges[application_id]), default=-math.inf)
        return any(
            reserved.member != stay.member and reserved.start < submitted and stay.start < reserved.end
            for reserved in self.stays[self.reservations[application_id]]
            for stay in self.stays[application_id]
        )

    def _outlives(self, application_id, kill):
        """An RM that has forgotten an application may start it again, as it would without a router."""
        stays = self.stays[application_id]
        has_ended_there = any(stay.end < math.inf and stay.start < kill.end for stay in stays)
        return not has_ended_there and any(stay.ran and stay.finished > kill.end for stay in stays)

    def _broken_for(self, home_id):
        stays, owner = self.stays[home_id], self.owners[home_id]

        def was_there(start, end):
            # Once its member is removed, an ended application lasts as long as its record.
            has_lapsed = any(moment < end for moment in self.records_deleted[home_id])
            kept = (
                each
                for each in stays
                if not (has_lapsed and each.member in self.members_removed and each.finished < end)
            )
            return any(stay.start < start and end < stay.end for stay in kept)

        # A run leaves no trace once the store has lost its record and the RM has forgotten it too.
        rewinds = self.records_rewound[home_id]
        runs = [stay for stay in stays if stay.ran]
        # An RM may keep a job that it has refused, as FAILED. That is no run, and the job may move once it is gone.
        refusals = self.refusals.get(home_id, ())
        if any(
            first.member != second.member
            and not (
                first.end < second.start and (first.member in refusals or any(at < second.start for at in rewinds))
            )
            for first, second in combinations(runs, 2)
        ):
            yield "ran in two sub-clusters"
        if any(stay.user != owner for stay in stays):
            yield "the RM saw another user"
        if stays and stays[0].start > self.members_removed.get(stays[0].member, math.inf):
            yield "started on a removed member"
        # A late copy of a submit starts an id again on an RM that has forgotten it. The record is of the first run.
        first_run = runs[:1]
        for moment in self.records_deleted[home_id]:
            # No sweep looks for reservations, so one whose record went back in time may be left without any.
            # Just after a rewind, a claim that was never sent may also have taken the lost record's place.
            is_excused = any(at < moment and (ids.is_reservation(home_id) or moment < at + 5) for at in rewinds)
            if not is_excused and any(stay.start < moment < min(stay.finished, stay.end) for stay in first_run):
                yield "a live record was deleted"
        for each in self.exchanges[home_id]:
            if self.has_endings and each.kind == "kill" and each.outcome == "ok" and self._outlives(home_id, each):
                yield "ran after a kill"
            if each.outcome == "not found" and was_there(each.start, each.end):
                yield "a false not-found"
            if each.is_accepted and not any(stay.start <= each.end for stay in stays):
                yield "accepted, but on no RM"
            if each.reported_user not in ("", owner):
                yield "another user's answer"
            if each.must_succeed and each.outcome != "ok" and was_there(each.start, each.end):
                yield f"cannot be found and killed ({each.kind}: {each.outcome})"
