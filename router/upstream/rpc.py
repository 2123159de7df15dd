"""A Hadoop RPC client of one address. Identity belongs to a connection, so each user has their own."""

import asyncio
import os
import uuid
from collections import deque
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, cast

import structlog
from google.protobuf.message import DecodeError

from router.core.budget import SMALL_BYTES, Room
from router.core.calls import (
    Caller,
    NoReply,
    NoRoom,
    NotSent,
    Outcome,
    OwnTrouble,
    Unavailable,
    Unreachable,
    outcome_of,
)
from router.security.sasl_client import initiate
from router.security.sasl_transport import SaslTransport
from router.security.ticket_faults import TicketReplaced
from router.upstream.long_answers import LongAnswer
from router.upstream.own_trouble import has_overslept, is_shortage, lacks_sockets
from statestore.batching import next_turn
from yarnproto.addresses import Address
from yarnproto.errors import Detail, reply_too_large
from yarnproto.rpc import framing
from yarnproto.rpc.client_codec import ClientCodec, FatalReply, ReplyReader, read_reply
from yarnproto.rpc.framing import FramingError
from yarnproto.rpc.sasl import SaslError

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos

log = structlog.get_logger()

CONNECT_SECONDS = 2.0
_HANDSHAKE_SECONDS = 10.0
MAX_CALLS = 8192
_TICK_SECONDS = 0.25
_PING_SECONDS = 60.0
# Keys and tickets count only in a handshake, so one is tried this often even if no caller needs it.
TRIAL_SECONDS = 60.0
# A signed or encrypted reply must be read whole before it can be seen whose it is, even if it is over the limit.
_MAX_PROTECTED_BYTES = 2 * framing.MAX_FRAME_BYTES
# Besides the reply itself: as it came, and within the Kerberos library.
_UNWRAPPING_COPIES = 2

# The user, the real user, whether it is the router, and whether the answers may be large. Those have a connection
# of their own, so that no poll or probe waits behind one.
_Identity = tuple[str, str | None, bool, bool]
_Done = Callable[[Outcome], None]
_TRIAL: _Identity = ("", None, True, False)


class _Queued(NamedTuple):
    identity: _Identity
    method: str
    caller: Caller
    request: bytes
    deadline: float
    done: _Done


@cache
def _codec(protocol: str) -> ClientCodec:
    return ClientCodec(protocol, uuid.uuid4().bytes)


class RpcEndpoint:
    def __init__(
        self,
        address: str,
        protocol: str = framing.CLIENT_PROTOCOL,
        max_connections: int = 1024,
        max_calls: int = MAX_CALLS,
        idle_seconds: float = 10.0,
        kerberos: Kerberos | None = None,
    ) -> None:
        self.address = address
        self.heard_at = float("-inf")
        self.kerberos = kerberos
        self.codec = _codec(protocol)
        self.connections: dict[_Identity, _RmConnection] = {}
        self.calls_in_flight = 0
        # Calls that wait their turn for a connection, or for a place among the calls in flight.
        self.queue: deque[_Queued] = deque()
        self._is_queue_due = False
        self.idle_seconds = idle_seconds
        self._max_connections = max_connections
        self._max_calls = max_calls
        self._loop = asyncio.get_running_loop()
        self._unflushed: list[_RmConnection] = []
        self._timer: asyncio.TimerHandle | None = None
        self._opened_at = self._loop.time()

    def send(self, method: str, caller: Caller, request: bytes, deadline: float, done: _Done) -> None:
        identity = (caller.user, caller.real_user, caller.is_router, caller.room is not None)
        connection = self.connections.get(identity)
        if connection is not None and self.calls_in_flight < self._max_calls:
            connection.send(method, caller, request, deadline, done)
            return
        call = _Queued(identity, method, caller, request, deadline, done)
        if (caller.is_router or not self.queue) and self._start(call):
            return
        if len(self.queue) < MAX_CALLS:
            self.queue.append(call)
        else:
            self._loop.call_soon(self._turn_away, call)

    def disconnect(self) -> None:
        queued, self.queue = self.queue, deque()
        for connection in list(self.connections.values()):
            connection.close("the router closed the connection")
        for call in queued:
            call.done(NotSent(f"{self.address}: the router closed the connection"))

    def note_reply(self) -> None:
        self.heard_at = self._loop.time()

    def note_failed_sign_in(self, reason: str) -> None:
        """All sign in as the router, so all new connections will fail. The probes' old one must not hide that."""
        for (_, _, is_router, _), connection in list(self.connections.items()):
            if is_router:
                connection.close_as_shut_out(reason)

    def serve_queue_soon(self) -> None:
        if not self._is_queue_due:
            self._is_queue_due = True
            self._loop.call_soon(self._serve_queue)

    def _serve_queue(self) -> None:
        self._is_queue_due, now = False, self._loop.time()
        while self.queue:
            if self.queue[0].deadline <= now:
                self._turn_away(self.queue.popleft())
            elif self._start(self.queue[0]):
                self.queue.popleft()
            else:
                break

    def _start(self, call: _Queued) -> bool:
        """Says whether there was room for it."""
        is_router = call.identity[2]
        if self.calls_in_flight >= self._max_calls and not is_router:
            return False
        connection = self.connections.get(call.identity) or self._open(call.identity, is_router)
        if connection is not None:
            connection.send(call.method, call.caller, call.request, call.deadline, call.done)
        return connection is not None

    def _turn_away(self, call: _Queued) -> None:
        call.done(NotSent(f"too many calls to {self.address} are in flight"))

    def flush_soon(self, connection: _RmConnection) -> None:
        """The calls of one turn of the loop share a write, which costs more than all else that is done for one."""
        if not self._unflushed:
            self._loop.call_soon(self._flush)
        self._unflushed.append(connection)

    def _flush(self) -> None:
        connections, self._unflushed = self._unflushed, []
        for connection in connections:
            connection.flush()

    def _open(self, identity: _Identity, is_router: bool) -> _RmConnection | None:
        if len(self.connections) >= self._max_connections and not is_router:
            idle = next((each for each in self.connections.values() if not each.pending), None)
            if idle is None:
                return None
            idle.close("idle")
        self._opened_at = self._loop.time()
        connection = self.connections[identity] = _RmConnection(self, identity, self._opened_at)
        if self._timer is None:
            self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        return connection

    def _tick(self) -> None:
        """One timer serves all deadlines, because a timer per call would cost more than the call."""
        now = self._loop.time()
        for connection in list(self.connections.values()):
            connection.tick(now)
        is_trial_due = self.kerberos is not None and now - self._opened_at >= TRIAL_SECONDS
        if is_trial_due and self.connections and _TRIAL not in self.connections:
            self._open(_TRIAL, is_router=True)
        if expired := [call for call in self.queue if call.deadline <= now]:
            self.queue = deque(call for call in self.queue if call.deadline > now)
            for call in expired:
                self._turn_away(call)
        if self.queue:
            self._serve_queue()
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick) if self.connections else None


class _RmConnection(asyncio.Protocol):
    def __init__(self, endpoint: RpcEndpoint, identity: _Identity, now: float) -> None:
        self._endpoint = endpoint
        self._identity = identity
        self._transport: asyncio.Transport | None = None
        self._frames = ReplyReader(SMALL_BYTES, self._receiver_for)
        self._arriving: LongAnswer | None = None
        self._pause: asyncio.Task[None] | None = None
        self._outbox: list[bytes] = []
        self._unsent: dict[int, bytes] = {}
        # An id is free again once its reply has come. One whose call timed out is not, since the reply may yet come.
        self._free_ids: list[int] = []
        self._new_ids = count()
        self.pending: dict[int, tuple[_Done, float, Room | None]] = {}
        # Activity is noticed by the tick, so that calls need not read the clock.
        self._has_sent = False
        self._sent_time = self._heard_time = now
        self._has_heard = False
        self._closed = False
        self._is_own_trouble = False  # as the reason why it could not connect
        self._is_shut_out = False
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        deadline = asyncio.get_running_loop().time() + CONNECT_SECONDS
        try:
            host, port = Address.parse(self._endpoint.address)
            kerberos = self._endpoint.kerberos
            link = kerberos and SaslTransport(self._endpoint.codec.sasl, _MAX_PROTECTED_BYTES)
            async with asyncio.timeout_at(deadline):
                await asyncio.get_running_loop().create_connection(lambda: link or self, host, port)
            if link and kerberos:
                await self._shake_hands(link, kerberos, host)
        except TicketReplaced:
            await self._connect()
        except SaslError as error:
            reason, self._is_own_trouble = f"the handshake failed: {error}", lacks_sockets()
            if not self._is_own_trouble:
                self._endpoint.note_failed_sign_in(reason)
            self.close(reason)
        except TimeoutError:
            self._is_own_trouble = has_overslept(deadline)
            self.close(f"no connection within {CONNECT_SECONDS:g} s")
        except OSError as error:
            self._is_own_trouble = is_shortage(error)
            self.close(os.strerror(error.errno) if error.errno and error.errno > 0 else str(error))
        except Exception:
            log.exception("connecting to a sub-cluster failed", address=self._endpoint.address)
            self.close("the router failed while it connected, and its log has the cause")

    async def _shake_hands(self, link: SaslTransport, kerberos: Kerberos, host: str) -> None:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                await initiate(link, kerberos, host)
            await link.hand_over(self)
        except (FatalReply, FramingError, DecodeError, EOFError, TimeoutError) as error:
            self.close(f"the handshake failed: {str(error) or 'no reply'}")
        finally:
            if self._transport is None:
                link.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._closed:
            self._transport.abort()
            return
        user, real_user, is_router, _ = self._identity
        codec, kerberos = self._endpoint.codec, self._endpoint.kerberos
        # With Kerberos the RM knows the router, and takes any other name as one that it acts for.
        opening = (
            codec.context(kerberos.principal if is_router else user) if kerberos else codec.opening(user, real_user)
        )
        self._transport.writelines([opening, *self._unsent.values()])
        self._unsent.clear()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close("the connection was lost")

    def send(self, method: str, caller: Caller, request: bytes, deadline: float, done: _Done) -> None:
        call_id = self._free_ids.pop() if self._free_ids else next(self._new_ids)
        self._has_sent = True
        self.pending[call_id] = (done, deadline, caller.room)
        self._endpoint.calls_in_flight += 1
        frame = self._endpoint.codec.call(call_id, method, request, caller.context)
        if self._transport is None or self._transport.is_closing():
            self._unsent[call_id] = frame
        else:
            if not self._outbox:
                self._endpoint.flush_soon(self)
            self._outbox.append(frame)

    def flush(self) -> None:
        frames, self._outbox = self._outbox, []
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(b"".join(frames))

    def data_received(self, data: bytes) -> None:
        self._has_heard = True
        self._endpoint.note_reply()
        try:
            for frame in self._frames.feed(data):
                call_id, answer = read_reply(frame)
                if call_id in self.pending:
                    self._free_ids.append(call_id)
                self._end_call(
                    call_id, answer if isinstance(answer, bytes) else outcome_of(self._endpoint.address, answer)
                )
        except FatalReply as fatal:
            self._forget()
            # An RM that turns the caller away has run none of the calls. Otherwise it may have run the others.
            is_for_all = fatal.error.detail == Detail.FATAL_UNAUTHORIZED
            for call_id in list(self.pending) if is_for_all else [fatal.call_id]:
                self._end_call(call_id, outcome_of(self._endpoint.address, fatal.error))
            self.close(str(fatal))
        except (FramingError, DecodeError) as error:
            self.close(f"its reply is not Hadoop RPC: {error}")

    def _receiver_for(self, call_id: int, size: int) -> Callable[[memoryview], None]:
        if size >= framing.MAX_FRAME_BYTES:
            self._end_call(call_id, reply_too_large(framing.MAX_FRAME_BYTES))
        room = self.pending[call_id][2] if call_id in self.pending else None
        answer, left = LongAnswer(room), size
        answer.expect(size)
        self._arriving = answer
        if room is not None and getattr(self._transport, "layer", None):
            room.note_copies(_UNWRAPPING_COPIES * size)

        def receive(piece: memoryview) -> None:
            nonlocal left
            left -= len(piece)
            if call_id in self.pending:
                answer.add(piece)
                if not left:
                    self._free_ids.append(call_id)
                    self._end_call(call_id, answer.end() or NoRoom())
            if not left:
                answer.drop()  # Its call may have ended first.
            if left and self._transport is not None and self._pause is None:
                # Hundreds of RMs may answer at once, and the event loop would read all that each has sent in one turn.
                self._transport.pause_reading()
                self._pause = asyncio.create_task(self._resume_in_turn(self._transport))

        return receive

    async def _resume_in_turn(self, transport: asyncio.Transport) -> None:
        await next_turn()
        self._pause = None
        if not transport.is_closing():
            transport.resume_reading()

    def tick(self, now: float) -> None:
        if self._has_sent:
            self._has_sent, self._sent_time = False, now
        if self._has_heard:
            self._has_heard, self._heard_time = False, now
        if not self.pending:
            if now - self._sent_time >= self._endpoint.idle_seconds:
                self.close("idle")
            return
        expired = [call_id for call_id, (_, deadline, _) in self.pending.items() if deadline <= now]
        for call_id in expired:
            self._fail_call(call_id, "no reply in time")
        if expired and now - self._heard_time >= _PING_SECONDS:
            # The other host may be gone without a word, and a busy user would keep this open for ever.
            self.close("the connection went quiet")
        elif self._transport is not None and not self._closed and now - self._sent_time >= _PING_SECONDS:
            self._transport.write(self._endpoint.codec.control_frame(framing.PING_CALL_ID))
            self._sent_time = now

    def close_as_shut_out(self, reason: str) -> None:
        self._is_shut_out = True
        self.close(reason)

    def close(self, reason: str) -> None:
        if self._closed:
            return
        self._closed = True
        self._frames.drop_partial()
        if self._arriving is not None:
            self._arriving.drop()
        self._forget()
        if self._transport is not None:
            self._transport.abort()
        elif self._connecting is not asyncio.current_task():
            self._connecting.cancel()
        for call_id in list(self.pending):
            self._fail_call(call_id, reason)

    def _forget(self) -> None:
        if self._endpoint.connections.get(self._identity) is self:
            del self._endpoint.connections[self._identity]

    def _fail_call(self, call_id: int, reason: str) -> None:
        kind: type[Unavailable] = NoReply
        if self._unsent.pop(call_id, None) is not None:
            kind = OwnTrouble if self._is_own_trouble else Unreachable if self._shows_unreachable() else NotSent
        self._end_call(call_id, kind(f"{self._endpoint.address}: {reason}"))

    def _shows_unreachable(self) -> bool:
        """While another connection is open, the cause may be a burst of users."""
        never_opened = self._closed and self._transport is None
        others = self._endpoint.connections.values()
        return never_opened and (self._is_shut_out or all(each._transport is None for each in others))

    def _end_call(self, call_id: int, outcome: Outcome) -> None:
        if (waiting := self.pending.pop(call_id, None)) is not None:
            endpoint = self._endpoint
            endpoint.calls_in_flight -= 1
            if endpoint.queue:
                endpoint.serve_queue_soon()
            waiting[0](outcome)
