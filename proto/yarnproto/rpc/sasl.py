"""What both ends of a SASL connection share: protection levels, and the frames that carry protected bytes."""

from collections.abc import Callable
from enum import IntEnum
from io import BytesIO
from typing import Protocol

from google.protobuf.message import DecodeError

from yarnproto import pb
from yarnproto.rpc.framing import FrameReader, FrameTooLarge, FramingError, read_length, take_delimited

KERBEROS, TOKEN = "KERBEROS", "TOKEN"
# What each end says that it can take in one piece.
MAX_WRAPPED_BYTES = 65536
# Room for a mechanism's own header and checksum.
_OVERHEAD_BYTES = 256

Step = pb.RpcSaslProto
_BEFORE_TOKEN = Step(state=Step.WRAP, token=b"").SerializeToString()[:-1]  # without the token's length
# Enough for a frame's header, and for what comes before its token.
_START_BYTES = 1024


class SaslError(Exception):
    """The other end has not proven who it is, or its bytes were tampered with."""


class Protection(IntEnum):
    """The values of hadoop.rpc.protection, numbered as the bits of RFC 4752."""

    authentication = 1
    integrity = 2
    privacy = 4


class Layer(Protocol):
    """Signs or seals what follows a handshake."""

    peer_max_bytes: int

    def wrap(self, data: bytes) -> bytes: ...

    def unwrap(self, token: bytes) -> bytes:
        """Raises SaslError."""


def read_step(frame: bytes) -> Step:
    """The message after a frame's header. Raises SaslError."""
    try:
        return Step.FromString(take_delimited(frame, take_delimited(frame, 0)[1])[0])
    except FramingError, DecodeError:
        raise SaslError("a frame is not SASL") from None


def token_in(frame: bytes) -> bytes:
    step = read_step(frame)
    if step.state != Step.WRAP:
        raise SaslError("a frame came without protection")
    return step.token


class TokenReader(FrameReader):
    """Cuts a protected stream into tokens. Hadoop makes one of a whole reply, so a long one is never copied."""

    def __init__(self, most_bytes: int) -> None:
        super().__init__(2 * MAX_WRAPPED_BYTES)
        self._most_bytes = most_bytes
        # Of a long frame: its size, its start until the token is found there, and then the token so far.
        self.long_bytes = 0
        self._start = b""
        self._token: BytesIO | None = None
        self._left = 0

    @property
    def held_bytes(self) -> int:
        return len(self.partial) + (self._token.tell() if self._token else 0)

    def tokens(self, data: bytes) -> list[bytes]:
        """Raises SaslError or FramingError."""
        found: list[bytes] = []
        while data:
            if not self.long_bytes:
                found += map(token_in, self.feed(data))
                data, self._start = self._start, b""
            elif self._token is None:
                data = self._read_start(self._start + data)
            else:
                piece, data = data[: self._left], data[self._left :]
                self._left -= self._token.write(piece)
                if not self._left:
                    found.append(self._token.getvalue())
                    self.long_bytes, self._token = 0, None
        return found

    def _too_large(self, size: int, rest: bytes) -> list[bytes]:
        if size > self._most_bytes:
            raise FrameTooLarge(size, self._most_bytes)
        self.long_bytes, self._start = size, rest
        return []

    def _read_start(self, start: bytes) -> bytes:
        """Gives what has come of the token."""
        if len(start) < _START_BYTES:
            self._start = start
            return b""
        _, position = read_length(start, take_delimited(start, 0)[1])
        if not start.startswith(_BEFORE_TOKEN, position):
            raise SaslError("a frame came without protection")
        self._left, position = read_length(start, position + len(_BEFORE_TOKEN))
        if position + self._left != self.long_bytes:
            raise SaslError("a frame is not SASL")
        self._start, self._token = b"", BytesIO()
        return start[position:]


def wrapped(layer: Layer, data: bytes, framed: Callable[[Step], bytes]) -> list[bytes]:
    size = max(min(layer.peer_max_bytes, MAX_WRAPPED_BYTES) - _OVERHEAD_BYTES, _OVERHEAD_BYTES)
    return [framed(Step(state=Step.WRAP, token=layer.wrap(data[at : at + size]))) for at in range(0, len(data), size)]
