"""What the scheduler relay adds to a master's call, beside what a poll costs the same router."""

import asyncio
import base64
import subprocess
import sys
import time
from typing import cast

from bench import contenders, loads, measuring
from bench.canned import canned_members
from bench.contenders import Contender
from yarnproto import ids, pb
from yarnproto.addresses import Address
from yarnproto.rpc import framing
from yarnproto.rpc.client_codec import ClientCodec
from yarnproto.rpc.sasl import Step
from yarnproto.rpc.server_codec import sasl_reply

_CONNECTIONS = 64
_CODEC = ClientCodec(framing.CLIENT_PROTOCOL, b"m" * 16)
_ADMITTED = sasl_reply(Step(state=Step.SUCCESS))


class _Scheduler(asyncio.Protocol):
    """Admits every master, and then echoes."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._is_new = True

    def data_received(self, data: bytes) -> None:
        self._transport.write(_ADMITTED if self._is_new else data)
        self._is_new = False


async def _master(relay: str, application_id: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    attempt = pb.ApplicationAttemptIdProto(application_id=ids.parse_application(application_id), attemptId=1)
    name = base64.b64encode(pb.AMRMTokenIdentifierProto(appAttemptId=attempt).SerializeToString())
    reader, writer = await asyncio.open_connection(*Address.parse(relay))
    writer.write(framing.MAGIC + bytes([framing.VERSION, 0, framing.AUTH_SASL]))
    for step in (Step(state=Step.NEGOTIATE), Step(state=Step.INITIATE, token=b'username="%b"' % name)):
        writer.write(_CODEC.control_frame(framing.SASL_CALL_ID, step.SerializeToString()))
        answer = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
    if answer != _ADMITTED[4:]:
        raise RuntimeError(f"the relay gave a wrong answer: {answer!r}")
    return reader, writer


def _heartbeats(size: int, calls_per_connection: int = sys.maxsize) -> loads.Load:
    async def load(contender: Contender, seconds: float) -> list[float]:
        latencies, end, request = list[float](), time.perf_counter() + seconds, b"x" * size

        async def keep_calling(application_id: str) -> None:
            while time.perf_counter() < end:
                reader, writer = await _master(contender.scheduler, application_id)
                for _ in range(calls_per_connection):
                    if (started := time.perf_counter()) >= end:
                        break
                    writer.write(request)
                    loads.check(await reader.readexactly(size) == request, contender, "other bytes")
                    latencies.append(time.perf_counter() - started)
                writer.close()

        await asyncio.gather(*map(keep_calling, contender.applications[:_CONNECTIONS]))
        return latencies

    return load


async def run(runs: int, seconds: float) -> None:
    scheduler = await asyncio.get_running_loop().create_server(_Scheduler, "127.0.0.1", 0)
    with canned_members(1) as rms, contenders.ours(rms.members) as router:
        update = [
            "subcluster",
            "update",
            rms.members[0].name,
            f"--scheduler={Address(*scheduler.sockets[0].getsockname())}",
        ]
        as_admin = [f"--router={router.grpc}", f"--token-file={router.directory / 'admin-token'}"]
        subprocess.run([sys.executable, "-m", "router", *update, *as_admin], check=True, capture_output=True)
        await loads.populate(router, 1000)
        work = {
            "A poll": loads.polling(_CONNECTIONS, 1),
            "A relayed call, 500 bytes each way": _heartbeats(500),
            "A relayed call, 100 KB each way": _heartbeats(100_000),
            "A new relayed connection with one call": _heartbeats(500, 1),
        }
        rounds = [[await measuring.sample(router, load, seconds) for load in work.values()] for _ in range(runs + 1)]
    print("| Work | Router's CPU, µs |\n|---|---|")
    for title, (_warm_up, *samples) in zip(work, zip(*rounds, strict=True), strict=True):
        print(f"| {title} | {measuring.spread([each.cpu_per_call for each in samples], 1e6)} |")
