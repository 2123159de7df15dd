"""Turns the two kinds of submit call into something to place and claim."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice

from policies.model import Job
from router.core.calls import Call
from router.core.federation import Federation
from router.core.homes import summaries
from router.core.homes.claim import ChooseHome, Claimant, Submission
from router.core.homes.forward import Forwarder
from router.core.homes.ledger import Ledger
from router.core.homes.placement import Placer
from router.core.homes.search import application_inquiry, reservation_inquiry, reservation_summary
from router.core.members.member import Member
from router.core.retry import hold
from statestore.records import Summary
from yarnproto import errors, ids, pb, resources
from yarnproto.errors import HadoopError
from yarnproto.master_variables import request_addition

# Takes an application's id and submission, and whether this submit surely started it.
NoteTokens = Callable[[str, pb.ApplicationSubmissionContextProto, bool], None]
_WORKER_TAG = re.compile("worker-memory=([0-9]{1,12})", re.IGNORECASE)
# Each is compared with every sub-cluster, and recorded.
_MOST_RESOURCES = 32


def application_job(context: pb.ApplicationSubmissionContextProto, summary: Summary) -> Job:
    requests = context.am_container_resource_request
    # An RM reads the master's size and label from the request for "any node".
    anywhere = next((request for request in requests if request.resource_name == "*"), None)
    size = anywhere.capability if anywhere is not None and anywhere.HasField("capability") else context.resource
    label = (anywhere.node_label_expression if anywhere is not None else "") or context.node_label_expression
    return Job(
        user=summary.user,
        queue=summary.queue,
        name=summary.name,
        application_type=summary.application_type,
        tags=summary.tags,
        node_label=summaries.text(label).strip(),
        size={} if context.unmanaged_am else _size(size),
        locality=tuple(summaries.text(request.resource_name) for request in requests),
        worker_size=_declared_worker_size(summary.tags),
    )


def _size(resource: pb.ResourceProto) -> resources.Amounts:
    # Hadoop's clients list every resource that they know of, even if they want none of it.
    wanted = islice((each for each in resource.resource_value_map if each.value), _MOST_RESOURCES)
    return {summaries.text(name): amount for name, amount in resources.amounts(resource, wanted).items()}


def _declared_worker_size(tags: tuple[str, ...]) -> resources.Amounts:
    sizes = [int(found[1]) for tag in tags if (found := _WORKER_TAG.fullmatch(tag.strip()))]
    return {resources.MEMORY: max(sizes)} if sizes else {}


def _for_any_node(encoded: bytes) -> bytes:
    request = pb.SubmitApplicationRequestProto.FromString(encoded)
    wishes = request.application_submission_context.am_container_resource_request
    for index in reversed(range(len(wishes))):
        wishes[index].relax_locality = True
        if wishes[index].resource_name != "*":
            del wishes[index]
    return request.SerializePartialToString()


class Submitter:
    def __init__(self, federation: Federation, homes: Ledger, forwarder: Forwarder, note_tokens: NoteTokens) -> None:
        self._note_tokens = note_tokens
        self._federation = federation
        self._homes = homes
        self._forwarder = forwarder
        self._placer = Placer(federation)

    async def submit_application(self, call: Call[pb.SubmitApplicationRequestProto]) -> bytes:
        context = call.message.application_submission_context

        def request_for(member: Member, job: Job) -> bytes:
            if context.unmanaged_am or not context.HasField("am_container_spec"):
                return call.request
            request = _for_any_node(call.request) if self._placer.drops_locality(job, member) else call.request
            return request + request_addition(member.scheduler_addresses, member.proxy_addresses)

        return await self.place_application(call, context, request_for)

    async def place_application(
        self, call: Call, context: pb.ApplicationSubmissionContextProto, request_for: Callable[[Member, Job], bytes]
    ) -> bytes:
        """`context` need hold only what placement reads, and the tokens."""
        if not context.HasField("application_id"):
            raise HadoopError(errors.YARN, "The submission has no application id. Ask getNewApplication for one.")
        summary = summaries.of_submission(context, call.caller.short_name, self._federation.store.now_ms())
        in_flight = self._forwarder.submits_in_flight
        in_flight[call.key] += 1
        try:
            await self._federation.load_demand.until_fresh(self._federation.members)
            job = await self._homes.experience.with_past(application_job(context, summary))
            submission = Submission(
                id=call.key,
                summary=summary,
                place=await self._placement(call, context, job),
                turn_to_place=self._placer.turn,
                request_for=lambda member: request_for(member, job),
                inquiry=lambda: application_inquiry(call.key),
                on_sent=partial(self._note_tokens, call.key, context),
                on_refused=lambda member: member.count_placement(job, -1),
                on_moved=partial(self._homes.experience.note_refusals, job),
            )
            return await Claimant(self._federation, self._homes, self._forwarder, call, submission).run()
        finally:
            in_flight[call.key] -= 1
            if not in_flight[call.key]:
                del in_flight[call.key]

    async def place_reservation(
        self, call: Call, request: pb.ReservationSubmissionRequestProto, encoded: bytes
    ) -> bytes:
        if not request.HasField("reservation_id"):
            raise HadoopError(errors.YARN, "The submission has no reservation id. Ask getNewReservation for one.")
        definition = request.reservation_definition
        summary = reservation_summary(call.caller.short_name, request.queue, definition, pb.NEW)
        sizes = [each.capability for each in definition.reservation_requests.reservation_resources]
        size = _size(resources.largest(sizes)) if sizes else {}
        job = Job(user=summary.user, queue=summary.queue, name=summary.name, size=size)
        await self._federation.load_demand.until_fresh(self._federation.members)
        submission = Submission(
            id=call.key,
            summary=summary,
            place=partial(self._placer.place, job, is_application=False),
            turn_to_place=self._placer.turn,
            request_for=lambda member: encoded,
            inquiry=lambda: reservation_inquiry(call.key, summary.queue),
        )
        return await Claimant(self._federation, self._homes, self._forwarder, call, submission).run()

    async def _placement(self, call: Call, context: pb.ApplicationSubmissionContextProto, job: Job) -> ChooseHome:
        if context.HasField("reservation_id"):
            reservation_id = ids.reservation_text(context.reservation_id)
            inquiry = reservation_inquiry(reservation_id, job.queue)
            home = await hold(call, lambda: self._forwarder.locate(call, reservation_id, inquiry))
            if home is not None:
                member = await self._federation.home_of(home)
                return partial(self._placer.pin, member, f"follows {reservation_id}")
        return partial(self._placer.place, job)
