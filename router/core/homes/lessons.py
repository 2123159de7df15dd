"""What each user's earlier jobs teach about the next: its size, its real queue, and where it was turned away.

A user has one small record, and reads no other. So no job can steer another user's, nor push it out of memory.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from policies.model import Job, Past
from statestore.store import Kind
from yarnproto import pb
from yarnproto.resources import MEMORY

_MOST_FAMILIES = 200
_MOST_QUEUES = 50
_MOST_SETBACKS = 50
_MOST_WORDS = 200
_DAY_MS = 86_400_000
KEPT_DAYS = 35  # A monthly job is still known.
_REFUSAL_MS = 600_000
_FAILURE_MS = 6 * 3600_000
# A full queue soon has room again.
_FULL_QUEUE = re.compile(r"already has \d+ applications|[Mm]aximum (system )?application limit")
_FULL_QUEUE_MS = 30_000
_MAPPING_DAYS = 7
# What the RM, Spark, MapReduce and Tez say of workers that are too large.
_TOO_LARGE = re.compile("greater than maximum allowed allocation|above the max threshold|container capability")
_OTHER_RESOURCE = re.compile(r"resource type=\[(?!memory)")
# An RM rounds containers up to a multiple of its smallest, which is this by default.
_ROUNDING_MB = 1024
# A size is written again only when it has changed by this much.
_NOTABLE = 1.2


class Family(Struct, frozen=True, omit_defaults=True):
    """The runs of one user's job. See `Past` for the fields."""

    peak_mb: int = 0
    worker_mb: int = 0
    worker_run_ms: int = 0  # when the run that had those workers was submitted
    enough_mb: int = 0
    too_small_mb: int = 0
    is_surely_too_small: bool = False
    too_small_day: int = 0
    day: int = 0  # of its last run


class Setback(Struct, frozen=True):
    """One RM's refusal of a job."""

    kind_of_job: str
    place: str
    words: str
    is_late: bool  # The RM took the job, and then failed it.
    until_ms: int


class Lessons(Struct, frozen=True, omit_defaults=True):
    """A place is a sub-cluster's id with its incarnation. In each field, the oldest entry comes first."""

    families: dict[str, Family] = {}
    # By the queue that a job names, and then by place: another queue that it got there, and on which day.
    real_queues: dict[str, dict[str, tuple[str, int]]] = {}
    setbacks: tuple[Setback, ...] = ()
    day: int = 0  # of its last change

    @property
    def size(self) -> int:
        return len(self.families) + len(self.real_queues) + len(self.setbacks)

    def past_of(self, job: Job, member_ids: Mapping[str, str], now_ms: int) -> Past:
        """`member_ids` gives the sub-clusters' ids by their places."""
        family = self.families.get(family_key(job.application_type, job.name), _NO_FAMILY)
        today = day_of(now_ms)
        real_queues = {
            member_ids[place]: queue
            for place, (queue, day) in self.real_queues.get(job.queue, {}).items()
            if place in member_ids and today - day <= _MAPPING_DAYS
        }
        setbacks: tuple[dict[str, str], dict[str, str]] = ({}, {})
        kind = _kind_of(job) if self.setbacks else ""
        for each in self.setbacks:
            if each.kind_of_job == kind and each.until_ms > now_ms and each.place in member_ids:
                setbacks[each.is_late][member_ids[each.place]] = each.words
        return Past(
            family.peak_mb,
            family.worker_mb,
            family.enough_mb,
            family.too_small_mb if today - family.too_small_day <= KEPT_DAYS else 0,
            family.is_surely_too_small,
            real_queues,
            *setbacks,
        )


class _Age(Struct):
    day: int = 0


LESSONS = Kind("lessons", Lessons)  # by `user_key`
AGES = Kind(LESSONS.name, _Age)  # the same records, read without their entries
NOTHING_LEARNED = Lessons()
_NO_FAMILY = Family()

# It gives the very same object if it has nothing to add.
Lesson = Callable[[Lessons], Lessons]


def _digest(text: str, size: int = 8) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=size).hexdigest()


def user_key(user: str) -> str:
    return _digest(user, 16)


@lru_cache(maxsize=4096)
def family_key(application_type: str, name: str) -> str:
    """Runs of one job differ by the dates, numbers and UUIDs in their names."""
    return _digest(f"{application_type.lower()} {re.sub('[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}|[0-9]+', '', name)}")


def _kind_of(job: Job) -> str:
    """All that an RM's refusal usually depends on, beside the user."""
    size = sorted((name, float(amount)) for name, amount in job.size.items() if amount)
    return _digest(repr((job.queue, job.node_label, size)))


def day_of(time_ms: int) -> int:
    return time_ms // _DAY_MS


def _with_newest[T](entries: Mapping[str, T], key: str, value: T, most: int) -> dict[str, T]:
    return dict([*(entry for entry in entries.items() if entry[0] != key), (key, value)][-most:])


def of_setback(job: Job, place: str, words: str, is_late: bool, time_ms: int) -> Lesson:
    lifetime = _FULL_QUEUE_MS if _FULL_QUEUE.search(words) else _FAILURE_MS if is_late else _REFUSAL_MS
    new = Setback(_kind_of(job), place, words[:_MOST_WORDS], is_late, time_ms + lifetime)

    def learn(lessons: Lessons) -> Lessons:
        same = [each for each in lessons.setbacks if (each.kind_of_job, each.place) == (new.kind_of_job, place)]
        # A stream of bad jobs must not become a stream of writes.
        if any(each.is_late == is_late and each.until_ms > new.until_ms - lifetime // 2 for each in same):
            return lessons
        others = (each for each in lessons.setbacks if each not in same and each.until_ms > time_ms)
        return replace(lessons, setbacks=(*others, new)[-_MOST_SETBACKS:])

    return learn


def of_acceptance(job: Job, place: str, real_queue: str | None, now_ms: int) -> Lesson:
    """`real_queue` is None if the job is in the queue that it named."""

    def learn(lessons: Lessons) -> Lessons:
        known, new = lessons.real_queues.get(job.queue, {}), (real_queue, day_of(now_ms)) if real_queue else None
        if known.get(place) != new:
            queues = {each: entry for each, entry in (known | {place: new}).items() if entry}
            lessons = replace(lessons, real_queues=_with_newest(lessons.real_queues, job.queue, queues, _MOST_QUEUES))
        if lessons.setbacks:
            disproved = (_kind_of(job), place)
            kept = tuple(each for each in lessons.setbacks if (each.kind_of_job, each.place) != disproved)
            lessons = lessons if len(kept) == len(lessons.setbacks) else replace(lessons, setbacks=kept)
        return lessons

    return learn


def of_run(
    job: Job,
    report: pb.ApplicationReportProto,
    largest_mb: int,
    diagnostics: str,
    now_ms: int,
    is_largest: bool = False,
) -> Lesson:
    """From the report of a job whose master has started, where containers may have `largest_mb`."""
    key, usage, today = family_key(job.application_type, job.name), report.app_resource_Usage, day_of(now_ms)
    master_mb = int(job.size.get(MEMORY, 0))
    most_master_mb = -(-master_mb // _ROUNDING_MB) * _ROUNDING_MB
    mean_mb = usage.memory_seconds * 1000 // max(report.finishTime - report.launchTime, 1000)
    had_no_workers = mean_mb <= most_master_mb * _NOTABLE

    def without_suspicion(family: Family) -> Family:
        return family if family.is_surely_too_small else replace(family, too_small_mb=0, too_small_day=0)

    def while_running(family: Family) -> Family:
        used_mb, workers = usage.used_resources.memory, usage.num_used_containers - 1
        if used_mb > family.peak_mb * _NOTABLE and (workers > 0 or family.peak_mb):
            family = replace(family, peak_mb=used_mb)
        if workers <= 0:
            return family
        least, most = (min(max(used_mb - each, 1) // workers, largest_mb) for each in (most_master_mb, master_mb))
        has_shrunk = least * _NOTABLE < family.worker_mb and report.startTime > family.worker_run_ms
        if least > family.worker_mb or has_shrunk:
            run_ms = max(report.startTime, family.worker_run_ms)
            family = replace(family, worker_mb=least, enough_mb=most, worker_run_ms=run_ms)
        return without_suspicion(family)

    def after_success(family: Family) -> Family:
        # Its peak was at least its mean, and the next run raises it again if need be.
        if not family.peak_mb / _NOTABLE**3 <= mean_mb <= family.peak_mb * _NOTABLE:
            family = replace(family, peak_mb=max(mean_mb, (mean_mb + family.peak_mb) // 2))
        if largest_mb <= family.too_small_mb:
            family = replace(family, is_surely_too_small=False)
        if had_no_workers or largest_mb <= family.too_small_mb:
            family = without_suspicion(family)
        worker_mb, enough_mb = min(family.worker_mb, largest_mb), min(family.enough_mb or largest_mb, largest_mb)
        return replace(family, worker_mb=worker_mb, enough_mb=enough_mb)

    def after_failure(family: Family) -> Family:
        if _OTHER_RESOURCE.search(diagnostics):
            return family
        is_sure = _TOO_LARGE.search(diagnostics) is not None
        # Flink only waits for workers that are too large.
        if is_sure or (had_no_workers and not is_largest and not family.is_surely_too_small):
            too_small_mb = max(family.too_small_mb, largest_mb)
            return replace(family, too_small_mb=too_small_mb, is_surely_too_small=is_sure, too_small_day=today)
        return without_suspicion(family) if had_no_workers else family

    def learn(lessons: Lessons) -> Lessons:
        families, has_succeeded = lessons.families, report.final_application_status == pb.APP_SUCCEEDED
        # With more jobs in one day than the record holds, each sweep would only replace them with each other.
        if key not in families and len(families) >= _MOST_FAMILIES and next(iter(families.values())).day == today:
            return lessons
        old = families.get(key, _NO_FAMILY)
        new = (while_running if not report.finishTime else after_success if has_succeeded else after_failure)(old)
        if new == _NO_FAMILY or (new := replace(new, day=today)) == old:
            return lessons
        return replace(lessons, families=_with_newest(families, key, new, _MOST_FAMILIES))

    return learn
