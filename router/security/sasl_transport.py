"""A connection that first carries a SASL handshake, and then another protocol, protected as was agreed."""

import asyncio
from collections.abc import Callable, Iterable
from typing import cast

from yarnproto.rpc import sasl
from yarnproto.rpc.framing import FrameReader, FrameTooLarge, FramingError
from yarnproto.rpc.sasl import MAX_WRAPPED_BYTES, Layer, SaslError, Step

# A ticket that lists a user's groups can have 48 KB.
_MAX_HANDSHAKE_FRAME = 2 * MAX_WRAPPED_BYTES


_PASSED_THROUGH = (
    "abort",
    "close",
    "is_closing",
    "get_extra_info",
    "get_write_buffer_size",
    "pause_reading",
    "resume_reading",
)


class SaslTransport(asyncio.Protocol):
    """To the inner protocol it is the transport."""

    transport: asyncio.Transport

    def __init__(self, framed: Callable[[Step], bytes], max_frame_bytes: int) -> None:
        self._framed = framed
        self._stream = asyncio.StreamReader(MAX_WRAPPED_BYTES)
        self._frames = FrameReader(max_frame_bytes + MAX_WRAPPED_BYTES)
        self._plain = b""
        self._inner: asyncio.Protocol | None = None
        self.layer: Layer | None = None

    @property
    def partial_frame(self) -> bytearray:
        return self._frames.partial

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
                data = b"".join([sasl.unwrapped(self.layer, frame) for frame in self._frames.feed(data)])
            except (SaslError, FramingError):
                self.transport.abort()
                return
        self._inner.data_received(data)

    def write(self, data: bytes) -> None:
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
            self._plain += sasl.unwrapped(self.layer, await self._stream.readexactly(size))
        taken, self._plain = self._plain[:count], self._plain[count:]
        return taken

    async def read_frame(self) -> bytes:
        return await self.read(_checked_size(await self.read(4)))

    async def expect(self, state: "Step.SaslState.ValueType") -> Step:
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
