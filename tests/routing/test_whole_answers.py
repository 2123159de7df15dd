"""A merged answer is whole, or lacks only a sub-cluster that is known to be silent, or is an error."""

import asyncio
import errno
import json
import resource

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from localrouter.driver import Driver
from router.client import launch
from router.core.calls import NotSent, Route
from router.core.methods import METHODS
from router.frontends.rest.adapter import MISSING_HEADER
from router.upstream import rpc
from router.upstream.rest import RestEndpoint
from router.upstream.rpc import RpcEndpoint
from statestore.backend import StoreUnavailable
from tests.mishaps import answer_with, deny, intercept, web_port
from tests.rig import fails_with, until
from tests.routing.test_rest import rest_of
from yarnproto import errors, ids, pb
from yarnproto.errors import HadoopError
from yarnproto.rpc import client_codec, framing

MERGED = [name for name, row in METHODS.items() if row.route is Route.ALL]
MERGED_PAGES = [
    "/apps",
    "/appstatistics",
    "/metrics",
    "/scheduler",
    "/scheduler/bulk-activities",
    "/nodes",
    "/get-node-to-labels",
    "/label-mappings",
    "/get-node-labels",
    "/get-rm-node-labels",
    "/reservation/list",
    "/queues/default/access",
]


@pytest.fixture
async def patient_rig(empty_rig):
    await empty_rig.add_standard_members()
    await empty_rig.start_router(hold_seconds=60)
    return empty_rig


async def outcomes_of_all_merges(driver):
    async def outcome(method):
        try:
            return await driver.send(method, b"")
        except HadoopError as error:
            return error

    return dict(zip(MERGED, await asyncio.gather(*map(outcome, MERGED)), strict=True))


async def active_nodes(driver):
    return (await driver.call("getClusterMetrics")).cluster_metrics.num_active_nms


# What west does with users' calls, and the exception that its callers must get.
FAILURES = {
    "fails": (HadoopError("java.lang.NullPointerException", "oops"), "java.lang.NullPointerException"),
    "fails in YARN's words": (HadoopError(errors.YARN, "the scheduler is broken"), errors.YARN),
    "will not let the router act for users": (
        HadoopError(errors.AUTHORIZATION, "User: router is not allowed to impersonate alice"),
        errors.AUTHORIZATION,
    ),
    "does not take the router's login": (
        HadoopError(errors.ACCESS_CONTROL, "SIMPLE authentication is not enabled.", errors.Detail.FATAL_UNAUTHORIZED),
        errors.ACCESS_CONTROL,
    ),
    "says to try later": (HadoopError(errors.RETRIABLE, "Server too busy"), errors.STANDBY),
    "never replies": (None, errors.STANDBY),
}


@pytest.mark.parametrize("port", ["rpc", "grpc"])
@pytest.mark.parametrize("failure", FAILURES)
async def test_a_live_sub_cluster_is_never_left_out(rig, failure, port):
    answer, class_name = FAILURES[failure]
    asked_of_east = answer_with(rig.east, b"")
    if answer is None:
        intercept(rig.west, lambda call: None)
    else:
        answer_with(rig.west, answer)
    driver = rig.client if port == "rpc" else rig.driver(f"grpc://{rig.server.grpc}")
    for method, outcome in (await outcomes_of_all_merges(driver)).items():
        assert isinstance(outcome, HadoopError), method
        assert (outcome.class_name, "cluster west" in outcome.message) == (class_name, True), method
    assert sorted(call.method.name for call in asked_of_east) == sorted(MERGED)


@pytest.mark.parametrize(
    "refusal",
    [
        HadoopError(errors.FEATURE_NOT_ENABLED, "off"),
        HadoopError(errors.NO_SUCH_METHOD, "too old"),
        HadoopError(errors.YARN, "Resource profile 'small' not found"),
        HadoopError(errors.YARN, "Reservation is not enabled."),
        HadoopError(errors.ACCESS_CONTROL, "not for alice"),
    ],
    ids=str,
)
async def test_a_sub_cluster_with_nothing_for_the_caller_has_an_empty_part(rig, refusal):
    answer_with(rig.east, b"")
    answer_with(rig.west, refusal)
    outcomes = await outcomes_of_all_merges(rig.client)
    assert [method for method, outcome in outcomes.items() if not isinstance(outcome, bytes)] == []


async def test_a_user_of_only_some_sub_clusters_gets_what_those_say(rig):
    deny(rig.east, "alice")
    assert await active_nodes(rig.client) == 4
    with fails_with(errors.FEATURE_NOT_ENABLED):  # The distributed shell goes on after no other exception.
        await rig.client.call("getResourceProfiles")


async def test_a_part_that_comes_late_is_waited_for(patient_rig):
    rig = patient_rig
    refused = answer_with(rig.west, HadoopError(errors.RETRIABLE, "Server too busy"))
    asking = asyncio.create_task(active_nodes(rig.client))
    await until(lambda: len(refused) > 3 or asking.done())
    del rig.west.handle
    assert await asking == 1004


async def test_more_users_than_connections_all_get_the_whole_answer(empty_rig, monkeypatch):
    rig, users = empty_rig, 1500
    # Clients, router and RMs share one event loop here, so connecting takes long on a busy machine.
    monkeypatch.setattr(rpc, "CONNECT_SECONDS", 60)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    await rig.add("east")
    west = await rig.add("west")
    await rig.start_router(hold_seconds=60)
    held = []
    handle = intercept(west, held.append)
    crowd = rig.enter_context(Driver(RpcEndpoint(str(rig.server.rpc), max_connections=users))).acting_as
    asking = [asyncio.create_task(active_nodes(crowd(f"user{number}"))) for number in range(users)]
    await until(lambda: len(rig.server.dispatcher.waiting) + sum(each.done() for each in asking) >= users, 60)
    del west.handle
    for call in held:
        handle(call)
    assert set(await asyncio.gather(*asking)) == {8}


@pytest.mark.parametrize("limit", ["max_connections", "max_calls"])
async def test_calls_wait_their_turn_but_not_beyond_their_deadline(empty_rig, limit):
    rm = await empty_rig.add("only")
    endpoint = RpcEndpoint(str(rm.address), **{limit: 1})
    empty_rig.callback(endpoint.disconnect)
    rm.freeze()
    patient = [asyncio.create_task(Driver(endpoint, user).new_id()) for user in "abc"]
    await until(lambda: rm.frozen_calls)
    with pytest.raises(NotSent):
        await Driver(endpoint, "hasty", timeout_seconds=0.01).new_id()
    rm.thaw()
    await asyncio.gather(*patient)
    assert [call.caller.user for call in rm.recent_calls] == list("abc")


async def test_the_routers_own_lack_of_sockets_is_not_the_rms_silence(rig, monkeypatch):
    loop = asyncio.get_running_loop()
    connect = loop.create_connection

    async def none_left_for_west(factory, host, port):
        if port == rig.west.address.port:
            raise OSError(errno.EMFILE, "Too many open files")
        return await connect(factory, host, port)

    monkeypatch.setattr(loop, "create_connection", none_left_for_west)
    with fails_with(errors.STANDBY, "needs sub-cluster west"):
        await active_nodes(rig.client.acting_as("newcomer"))


async def test_a_reply_over_the_limit_fails_its_own_call_for_good_and_no_other(patient_rig):
    rig = patient_rig
    application_id = await rig.client.submit()
    held = []
    handle = intercept(rig.east, held.append)
    listing = asyncio.create_task(rig.client.applications())
    await until(lambda: held)
    report = asyncio.create_task(rig.client.report(application_id))
    await until(lambda: len(held) == 2)
    held[0].reply(held[0], bytes(framing.MAX_FRAME_BYTES))
    handle(held[1])
    with fails_with(errors.YARN, "east gave no part of the answer: The ResourceManager's reply is over the limit"):
        await listing
    assert (await report).user == "alice"
    assert len(held) == 2


async def test_a_reply_over_the_limit_is_as_final_on_grpc(patient_rig):
    rig = patient_rig
    answer_with(rig.east, bytes(framing.MAX_FRAME_BYTES - 100))
    answer_with(rig.west, bytes(200))
    with fails_with(errors.YARN, "over the limit"):
        await rig.driver(f"grpc://{rig.server.grpc}").call("listReservations")


@given(st.lists(st.tuples(st.integers(0, 600), st.booleans()), min_size=1, max_size=6), st.integers(1, 700))
def test_replies_around_a_long_one_are_read_however_the_stream_is_cut(replies, step):
    def reply(call_id, size, fails):
        header = pb.RpcResponseHeaderProto(callId=call_id, status=pb.RpcResponseHeaderProto.SUCCESS)
        if not fails:
            return framing.frame(header.SerializeToString(), b"x" * size)
        header.status, header.errorMsg = pb.RpcResponseHeaderProto.ERROR, "x" * size
        return framing.frame(header.SerializeToString())

    found = {}
    stream = b"".join(reply(call_id, *each) for call_id, each in enumerate(replies))
    reader = client_codec.ReplyReader(300, lambda call_id, size: found.setdefault(call_id, bytearray()).extend)
    for start in range(0, len(stream), step):
        found.update(map(client_codec.read_reply, reader.feed(stream[start : start + step])))
    for call_id, (size, fails) in enumerate(replies):
        assert (found[call_id].message.encode() if fails else found[call_id]) == b"x" * size


async def test_without_the_store_a_list_that_needs_summaries_waits_and_spares_the_others(rig, monkeypatch):
    async def unavailable(*arguments, **options):
        raise StoreUnavailable("down")

    await rig.silence("east")
    asked_of_west = answer_with(rig.west, b"")
    monkeypatch.setattr(rig.store.backend, "list_homes", unavailable)
    with fails_with(errors.STANDBY, "state store"):
        await rig.client.applications()
    assert len(asked_of_west) == 1


def remote_exception(name, message):
    return json.dumps({"RemoteException": {"exception": name, "message": message}})


# The answer of west's web port, and the status that callers must get.
WEB_FAILURES = {
    "fails": ((remote_exception("WebApplicationException", "oops"), 500), 500),
    "will not let the router act for users": ((remote_exception("AuthorizationException", "no"), 403), 403),
    "wants Kerberos": (("Authentication required", 401, "text/html"), 401),
    "is a standby": (("This is standby RM.", 307, "text/plain"), 503),
    "is behind a broken proxy": (("<html/>", 502, "text/html"), 503),
    "is not known": (None, 503),
}


@pytest.mark.parametrize("failure", WEB_FAILURES)
async def test_rest_never_leaves_out_a_live_sub_cluster(rig, failure, monkeypatch):
    answer, status = WEB_FAILURES[failure]
    rest, asked_of_east = await rest_of(rig), await web_port(rig, "east")
    if answer is None:
        west = rig.federation.by_id["west"]
        own = type(west).web_addresses.fget
        monkeypatch.setattr(type(west), "web_addresses", property(lambda each: () if each is west else own(each)))
    else:
        await web_port(rig, "west", *answer)
    await asyncio.gather(*(rest(f"GET {path}", status) for path in MERGED_PAGES))
    assert len(asked_of_east) == len(MERGED_PAGES)


async def test_rest_tells_an_empty_part_from_a_denied_one(rig):
    rest = await rest_of(rig)
    await web_port(rig, "east", remote_exception("BadRequestException", "Unknown queue: default"), 400)
    assert len((await rest("GET /apps?queue=default"))["apps"]["app"]) == 3
    assert MISSING_HEADER not in rest.headers
    await web_port(rig, "east", remote_exception("ForbiddenException", "not for alice"), 403)
    assert len((await rest("GET /apps"))["apps"]["app"]) == 3
    assert rest.headers[MISSING_HEADER] == "east"
    await web_port(rig, "west")
    await rest("GET /queues/default/access", 403)


async def test_a_node_is_not_called_missing_while_a_sub_cluster_refuses_to_say(rig):
    await web_port(rig, "east", remote_exception("NotFoundException", "no such node"), 404)
    await web_port(rig, "west", remote_exception("AuthorizationException", "no"), 403)
    await (await rest_of(rig))("GET /nodes/host:1", 403)


async def test_a_fault_in_the_router_is_logged_and_not_blamed_on_the_connection(rig, monkeypatch):
    async def broken(*arguments):
        raise ZeroDivisionError

    rest = await rest_of(rig)
    monkeypatch.setattr(RestEndpoint, "_call", broken)
    with capture_logs() as logged:
        answer = await rest("GET /metrics", 400)
    assert "its log has the cause" in answer["RemoteException"]["message"]
    assert any(isinstance(line.get("exc_info"), ZeroDivisionError) for line in logged)


def nested_json(depth):
    return '{"a":' * depth + "1" + "}" * depth


def nested_xml(depth):
    return "<a>" * depth + "</a>" * depth


@pytest.mark.parametrize("depth", [600, 9000])
async def test_deep_nesting_is_refused_without_a_traceback(patient_rig, depth):
    rig = patient_rig
    rest, as_xml = await rest_of(rig), {"Content-Type": "application/xml"}
    start = '{"application-id": "application_1_0001", "application-tags": {"tag": %s}}'
    xml = "<s><application-id>application_1_0001</application-id><application-tags><tag>%s</tag></application-tags></s>"
    refusals = [
        await rest("POST /apps", 400, data=start % nested_json(depth)),
        await rest("POST /apps", 400, data=xml % nested_xml(depth), headers=as_xml),
    ]
    as_json = {"Content-Type": "application/json"}
    refusals.append(await rest("POST //console/api/setIntent", 400, data=nested_json(depth), headers=as_json))
    item = '{"id": "application_1_0001", "a": ' + nested_json(depth) + "}"
    for name in ("east", "west"):
        await web_port(rig, name, '{"apps": {"app": [' + item + "]}}")
    refusals += [await rest(f"GET {path}", 502) for path in ("/metrics", "/apps", "/nodes/host:1")]
    for name in ("east", "west"):
        await web_port(rig, name, nested_xml(depth), content_type="application/xml")
    refusals.append(await rest("GET /scheduler", 502, headers={"Accept": "application/xml"}))
    assert [each for each in refusals if "nested too deeply" not in str(each)] == []


@pytest.mark.parametrize(("second_user", "is_unmanaged"), [("bob", False), ("alice", False), ("bob", True)])
async def test_two_applications_with_one_id_both_stay_in_lists(rig, second_user, is_unmanaged):
    application_id = await rig.client.submit(launch(["sleep", "3600"], name="first", tags=["twin"]))
    second = launch(["sleep", "3600"], name="second", tags=["twin", "second"])
    second.unmanaged_am = is_unmanaged
    await rig.direct(rig.west, second_user).submit(second, application_id)

    def names(reports):
        return sorted(each.name for each in reports if ids.application_text(each.applicationId) == application_id)

    assert names((await rig.client.call("getApplications")).applications) == ["first", "second"]
    assert names((await rig.client.call("getApplications", applicationTags=["second"])).applications) == ["second"]
    queue = (await rig.client.call("getQueueInfo", queueName="default", includeApplications=True)).queueInfo
    assert names(queue.applications) == ["first", "second"]
    rest = await rest_of(rig)
    for accept in ("application/json", "application/xml"):
        listed = (await rest("GET /apps?applicationTags=twin", headers={"Accept": accept}))["apps"]["app"]
        assert sorted((each["name"], int(each["runningContainers"])) for each in listed) == [
            ("first", 1),
            ("second", 1),
        ]
    assert len((await rest("GET /apps?applicationTags=twin&limit=1"))["apps"]["app"]) == 1


async def test_a_principals_own_applications_are_found_under_its_short_name(rig):
    principal = rig.client.acting_as("alice@CORP.TEST")
    application_id = await principal.submit()
    await rig.silence("east")
    assert set(await principal.applications(scope=pb.OWN)) == {application_id}
