"""What shares a connection or a user with a large answer."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

import pytest

from router.core import pieces
from router.core.calls import Caller, perform
from router.core.methods import METHODS
from router.frontends.rpc import CallerConnection
from tests.rig import until
from tests.routing.test_long_lists import stock
from tests.wire import CODEC, OPENING, read_frame
from yarnproto import ids, pb

LIST = CODEC.call(2, "getApplications", b"")
# More than the sockets between the router and a caller take.
LONG_TEXT = "x" * 12_000_000


@asynccontextmanager
async def connected(address):
    reader, writer = await asyncio.open_connection(*address)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


@pytest.fixture
async def poll(rig):
    """The frame that asks for a very long report."""
    await rig.restart_router(hold_seconds=30)
    application_id = await rig.client.submit()
    rig.east.cluster.applications[application_id].diagnostics = LONG_TEXT
    request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(application_id))
    return CODEC.call(1, "getApplicationReport", request.SerializeToString())


async def test_long_and_short_replies_on_one_connection_arrive_whole(rig, poll):
    async with connected(rig.server.rpc) as (reader, writer):
        writer.write(OPENING + poll + LIST + b"".join(CODEC.call(n, "getClusterMetrics", b"") for n in range(3, 9)))
        answers = {header.callId: answer for header, answer in [await read_frame(reader) for _ in range(8)]}
    assert set(answers) == set(range(1, 9))
    assert pb.GetApplicationReportResponseProto.FromString(answers[1]).application_report.diagnostics.startswith(
        LONG_TEXT
    )
    listed = pb.GetApplicationsResponseProto.FromString(answers[2]).applications
    assert sum(each.diagnostics.startswith(LONG_TEXT) for each in listed) == 1
    await until(lambda: rig.federation.budget.used_bytes == 0)


async def test_a_list_behind_an_unread_report_does_not_keep_its_room_for_ever(rig, poll, monkeypatch):
    monkeypatch.setattr(pieces, "STALL_SECONDS", 0.1)
    held, handle = [], rig.west.handle
    rig.west.handle = lambda call: (held.append if call.method.name == "getApplications" else handle)(call)
    async with connected(rig.server.rpc) as (reader, writer):
        writer.write(OPENING + poll + LIST)
        await reader.readexactly(1)
        handle((await until(lambda: held))[0])
        await until(lambda: rig.federation.budget.used_bytes == 0)


async def test_a_bad_frame_puts_no_farewell_into_a_long_reply(rig, poll, monkeypatch):
    monkeypatch.setattr(CallerConnection, "_adjust_reading", lambda self: None)  # as between two slices
    async with connected(rig.server.rpc) as (reader, writer):
        writer.write(OPENING + poll)
        await reader.readexactly(1000)
        writer.write(OPENING[7:])
        with suppress(ConnectionResetError):
            assert not (await reader.read()).count(b"RpcServerException")


async def test_head_of_a_long_list_has_no_body(rig):
    stock(rig.east, 400)
    request = "{} /ws/v1/cluster/{} HTTP/1.1\r\nHost: localhost\r\n\r\n"
    async with connected(rig.server.http) as (reader, writer):
        writer.write((request.format("HEAD", "apps?user.name=alice") + request.format("GET", "info")).encode())
        for _ in range(2):
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
    assert rig.federation.budget.used_bytes == 0


def start(rig, user, method, request=b""):
    return asyncio.create_task(perform(rig.server.dispatcher, METHODS[method], Caller(user), request))


def containers_of(application_id, attempt=1):
    attempt_id = pb.ApplicationAttemptIdProto(application_id=ids.parse_application(application_id), attemptId=attempt)
    return pb.GetContainersRequestProto(application_attempt_id=attempt_id).SerializeToString()


async def test_calls_that_wait_for_one_slow_rm_keep_none_of_their_users_lists_waiting(rig):
    await rig.restart_router(hold_seconds=300)
    application_id, handle = await rig.client.submit(), rig.east.handle
    rig.east.handle = lambda call: call.method.name == "getContainers" or handle(call)
    held = [start(rig, "alice", "getContainers", containers_of(application_id, number)) for number in range(20)]
    listing = start(rig, "alice", "getClusterNodes")
    try:
        _, answer = await asyncio.wait_for(listing, 20)
        assert pb.GetClusterNodesResponseProto.FromString(answer).nodeReports
        assert not any(each.done() for each in held)
    finally:
        for each in (*held, listing):
            each.cancel()


async def test_a_call_that_is_held_for_a_silent_sub_cluster_takes_no_memory(rig):
    await rig.restart_router(hold_seconds=300)
    request = containers_of(await rig.client.submit())
    containers = pb.GetContainersResponseProto(containers=[pb.ContainerReportProto(diagnostics_info=LONG_TEXT)])
    rig.east.cluster.handlers["getContainers"] = lambda *_: containers
    assert (await start(rig, "alice", "getContainers", request))[1] == containers.SerializeToString()
    await rig.silence("east")
    held = start(rig, "alice", "getContainers", request)
    try:
        await until(lambda: any("is not answering" in call.obstacle for call in rig.server.dispatcher.waiting))
        assert rig.federation.budget.used_bytes == 0
    finally:
        held.cancel()
