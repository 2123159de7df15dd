"""Protected streams with tokens of any length, however they are cut."""

import asyncio
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from router.security.sasl_transport import SaslTransport
from tests.rig import until
from yarnproto.rpc.framing import FrameTooLarge, pack_length
from yarnproto.rpc.sasl import SaslError, Step, TokenReader
from yarnproto.rpc.server_codec import sasl_reply


def framed(token):
    return sasl_reply(Step(state=Step.WRAP, token=token))


@given(st.lists(st.sampled_from([1, 500, 131_040, 131_072, 300_000]), max_size=5), st.integers(300, 700_000))
def test_tokens_come_whole_and_in_order(sizes, step):
    tokens = [bytes([number]) * size for number, size in enumerate(sizes)]
    stream, reader = b"".join(map(framed, tokens)), TokenReader(400_000)
    assert [each for at in range(0, len(stream), step) for each in reader.tokens(stream[at : at + step])] == tokens
    assert reader.held_bytes == 0


def test_a_long_frame_is_refused_if_it_is_too_long_or_not_protected():
    with pytest.raises(FrameTooLarge):
        TokenReader(400_000).tokens(pack_length(400_001))
    with pytest.raises(SaslError):
        TokenReader(400_000).tokens(sasl_reply(Step(state=Step.CHALLENGE, token=bytes(300_000))))


class SlowLayer:
    peer_max_bytes = 65536

    def __init__(self):
        self.is_unwrapping, self.may_end, self.wrapped = False, threading.Event(), []

    def wrap(self, data):
        self.wrapped.append(data)
        return data

    def unwrap(self, token):
        self.is_unwrapping = True
        assert self.may_end.wait(20)
        return token


async def test_the_loop_goes_on_while_a_long_token_is_unwrapped_and_writes_wait_for_the_layer():
    ours, theirs = socket.socketpair()
    loop, layer, received = asyncio.get_running_loop(), SlowLayer(), bytearray()

    class Inner(asyncio.Protocol):
        def data_received(self, data):
            received.extend(data)

    transport, link = await loop.create_connection(lambda: SaslTransport(sasl_reply, 10**7), sock=ours)
    link.layer = layer
    await link.hand_over(Inner())
    with theirs:
        theirs.setblocking(False)
        await loop.sock_sendall(theirs, framed(b"a" * 3_000_000) + framed(b"b"))
        await until(lambda: layer.is_unwrapping)
        link.write(b"call")
        assert layer.wrapped == []
        layer.may_end.set()
        await until(lambda: received == b"a" * 3_000_000 + b"b")
        assert layer.wrapped == [b"call"]
    transport.abort()
