"""A master's connection and one to its RM, joined. Each is read only as fast as the other is written."""

import asyncio
from contextlib import suppress
from typing import cast

from router.frontends.connection_limits import ConnectionLimiter
from yarnproto.rpc import sasl
from yarnproto.rpc.framing import FrameReader, FramingError
from yarnproto.rpc.sasl import MAX_WRAPPED_BYTES, SaslError, Step

# How long a master has to read what its RM said before it hung up.
_LAST_WORDS_SECONDS = 2.0


class Splice(asyncio.Protocol):
    """It is itself the protocol of the connection to the RM."""

    _rm: asyncio.Transport

    def __init__(self, master: asyncio.Transport, limiter: ConnectionLimiter) -> None:
        self._master = master
        self._limiter = limiter
        self._handshake: FrameReader | None = FrameReader(MAX_WRAPPED_BYTES)
        self._handshake_ended = asyncio.Event()
        self._master_spoke_last = False
        self._masters_steps: FrameReader | None = None
        # The master's first step of substance, which is what the RM judges.
        self.proof = b""
        self.closed = asyncio.Event()

    async def start(self, opening: bytes, seconds: float) -> bool:
        """Whether the RM admits the master in that time."""
        self._master.set_protocol(_MasterEnd(self))
        self._master.resume_reading()
        self.to_rm(opening)
        self._masters_steps = FrameReader(MAX_WRAPPED_BYTES)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._handshake_ended.wait()
        return self._handshake is None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._rm = cast(asyncio.Transport, transport)

    def to_rm(self, data: bytes) -> None:
        self._master_spoke_last = True
        if not self._rm.is_closing():
            self._rm.write(data)
        if self._masters_steps is not None:
            self._note_proof(self._masters_steps, data)

    def _note_proof(self, steps: FrameReader, data: bytes) -> None:
        try:
            if frames := steps.feed(data):
                self.proof, self._masters_steps = sasl.read_step(frames[0]).token, None
        except SaslError, FramingError:
            self.close()

    def data_received(self, data: bytes) -> None:
        self._master_spoke_last = False
        if not self._master.is_closing():
            self._master.write(data)
        if self._handshake is not None:
            # An RM that refuses the master says so in a frame that is no SASL step, and then hangs up.
            with suppress(SaslError, FramingError):
                if any(sasl.read_step(frame).state == Step.SUCCESS for frame in self._handshake.feed(data)):
                    self._handshake = self._masters_steps = None
                    self._handshake_ended.set()

    def pause_writing(self) -> None:
        self._slow_down(self._master)

    def resume_writing(self) -> None:
        self._speed_up(self._master)

    def master_is_slow(self, is_slow: bool) -> None:
        (self._slow_down if is_slow else self._speed_up)(self._rm)

    def _slow_down(self, source: asyncio.Transport) -> None:
        source.pause_reading()
        self._count_bytes()

    def _speed_up(self, source: asyncio.Transport) -> None:
        source.resume_reading()
        self._count_bytes()

    def _count_bytes(self) -> None:
        if not self.closed.is_set():
            self._limiter.hold(self._master, self._master.get_write_buffer_size() + self._rm.get_write_buffer_size())

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def close_if_idle(self) -> None:
        if not self._master_spoke_last:
            self.close()

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            self._handshake_ended.set()
            self._rm.abort()
            self._master.close()
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self._master.abort)


class _MasterEnd(asyncio.Protocol):
    def __init__(self, splice: Splice) -> None:
        self._splice = splice
        self.data_received = splice.to_rm  # type: ignore[method-assign]

    def pause_writing(self) -> None:
        self._splice.master_is_slow(True)

    def resume_writing(self) -> None:
        self._splice.master_is_slow(False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._splice.close()
