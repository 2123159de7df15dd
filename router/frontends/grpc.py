"""The client protocol and the admin service on gRPC, with health checks and reflection."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import unquote

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from router.core.calls import ANONYMOUS, Caller, Method, Service, perform_in_pieces
from router.core.federation import Federation
from router.core.methods import METHODS
from router.core.pieces import Pieces
from router.frontends.grpc_sockets import hang_up_on
from router.security.bearer import with_admin_token
from router.security.turned_away import TurnedAway, note_refusal
from yarnproto import errors, grpc_mapping, pb
from yarnproto.errors import HadoopError

if TYPE_CHECKING:
    from router.security.authenticator import Authenticator

_MAX_OPTION = 2**31 - 1

# "Try later" must arrive before the caller's deadline does, and calls to RMs expire on a 0.25 s tick.
_DEADLINE_MARGIN_SECONDS = 0.4
# The library copies an answer, and does not say how much of it has been read.
_COPIES = 2

# The library logs an error if a client goes away in the middle of its answer.
logging.getLogger("grpc._cython.cygrpc").addFilter(lambda record: not str(record.msg).startswith("ExecuteBatchError"))


class GrpcServer:
    def __init__(
        self,
        service: Service,
        admin_methods: Mapping[str, Method],
        federation: Federation,
        authenticator: Authenticator | None,
        shares_port: bool,
    ) -> None:
        self._service = service
        self._federation = federation
        limits = federation.options.limits
        self._authenticator = authenticator
        options = {
            # By default gRPC would share a port that another process has, without a word.
            "grpc.so_reuseport": int(shares_port),
            "grpc.max_receive_message_length": min(limits.frame_bytes, _MAX_OPTION),
            "grpc.max_allowed_incoming_connections": min(limits.connections, _MAX_OPTION),
            "grpc.server_handshake_timeout_ms": min(int(limits.handshake_seconds * 1000), _MAX_OPTION),
            # Beyond these, gRPC cancels calls of a burst before the router has seen them.
            "grpc.server.max_pending_requests": min(limits.calls, _MAX_OPTION),
            "grpc.server.max_pending_requests_hard_limit": min(limits.calls, _MAX_OPTION),
            "grpc.max_concurrent_streams": min(limits.calls_per_user + 1, _MAX_OPTION),
        }
        self._server = grpc.aio.server(options=list(options.items()))
        self._health = health.aio.HealthServicer()
        services = {grpc_mapping.SERVICE: METHODS, grpc_mapping.ADMIN_SERVICE: admin_methods}
        for name, methods in services.items():
            # With no serializers the handlers get and give bytes, as the core does.
            # A request that is taken as a stream is not buffered before its caller is known.
            kind = grpc.stream_unary_rpc_method_handler if authenticator else grpc.unary_unary_rpc_method_handler
            handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
                row.name: kind(self._handler(row)) for row in methods.values()
            }
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)

    async def start(self, ports: Mapping[str, grpc.ServerCredentials | None]) -> None:
        for address, credentials in ports.items():
            if credentials is None:
                self._server.add_insecure_port(address)
            else:
                self._server.add_secure_port(address, credentials)
        await self._server.start()
        await self._health.set(grpc_mapping.SERVICE, health_pb2.HealthCheckResponse.SERVING)

    async def finish(self, grace_seconds: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)

    def _handler(self, method: Method) -> Callable[[bytes, grpc.aio.ServicerContext[bytes, bytes]], Awaitable[bytes]]:
        async def handle(request: bytes, context: grpc.aio.ServicerContext[bytes, bytes]) -> bytes:
            deadline = float("inf")
            if (remaining := context.time_remaining()) is not None:
                deadline = asyncio.get_running_loop().time() + max(remaining - _DEADLINE_MARGIN_SECONDS, remaining / 2)
            caller = Caller(ANONYMOUS)
            try:
                caller = await self._caller(context)
                if self._authenticator is not None:
                    request = await self._read(caller, context)
                call, answer = await perform_in_pieces(self._service, method, caller, request, deadline, _COPIES)
                if not isinstance(answer, HadoopError):
                    if call.missing:
                        context.set_trailing_metadata(((grpc_mapping.MISSING, ",".join(call.missing)),))
                    return answer if isinstance(answer, bytes) else await _counted_until_sent(answer, context)
            except HadoopError as refusal:
                note_refusal(self._federation.counters, "grpc", _address(context), refusal)
                answer = refusal
            is_nameless = answer.class_name == errors.ACCESS_CONTROL and caller.user == ANONYMOUS
            status = grpc.StatusCode.UNAUTHENTICATED if is_nameless else grpc_mapping.status_of(answer)
            trailers = ((grpc_mapping.EXCEPTION, answer.class_name),)
            await context.abort(status, grpc_mapping.details_of(answer), trailers)

        return handle

    async def _read(self, caller: Caller, context: grpc.aio.ServicerContext[bytes, bytes]) -> bytes:
        if caller.user == ANONYMOUS and not self._federation.access.has_admin_token(caller):
            message = "This needs a certificate, a delegation token or the admin token."
            if caller.token_digest:  # The wrong token has been noted.
                raise HadoopError(errors.ACCESS_CONTROL, message)
            raise TurnedAway("no_proof", errors.ACCESS_CONTROL, message)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._federation.options.hold_seconds):
                if isinstance(request := await context.read(), bytes):
                    return request
        raise HadoopError(errors.INVALID_PROTOBUF, "No request came.")

    async def _caller(self, context: grpc.aio.ServicerContext[bytes, bytes]) -> Caller:
        metadata = {key: unquote(value) for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        address, named = _address(context), metadata.get(grpc_mapping.USER)
        if self._authenticator is None:
            caller = Caller(named or ANONYMOUS, metadata.get(grpc_mapping.REAL_USER) or None, address)
        elif token := metadata.get(grpc_mapping.DELEGATION_TOKEN):
            caller = await self._authenticator.by_token_text(token, named, address)
        elif certified := list((peer := context.auth_context()).get("x509_common_name", ())):
            name, chain = certified[0].decode(errors="replace"), b"".join(peer.get("x509_pem_cert_chain", ()))
            self._authenticator.check_unexpired(name, b"".join(peer["x509_pem_cert"]), chain)
            caller = await self._authenticator.proven(name, named, address)
        else:
            caller = Caller(ANONYMOUS, address=address)
        if audit_text := metadata.get(grpc_mapping.CALLER_CONTEXT):
            caller = caller._replace(context=pb.RPCCallerContextProto(context=audit_text).SerializeToString())
        if authorization := metadata.get(grpc_mapping.AUTHORIZATION):
            is_encrypted = b"ssl" in context.auth_context().get("transport_security_type", ())
            caller = with_admin_token(self._federation, "grpc", caller, authorization, is_encrypted)
        return caller


async def _counted_until_sent(answer: Pieces, context: grpc.aio.ServicerContext[bytes, bytes]) -> bytes:
    context.add_done_callback(lambda _: answer.close())  # type: ignore[arg-type]
    whole, host, port = await answer.joined(), _address(context), int(context.peer().rpartition(":")[2])
    cut_off = partial(asyncio.get_running_loop().run_in_executor, None, hang_up_on, host, port)
    answer.watch_unseen_reader(cut_off)
    return whole


def _address(context: grpc.aio.ServicerContext[bytes, bytes]) -> str:
    """A peer looks like ipv4:127.0.0.1:41234."""
    return unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
