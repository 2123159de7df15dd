"""Each limit just below and above, in a router process with a cap on its memory."""

import asyncio
import json
import re
import ssl
from contextlib import ExitStack, suppress

import psutil
import pytest

from localhadoop import Authority
from localrouter.child_process import RouterProcess
from router.client import launch
from router.core.calls import Unavailable
from tests.rig import fails_with, until
from tests.wire import CODEC, OPENING, read_frame
from yarnproto import errors
from yarnproto.addresses import Address
from yarnproto.rpc import framing

pytestmark = pytest.mark.slow

MIB = 1024 * 1024
MEMORY_CAP = 1024 * MIB


@pytest.fixture
async def limited(empty_rig):
    rig = empty_rig
    rig.rm = await rig.add("only")

    async def start(more=(), **limits):
        settings = {f"limits__{name}": value for name, value in limits.items()} | dict(more)
        cap = ["prlimit", f"--data={MEMORY_CAP}"]
        rig.router = RouterProcess(
            rig.directory, f"--sub-cluster=only={rig.rm.address}", settings=settings, command_prefix=cap
        )
        rig.callback(rig.router.kill)
        await asyncio.to_thread(rig.router.start)
        return rig

    yield start
    assert await rig.driver(rig.router.rpc, "bystander").new_id()
    assert "Traceback" not in rig.router.log_file.read_text()


async def dial(rig, port="rpc", start=b""):
    reader, writer = await asyncio.open_connection(*Address.parse(rig.router.addresses[port]))
    rig.callback(lambda: writer.transport.abort())  # A writer that nobody holds would close itself.
    writer.write(start)
    return reader, writer


async def is_closed(reader):
    with suppress(ConnectionError):
        while await reader.read(MIB):
            pass
    return True


def padded(size):
    """A request of exactly this size, by a field that nobody knows."""
    return b"\x7a" + framing.delimited(b"x" * (size - 1 - len(framing.varint(size - 5))))


async def test_sizes_at_their_defaults(limited):
    rig = await limited()
    for address in (rig.router.rpc, f"grpc://{rig.router.grpc}"):
        client = rig.driver(address)
        assert await client.send("getNewApplication", padded(16 * MIB - 200))
        await client.submit(launch(["x"], environment={"PAD": "x" * (4 * MIB - 200)}))
        with fails_with(errors.YARN, "limits.submission_bytes"):
            await client.submit(launch(["x"], environment={"PAD": "x" * 4 * MIB}))
    with pytest.raises(Unavailable, match="larger than max"):
        await client.send("getNewApplication", padded(16 * MIB + 1))
    reader, _ = await dial(rig, start=OPENING + framing.pack_length(16 * MIB + 1))
    assert "over the limit of 16,777,216" in (await read_frame(reader))[0].errorMsg
    for size, status in ((8 * MIB, b"200"), (8 * MIB + 1, b"413")):
        head = f"POST /ws/v1/cluster/apps/new-application HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n"
        reader, _ = await dial(rig, "http", head.encode() + b" " * size * (status == b"200"))
        assert (await reader.readline()).split()[1] == status


async def test_a_flooding_user_leaves_room_for_others(limited):
    rig = await limited(calls_per_user=50, calls=120, submits_per_second=0.5)
    flooder = rig.driver(rig.router.rpc, "flooder")
    job, *_ = [await flooder.submit() for _ in range(5)]
    with fails_with(errors.STANDBY, "limits.submits_per_second"):
        for _ in range(5):
            await flooder.submit()
    await flooder.acting_as("other").submit()
    rig.rm.freeze()
    waiting = []
    for user, count, limit in (
        ("flooder", 50, "calls_per_user"),
        ("second", 50, "calls_per_user"),
        ("third", 20, "calls)"),
    ):
        waiting += [asyncio.create_task(flooder.acting_as(user).report(job)) for _ in range(count)]
        await asyncio.sleep(0)
        with fails_with(errors.STANDBY, f"limits.{limit}"):
            await flooder.acting_as(user).report(job)
    rig.rm.thaw()
    assert len(await asyncio.gather(*waiting)) == 120


async def test_connections(limited):
    rig = await limited(connections=5, connections_per_user=3)
    with ExitStack() as stack:
        for user, count, limit in (("a", 3, "connections_per_user"), ("b", 2, "connections)")):
            for _ in range(count):
                await stack.enter_context(rig.driver(rig.router.rpc, user)).new_id()
            with pytest.raises(Unavailable, match="too many connections") as caught:
                await rig.driver(rig.router.rpc, user).new_id()
            assert f"limits.{limit}" in str(caught.value)
    statuses = []
    for _ in range(4):
        reader, _ = await dial(rig, "http", b"GET /healthz?user.name=a HTTP/1.1\r\nHost: localhost\r\n\r\n")
        statuses.append(int((await reader.readline()).split()[1]))
    for _ in range(6):
        reader, _ = await dial(rig, "http", b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        statuses.append(int((await reader.readline()).split()[1]))
    assert statuses == [200, 200, 200, 503] + [200] * 6


@pytest.mark.parametrize(("port", "has_tls"), [("rpc", False), ("http", False), ("http", True)])
async def test_unfinished_handshakes(limited, port, has_tls, tmp_path):
    tls = dict(zip(("tls_certificate", "tls_key"), Authority(tmp_path / "ca").issue("localhost"), strict=True))
    rig = await limited(tls if has_tls else {}, handshakes=3, handshake_seconds=3)
    oldest, *others = [(await dial(rig, port))[0] for _ in range(4)]
    assert await is_closed(oldest)
    assert not any(each.at_eof() for each in others)
    assert all(await asyncio.gather(*map(is_closed, others)))


async def test_half_sent_frames_and_unread_answers_cannot_fill_the_memory(limited):
    rig = await limited(buffered_bytes=64 * MIB)
    half_sent = OPENING + framing.pack_length(16 * MIB) + b"x" * 15 * MIB

    async def send_half():
        reader, writer = await dial(rig, start=half_sent)
        with suppress(ConnectionError):
            await writer.drain()
        return reader

    readers = [await send_half() for _ in range(4)]
    assert "buffered_bytes" not in rig.router.log_file.read_text()
    readers += [await send_half() for _ in range(MEMORY_CAP // (15 * MIB))]
    await until(lambda: sum(not each.at_eof() and not each.exception() for each in readers) <= 4)

    rig.rm.cluster.handlers["getResourceProfiles"] = lambda caller, request: padded(4 * MIB)  # which is rarely large
    stream = CODEC.opening("slow") + b"".join(CODEC.call(n, "getResourceProfiles", b"") for n in range(40))
    await dial(rig, start=stream)
    await until(lambda: '"user": "slow"' in rig.router.log_file.read_text())
    assert psutil.Process(rig.router.pid).memory_info().rss < MEMORY_CAP / 2


@pytest.mark.parametrize("has_tls", [False, True])
async def test_an_http_answer_counts_only_until_it_is_read(limited, has_tls, tmp_path):
    authority = Authority(tmp_path / "ca")
    tls = dict(zip(("tls_certificate", "tls_key"), authority.issue("localhost"), strict=True))
    rig = await limited(tls if has_tls else {}, buffered_bytes=30 * MIB)
    context = ssl.create_default_context(cafile=authority.certificate) if has_tls else None
    job = await rig.driver(rig.router.rpc).submit()
    rig.rm.cluster.applications[job].context.application_name = "x" * 12 * MIB  # more than sockets buffer

    async def ask(user):
        reader, writer = await asyncio.open_connection(*Address.parse(rig.router.addresses["http"]), ssl=context)
        rig.callback(lambda: writer.transport.abort())
        writer.write(f"GET /ws/v1/cluster/apps/{job}?user.name={user} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        size = int(re.search(rb"Content-Length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1])
        assert size > 12 * MIB
        return reader, size

    for _ in range(4):
        reader, size = await ask("idle")
        assert json.loads(await reader.readexactly(size))["app"]["id"] == job
    assert "buffered_bytes" not in rig.router.log_file.read_text()
    for _ in range(4):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            await ask("slow")
    await until(lambda: '"user": "slow"' in rig.router.log_file.read_text())
