"""The server's side of one connection: preamble, SASL, connection context, then calls."""

import re
from collections.abc import Callable, Sized
from functools import lru_cache
from typing import NamedTuple

from google.protobuf.message import DecodeError

from yarnproto import errors, pb
from yarnproto.errors import Detail, HadoopError
from yarnproto.rpc import framing
from yarnproto.rpc.framing import FrameReader, FrameTooLarge, FramingError, pack_length, take_delimited, varint

_Request = pb.RpcRequestHeaderProto
_Response = pb.RpcResponseHeaderProto
PREAMBLE_BYTES = 7
_ENVELOPES_KEPT = 8
_MAX_NAME_LENGTH = 1024
_MAX_METHOD_HEADER_BYTES = 1024
# The caller's context in it may be sent on to every RM.
_MAX_HEADER_BYTES = 65536

HTTP_ANSWER = (
    b"HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
    b"This port speaks Hadoop RPC, not HTTP.\r\n"
)
_HTTP_STARTS = (b"GET ", b"HEAD", b"POST", b"PUT ", b"DELE", b"OPTI", b"PATC")


class MethodName(NamedTuple):
    protocol: str
    version: int
    name: str


class Envelope:
    """All of a call's two headers but its id. A client sends the same few again and again."""

    __slots__ = ("caller_context", "header", "method", "reply_fields", "trailing_header_bytes")

    def __init__(self, header: pb.RpcRequestHeaderProto, method: MethodName) -> None:
        self.header = header
        self.method = method
        self.caller_context = header.callerContext.SerializeToString() if header.HasField("callerContext") else b""
        self.reply_fields = _Response(
            status=_Response.SUCCESS,
            serverIpcVersionNum=framing.VERSION,
            clientId=header.clientId,
            retryCount=header.retryCount,
        ).SerializePartialToString()
        # How much of the first header follows the id.
        self.trailing_header_bytes = -1


# One call as it arrived: its id as the reply must spell it, the rest of its headers, and its encoded request.
Incoming = tuple[bytes, Envelope, bytes]


_NO_ENVELOPE = Envelope(_Request(), MethodName("", 0, ""))
# A header's length, then "one whole protobuf call", then an id that is not negative: its zigzag form is even.
_EVEN = [re.escape(bytes(range(start, start + 0x80, 2))) for start in (0, 0x80)]
_usual_start = re.compile(
    rb"[\0-\x7f]\x08\x02\x10\x00\x18([%b]|[%b](?:[\x80-\xff]{0,2}[\0-\x7f]|[\x80-\xff]{3}[\0-\x0f]))" % tuple(_EVEN)
).match


def _unsigned(zigzag: bytes) -> bytes:
    """Halves a varint without decoding it: each byte's lowest bit moves to the top of the byte before."""
    value = int.from_bytes(zigzag, "little")
    return (value & 0x8080808080 | value >> 1 & 0x3F3F3F3F3F | value >> 2 & 0x40404040).to_bytes(len(zigzag), "little")


class Hangup(Exception):
    """The connection cannot go on. Send `farewell`, then close it."""

    def __init__(self, reason: str, farewell: bytes = b"") -> None:
        super().__init__(reason)
        self.farewell = farewell


class ServerCodec:
    """Takes a client's bytes and gives its calls. Handshake replies go to `write`."""

    def __init__(self, write: Callable[[bytes], None], max_frame_bytes: int, proven_user: str = "") -> None:
        """With `proven_user`, the handshake has already been made."""
        self._write = write
        self._frames = FrameReader(max_frame_bytes)
        self.partial_frame = self._frames.partial
        self._preamble: bytes | None = None if proven_user else b""
        self._expects_sasl = False
        # By the bytes between a call's id and its request.
        self._envelopes: dict[bytes, Envelope] = {}
        # Both are known once the connection context has arrived, and so before any call.
        self.user = proven_user
        self.real_user: str | None = None

    def feed(self, data: bytes) -> list[Incoming]:
        """Raises Hangup."""
        if self._preamble is not None:
            data = self._read_preamble(self._preamble + data)
        try:
            frames = self._frames.feed(data)
        except FrameTooLarge as error:
            raise too_large(error) from None
        calls = []
        for frame in frames:
            if start := _usual_start(frame):
                try:
                    id_end, header_end = start.end(), frame[0] + 1
                    end = header_end + 1 + frame[header_end]
                    known = self._envelopes.get(frame[id_end:end])
                    if known is not None and known.trailing_header_bytes == header_end - id_end:
                        calls.append((_unsigned(start[1]), known, take_delimited(frame, end)[0]))
                        continue
                except IndexError, FramingError:
                    pass  # The careful reading below says what is wrong.
            header = None
            try:
                encoded, position = take_delimited(frame, 0)
                if len(encoded) > _MAX_HEADER_BYTES:
                    raise FramingError("the header is too long")
                header = _Request.FromString(encoded)
                if not (
                    header.rpcKind == pb.RPC_PROTOCOL_BUFFER
                    and header.HasField("rpcOp")
                    and header.rpcOp == _Request.RPC_FINAL_PACKET
                    and header.IsInitialized()
                ):
                    raise _bad_header(header, "The header must describe one whole protobuf call")
                if header.callId < 0:
                    self._read_control_frame(header, frame, position)
                    continue
                if not self.user:
                    raise _bad_header(header, "A call came before the connection context")
                method, end = take_delimited(frame, position)
                envelope = Envelope(header, _read_method(method))
                calls.append((varint(header.callId), envelope, take_delimited(frame, end)[0]))
                # The rest of the header might name another id.
                if start and not _Request.FromString(frame[start.end() : position]).HasField("callId"):
                    if len(self._envelopes) >= _ENVELOPES_KEPT:
                        self._envelopes.clear()
                    envelope.trailing_header_bytes = position - start.end()
                    self._envelopes[frame[start.end() : end]] = envelope
            except (FramingError, DecodeError) as error:
                failure = HadoopError(
                    errors.RPC_SERVER, f"Cannot decode the frame: {error}", Detail.FATAL_DESERIALIZING_REQUEST
                )
                raise fatal(header, failure) from None
        return calls

    def _read_preamble(self, data: bytes) -> bytes:
        if len(data) < PREAMBLE_BYTES and not data.startswith(_HTTP_STARTS):
            self._preamble = data
            return b""
        self._preamble, self._expects_sasl = None, wants_sasl(data)
        return data[PREAMBLE_BYTES:]

    def _read_control_frame(self, header: pb.RpcRequestHeaderProto, frame: bytes, position: int) -> None:
        if header.callId == framing.PING_CALL_ID:
            return
        if len(frame) > 2 * _MAX_HEADER_BYTES:
            raise FramingError("a frame of the handshake is too long")
        if header.callId == framing.SASL_CALL_ID and self._expects_sasl:
            self._read_sasl(header, pb.RpcSaslProto.FromString(take_delimited(frame, position)[0]))
        elif header.callId == framing.CONTEXT_CALL_ID and not self.user and not self._expects_sasl:
            who = user_in_context(take_delimited(frame, position)[0])
            if not who.effectiveUser:
                raise _unauthorized(header, "The connection context names no user")
            self.user, self.real_user = who.effectiveUser, who.realUser or None
        else:
            raise _bad_header(header, f"Call id {header.callId} is not expected here")

    def _read_sasl(self, header: pb.RpcRequestHeaderProto, step: pb.RpcSaslProto) -> None:
        if step.state != pb.RpcSaslProto.NEGOTIATE:
            raise _unauthorized(header, "Only simple authentication is enabled")
        # A client that holds any token starts SASL. SUCCESS at this point tells it to go on without.
        self._write(sasl_reply(pb.RpcSaslProto(state=pb.RpcSaslProto.SUCCESS)))
        self._expects_sasl = False


def wants_sasl(preamble: bytes) -> bool:
    """Raises Hangup."""
    if preamble.startswith(_HTTP_STARTS):
        raise Hangup("HTTP on the RPC port", HTTP_ANSWER)
    version, auth = preamble[4], preamble[6]
    if not preamble.startswith(framing.MAGIC) or version != framing.VERSION:
        message = f"This server speaks Hadoop RPC version {framing.VERSION} only"
        raise fatal(None, HadoopError(errors.VERSION_MISMATCH, message, Detail.FATAL_VERSION_MISMATCH))
    if auth not in (framing.AUTH_NONE, framing.AUTH_SASL):
        raise _bad_header(None, f"Unknown authentication protocol {auth}")
    return auth == framing.AUTH_SASL


def user_in_context(context: bytes) -> pb.UserInformationProto:
    who = pb.IpcConnectionContextProto.FromString(context).userInfo
    # protobuf hands over bytes in place of a string that is not UTF-8.
    if not all(isinstance(name, str) and len(name) <= _MAX_NAME_LENGTH for _, name in who.ListFields()):
        raise FramingError("a user's name is too long, or not UTF-8")
    return who


def too_large(error: FrameTooLarge) -> Hangup:
    if error.size > framing.MAX_FRAME_BYTES:
        return Hangup(str(error))  # As Hadoop does, without a word.
    # A client would send it again for a quarter of an hour after any IOException.
    return fatal(None, HadoopError(errors.YARN, f"The router refuses this call: {error}.", Detail.FATAL_UNKNOWN))


@lru_cache(maxsize=256)
def _read_method(encoded: bytes) -> MethodName:
    if len(encoded) > _MAX_METHOD_HEADER_BYTES:
        raise FramingError("the method header is too long")
    header = pb.RequestHeaderProto.FromString(encoded)
    return MethodName(header.declaringClassProtocolName, header.clientProtocolVersion, header.methodName)


def success(call_id: bytes, envelope: Envelope, response: Sized) -> bytes:
    """All that comes before the response. Building a message here would be a tenth of a forwarded call's cost."""
    fields, size = envelope.reply_fields, len(response)
    head = b"%b\x08%b%b%b" % (varint(1 + len(call_id) + len(fields)), call_id, fields, varint(size))
    return pack_length(len(head) + size) + head


def failure(call_id: bytes, envelope: Envelope, error: HadoopError) -> bytes:
    """Fails one call. What was fatal to the router's own connection to an RM is not to this one."""
    detail = error.detail if error.detail < Detail.FATAL_UNKNOWN else Detail.ERROR_APPLICATION
    envelope.header.callId = _Response.FromString(b"\x08" + call_id).callId
    return _error_frame(envelope.header, _Response(status=_Response.ERROR, errorDetail=detail), error)


def sasl_reply(step: pb.RpcSaslProto) -> bytes:
    encoded = step.SerializeToString()
    return success(varint(framing.SASL_CALL_ID & 0xFFFFFFFF), _NO_ENVELOPE, encoded) + encoded


def sasl_refusal(error: HadoopError) -> Hangup:
    """Ends a handshake."""
    header = _Request(callId=framing.SASL_CALL_ID, clientId=b"")
    return fatal(header, HadoopError(error.class_name, error.message, Detail.FATAL_UNAUTHORIZED))


def fatal(request: pb.RpcRequestHeaderProto | None, error: HadoopError) -> Hangup:
    header = _Response(status=_Response.FATAL, errorDetail=error.detail)
    return Hangup(error.message, _error_frame(request or _Request(callId=-1), header, error))


def _error_frame(request: pb.RpcRequestHeaderProto, header: pb.RpcResponseHeaderProto, error: HadoopError) -> bytes:
    header.callId = request.callId & 0xFFFFFFFF
    header.clientId = request.clientId
    header.retryCount = request.retryCount
    header.serverIpcVersionNum = framing.VERSION
    header.exceptionClassName = error.class_name
    header.errorMsg = error.message
    return framing.frame(header.SerializeToString())


def _bad_header(request: pb.RpcRequestHeaderProto | None, message: str) -> Hangup:
    return fatal(request, HadoopError(errors.RPC_SERVER, message, Detail.FATAL_INVALID_RPC_HEADER))


def _unauthorized(request: pb.RpcRequestHeaderProto, message: str) -> Hangup:
    return fatal(request, HadoopError(errors.ACCESS_CONTROL, message, Detail.FATAL_UNAUTHORIZED))
