import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from router.core.methods import METHODS
from yarnproto import ids, pb, resources
from yarnproto.errors import HadoopError
from yarnproto.rpc import framing, server_codec
from yarnproto.rpc.client_codec import ClientCodec, FatalReply, read_reply
from yarnproto.services import CLIENT_SERVICE as SERVICE

PROTO = Path(__file__).parents[2] / "proto"
CODEC = ClientCodec(framing.CLIENT_PROTOCOL, bytes(16))


def test_generated_code_is_up_to_date(tmp_path):
    subprocess.run([PROTO / "generate.sh", tmp_path], check=True)
    fresh = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*_pb2.py*")}
    assert fresh == {
        path.relative_to(PROTO): path.read_text() for path in PROTO.rglob("*_pb2.py*") if path.suffix != ".pyc"
    }


def test_every_method_of_the_service_has_a_table_row():
    assert set(METHODS) == set(SERVICE.methods_by_name)
    assert len(METHODS) == 35


def test_the_documented_method_table_is_the_real_one():
    rows = re.findall(
        r"^\| `(\w+)` \| (\w+) \| (yes|no) \|", (PROTO.parent / "docs/methods.md").read_text(), re.MULTILINE
    )
    assert rows == [(row.name, row.route.value, "yes" if row.safe_to_resend else "no") for row in METHODS.values()]


@given(st.lists(st.tuples(st.integers(0, 2**31 - 1), st.binary(max_size=300)), max_size=5), st.data())
def test_calls_arrive_whole_however_the_stream_is_split(calls, data):
    stream = CODEC.opening("alice") + b"".join(CODEC.call(call_id, "m", body) for call_id, body in calls)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=20)))
    codec = server_codec.ServerCodec(print, 1000)
    arrived = [
        call for start, end in zip([0, *cuts], [*cuts, None], strict=True) for call in codec.feed(stream[start:end])
    ]
    assert [read_reply((server_codec.success(*sent_as, body) + body)[4:]) for *sent_as, body in arrived] == calls


@given(
    st.lists(st.integers(0, 2**31 - 1), min_size=2, max_size=4),
    st.integers(-1, 2**31 - 1),
    st.binary(max_size=200),
    st.binary(max_size=4),
)
def test_a_reply_has_its_calls_id_whether_or_not_the_header_was_seen_before(call_ids, retries, client_id, tail):
    codec, fields = server_codec.ServerCodec(print, 1000, "alice"), {"clientId": client_id, "retryCount": retries}
    for call_id in call_ids:
        header = pb.RpcRequestHeaderProto(rpcKind=2, rpcOp=0, callId=call_id, **fields).SerializeToString()
        header += b"\x18\x02" if len(tail) == 4 else b""  # The last id counts.
        (call,) = codec.feed(framing.frame(header, b"", tail))
        wanted = pb.RpcResponseHeaderProto(callId=pb.RpcRequestHeaderProto.FromString(header).callId, **fields)
        for frame in (server_codec.success(*call), server_codec.failure(*call[:2], HadoopError("a", "b"))):
            reply = pb.RpcResponseHeaderProto.FromString(framing.take_delimited(frame, 4)[0])
            assert (reply.callId, reply.clientId, reply.retryCount) == (wanted.callId, client_id, retries)


@pytest.mark.parametrize(
    "found_by_fuzzing",
    [
        "1a08dfffffff0f100218092203a7d1422a036d736730013a004001",
        "1a08dfffffff0f100218092203612e422a036d739530013a004001",
        "1a08dfffffff0f100218092203a7d1422a036d736710013a004001",
    ],
)
def test_an_exception_that_is_not_utf_8_can_be_passed_on(found_by_fuzzing):
    try:
        _, error = read_reply(bytes.fromhex(found_by_fuzzing))
    except FatalReply as fatal:
        error = fatal.error
    assert "\ufffd".encode() in server_codec.fatal(None, error).farewell


@given(st.integers(0, 200), st.binary(min_size=1, max_size=8))
def test_a_damaged_stream_gives_calls_or_a_hangup_and_nothing_else(position, damage):
    stream = CODEC.opening("alice") + CODEC.call(1, "getClusterMetrics", b"")
    try:
        calls = server_codec.ServerCodec(print, 1000).feed(
            stream[:position] + damage + stream[position + len(damage) :]
        )
    except server_codec.Hangup as hangup:
        assert str(hangup)
    else:
        assert len(calls) <= 1


@pytest.mark.parametrize("text", ["", "application_1", "application_1_2 ", "job_1_2", "application_1_9999999999"])
def test_bad_application_ids_are_refused(text):
    with pytest.raises(ValueError):
        ids.parse_application(text)


def test_resources_add_up_across_units_and_do_not_overflow():
    def resource(memory, **custom):
        entries = [{"key": name, "value": value, "units": units} for name, (value, units) in custom.items()]
        return pb.ResourceProto(memory=memory, virtual_cores=2**31 - 1, resource_value_map=entries)

    first, second = resource(1024, disk=(2, "Gi"), gpu=(1, "")), resource(512, disk=(512, "Mi"), fpga=(2**63 - 1, ""))
    assert resources.total([first, second]) == resource(1536, disk=(2560, "Mi"), gpu=(1, ""), fpga=(2**63 - 1, ""))
    assert resources.largest([first, second]) == resource(1024, disk=(2048, "Mi"), gpu=(1, ""), fpga=(2**63 - 1, ""))
    assert resources.excess(resources.amounts(resource(1, disk=(2049, "Mi"))), resources.amounts(first)) == "disk"
    assert resources.excess(resources.amounts(resource(1, disk=(2048, "Mi"))), resources.amounts(first)) is None
