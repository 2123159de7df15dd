"""A Hadoop RPC connection whose caller must first prove who they are."""

import asyncio
from typing import cast

from router.frontends.rpc import CallerConnection, RpcServer, hang_up, peer_address
from router.security.authenticator import Authenticator
from router.security.sasl_server import accept
from router.security.sasl_transport import SaslTransport
from router.security.turned_away import Port
from yarnproto.rpc.server_codec import Hangup, sasl_reply


class AuthenticatingTransport(SaslTransport):
    def __init__(self, owner: RpcServer, authenticator: Authenticator) -> None:
        super().__init__(sasl_reply, owner.limits.frame_bytes)
        self._server = owner
        self._authenticator = authenticator
        self._as_transport = cast(asyncio.Transport, self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._server.limiter.enter(self._as_transport)
        self._handshake = asyncio.create_task(self._shake_hands())

    def connection_lost(self, exc: Exception | None) -> None:
        self._handshake.cancel()
        self._server.limiter.leave(self._as_transport)
        super().connection_lost(exc)

    async def _shake_hands(self) -> None:
        port: Port = "admin_rpc" if self._server.is_for_administrators else "rpc"
        try:
            caller = await accept(self, self._authenticator, peer_address(self.transport), port)
            await self.hand_over(CallerConnection(self._server, caller))
        except Hangup as hangup:
            hang_up(self._as_transport, hangup)
        except EOFError:
            self.transport.abort()
