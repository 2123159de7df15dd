"""What an RM would do with a job, judged by what it publishes and by how it treated the user's earlier jobs.

Only the RM knows its mappings and ACLs. So all this ranks sub-clusters, and next to nothing rules one out.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from policies.model import Job, MemberView, QueueView
from yarnproto import resources
from yarnproto.queue_paths import full_path
from yarnproto.resources import MEMORY

# Their masters read the client's configuration. Others may find the scheduler in their node's.
_NEEDS_SCHEDULER_ADDRESS = re.compile("spark|mapreduce|tez", re.IGNORECASE)


class Prospect(IntEnum):
    """Best first."""

    GOOD = 0
    SPARE = 1  # It would run the job, and gets it when no better one has room.
    DOUBTFUL = 2  # It gets the job when no better one is up.
    # From here on, a job would sooner wait for a better one that is down.
    REFUSES = 3  # in the submit's reply, so trying it costs nothing
    FAILS = 4
    FAILED_BEFORE = 5
    FAILED_AS_FORESEEN = 6
    HANGS = 7  # It would leave the job waiting for ever.
    NEVER = 8


class Outlook(NamedTuple):
    member: MemberView  # with the load of the job's partition, and the queue that the job would really get
    prospect: Prospect
    reason: str


_Finding = tuple[Prospect, str] | None


def foresee(job: Job, members: Sequence[MemberView]) -> list[Outlook]:
    queues = [queue_for(job, member) for member in members]
    is_declared = any(queue and queue.is_declared and queue.is_leaf and queue.is_running for queue in queues)
    # An RM may ignore a label or a resource that it does not know, and run the job on the wrong machines.
    lacking = [_lacks(job, member) for member in members]
    for_lacking = Prospect.REFUSES if all(lacking) else Prospect.NEVER
    past = job.past
    minds_workers = bool(job.worker_size or past.too_small_mb or past.worker_mb)
    full_size = max(map(_largest_memory, members, queues, strict=True), default=0) if minds_workers else 0
    outlooks = []
    for member, queue, lacks in zip(members, queues, lacking, strict=True):
        partition = job.node_label or (queue.default_label if queue else "")
        if partition or ((member.is_fair or past.real_queues) and queue is not member.queue(job.queue)):
            member, queue = _narrowed(job, member, queue, partition)
        if member.largest_container is None:
            # A queue that no RM has may be one that they map, and is no reason to wait for this one.
            prospect = Prospect.GOOD if any(queues) else Prospect.FAILS
            outlooks.append(Outlook(member._replace(obstacle=member.obstacle or "has not answered yet"), prospect, ""))
            continue
        if not member.is_scheduler_known and not member.obstacle and _needs_scheduler_address(job):
            cure = f"give it with `subcluster update {member.id} --scheduler`"
            member = member._replace(obstacle=f"its scheduler address is not known; {cure}")
        # An RM that refuses a job in its reply never comes to fail it.
        finding = (for_lacking, lacks) if lacks else _refusal(job, member, queue)
        if finding is None:
            finding = max(
                (_of_queue(job, queue) if queue else _of_missing_queue(job, member, is_declared)) or _GOOD,
                _of_nodes(job, member, queue, partition) or _GOOD,
                (minds_workers and _of_workers(job, member, queue, full_size)) or _GOOD,
            )
            if past.failures or past.refusals:
                finding = _with_earlier_jobs(job, member, finding)
        outlooks.append(Outlook(member, *finding))
    return outlooks


_GOOD = (Prospect.GOOD, "")


def largest_memory(job: Job, member: MemberView) -> float:
    """Of one container in the job's queue."""
    return _largest_memory(member, member.queue(job.queue))


def _largest_memory(member: MemberView, queue: QueueView | None) -> float:
    return float(((queue and queue.largest_container) or member.largest_container or {}).get(MEMORY, 0))


def _needs_scheduler_address(job: Job) -> bool:
    return _NEEDS_SCHEDULER_ADDRESS.search(job.application_type) is not None


def queue_for(job: Job, member: MemberView) -> QueueView | None:
    if real := job.past.real_queues.get(member.id):
        return member.queue(real)
    if member.is_fair and job.queue == "default":  # By Hadoop's default rules, each user gets a queue.
        return member.queue(f"root.{job.user.replace('.', '_dot_')}") or member.queue(job.queue)
    return member.queue(job.queue)


def _narrowed(
    job: Job, member: MemberView, queue: QueueView | None, partition: str
) -> tuple[MemberView, QueueView | None]:
    load, look_up = member.partition(partition) if partition and member.partition else (member.load, member.queue)
    own = look_up(queue.path) or queue if queue else None
    return member._replace(load=load, queue=lambda name: own if name == job.queue else look_up(name)), own


def _lacks(job: Job, member: MemberView) -> str:
    if member.largest_container is None:
        return ""
    if job.node_label and job.node_label not in member.node_labels:
        return f"has no node label {job.node_label}"
    for name, amount in job.size.items():
        if amount and name not in member.largest_container:
            return f"has no resource {name}"
    return ""


def _refusal(job: Job, member: MemberView, queue: QueueView | None) -> _Finding:
    if name := resources.excess(job.size, member.largest_container or {}):
        return Prospect.REFUSES, f"its largest container has too little {name}"
    if queue and queue.largest_container and (name := _excess_of_known(job.size, queue.largest_container)):
        return Prospect.REFUSES, f"the largest container of queue {queue.path} has too little {name}"
    if queue and job.node_label and queue.labels is not None and job.node_label not in queue.labels:
        return Prospect.REFUSES, f"queue {queue.path} may not use the node label {job.node_label}"
    return None


def _excess_of_known(request: resources.Amounts, limit: resources.Amounts) -> str | None:
    for name, most in limit.items():
        if request.get(name, 0) > most:
            return name
    return None


def _of_queue(job: Job, queue: QueueView) -> _Finding:
    if not queue.is_running:
        return Prospect.FAILS, f"queue {queue.path} is stopped"
    if not queue.is_leaf:
        return Prospect.FAILS, f"{queue.path} is a parent queue"
    if queue.jobs_left < 1 or job.user in queue.users_at_limit:
        return Prospect.FAILS, f"queue {queue.path} is at its limit of applications"
    if not queue.most_running:
        return Prospect.HANGS, f"queue {queue.path} may run no applications"
    return None


def _of_missing_queue(job: Job, member: MemberView, is_declared_elsewhere: bool) -> _Finding:
    if member.id in job.past.real_queues or (member.is_fair and job.queue == "default"):
        return None
    if not member.creates_queue(full_path(job.queue) if member.is_fair else job.queue):
        return Prospect.FAILS, f"has no queue {job.queue}"
    return (Prospect.SPARE, f"would have to create queue {job.queue}") if is_declared_elsewhere else None


def _of_nodes(job: Job, member: MemberView, queue: QueueView | None, partition: str) -> _Finding:
    if not member.load.memory:
        if member.is_elastic:
            return Prospect.SPARE, "is elastic, and would have to start nodes"
        # After a failover the nodes register anew. An unmanaged master needs none.
        prospect = Prospect.DOUBTFUL if member.obstacle or member.ramp < 1 or not job.size else Prospect.HANGS
        return prospect, f"has no nodes {f'with the label {partition}' if partition else 'without a label'}"
    if queue and queue.most_resources is not None and (name := _excess_of_known(job.size, queue.most_resources)):
        return Prospect.HANGS, f"queue {queue.path} may have too little {name}"
    return None


def _of_workers(job: Job, member: MemberView, queue: QueueView | None, full_size: float) -> _Finding:
    if job.worker_size:
        limit = {**(member.largest_container or {}), **((queue and queue.largest_container) or {})}
        name = resources.excess(job.worker_size, limit)
        return (Prospect.FAILS, f"its largest container has too little {name} for the workers") if name else None
    largest, past = _largest_memory(member, queue), job.past
    if largest >= full_size:
        return None
    if 0 < largest <= past.too_small_mb:
        prospect = Prospect.FAILED_AS_FORESEEN if past.is_surely_too_small else Prospect.DOUBTFUL
        return prospect, f"an earlier run failed where containers have {past.too_small_mb} MB at most"
    if largest < past.worker_mb:
        return Prospect.FAILS, f"an earlier run had workers of {past.worker_mb} MB"
    return None


def _with_earlier_jobs(job: Job, member: MemberView, foreseen: tuple[Prospect, str]) -> tuple[Prospect, str]:
    if words := job.past.failures.get(member.id):
        prospect = Prospect.FAILED_BEFORE if foreseen[0] < Prospect.FAILS else Prospect.FAILED_AS_FORESEEN
        return max(foreseen, (prospect, f"failed a job like this: {words}"))
    if words := job.past.refusals.get(member.id):
        return max(foreseen, (Prospect.DOUBTFUL, f"refused a job like this: {words}"))
    return foreseen
