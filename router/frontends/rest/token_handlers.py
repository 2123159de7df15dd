"""Delegation tokens over REST."""

from router.core.calls import Call
from router.core.context import Core
from router.core.tokens import RENEWAL_MS, Identifier
from router.core.web_answers import web_answer
from router.frontends.rest import shapes
from router.frontends.rest.bodies import body_of
from router.frontends.rest.formats import answer_with, content
from yarnproto import errors, token_formats
from yarnproto.errors import HadoopError
from yarnproto.pb.web_pb2 import WebRequest


def _refuse_without_kerberos(core: Core) -> None:
    if core.federation.access.auth != "kerberos":  # as an RM does
        raise HadoopError(errors.ACCESS_CONTROL, "Delegation tokens over HTTP need Kerberos.")


async def issue(core: Core, call: Call[WebRequest]) -> bytes:
    _refuse_without_kerberos(core)
    renewer = shapes.text(content(body_of(call.message), "renewer"), "renewer")
    token = await core.tokens.new_token(call, renewer)
    identifier = Identifier.FromString(token.identifier)
    names = {"token": token_formats.to_text(token), "renewer": renewer, "owner": identifier.owner, "kind": token.kind}
    times = {"expiration-time": identifier.issueDate + RENEWAL_MS, "max-validity": identifier.maxDate}
    return answer_with(call, {**names, **times}, "delegation-token")


async def renew(core: Core, call: Call[WebRequest]) -> bytes:
    _refuse_without_kerberos(core)
    token = token_formats.from_text(call.message.token)
    return answer_with(call, {"expiration-time": await core.tokens.renew_token(call, token)}, "delegation-token")


async def cancel(core: Core, call: Call[WebRequest]) -> bytes:
    _refuse_without_kerberos(core)
    await core.tokens.cancel_token(call, token_formats.from_text(call.message.token))
    return web_answer(b"")
