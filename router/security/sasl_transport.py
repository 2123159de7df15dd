"""A connection that first carries a SASL handshake, and then another protocol, protected as was agreed."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import cast

from statestore.batching import next_turn
from yarnproto.rpc import sasl
from yarnproto.rpc.framing import FrameTooLarge, FramingError
from yarnproto.rpc.sasl import MAX_WRAPPED_BYTES, Layer, SaslError, Step

# A ticket that lists a user's groups can have 48 KB.
_MAX_HANDSHAKE_FRAME = 2 * MAX_WRAPPED_BYTES
# So much is unwrapped, or passed on, in a few milliseconds.
_SLICE_BYTES = 250_000


_PASSED_THROUGH = (
    "abort",
    "close",
    "is_closing",
    "get_extra_info",
    "get_write_buffer_size",
)


class SaslTransport(asyncio.Protocol):
    """To the inner protocol it is the transport."""

    transport: asyncio.Transport

    def __init__(self, framed: Callable[[Step], bytes], max_frame_bytes: int) -> None:
        self._framed = framed
        self._stream = asyncio.StreamReader(MAX_WRAPPED_BYTES)
        self._tokens = sasl.TokenReader(max_frame_bytes + MAX_WRAPPED_BYTES)
        # While a long token comes in or is unwrapped, the connection is read only between turns of this task.
        self._catching_up: asyncio.Task[None] | None = None
        self._is_paused = False  # by the inner protocol
        # While a thread uses the layer, which is not safe to share.
        self._unwritten: list[bytes] | None = None
        self._plain = b""
        self._inner: asyncio.Protocol | None = None
        self.layer: Layer | None = None

    @property
    def held_bytes(self) -> int:
        return self._tokens.held_bytes

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._stream.set_transport(transport)
        for name in _PASSED_THROUGH:
            setattr(self, name, getattr(transport, name))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._inner is None:
            self._stream.feed_eof()
        else:
            self._inner.connection_lost(exc)
        self._tokens = sasl.TokenReader(0)  # The two protocols refer to each other, and must not keep a long token.
        if self._catching_up is not None:
            self._catching_up.cancel()

    def pause_reading(self) -> None:
        self._is_paused = True
        self.transport.pause_reading()

    def resume_reading(self) -> None:
        self._is_paused = False
        if self._catching_up is None:
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        if self._inner is not None:
            self._inner.pause_writing()

    def resume_writing(self) -> None:
        if self._inner is not None:
            self._inner.resume_writing()

    def data_received(self, data: bytes) -> None:
        if self._inner is None:
            self._stream.feed_data(data)
            return
        if self.layer is not None:
            try:
                tokens = self._tokens.tokens(data)
                if self._tokens.long_bytes or sum(map(len, tokens)) > _SLICE_BYTES:
                    self.transport.pause_reading()
                    self._catching_up = asyncio.create_task(self._catch_up(self._inner, self.layer, deque(tokens)))
                    return
                data = b"".join(map(self.layer.unwrap, tokens))
            except SaslError, FramingError:
                self.transport.abort()
                return
        self._inner.data_received(data)

    async def _catch_up(self, inner: asyncio.Protocol, layer: Layer, tokens: deque[bytes]) -> None:
        inner.data_received(b"")  # It is a sign of life, and its bytes are counted.
        await next_turn()
        try:
            while tokens:
                plain = await self._unwrapped(layer, tokens.popleft())
                for start in range(0, len(plain), _SLICE_BYTES):
                    if self.transport.is_closing():
                        return
                    inner.data_received(plain[start : start + _SLICE_BYTES])
                    await next_turn()
        except SaslError:
            self.transport.abort()
        self._catching_up = None
        if not self._is_paused and not self.transport.is_closing():
            self.transport.resume_reading()

    async def _unwrapped(self, layer: Layer, token: bytes) -> bytes:
        if len(token) <= _SLICE_BYTES:
            return layer.unwrap(token)
        unwritten = self._unwritten = []
        plain = await asyncio.to_thread(layer.unwrap, token)
        self._unwritten = None
        for data in unwritten if not self.transport.is_closing() else ():
            self.write(data)
        return plain

    def write(self, data: bytes) -> None:
        if self._unwritten is not None:
            self._unwritten.append(data)
            return
        try:
            self.transport.writelines([data] if self.layer is None else sasl.wrapped(self.layer, data, self._framed))
        except SaslError:
            self.transport.abort()

    def writelines(self, pieces: Iterable[bytes]) -> None:
        self.write(b"".join(pieces))

    def send_step(self, step: Step) -> None:
        self.transport.write(self._framed(step))

    async def read(self, count: int) -> bytes:
        """Until `hand_over`. Raises EOFError, SaslError or FramingError."""
        if self.layer is None:
            return await self._stream.readexactly(count)
        while len(self._plain) < count:
            size = _checked_size(await self._stream.readexactly(4))
            self._plain += self.layer.unwrap(sasl.token_in(await self._stream.readexactly(size)))
        taken, self._plain = self._plain[:count], self._plain[count:]
        return taken

    async def read_frame(self) -> bytes:
        return await self.read(_checked_size(await self.read(4)))

    async def expect(self, state: Step.SaslState.ValueType) -> Step:
        step = sasl.read_step(await self.read_frame())
        if step.state != state:
            raise SaslError(f"{Step.SaslState.Name(state)} was expected")
        return step

    async def hand_over(self, inner: asyncio.Protocol) -> None:
        if self.transport.is_closing():
            raise EOFError
        self._stream.feed_eof()
        early = await self._stream.read()  # After the end of the stream, this does not wait.
        self._inner = inner
        inner.connection_made(cast(asyncio.Transport, self))
        if self._plain:
            inner.data_received(self._plain)
        self._plain = b""
        self.data_received(early)


def _checked_size(prefix: bytes) -> int:
    if (size := int.from_bytes(prefix)) > _MAX_HANDSHAKE_FRAME:
        raise FrameTooLarge(size, _MAX_HANDSHAKE_FRAME)
    return size
