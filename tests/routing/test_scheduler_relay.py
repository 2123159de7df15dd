"""The scheduler port, between hand-made masters and schedulers. Real ones use it in tests/real."""

import asyncio
import base64
import socket
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from router import settings
from router.client import launch
from router.core.limits import Limits
from router.runtime.sockets import reserved
from router.runtime.wiring import running, with_ports
from statestore.backend import StoreUnavailable
from tests.rig import FREE_PORTS, until
from tests.routing.test_metrics import scrape
from tests.wire import CODEC, OPENING, read_frame
from yarnproto import errors, ids, pb
from yarnproto.addresses import Address
from yarnproto.errors import HadoopError
from yarnproto.rpc import framing
from yarnproto.rpc.sasl import Step
from yarnproto.rpc.server_codec import sasl_refusal, sasl_reply


def sasl_frame(**step):
    return CODEC.control_frame(framing.SASL_CALL_ID, Step(**step).SerializeToString())


FIRST_WORDS = b"hrpc\x09\x00\xdf" + sasl_frame(state=Step.NEGOTIATE)
UNKNOWN_ID = "application_1700000040000_0001"


class Scheduler:
    """Admits whoever opens as a master does, and then echoes."""

    def __init__(self, rig):
        self.address = rig.enter_context(reserved(Address("127.0.0.1", 0), "a scheduler"))
        self.answer = sasl_reply(Step(state=Step.SUCCESS))
        self.openings = []
        self._rig = rig

    async def start(self):
        self.server = await asyncio.start_server(self._serve, *self.address)
        self._rig.callback(self.server.close)
        return self

    async def _serve(self, reader, writer):
        self._rig.callback(writer.transport.abort)
        self.openings.append(await reader.readexactly(len(FIRST_WORDS)))
        writer.write(self.answer)
        while b"InvalidToken" not in self.answer and (data := await reader.read(65536)):
            writer.write(data)
            await writer.drain()
        writer.close()


async def give_schedulers(rig, name, *schedulers):
    changed = {"id": name, "scheduler_addresses": [str(each.address) for each in schedulers]}
    await rig.admin("updateSubCluster", sub_cluster=changed)


def initiation(application_id):
    attempt = pb.ApplicationAttemptIdProto(application_id=ids.parse_application(application_id), attemptId=1)
    name = base64.b64encode(pb.AMRMTokenIdentifierProto(appAttemptId=attempt, keyId=7).SerializeToString())
    return sasl_frame(state=Step.INITIATE, token=b'charset=utf-8,username="%b",nc=00000001' % name)


@asynccontextmanager
async def master_of(application_id, server):
    """Gives the connection, and what came in answer to the master's name."""
    reader, writer = await asyncio.open_connection(*server.scheduler)
    try:
        writer.write(FIRST_WORDS)
        (offer,) = Step.FromString((await read_frame(reader))[1]).auths
        assert b'qop="auth,auth-int,auth-conf"' in offer.challenge
        writer.write(initiation(application_id))
        yield reader, writer, (await read_frame(reader))[0]
    finally:
        writer.transport.abort()


async def echoes(reader, writer):
    writer.write(b"allocate")
    return await reader.readexactly(8) == b"allocate"


async def is_closed(reader):
    try:
        return await reader.read() == b""
    except ConnectionResetError:
        return True


@pytest.fixture
async def east(rig):
    scheduler = await Scheduler(rig).start()
    await give_schedulers(rig, "east", scheduler)
    return scheduler


async def test_a_master_reaches_its_own_home_through_any_router(rig, east):
    west = await Scheduler(rig).start()
    await give_schedulers(rig, "west", west)
    at_east = await rig.client.submit()
    await rig.set_policy("[[rule]]\ntargets = 'west'")
    at_west = await rig.client.submit()
    for server in (rig.server, await rig.start_router()):
        async with master_of(at_east, server) as (*first, _), master_of(at_west, server) as (*second, _):
            assert await echoes(*first)
            assert await echoes(*second)
            assert 'yarn_router_relay_connections{sub_cluster="west"} 1.0' in await scrape(server.http)
    assert east.openings == west.openings == [FIRST_WORDS] * 2
    await until(lambda: not any(rig.federation.counters.relayed.values()))


async def test_an_unknown_application_is_told_to_try_later_and_costs_the_rms_nothing(rig, east):
    async with master_of(UNKNOWN_ID, rig.server) as (_, _, answer):
        assert answer.exceptionClassName == errors.STANDBY
    assert not east.openings
    assert not any(call.method.name == "getApplicationReport" for call in rig.east.recent_calls)
    assert 'yarn_router_relay_failures_total{reason="no_home"} 1.0' in await scrape(rig.server.http)


async def test_a_master_finds_its_home_while_the_store_is_down(rig, east, monkeypatch):
    async def down(*_):
        raise StoreUnavailable("it is down")

    application_id, other = await rig.client.submit(), await rig.start_router()
    monkeypatch.setattr(other.dispatcher.federation.store, "get_home", down)
    async with master_of(application_id, other) as (*link, _):
        assert await echoes(*link)


@pytest.mark.parametrize(
    "stream",
    [
        OPENING,
        FIRST_WORDS[:7] + sasl_frame(state=Step.INITIATE),
        FIRST_WORDS[:7] + b"\x7f\xff\xff\xff",
        FIRST_WORDS + sasl_frame(state=Step.INITIATE, token=b"\xff\xfe"),
        FIRST_WORDS + sasl_frame(state=Step.INITIATE, token=b'username="CgVhbGljZQ=="'),
        FIRST_WORDS + sasl_frame(state=Step.INITIATE, token=b'username=""'),
    ],
)
async def test_anyone_but_a_master_is_refused(rig, east, stream):
    reader, writer = await asyncio.open_connection(*rig.server.scheduler)
    writer.write(stream)
    assert errors.ACCESS_CONTROL.encode() in await reader.read()
    writer.close()
    assert not east.openings
    assert rig.federation.counters.relay_failures == {("not_a_master",): 1}


async def test_the_rms_refusal_reaches_the_master(rig, east):
    east.answer = sasl_refusal(HadoopError("SecretManager$InvalidToken", "It is forged.")).farewell
    async with master_of(await rig.client.submit(), rig.server) as (reader, _, answer):
        assert answer.errorMsg == "It is forged."
        assert await is_closed(reader)
    await until(lambda: rig.federation.counters.relay_failures == {("not_admitted",): 1})


async def test_a_failover_moves_masters_off_a_frozen_rm(empty_rig):
    rig = empty_rig
    first = await rig.add("east")
    second = await rig.add_standby("east")
    await rig.start_router(hold_seconds=20)
    old, new = await Scheduler(rig).start(), Scheduler(rig)
    await give_schedulers(rig, "east", old, new)
    application_id = await rig.client.submit()
    async with master_of(application_id, rig.server) as (reader, writer, _):
        assert await echoes(reader, writer)
        old.server.close()
        first.freeze()

        async def arrive_during_the_election():
            async with master_of(application_id, rig.server) as (*link, _):
                await until(lambda: rig.federation.by_id["east"].active_position == 1)
                return await echoes(*link)

        arriving = asyncio.create_task(arrive_during_the_election())
        await until(lambda: rig.federation.by_id["east"].silence)
        await new.start()
        await until(lambda: new.openings)
        await second.start()
        assert await is_closed(reader)
        assert await arriving


async def test_only_the_log_says_why_a_home_cannot_be_reached(rig, east):
    application_id = await rig.client.submit()
    east.server.close()
    with capture_logs() as logged:
        async with master_of(application_id, rig.server) as (_, _, answer):
            assert answer.exceptionClassName == errors.STANDBY
            assert "east" not in answer.errorMsg
    assert f"sub-cluster east cannot be reached ({east.address}" in str(logged)


@pytest.mark.parametrize("is_same", [True, False])
async def test_a_master_must_prove_the_application_that_it_named(rig, east, is_same):
    east.answer = sasl_reply(Step(state=Step.NEGOTIATE))
    named, other = await rig.client.submit(), await rig.client.submit()
    async with master_of(named, rig.server) as (reader, writer, _):
        # The scheduler's echo of the second frame admits it.
        writer.write(initiation(named if is_same else other) + sasl_reply(Step(state=Step.SUCCESS)))
        for _ in range(2):
            await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        assert await (echoes(reader, writer) if is_same else is_closed(reader))


async def test_a_host_name_that_cannot_be_encoded_leaves_no_master_hanging(rig, east):
    application_id = await rig.client.submit()
    await rig.admin("updateSubCluster", sub_cluster={"id": "east", "scheduler_addresses": ["rm..invalid:8030"]})
    async with master_of(application_id, rig.server) as (_, _, answer):
        assert answer.exceptionClassName == errors.STANDBY


async def test_connections_are_limited_and_strangers_do_not_stay(rig, east):
    application_id = await rig.client.submit()
    server = await rig.start_router(limits=Limits(connections_per_user=1, handshake_seconds=1))
    async with master_of(application_id, server) as (*admitted, _):
        async with master_of(application_id, server) as (one_too_many, _, _):
            assert await is_closed(one_too_many)
        east.answer = sasl_reply(Step(state=Step.NEGOTIATE))
        silent, writer = await asyncio.open_connection(*server.scheduler)
        async with master_of(application_id, server) as (unproven, _, _):
            assert await is_closed(unproven)
            assert await is_closed(silent)
        writer.close()
        assert await echoes(*admitted)


async def test_a_master_that_does_not_read_is_no_longer_read(rig, east):
    async with master_of(await rig.client.submit(), rig.server) as (reader, writer, _):
        sent, piece = 0, bytes(range(256)) * 4096
        with pytest.raises(TimeoutError):
            while sent < 256 << 20:
                writer.write(piece)
                sent += len(piece)
                await asyncio.wait_for(writer.drain(), 0.5)
        assert await reader.readexactly(sent) == piece * (sent // len(piece))


async def test_a_router_that_stops_closes_its_masters_connections(rig, east):
    async with master_of(await rig.client.submit(), rig.server) as (reader, writer, _):
        assert await echoes(reader, writer)
        await rig.stop_routers()
        assert await is_closed(reader)


@pytest.mark.parametrize("taken_by", ["another program", "grpc"])
async def test_a_router_starts_without_the_relay_if_its_default_port_is_taken(tmp_path, monkeypatch, taken_by):
    with socket.create_server(("127.0.0.1", 0)) as other:
        default = Address(*other.getsockname())
        ports = {name: address for name, address in FREE_PORTS.items() if name != "scheduler"}
        if taken_by == "grpc":
            other.close()
            ports["grpc"] = str(default)
        loaded = settings.load(state_dir=tmp_path, **ports)
        monkeypatch.setitem(loaded.__dict__, "scheduler", default)
        async with running(loaded) as server:
            assert "yarn_router_store_up 1.0" in await scrape(server.http)


async def test_workers_do_not_share_the_default_port_with_another_routers_workers(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        ports = {name: address for name, address in FREE_PORTS.items() if name != "scheduler"}
        loaded = settings.load(state_dir=tmp_path, workers=2, **ports)
        monkeypatch.setitem(loaded.__dict__, "scheduler", Address(*other.getsockname()))
        with with_ports(loaded) as of_a_worker:
            async with running(of_a_worker) as server:
                assert server.scheduler is None


async def test_a_job_that_needs_the_scheduler_address_goes_only_where_it_is_known(rig):
    def forget(name):
        member = rig.federation.by_id[name]
        member.note_facts(replace(member.facts, scheduler_addresses=()))

    forget("east")
    spark = launch(["true"], application_type="SPARK")
    assert rig.starts(await rig.client.submit(spark)) == {"west": 1}
    assert rig.starts(await rig.client.submit()) == {"east": 1}
    forget("west")
    with pytest.raises(HadoopError, match="subcluster update east --scheduler"):
        await rig.client.submit(spark)
    await give_schedulers(rig, "east", Scheduler(rig))
    assert rig.starts(await rig.client.submit(spark)) == {"east": 1}
