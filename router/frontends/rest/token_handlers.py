"""Delegation tokens over REST."""

from router.core.calls import Call
from router.core.context import Core
from router.core.tokens import RENEWAL_MS, Identifier
from router.core.web_answers import web_answer
from router.frontends.rest import shapes
from router.frontends.rest.formats import Tree, body_of, content, format_for
from yarnproto import errors, token_formats
from yarnproto.errors import HadoopError


def _refuse_without_kerberos(core: Core) -> None:
    if core.federation.access.auth != "kerberos":  # as an RM does
        raise HadoopError(errors.ACCESS_CONTROL, "Delegation tokens over HTTP need Kerberos.")


def _answer(call: Call, described: Tree) -> bytes:
    return web_answer(format_for(call.message.wants_xml).dump(described, "delegation-token"))


async def issue(core: Core, call: Call) -> bytes:
    _refuse_without_kerberos(core)
    renewer = shapes.text(content(body_of(call.message), "renewer"), "renewer")
    token = await core.tokens.new_token(call, renewer)
    identifier = Identifier.FromString(token.identifier)
    names = {"token": token_formats.to_text(token), "renewer": renewer, "owner": identifier.owner, "kind": token.kind}
    times = {"expiration-time": identifier.issueDate + RENEWAL_MS, "max-validity": identifier.maxDate}
    return _answer(call, {**names, **times})


async def renew(core: Core, call: Call) -> bytes:
    _refuse_without_kerberos(core)
    token = token_formats.from_text(call.message.token)
    return _answer(call, {"expiration-time": await core.tokens.renew_token(call, token)})


async def cancel(core: Core, call: Call) -> bytes:
    _refuse_without_kerberos(core)
    await core.tokens.cancel_token(call, token_formats.from_text(call.message.token))
    return web_answer(b"")
