"""A Hadoop RPC server."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import cast

import structlog

from router.core.backlog import Backlog
from router.core.budget import SMALL_BYTES
from router.core.calls import Call, Caller, Method, Reply, Service, discard
from router.core.limits import Limits
from router.core.pieces import Pieces
from router.frontends.connection_limits import ConnectionLimiter
from router.frontends.long_replies import LongReplies
from yarnproto import errors
from yarnproto.errors import Detail, HadoopError
from yarnproto.rpc import framing, server_codec
from yarnproto.rpc.server_codec import Envelope, Hangup, MethodName, ServerCodec

log = structlog.get_logger()

# Beyond this a connection is not read until some of its calls have ended.
_MAX_CALLS_PER_CONNECTION = 1024
# After this much the other connections get a turn. libuv would read up to 8 MB from one.
_BYTES_PER_TURN = 128 * 1024


_STOPPING = HadoopError(errors.STANDBY, "Try again later: this router is stopping.")


class RpcServer:
    def __init__(
        self,
        service: Service,
        protocols: Mapping[str, Mapping[str, Method]],
        *,
        limits: Limits | None = None,
        backlog: Backlog | None = None,
        accept: Callable[[RpcServer], asyncio.Protocol] | None = None,
        is_for_administrators: bool = False,
    ) -> None:
        self.service = service
        self.limits = limits or Limits()
        self.limiter = ConnectionLimiter(self.limits, backlog or Backlog(lambda: self.limits.buffered_bytes))
        self.is_for_administrators = is_for_administrators
        self._accept = accept  # takes each new connection, if callers must first prove who they are
        self.methods = {
            MethodName(protocol, framing.PROTOCOL_VERSION, name): row
            for protocol, methods in protocols.items()
            for name, row in methods.items()
        }
        self.connections: set[CallerConnection] = set()
        self.is_stopping = False
        self._protocols = list(protocols)
        self._listener: asyncio.Server | None = None

    async def start(self, listening: socket.socket) -> None:
        factory = partial(self._accept or CallerConnection, self)
        self._listener = await asyncio.get_running_loop().create_server(factory, sock=listening, backlog=4096)

    def stop_accepting(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None

    def drop_connections(self) -> None:
        self.limiter.drop_strangers()
        for connection in list(self.connections):
            connection.transport.abort()

    def close(self) -> None:
        self.stop_accepting()
        self.drop_connections()

    async def finish(self, grace_seconds: float) -> None:
        """Closes each connection once its calls have been answered."""
        self.is_stopping = True
        self.stop_accepting()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                while self.connections:
                    for connection in list(self.connections):
                        connection.close_if_idle()
                    await asyncio.sleep(0.01)
        self.drop_connections()

    def unknown_method(self, wanted: MethodName) -> HadoopError:
        if wanted.protocol not in self._protocols:
            message = f"This port serves {' and '.join(self._protocols)}, not {wanted.protocol!r}."
            return HadoopError(errors.NO_SUCH_PROTOCOL, message, Detail.ERROR_NO_SUCH_PROTOCOL)
        if wanted.version != framing.PROTOCOL_VERSION:
            message = f"This port serves version {framing.PROTOCOL_VERSION} of its protocol, not {wanted.version}."
            return HadoopError(errors.VERSION_MISMATCH, message, Detail.ERROR_RPC_VERSION_MISMATCH)
        message = f"{wanted.protocol} has no method {wanted.name!r}."
        return HadoopError(errors.NO_SUCH_METHOD, message, Detail.ERROR_NO_SUCH_METHOD)


def hang_up(transport: asyncio.Transport, hangup: Hangup) -> None:
    log.info("closing a connection", client=peer_address(transport), reason=str(hangup))
    transport.write(hangup.farewell)
    transport.close()


def peer_address(transport: asyncio.BaseTransport) -> str:
    return str((transport.get_extra_info("peername") or ("",))[0])


class CallerConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, owner: RpcServer, proven: Caller | None = None) -> None:
        self._server = owner
        self._proven = proven
        self._caller: Caller | None = None
        self._calls: dict[Call, tuple[bytes, Envelope]] = {}
        self._writable = asyncio.Event()
        self._writable.set()
        self._long_replies: LongReplies | None = None
        self._paused = False
        self._has_had_turn = False
        self._holds_bytes = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._write: Callable[[bytes], None] = self.transport.write
        proven_user = self._proven.user if self._proven else ""
        self._codec = ServerCodec(self.transport.write, self._server.limits.frame_bytes, proven_user)
        self._server.connections.add(self)
        if self._proven is None:
            self._server.limiter.enter(self.transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._server.limiter.leave(self.transport)
        for call in self._calls:
            call.abandon()
        self._calls.clear()
        # Its parts refer to each other, and must not keep their bytes until the next collection.
        self._codec.partial_frame.clear()
        if self._long_replies is not None:
            self._long_replies.close()

    def data_received(self, data: bytes) -> None:
        try:
            incoming = self._codec.feed(data)
            caller = self._caller or self._greet()
        except Hangup as hangup:
            if self._long_replies is None:
                hang_up(self.transport, hangup)
            else:
                self.transport.abort()  # A farewell would become a part of the reply that is being written.
            return
        for call_id, envelope, request in incoming:
            method = self._server.methods.get(envelope.method)
            if method is None or self._server.is_stopping:
                refusal = _STOPPING if method else self._server.unknown_method(envelope.method)
                self._write(server_codec.failure(call_id, envelope, refusal))
                continue
            context = envelope.caller_context
            call: Call = Call(method, caller._replace(context=context) if context else caller, request, self._reply)
            self._calls[call] = call_id, envelope
            self._server.service.handle(call)
        if self._codec.partial_frame or self._holds_bytes or not incoming:
            self._count_bytes()
        if len(data) >= _BYTES_PER_TURN:
            self._note_turn(is_over=True)
            asyncio.get_running_loop().call_soon(partial(self._note_turn, is_over=False))
        elif len(self._calls) >= _MAX_CALLS_PER_CONNECTION:
            self._adjust_reading()

    def _note_turn(self, is_over: bool) -> None:
        self._has_had_turn = is_over
        self._adjust_reading()

    def _greet(self) -> Caller:
        codec, trusts_name = self._codec, self._server.is_for_administrators
        caller = self._proven or Caller(
            codec.user, codec.real_user, peer_address(self.transport), is_trusted=trusts_name
        )
        if caller.user:
            try:
                self._server.limiter.greet(self.transport, caller.user)
            except HadoopError as error:
                raise server_codec.fatal(
                    None, HadoopError(error.class_name, error.message, Detail.FATAL_UNKNOWN)
                ) from None
            self._caller = caller
        return caller

    def _count_bytes(self) -> None:
        unread = len(self._codec.partial_frame) + getattr(self.transport, "held_bytes", 0)
        if self._long_replies is not None:
            held = unread + self._long_replies.backlog_bytes
        else:
            held = unread + (0 if self._writable.is_set() else self.transport.get_write_buffer_size())
        self._holds_bytes = held > 0
        self._server.limiter.hold(self.transport, held)

    def _reply(self, call: Call, answer: Reply) -> None:
        sent_as = self._calls.pop(call, None)
        if sent_as is None or self.transport.is_closing():
            discard(answer)
            return
        call_id, envelope = sent_as
        if isinstance(answer, bytes) and len(answer) <= SMALL_BYTES:
            self._write(server_codec.success(call_id, envelope, answer) + answer)
        elif isinstance(answer, HadoopError):
            self._write(server_codec.failure(call_id, envelope, answer))
        else:
            pieces = Pieces([answer]) if isinstance(answer, bytes) else answer
            self._reply_at_length(server_codec.success(call_id, envelope, pieces), pieces)
        if self._paused:
            self._adjust_reading()

    def _reply_at_length(self, head: bytes, answer: Pieces) -> None:
        if self._long_replies is None:
            self._long_replies = LongReplies(self.transport, self._writable, self._after_long_reply)
            self._write = self._long_replies.add_short
        self._long_replies.add(head, answer)
        self._count_bytes()

    def _after_long_reply(self) -> None:
        if self._long_replies is not None and self._long_replies.is_done:
            self._long_replies, self._write = None, self.transport.write
        self._adjust_reading()

    def close_if_idle(self) -> None:
        if not self._calls and self._long_replies is None:
            self.transport.close()

    def pause_writing(self) -> None:
        self._writable.clear()
        self._adjust_reading()

    def resume_writing(self) -> None:
        self._writable.set()
        self._adjust_reading()

    def _adjust_reading(self) -> None:
        if not self.transport.is_closing():
            self._count_bytes()
        should_pause = (
            self._has_had_turn or not self._writable.is_set() or len(self._calls) >= _MAX_CALLS_PER_CONNECTION
        )
        if should_pause != self._paused and not self.transport.is_closing():
            self._paused = should_pause
            if should_pause:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()
