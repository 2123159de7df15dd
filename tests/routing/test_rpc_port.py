"""The Hadoop RPC port and the client behind it, down to the bytes."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from localrouter.driver import Driver
from router.core.calls import Caller, NotSent, ToldToWait
from router.core.members import endpoints
from router.upstream.rpc import RpcEndpoint
from tests.rig import fails_with, until
from tests.wire import BAD_STREAMS, CODEC, OPENING, exchange, read_frame
from yarnproto import errors, ids, pb
from yarnproto.errors import Detail, HadoopError
from yarnproto.rpc import framing, server_codec


@asynccontextmanager
async def connection(address):
    reader, writer = await asyncio.open_connection(*address)
    yield reader, writer
    writer.close()


@pytest.mark.parametrize("name", BAD_STREAMS)
async def test_bad_input_costs_only_its_connection(rig, name):
    stream, expected = BAD_STREAMS[name]
    application_id = await rig.client.submit()
    assert await exchange(rig.server.rpc, stream) == expected
    assert (await rig.client.report(application_id)).user == "alice"


async def test_pipelined_calls_are_answered_out_of_order_and_pings_not_at_all(rig):
    request = pb.GetApplicationReportRequestProto(application_id=ids.parse_application(await rig.client.submit()))
    rig.east.freeze()
    async with connection(rig.server.rpc) as (reader, writer):
        slow = CODEC.call(300, "getApplicationReport", request.SerializeToString())
        writer.write(
            OPENING + slow + CODEC.control_frame(framing.PING_CALL_ID) + CODEC.call(7, "getNewApplication", b"")
        )
        first, _ = await read_frame(reader)
        rig.east.thaw()
        second, _ = await read_frame(reader)
    assert [(each.callId, each.status, each.clientId) for each in (first, second)] == [
        (7, 0, b"c" * 16),
        (300, 0, b"c" * 16),
    ]


async def test_a_token_holder_negotiates_down_to_simple_authentication(rig):
    negotiate = pb.RpcSaslProto(state=pb.RpcSaslProto.NEGOTIATE).SerializeToString()
    async with connection(rig.server.rpc) as (reader, writer):
        writer.write(b"hrpc\x09\x00\xdf" + CODEC.control_frame(framing.SASL_CALL_ID, negotiate))
        header, body = await read_frame(reader)
        assert (header.callId, pb.RpcSaslProto.FromString(body).state) == (0xFFFFFFDF, pb.RpcSaslProto.SUCCESS)
        writer.write(OPENING[7:] + CODEC.call(0, "getClusterMetrics", b""))
        _, body = await read_frame(reader)
    assert pb.GetClusterMetricsResponseProto.FromString(body).cluster_metrics.num_active_nms == 1004


async def test_an_anonymous_caller_changes_nothing(rig):
    with fails_with(errors.ACCESS_CONTROL, "named caller"):
        await rig.client.acting_as("dr.who").kill(await rig.client.submit())


async def test_connections_to_an_rm_are_bounded_and_closed_when_idle(empty_rig):
    rm = await empty_rig.add("only")
    endpoint = RpcEndpoint(str(rm.address), max_connections=2, idle_seconds=0.3)
    for user in "abcde":
        await Driver(endpoint, user).new_id()
        assert len(endpoint.connections) <= 2
    rm.freeze()
    busy = [asyncio.create_task(Driver(endpoint, user).new_id()) for user in "de"]
    await asyncio.sleep(0)
    with pytest.raises(NotSent):
        await Driver(endpoint, "f", timeout_seconds=0.01).new_id()
    probe = asyncio.create_task(Driver(endpoint, Caller("f", is_router=True)).new_id())
    rm.thaw()
    await asyncio.gather(*busy, probe)
    await until(lambda: not rm.server.connections)
    assert endpoint.calls_in_flight == 0


async def test_an_rm_that_hangs_up_with_try_later_is_waited_for():
    async def turn_away(reader, writer):
        await reader.read(1)
        writer.write(server_codec.fatal(None, HadoopError(errors.STANDBY, "later", Detail.FATAL_UNAUTHORIZED)).farewell)
        await reader.read()
        writer.close()

    async with await asyncio.start_server(turn_away, "127.0.0.1") as rm:
        endpoint = RpcEndpoint(f"127.0.0.1:{rm.sockets[0].getsockname()[1]}")
        deadline = asyncio.get_running_loop().time() + 20
        with pytest.raises(ToldToWait):
            await endpoints.ask(endpoint, "getNewApplication", Caller("alice"), b"", deadline)
