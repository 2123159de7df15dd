"""The REST calls that need more than forwarding or merging."""

import re

from policies.model import Job
from router.core.calls import Call, NoReply, Unavailable
from router.core.context import Core
from router.core.members.fanout import relay
from router.core.members.member import Member
from router.core.merges import lists
from router.core.merges.gather import gather
from router.core.merges.parts import unreadable
from router.core.pieces import Pieces
from router.core.retry import hold
from router.core.web_answers import WebRefusal, status_and_body
from router.frontends.rest import shapes, tree_merges
from router.frontends.rest.bodies import body_of
from router.frontends.rest.choice import chosen
from router.frontends.rest.formats import Tree, answer_with, content, format_for, listed
from statestore.batching import next_turn
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError
from yarnproto.master_variables import home_variables
from yarnproto.pb.web_pb2 import WebRequest

_LARGE_BODY_BYTES = 32768
_PATIENCE_SECONDS = 2.0
# Kept of a call's time, for saying which members have answered.
_ANSWERING_SECONDS = 0.5


def with_body(request: WebRequest, tree: Tree) -> bytes:
    """The RM gets the body as it was understood here, so that the two cannot read different ids in it."""
    request.body = format_for(request.body_is_xml).dump(tree)
    return request.SerializeToString()


async def _pause_if_large(call: Call) -> None:
    """Reading a large body, and each writing of it, get a turn of the event loop."""
    if len(call.request) > _LARGE_BODY_BYTES:
        await next_turn()


async def new_application(core: Core, call: Call[WebRequest]) -> bytes:
    response = pb.GetNewApplicationResponseProto.FromString(await core.id_issuer.new_application(call))
    return answer_with(call, shapes.new_application_info(response), "NewApplication")


async def new_reservation(core: Core, call: Call[WebRequest]) -> bytes:
    """Releases differ in its shape, so our id is put into an RM's answer."""
    answer = await to_any_member(core, call)
    minted = pb.GetNewReservationResponseProto.FromString(await core.id_issuer.new_reservation(call)).reservation_id
    return re.sub(rb"reservation_[0-9]+_[0-9]+", ids.reservation_text(minted).encode(), answer)


async def submit_application(core: Core, call: Call[WebRequest]) -> bytes:
    tree = body_of(call.message)
    submission = content(tree, "application-id")
    context = shapes.submission_context(submission)
    call.is_about(ids.application_text(context.application_id))
    spec = shapes.part(submission, "am-container-spec")
    own = listed(shapes.part(spec, "environment").get("entry"))

    def request_for(member: Member, job: Job) -> bytes:
        variables = home_variables(member.scheduler_addresses, member.proxy_addresses)
        if spec and not context.unmanaged_am and (entries := [{"key": k, "value": v} for k, v in variables.items()]):
            submission["am-container-spec"] = spec | {"environment": {"entry": own + entries}}
        return with_body(call.message, tree)

    await _pause_if_large(call)
    with_body(call.message, tree)  # A body that cannot be written again is refused before anything is claimed.
    await _pause_if_large(call)
    return await core.submitter.place_application(call, context, request_for)


async def submit_reservation(core: Core, call: Call[WebRequest]) -> bytes:
    tree = body_of(call.message)
    request = shapes.reservation_request(content(tree, "reservation-id"))
    call.is_about(ids.reservation_text(request.reservation_id))
    await _pause_if_large(call)
    return await core.submitter.place_reservation(call, request, with_body(call.message, tree))


async def change_reservation(core: Core, call: Call[WebRequest]) -> bytes:
    named = shapes.text(content(body_of(call.message), "reservation-id"), "reservation-id")
    call.is_about(ids.reservation_text(ids.parse_reservation(named)))
    return await core.forwarder.forward(call)


async def list_reservations(core: Core, call: Call[WebRequest]) -> bytes | Pieces:
    home = await core.forwarder.reservation_home(call, shapes.parameter(call.message, "reservation-id"))
    members = [home] if home else chosen(core.federation, call)
    return await gather(core.federation, call, members, tree_merges.added_up)


async def list_applications(core: Core, call: Call[WebRequest]) -> bytes | Pieces:
    members, form = chosen(core.federation, call), tree_merges.TreeApplications(call.message)
    return await lists.applications(core.federation, call, members, form)


async def queue_access(core: Core, call: Call[WebRequest]) -> bytes | Pieces:
    """A job may go to any member that has the queue."""
    members, queue = chosen(core.federation, call) or core.federation.members, call.message.key
    having = [member for member in members if queue in member.facts.paths_by_name]
    if not having:
        return await to_any_member(core, call)
    return await gather(core.federation, call, having, tree_merges.strictest_access)


async def to_any_member(core: Core, call: Call[WebRequest]) -> bytes:
    """The first by id, so that the answer is steady. One that is slow gives way to the next."""

    async def attempt() -> bytes:
        failure: Exception = Unavailable("the federation has no sub-clusters")
        members = chosen(core.federation, call) or core.federation.members
        for member in members:
            deadline = call.deadline if member is members[-1] else core.federation.now() + _PATIENCE_SECONDS
            outcomes = await relay([member], call, deadline)
            if isinstance(outcome := outcomes[member], bytes):
                return outcome
            if isinstance(failure := outcome, HadoopError):
                break
        raise failure

    return await hold(call, attempt)


async def _forward(core: Core, call: Call[WebRequest], member: Member) -> bytes:
    return await hold(call, lambda: member.forward(call, call.request))


async def to_one_member(core: Core, call: Call[WebRequest]) -> bytes:
    members = chosen(core.federation, call) or core.federation.members
    if len(members) != 1:
        raise ValueError("Choose one sub-cluster with the parameter subCluster.")
    return await _forward(core, call, members[0])


async def change_members(core: Core, call: Call[WebRequest], *, must_choose: bool = False) -> bytes:
    members = chosen(core.federation, call, must_choose=must_choose) or core.federation.members
    if len(members) == 1:
        return await _forward(core, call, members[0])
    call.may_have_run()
    outcomes = await relay(members, call, call.deadline - _ANSWERING_SECONDS)
    failures = {member.id: each for member, each in outcomes.items() if not isinstance(each, bytes)}
    outcome = next(iter(outcomes.values()), None)
    if isinstance(outcome, bytes) and not failures:
        return outcome
    if isinstance(outcome, HadoopError) and len(failures) == len(members):
        raise outcome
    done = ", ".join(member.id for member in members if member.id not in failures) or "no sub-cluster"
    reasons = " ".join(
        f"{name}: {each}{' (it may have been done)' * isinstance(each, NoReply)}." for name, each in failures.items()
    )
    raise HadoopError(errors.IO, f"Done on {done}. {reasons}")


async def _owner(core: Core, call: Call[WebRequest], among: list[Member] | None, node_id: str) -> Member:
    """If all members say that they have no such node, any of them is the one to say so."""
    question = WebRequest(verb="GET", path=f"/nodes/{shapes.segment(node_id)}").SerializeToString()

    async def attempt() -> Member:
        members = among or core.federation.members
        outcomes = await relay(members, call, call.deadline - _ANSWERING_SECONDS, question, safe_to_resend=True)
        found = {member: status_and_body(each)[1] for member, each in outcomes.items() if isinstance(each, bytes)}
        try:
            recency = {
                member: tree_merges.TreeNodes(WebRequest(), "node").recency(report) for member, report in found.items()
            }
        except ValueError as error:
            raise unreadable(error) from None
        owner = max(recency, key=recency.__getitem__, default=None)
        if owner and recency[owner][0]:
            return owner
        # A dead node may have moved to a member that has not said.
        for each in outcomes.values():
            if isinstance(each, WebRefusal) and each.status not in (400, 404):
                raise each
        if not members or any(isinstance(each, Unavailable) for each in outcomes.values()):
            raise Unavailable(f"not every sub-cluster has said whether it has node {node_id}")
        return owner or members[0]

    return await hold(call, attempt)


async def to_node(core: Core, call: Call[WebRequest]) -> bytes:
    call.audit_as(node_id := call.message.key or shapes.parameter(call.message, "nodeId"))
    if not node_id:
        return await to_any_member(core, call)
    return await _forward(core, call, await _owner(core, call, chosen(core.federation, call), node_id))


async def replace_labels(core: Core, call: Call[WebRequest]) -> bytes:
    entries = shapes.objects(content(body_of(call.message), "nodeToLabels"), "nodeToLabels")
    among = chosen(core.federation, call)
    owners = {await _owner(core, call, among, shapes.text(entry, "nodeId")) for entry in entries}
    if len(owners) != 1:
        raise ValueError("Name nodes of one sub-cluster, so that all of them are changed or none.")
    return await _forward(core, call, owners.pop())


def recall_application(call: Call[WebRequest], report: pb.ApplicationReportProto) -> bytes:
    return answer_with(call, {"app": shapes.application_info(report)})


def recall_state(call: Call[WebRequest], report: pb.ApplicationReportProto) -> bytes:
    state = pb.YarnApplicationStateProto.Name(report.yarn_application_state)
    return answer_with(call, {"state": state}, "appstate")
