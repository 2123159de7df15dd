"""The client's side of one connection."""

from collections.abc import Callable

from yarnproto import pb
from yarnproto.errors import HadoopError
from yarnproto.rpc import framing
from yarnproto.rpc.framing import (
    FrameReader,
    FrameTooLarge,
    FramingError,
    delimited,
    pack_length,
    read_length,
    take_delimited,
    varint,
)

_Request = pb.RpcRequestHeaderProto
_Response = pb.RpcResponseHeaderProto
_SUCCESS = _Response.SUCCESS

# A connection uses an id again once its reply has come, so there are few, and their headers can be kept.
_HEADERS_KEPT = 16384
# Enough for a success's header and the length of its message.
_START_BYTES = 0x80 + 5


class FatalReply(Exception):
    """The server is closing the connection, because of the call named or of none."""

    def __init__(self, call_id: int, error: HadoopError) -> None:
        super().__init__(str(error))
        self.call_id = call_id
        self.error = error


def preamble(auth: int) -> bytes:
    return framing.MAGIC + bytes([framing.VERSION, 0, auth])


class ClientCodec:
    def __init__(self, protocol: str, client_id: bytes) -> None:
        self._protocol = protocol
        self._client_id = client_id
        self._headers: dict[tuple[int, str], bytes] = {}

    def opening(self, user: str, real_user: str | None = None) -> bytes:
        """The preamble and connection context of simple authentication."""
        return preamble(framing.AUTH_NONE) + self.context(user, real_user)

    def context(self, user: str, real_user: str | None = None) -> bytes:
        who = pb.UserInformationProto(effectiveUser=user, realUser=real_user)
        context = pb.IpcConnectionContextProto(userInfo=who, protocol=self._protocol)
        return self.control_frame(framing.CONTEXT_CALL_ID, context.SerializeToString())

    def sasl(self, step: pb.RpcSaslProto) -> bytes:
        return self.control_frame(framing.SASL_CALL_ID, step.SerializeToString())

    def control_frame(self, call_id: int, *messages: bytes) -> bytes:
        header = _Request(
            rpcKind=pb.RPC_PROTOCOL_BUFFER,
            rpcOp=_Request.RPC_FINAL_PACKET,
            callId=call_id,
            clientId=self._client_id,
            retryCount=-1,
        )
        return framing.frame(header.SerializeToString(), *messages)

    def call(self, call_id: int, method: str, request: bytes, caller_context: bytes = b"") -> bytes:
        """One call's frame. `caller_context` is an encoded RPCCallerContextProto."""
        headers = self._headers.get((call_id, method))
        if headers is None or caller_context:
            headers = self._new_headers(call_id, method, caller_context)
        size = varint(len(request))
        return b"".join((pack_length(len(headers) + len(size) + len(request)), headers, size, request))

    def _new_headers(self, call_id: int, method: str, caller_context: bytes) -> bytes:
        first = _Request(
            rpcKind=pb.RPC_PROTOCOL_BUFFER,
            rpcOp=_Request.RPC_FINAL_PACKET,
            callId=call_id,
            clientId=self._client_id,
            retryCount=0,
        ).SerializeToString()
        second = pb.RequestHeaderProto(
            methodName=method, declaringClassProtocolName=self._protocol, clientProtocolVersion=framing.PROTOCOL_VERSION
        ).SerializeToString()
        if caller_context:
            return delimited(first + b"\x3a" + delimited(caller_context)) + delimited(second)  # field 7
        if len(self._headers) >= _HEADERS_KEPT:
            self._headers.clear()
        return self._headers.setdefault((call_id, method), delimited(first) + delimited(second))


class ReplyReader(FrameReader):
    """Gives short replies as frames. A long answer is never buffered here.

    `receiver_for` gets its call's id and its size, and gives the function that takes its pieces.
    """

    def __init__(self, short_bytes: int, receiver_for: Callable[[int, int], Callable[[memoryview], None]]) -> None:
        super().__init__(short_bytes)
        self._receiver_for = receiver_for

    def drop_partial(self) -> None:
        """The connection has ended. Its objects refer to each other, and would otherwise wait for a collection."""
        self._receive: Callable[[memoryview], None] = lambda piece: None
        self._receiver_for = lambda call_id, size: lambda piece: None

    def _too_large(self, size: int, rest: bytes) -> list[bytes]:
        self._size, self._start = size, b""
        # Replacing the method spares all other replies a test for this case.
        vars(self)["feed"] = self._read_start
        return self._read_start(rest)

    def _read_start(self, data: bytes) -> list[bytes]:
        start = self._start = self._start + data
        if len(start) < _START_BYTES:
            return []
        self._start = b""
        header = _Response.FromString(take_delimited(start, 0)[0]) if start[0] < 0x80 else _Response()
        if not header.IsInitialized() or header.status != _SUCCESS:  # An exception's text is in its header.
            if self._size > framing.MAX_FRAME_BYTES:
                raise FrameTooLarge(self._size, framing.MAX_FRAME_BYTES)
            del vars(self)["feed"]
            self.partial += pack_length(self._size)
            self._needed = len(self.partial) + self._size
            return self.feed(start)
        self._left, position = read_length(start, start[0] + 1)
        if position + self._left != self._size:
            raise FramingError("the frame and its message differ in length")
        self._receive = self._receiver_for(header.callId, self._left)
        vars(self)["feed"] = self._pass_on
        return self._pass_on(start[position:])

    def _pass_on(self, data: bytes) -> list[bytes]:
        piece = memoryview(data)[: self._left]
        self._left -= len(piece)
        self._receive(piece)
        if self._left:
            return []
        del vars(self)["feed"]
        return self.feed(data[len(piece) :])


# The header of a successful reply, with its length -> its call id.
_successes: dict[bytes, int] = {}


def read_reply(frame: bytes) -> tuple[int, bytes | HadoopError]:
    """A reply's call id and outcome. Raises FatalReply, FramingError or DecodeError."""
    position = frame[0] + 1 if frame else 0
    call_id = _successes.get(frame[:position])
    if call_id is not None:
        return call_id, take_delimited(frame, position)[0]
    encoded, position = take_delimited(frame, 0)
    header = _Response.FromString(encoded)
    if header.status == _SUCCESS:
        if len(_successes) >= _HEADERS_KEPT:
            _successes.clear()
        if len(encoded) < 0x80:
            _successes[frame[:position]] = header.callId
        return header.callId, take_delimited(frame, position)[0]
    error = HadoopError(_text(header.exceptionClassName), _text(header.errorMsg), header.errorDetail)
    if header.status == _Response.FATAL:
        raise FatalReply(header.callId, error)
    return header.callId, error


def _text(value: str | bytes) -> str:
    """protobuf hands over bytes in place of a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
