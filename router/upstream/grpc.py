"""A client of a sub-cluster that speaks the client protocol over gRPC, such as another router."""

import asyncio
from collections.abc import Callable
from urllib.parse import quote

import grpc

from router.core.calls import Caller, NoReply, Outcome, OwnTrouble, Unreachable, outcome_of
from router.upstream.own_trouble import has_overslept, lacks_sockets
from router.upstream.rpc import CONNECT_SECONDS
from router.upstream.task_endpoint import TaskEndpoint
from yarnproto import errors, grpc_mapping, pb
from yarnproto.rpc.framing import MAX_FRAME_BYTES

SCHEME = "grpc://"


class GrpcEndpoint(TaskEndpoint):
    def __init__(self, address: str, credentials: Callable[[], grpc.ChannelCredentials] | None) -> None:
        super().__init__(address)
        self._credentials = credentials
        self._channel: grpc.aio.Channel | None = None
        self._channel_credentials: grpc.ChannelCredentials | None = None
        self._closing: set[asyncio.Task[None]] = set()

    def disconnect(self) -> None:
        super().disconnect()
        self._retire_channel()

    def _retire_channel(self) -> None:
        """It closes once the calls that are under way have ended."""

        async def close(channel: grpc.aio.Channel, calls: set[asyncio.Task[Outcome]]) -> None:
            if calls:
                await asyncio.wait(calls)
            await channel.close(None)

        if self._channel is not None:
            closing = asyncio.create_task(close(self._channel, set(self._calls)))
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
            self._channel = None

    def _current_channel(self) -> grpc.aio.Channel:
        credentials = self._credentials() if self._credentials else None
        if credentials is not self._channel_credentials:  # A channel would show its first certificate for ever.
            self._retire_channel()
        if self._channel is None:
            target, options = self.address.removeprefix(SCHEME), grpc_mapping.CHANNEL_OPTIONS
            if credentials is None:
                self._channel = grpc.aio.insecure_channel(target, options)
            else:
                self._channel = grpc.aio.secure_channel(target, credentials, options)
            self._channel_credentials = credentials
        return self._channel

    async def _call(self, method: str, caller: Caller, request: bytes, deadline: float) -> Outcome:
        channel = self._current_channel()
        # A failed gRPC call does not say whether it was sent, so it is made only on a ready channel.
        ready_by = asyncio.get_running_loop().time() + CONNECT_SECONDS
        if not await _becomes_ready(channel, ready_by):
            kind = OwnTrouble if has_overslept(ready_by) or lacks_sockets() else Unreachable
            return kind(f"{self.address}: no connection")
        stub: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{grpc_mapping.SERVICE}/{method}")
        try:
            return await stub(request, metadata=_metadata(caller), timeout=deadline - asyncio.get_running_loop().time())
        except grpc.aio.AioRpcError as failure:
            error = grpc_mapping.error_from(failure.details(), failure.trailing_metadata())
            if error is None and _is_reply_too_large(failure):
                return errors.reply_too_large(MAX_FRAME_BYTES)
            if error is None:
                return NoReply(f"{self.address}: {failure.details()}")
            return outcome_of(self.address, error)


def _is_reply_too_large(failure: grpc.aio.AioRpcError) -> bool:
    """The status has other causes too. Only this one's text ends with the channel's own limit."""
    return failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and f"vs. {MAX_FRAME_BYTES})" in str(failure.details())


async def _becomes_ready(channel: grpc.aio.Channel, deadline: float) -> bool:
    try:
        async with asyncio.timeout_at(deadline):
            while (state := channel.get_state(try_to_connect=True)) != grpc.ChannelConnectivity.READY:
                if state == grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                    return False
                await channel.wait_for_state_change(state)
    except TimeoutError:
        return False
    return True


def _metadata(caller: Caller) -> tuple[tuple[str, str], ...]:
    values = {
        grpc_mapping.USER: caller.user,
        grpc_mapping.REAL_USER: caller.real_user,
        grpc_mapping.CALLER_CONTEXT: pb.RPCCallerContextProto.FromString(caller.context).context,
    }
    return tuple((key, quote(value)) for key, value in values.items() if value)
