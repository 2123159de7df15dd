"""Raw Hadoop RPC streams, and what a server must answer. A real RM is held to the same table."""

import asyncio

from yarnproto import errors, pb
from yarnproto.rpc import framing
from yarnproto.rpc.client_codec import ClientCodec

CODEC = ClientCodec(framing.CLIENT_PROTOCOL, b"c" * 16)
OPENING = CODEC.opening("alice")
_CALL = CODEC.call(1, "getClusterMetrics", b"")
_Reply = pb.RpcResponseHeaderProto
_METHOD = pb.RequestHeaderProto(
    methodName="getClusterMetrics", declaringClassProtocolName=framing.CLIENT_PROTOCOL, clientProtocolVersion=1
)


def _call_with(method=_METHOD, **header):
    fields = {"rpcKind": pb.RPC_PROTOCOL_BUFFER, "rpcOp": 0, "callId": 1, "clientId": b"", **header}
    return framing.frame(pb.RpcRequestHeaderProto(**fields).SerializeToString(), method.SerializeToString(), b"")


def _method_with(**fields):
    method = pb.RequestHeaderProto(**fields)
    return pb.RequestHeaderProto.FromString(_METHOD.SerializeToString() + method.SerializePartialToString())


_BAD_HEADER = ("FATAL", "FATAL_INVALID_RPC_HEADER", errors.RPC_SERVER)
_WRONG_VERSION = ("FATAL", "FATAL_VERSION_MISMATCH", errors.VERSION_MISMATCH)

BAD_STREAMS = {
    "http": (b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", "HTTP/1.1 404"),
    "newer version": (b"hrpc\x0a\x00\x00", _WRONG_VERSION),
    "not hadoop": (b"xxxx\x09\x00\x00", _WRONG_VERSION),
    "oversized": (OPENING + b"\x7f\xff\xff\xff", "closed"),
    "truncated": (OPENING + _CALL[:-9], "closed"),
    "garbage frame": (
        OPENING + framing.pack_length(4) + b"\x03\xff\xff\xff",
        ("FATAL", "FATAL_DESERIALIZING_REQUEST", errors.RPC_SERVER),
    ),
    "call before context": (OPENING[:7] + _CALL, _BAD_HEADER),
    "second context": (OPENING + OPENING[7:], _BAD_HEADER),
    "no operation": (OPENING + _call_with(rpcOp=None), _BAD_HEADER),
    "no kind": (OPENING + _call_with(rpcKind=None), _BAD_HEADER),
    "unknown special call": (OPENING + CODEC.control_frame(-9), _BAD_HEADER),
    "unknown method": (
        OPENING + CODEC.call(1, "nothing", b""),
        ("ERROR", "ERROR_NO_SUCH_METHOD", errors.NO_SUCH_METHOD),
    ),
    "unknown protocol": (
        OPENING + _call_with(_method_with(declaringClassProtocolName="other")),
        ("ERROR", "ERROR_NO_SUCH_PROTOCOL", errors.NO_SUCH_PROTOCOL),
    ),
    "unknown protocol version": (
        OPENING + _call_with(_method_with(clientProtocolVersion=2)),
        ("ERROR", "ERROR_RPC_VERSION_MISMATCH", errors.VERSION_MISMATCH),
    ),
    "garbage request": (
        OPENING + CODEC.call(1, "getApplicationReport", b"\x0a\x7f"),
        ("ERROR", "ERROR_APPLICATION", errors.INVALID_PROTOBUF),
    ),
}


async def read_frame(reader, length=None):
    frame = await reader.readexactly(int.from_bytes(length or await reader.readexactly(4)))
    header, position = framing.take_delimited(frame, 0)
    return _Reply.FromString(header), framing.take_delimited(frame, position)[0] if position < len(frame) else None


async def exchange(address, stream):
    """Sends the stream on a new connection, and describes the first thing that comes back."""
    reader, writer = await asyncio.open_connection(*address)
    try:
        writer.write(stream)
        if stream is BAD_STREAMS["truncated"][0]:
            writer.write_eof()
        async with asyncio.timeout(20):
            start = await reader.readexactly(4)
            if start == b"HTTP":
                return (start + await reader.readexactly(8)).decode()
            header, _ = await read_frame(reader, start)
        status = _Reply.RpcStatusProto.Name(header.status)
        return status, _Reply.RpcErrorCodeProto.Name(header.errorDetail), header.exceptionClassName
    except asyncio.IncompleteReadError, ConnectionResetError:
        return "closed"
    finally:
        writer.close()
