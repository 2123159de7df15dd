"""Picks the transport for a member's address."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import grpc

from router.core.members.endpoints import Endpoint
from router.upstream.grpc import SCHEME, GrpcEndpoint
from router.upstream.rpc import RpcEndpoint
from yarnproto.rpc.framing import CLIENT_PROTOCOL

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos


def connect(
    address: str,
    protocol: str = CLIENT_PROTOCOL,
    kerberos: Kerberos | None = None,
    credentials: Callable[[], grpc.ChannelCredentials] | None = None,
) -> Endpoint:
    if address.startswith(SCHEME):
        return GrpcEndpoint(address, credentials)
    return RpcEndpoint(address, protocol, kerberos=kerberos)
