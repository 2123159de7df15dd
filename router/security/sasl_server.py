"""The server's side of a Hadoop RPC handshake with security on."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from google.protobuf.message import DecodeError

from router.core.calls import Caller
from router.security.authenticator import Authenticator
from router.security.sasl_transport import SaslTransport
from router.security.turned_away import Kind, Port, TurnedAway, note_refusal
from yarnproto import errors, pb
from yarnproto.errors import HadoopError
from yarnproto.rpc import digest, framing, sasl, server_codec
from yarnproto.rpc.framing import FramingError, take_delimited
from yarnproto.rpc.sasl import SaslError, Step

# Kerberos needs one, and nothing else is spoken.
_MOST_ROUNDS = 3


async def accept(link: SaslTransport, authenticator: Authenticator, address: str, port: Port) -> Caller:
    """Raises Hangup or EOFError."""
    refusal: HadoopError
    try:
        if not server_codec.wants_sasl(await link.read(server_codec.PREAMBLE_BYTES)):
            message = "SIMPLE authentication is not enabled: the router needs Kerberos."
            raise TurnedAway("no_proof", errors.ACCESS_CONTROL, message)
        return await _authenticate(link, authenticator, address, takes_tokens=port == "rpc")
    except (SaslError, FramingError, DecodeError) as error:
        refusal = TurnedAway("no_proof", errors.SASL, str(error))
    except HadoopError as error:
        refusal = error
    note_refusal(authenticator.counters, port, address, refusal)
    raise server_codec.sasl_refusal(refusal)


@contextmanager
def _checking(kind: Kind) -> Iterator[None]:
    try:
        yield
    except SaslError as error:
        raise TurnedAway(kind, errors.SASL, str(error)) from None


async def _authenticate(link: SaslTransport, authenticator: Authenticator, address: str, takes_tokens: bool) -> Caller:
    kerberos = authenticator.kerberos
    by_token = digest.DigestServer(kerberos.protections, secrets.token_bytes(30))
    service, _, host = kerberos.principal.rpartition("@")[0].partition("/")
    offer = Step(state=Step.NEGOTIATE)
    if takes_tokens:
        offer.auths.append(by_token.offer())
    offer.auths.add(method=sasl.KERBEROS, mechanism="GSSAPI", protocol=service, serverId=host)
    await link.expect(Step.NEGOTIATE)
    link.send_step(offer)
    first = await link.expect(Step.INITIATE)
    methods = [each.method for each in first.auths]
    if methods == [sasl.KERBEROS]:
        with _checking("kerberos"):
            principal = await _by_kerberos(link, authenticator, first.token)
        return await authenticator.proven(principal, await _user_in_context(link), address)
    if methods != [sasl.TOKEN] or not takes_tokens:
        raise SaslError("that method of authentication was not offered")
    with _checking("delegation_token"):
        identifier, password = await authenticator.token_password(by_token.identifier_in(first.token))
        proof, layer = by_token.verify(password)
    link.send_step(Step(state=Step.SUCCESS, token=proof))
    link.layer = layer
    return authenticator.token_holder(identifier, await _user_in_context(link), address)


async def _by_kerberos(link: SaslTransport, authenticator: Authenticator, token: bytes) -> str:
    async def challenge(token: bytes) -> bytes:
        link.send_step(Step(state=Step.CHALLENGE, token=token))
        return (await link.expect(Step.RESPONSE)).token

    exchange, offered = await authenticator.kerberos.accept(), authenticator.kerberos.protections
    for _ in range(_MOST_ROUNDS):
        if reply := await exchange.step(token):
            token = await challenge(reply)
        if exchange.is_complete:
            chosen = exchange.strongest_in(await challenge(exchange.naming(offered)), offered)
            link.send_step(Step(state=Step.SUCCESS))
            link.layer = exchange.layer(chosen)
            return exchange.initiator
    raise SaslError("the Kerberos exchange does not end")


async def _user_in_context(link: SaslTransport) -> str:
    frame = await link.read_frame()
    header, position = take_delimited(frame, 0)
    if pb.RpcRequestHeaderProto.FromString(header).callId != framing.CONTEXT_CALL_ID:
        raise SaslError("a call came before the connection context")
    return server_codec.user_in_context(take_delimited(frame, position)[0]).effectiveUser
