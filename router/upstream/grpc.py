"""A client of a sub-cluster that speaks the client protocol over gRPC, such as another router."""

import asyncio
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
    def __init__(self, address: str, credentials: grpc.ChannelCredentials | None) -> None:
        super().__init__(address)
        self._credentials = credentials
        self._channel: grpc.aio.Channel | None = None
        self._closing: asyncio.Task[None] | None = None

    def disconnect(self) -> None:
        super().disconnect()
        if self._channel is not None:
            self._closing = asyncio.create_task(self._channel.close(None))
            self._channel = None

    async def _call(self, method: str, caller: Caller, request: bytes, deadline: float) -> Outcome:
        if self._channel is None:
            target, options = self.address.removeprefix(SCHEME), grpc_mapping.CHANNEL_OPTIONS
            if self._credentials is None:
                self._channel = grpc.aio.insecure_channel(target, options)
            else:
                self._channel = grpc.aio.secure_channel(target, self._credentials, options)
        channel = self._channel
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
