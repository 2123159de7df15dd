"""Draws lessons from the RMs' answers, and shares them with the other routers through the store."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace as with_fields
from functools import reduce

from cachetools import LRUCache
from msgspec.structs import replace

from policies.foresight import largest_memory
from policies.model import Job
from router.core.calls import Caller
from router.core.federation import Federation
from router.core.homes import lessons
from router.core.homes.lessons import LESSONS, NOTHING_LEARNED, Lesson, Lessons
from router.core.homes.search import application_inquiry
from router.core.members.fanout import ask_one
from router.core.members.member import Member
from statestore.backend import StoreError, StoreUnavailable
from statestore.records import Home
from yarnproto import pb, states
from yarnproto.errors import HadoopError
from yarnproto.queue_paths import full_path

# Another router's lesson counts here after this time at the latest.
_FRESH_SECONDS = 1.0
# A user counts once, and once more for each entry of the record. This is about 50 MB.
_ENTRIES_KEPT = 200_000
_UNREAD = (float("-inf"), NOTHING_LEARNED)
_MOST_UNWRITTEN = 100
_CALL_SECONDS = 5.0
_HIDDEN = "N/A"  # the diagnostics that an RM gives a caller who may not view the application


def job_of(home: Home) -> Job:
    """As it was submitted, as far as its record says."""
    summary, placement = home.summary, home.placement
    size = {name: round(amount) for name, amount in placement.size.items()}
    return Job(
        summary.user, placement.queue, summary.name, summary.application_type, summary.tags, placement.node_label, size
    )


def _place(member: Member) -> str:
    return f"{member.id} {member.info.incarnation}"


def _applied(pending: list[Lesson], known: Lessons | None) -> Lessons:
    return reduce(lambda so_far, lesson: lesson(so_far), pending, known or NOTHING_LEARNED)


class Experience:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._store = federation.store
        # By user: when the record was read, and the record with what this router has learned since.
        self._known: LRUCache[str, tuple[float, Lessons]] = LRUCache(_ENTRIES_KEPT, lambda each: 1 + each[1].size)
        self._reading: dict[str, asyncio.Task[Lessons]] = {}
        self._unwritten: dict[str, list[Lesson]] = {}
        self._is_writing = False

    async def with_past(self, job: Job) -> Job:
        federation, (read_at, known) = self._federation, self._known.get(job.user, _UNREAD)
        if federation.now() - read_at >= _FRESH_SECONDS:
            if job.user not in self._reading:
                self._reading[job.user] = asyncio.create_task(self._read(job.user))
            known = await asyncio.shield(self._reading[job.user])
        if known is NOTHING_LEARNED:
            return job
        needs_places = known.setbacks or known.real_queues
        member_ids = {_place(member): member.id for member in federation.members} if needs_places else {}
        return with_fields(job, past=known.past_of(job, member_ids, self._store.now_ms()))

    async def _read(self, user: str) -> Lessons:
        """Without the store, what this router knows must do."""
        before, started = self._known.get(user), self._federation.now()
        unwritten = list(self._unwritten.get(user, []))  # Their write may end after the store has answered this read.
        try:
            stored = await self._store.get(LESSONS, lessons.user_key(user))
            if self._known.get(user) is before:  # Otherwise something was learned meanwhile, which `stored` may lack.
                self._known[user] = started, _applied(unwritten, stored)
        except StoreUnavailable, StoreError:
            pass
        finally:
            del self._reading[user]
        return self._known.get(user, _UNREAD)[1]

    def note_refusals(self, job: Job, refusals: Mapping[str, HadoopError]) -> None:
        for member_id, refusal in refusals.items():
            if member := self._federation.by_id.get(member_id):
                member.limits_wanted.set()
                lesson = lessons.of_setback(job, _place(member), refusal.headline, False, self._store.now_ms())
                self._learn(job.user, lesson)

    def note_report(self, home: Home, member: Member, report: pb.ApplicationReportProto, is_first: bool) -> None:
        """`is_first` says that the job is seen accepted for the first time, so nobody has yet moved it."""
        state = report.yarn_application_state
        if not home.placement.rule or state in states.ARRIVING:
            return
        job, now_ms = job_of(home), self._store.now_ms()
        diagnostics = report.diagnostics if isinstance(report.diagnostics, str) else ""
        if state == pb.FAILED and not report.launchTime:
            if diagnostics == _HIDDEN:
                self._federation.in_background(self._ask_as_owner(home, member))
            elif report.currentApplicationAttemptId.attemptId <= 0:
                member.limits_wanted.set()
                words = diagnostics.strip().partition("\n")[0] or "it gave no reason"
                self._learn(job.user, lessons.of_setback(job, _place(member), words, True, now_ms))
            return
        view = member.view
        if is_first and state != pb.KILLED and isinstance(report.queue, str):
            named, real = (view.queue(name) for name in (job.queue, report.queue))
            real_path = real.path if real else full_path(report.queue)
            is_other = real_path != (named.path if named else full_path(job.queue))
            self._learn(job.user, lessons.of_acceptance(job, _place(member), real_path if is_other else None, now_ms))
        if report.launchTime and not home.summary.unmanaged and report.app_resource_Usage.memory_seconds > 0:
            largest_mb = int(largest_memory(with_fields(job, queue=report.queue), view))
            is_largest = report.finishTime > 0 and all(
                largest_memory(job, each) <= largest_mb for each in self._federation.views
            )
            self._learn(job.user, lessons.of_run(job, report, largest_mb, diagnostics, now_ms, is_largest))

    async def _ask_as_owner(self, home: Home, member: Member) -> None:
        inquiry = application_inquiry(home.id)
        deadline = self._federation.now() + member.latency.allowing(_CALL_SECONDS)
        answer = await ask_one(member, inquiry.method, Caller(home.summary.user), inquiry.request, deadline)
        report = pb.GetApplicationReportResponseProto.FromString(answer).application_report
        if report.diagnostics != _HIDDEN:
            self.note_report(home, member, report, is_first=False)

    def _learn(self, user: str, lesson: Lesson) -> None:
        read_at, old = self._known.get(user, _UNREAD)
        if (new := lesson(old)) is old:
            return
        self._known[user] = read_at, new
        pending = self._unwritten.setdefault(user, [])
        pending[:] = [*pending[1 - _MOST_UNWRITTEN :], lesson]
        if not self._is_writing:
            self._is_writing = True
            self._federation.in_background(self._write())

    async def _write(self) -> None:
        """One user at a time, so that it never crowds out a claim. An outage of the store loses these lessons."""
        try:
            while self._unwritten:
                user = next(iter(self._unwritten))
                written = list(self._unwritten[user])
                with suppress(StoreUnavailable, StoreError):
                    await self._write_for(user, written)
                if later := [each for each in self._unwritten.pop(user) if each not in written]:
                    self._unwritten[user] = later
        finally:
            self._is_writing = False

    async def _write_for(self, user: str, pending: list[Lesson]) -> None:
        today = lessons.day_of(self._store.now_ms())
        await self._store.update(
            LESSONS, lessons.user_key(user), lambda old: replace(_applied(pending, old), day=today)
        )

    async def forget_old(self) -> None:
        oldest = lessons.day_of(self._store.now_ms()) - lessons.KEPT_DAYS
        async for key, age in self._store.each(lessons.AGES):
            if age.day < oldest:
                await self._store.remove(LESSONS, key)
