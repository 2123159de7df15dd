"""A long list is read in parts, and taken apart in pieces."""

import asyncio
from contextlib import asynccontextmanager
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from router.core.merges import in_parts, list_encoding
from router.core.merges.in_parts import PartedList
from router.frontends.rest import formats
from router.frontends.rest.tree_merges import TreeApplications
from statestore.batching import in_turns
from tests.rig import fails_with
from yarnproto import errors, pb
from yarnproto.pb.web_pb2 import WebRequest

EVERYTHING = pb.GetApplicationsRequestProto()


def report(number, start_ms, size=100):
    proto_id = pb.ApplicationIdProto(cluster_timestamp=1, id=number)
    return pb.ApplicationReportProto(applicationId=proto_id, startTime=start_ms, diagnostics="x" * size)


class Rm:
    """It filters and stops as tests/real/test_long_lists.py shows of a real one."""

    def __init__(self, reports, most_bytes=10**9):
        self.reports, self.most_bytes, self.sizes = reports, most_bytes, []

    @asynccontextmanager
    async def ask(self, request):
        found = [each for each in self.reports if request.start_begin <= each.startTime <= request.start_end]
        answer = pb.GetApplicationsResponseProto(applications=found[: request.limit or None]).SerializeToString()
        self.sizes.append(len(answer))
        if len(answer) > self.most_bytes:
            raise errors.reply_too_large(self.most_bytes)
        yield answer

    async def numbers(self, listing):
        self.sizes = []
        items = [item async for page in listing.read(self.ask, EVERYTHING) for item in page]
        return sorted(pb.ApplicationReportProto.FromString(item).applicationId.id for item in items)


@pytest.fixture(autouse=True, scope="module")
def small_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(in_parts, "PART_BYTES", 10_000)
        yield


@given(st.lists(st.tuples(st.integers(0, 12) | st.integers(0, 2**62), st.sampled_from([0, 900, 12_000])), max_size=60))
def test_each_application_comes_once_whatever_the_times_and_sizes(shapes):
    rm, listing = Rm([report(number, *shape) for number, shape in enumerate(shapes)]), PartedList()
    for _ in range(2):
        assert asyncio.run(rm.numbers(listing)) == list(range(len(shapes)))


@pytest.mark.parametrize("order", [list, reversed, lambda reports: Random(0).sample(reports, len(reports))])
async def test_the_cost_is_linear_and_the_second_time_nothing_is_read_twice(order):
    rm, listing = Rm(list(order([report(number, 10**12 + 7 * number) for number in range(3000)]))), PartedList()
    whole = pb.GetApplicationsResponseProto(applications=rm.reports).ByteSize()
    assert await rm.numbers(listing) == list(range(3000))
    assert sum(rm.sizes) < 3 * whole
    assert max(rm.sizes) < 1.1 * in_parts.PART_BYTES
    await rm.numbers(listing)
    assert sum(rm.sizes) == whole
    assert len(rm.sizes) < 3 * whole / in_parts.PART_BYTES
    del rm.reports[10:]
    await rm.numbers(listing)
    await rm.numbers(listing)
    assert len(rm.sizes) == 1


async def test_an_answer_that_was_too_large_is_not_asked_for_again():
    rm, listing = Rm([report(number, number, 20_000) for number in range(30)], most_bytes=50_000), PartedList()
    assert await rm.numbers(listing) == list(range(30))
    assert max(rm.sizes) > rm.most_bytes
    assert await rm.numbers(listing) == list(range(30))
    assert max(rm.sizes) < rm.most_bytes


async def test_a_list_that_cannot_be_split_is_an_error():
    with fails_with(errors.YARN, "over the limit"):
        await Rm([report(number, 5, 20_000) for number in range(30)], most_bytes=50_000).numbers(PartedList())

    @asynccontextmanager
    async def ignore_the_range(request):
        yield pb.GetApplicationsResponseProto(applications=[report(1, 5)] * request.limit).SerializeToString()

    with fails_with(errors.RPC_SERVER, "did not start in the range"):
        await anext(PartedList().read(ignore_the_range, EVERYTHING))


@pytest.mark.parametrize("piece_bytes", [1, 150, 10**6])
def test_pieces_give_the_items_of_the_whole(monkeypatch, piece_bytes):
    for module in (formats, list_encoding):
        monkeypatch.setattr(module, "PIECE_BYTES", piece_bytes)
    reports = [report(number, 1, 30 * number).SerializeToString() for number in range(12)]
    form = list_encoding.ProtobufApplications(EVERYTHING)
    assert list(form.items(form.run_of(reports))) == reports
    for tree in (formats.JSON, formats.XML):
        items = [
            tree.dump_item({"id": f"application_1_{n}", "name": ',{"id":"application_<app>'}, "app") for n in range(9)
        ]
        body = b"".join(tree.enclosed(items, "apps", "app"))
        assert list(map(bytes, tree.items(memoryview(body), "apps", "app"))) == items


async def test_long_jobs_take_turns_one_at_a_time():
    done, seen = [], []

    async def job():
        async for some in in_turns(range(30), 10):
            done.append(some)

    jobs = asyncio.gather(*(job() for _ in range(50)))
    while not jobs.done():
        seen.append(len(done))
        await asyncio.sleep(0)
    assert len(done) == 150
    assert set(seen) >= set(range(150))


def test_a_higher_limit_leaves_the_callers_own_for_a_call_that_begins_again():
    request = pb.GetApplicationsRequestProto(limit=1)
    assert type(request).FromString(list_encoding.ProtobufApplications(request).with_limit(9)).limit == 9
    assert request.limit == 1
    wanted = WebRequest(query=[{"name": "limit", "value": "1"}])
    assert TreeApplications(WebRequest.FromString(TreeApplications(wanted).with_limit(9))).limit == 9
    assert TreeApplications(wanted).limit == 1
