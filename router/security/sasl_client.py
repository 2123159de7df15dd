"""The client's side of a Hadoop RPC handshake with Kerberos."""

from typing import TYPE_CHECKING

from router.security.sasl_transport import SaslTransport
from router.security.ticket_faults import TicketReplaced
from yarnproto.rpc import framing, sasl
from yarnproto.rpc.client_codec import FatalReply, preamble, read_reply
from yarnproto.rpc.sasl import SaslError, Step

if TYPE_CHECKING:
    from router.security.kerberos import Kerberos


async def initiate(link: SaslTransport, kerberos: Kerberos, host: str) -> None:
    """Raises SaslError, FatalReply, FramingError, DecodeError or EOFError."""

    async def ask(step: Step, wanted: Step.SaslState.ValueType) -> Step:
        link.send_step(step)
        _, answer = read_reply(await link.read_frame())
        reply = Step.FromString(answer) if isinstance(answer, bytes) else None
        if reply is None or reply.state != wanted:
            raise SaslError("the RM does not use Kerberos")
        return reply

    link.write(preamble(framing.AUTH_SASL))
    offers = (await ask(Step(state=Step.NEGOTIATE), Step.NEGOTIATE)).auths
    offer = next((each for each in offers if each.method == sasl.KERBEROS), None)
    if offer is None:
        raise SaslError("the RM does not use Kerberos")
    _, exchange, token, replace_ticket = await kerberos.initiate(str(offer.protocol), str(offer.serverId), host)
    try:
        reply = await ask(Step(state=Step.INITIATE, auths=[offer], token=token), Step.CHALLENGE)
    except FatalReply as refusal:  # An RM says only "GSS initiate failed", whatever the cause.
        await replace_ticket(str(refusal))
        raise TicketReplaced from None
    while not exchange.is_complete:
        reply = await ask(Step(state=Step.RESPONSE, token=await exchange.step(reply.token)), Step.CHALLENGE)
    chosen = exchange.strongest_in(reply.token, kerberos.protections)
    await ask(Step(state=Step.RESPONSE, token=exchange.naming([chosen])), Step.SUCCESS)
    link.layer = exchange.layer(chosen)
