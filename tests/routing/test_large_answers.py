"""Large lists and stalled readers on each port of a router process, whose peak memory is held to its budget."""

import asyncio
import re
from contextlib import AsyncExitStack

import aiohttp
import grpc
import pytest

from bench.canned import canned_members
from localrouter.child_process import RouterProcess, peak_memory_bytes
from localrouter.driver import Driver
from tests.rig import fails_with, until
from tests.wire import CODEC, read_frame
from yarnproto import errors, grpc_mapping, pb
from yarnproto.addresses import Address

pytestmark = pytest.mark.slow

BUDGET = 64 << 20
# So many applications make about 20 MB.
LENGTHS = {"rpc": 42_000, "grpc": 42_000, "http": 8700}


class Site(AsyncExitStack):
    def __init__(self, router):
        super().__init__()
        self.router = router

    async def start_list(self, port, user, length):
        """Gives the function that reads the answer, and counts its applications."""
        request = pb.GetApplicationsRequestProto(application_types=[str(length)]).SerializeToString()
        if port == "grpc":
            options = [*grpc_mapping.CHANNEL_OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
            channel = await self.enter_async_context(grpc.aio.insecure_channel(self.router.grpc, options))
            # Only a stream lets a client leave its answer unread.
            method = channel.unary_stream(f"/{grpc_mapping.SERVICE}/getApplications")
            call = method(request, metadata=[(grpc_mapping.USER, user)])
        else:
            reader, writer = await asyncio.open_connection(*Address.parse(self.router.addresses[port]))
            self.callback(lambda: writer.transport.abort())  # A writer that nobody holds would close itself.
            path = f"/ws/v1/cluster/apps?applicationTypes={length}&user.name={user}"
            over_http = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
            over_rpc = CODEC.opening(user) + CODEC.call(1, "getApplications", request)
            writer.write(over_http if port == "http" else over_rpc)

        async def count():
            if port == "http":
                size = int(re.search(rb"Content-Length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1])
                return (await reader.readexactly(size)).count(b'"id":"application_')
            answer = await call.read() if port == "grpc" else (await read_frame(reader))[1]
            return len(pb.EncodedList.FromString(answer).items)

        return count

    async def count(self, port, user, length):
        return await (await self.start_list(port, user, length))()

    async def metric(self, name):
        async with aiohttp.request("GET", f"http://{self.router.addresses['http']}/metrics") as response:
            return float(re.search(rf"^yarn_router_{name} (\S+)", await response.text(), re.MULTILINE)[1])

    async def until_metric(self, name, holds):
        async def look():
            return holds(await self.metric(name))

        await until(look, 60)


@pytest.fixture(scope="module")
def members():
    with canned_members(2) as started:
        yield started.members


@pytest.fixture
async def site(members, tmp_path):
    arguments = [f"--sub-cluster={each.name}={each.address}" for each in members]
    with RouterProcess(tmp_path, *arguments, settings={"limits__buffered_bytes": BUDGET}) as router:
        async with Site(router) as site:
            await site.metric("buffered_bytes")
            for port in LENGTHS:
                assert await site.count(port, "first", 10) == 10
            site.resting = peak_memory_bytes(router.pid)
            yield site
        assert "Traceback" not in router.log_file.read_text()


@pytest.mark.parametrize("port", LENGTHS)
async def test_lists_wait_their_turn_within_the_budget_and_a_stalled_reader_gives_way(site, port):
    length = LENGTHS[port]
    assert await asyncio.gather(*(site.count(port, "eager", length) for _ in range(4))) == [length] * 4
    await site.until_metric("buffered_bytes", lambda count: count == 0)

    for _ in range(10):
        await site.start_list(port, "stalled", length)
    await site.until_metric("waiting_calls", lambda count: count == 9)
    with Driver(site.router.rpc, "stalled") as driver:
        assert (await driver.report(await driver.submit())).yarn_application_state == pb.RUNNING
    # This needs the stalled reader's room too.
    assert await site.count("rpc", "other", 70_000) == 70_000
    assert "cutting off a slow reader" in site.router.log_file.read_text()
    assert peak_memory_bytes(site.router.pid) - site.resting < BUDGET

    await site.aclose()
    await site.until_metric("buffered_bytes", lambda count: count == 0)
    assert await site.metric("waiting_calls") == 0


async def test_a_list_over_the_budget_fails_within_it_and_one_that_just_fits_goes_through(site):
    url = f"http://{site.router.addresses['http']}/ws/v1/cluster/apps?applicationTypes={8 * LENGTHS['http']}"
    async with aiohttp.request("GET", url) as response:
        assert response.status == 400
        assert "limits.buffered_bytes. Ask for less." in await response.text()
    with Driver(site.router.rpc, "alice") as driver, fails_with(errors.YARN, "limits.buffered_bytes"):
        await driver.applications(application_types=["200000"])
    assert peak_memory_bytes(site.router.pid) - site.resting < 1.25 * BUDGET
    assert await site.count("rpc", "alice", 120_000) == 120_000
