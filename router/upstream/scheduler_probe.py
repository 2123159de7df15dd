"""Tells an RM's scheduler port from its other ports, without signing in."""

import asyncio

from google.protobuf.message import DecodeError

from router.core.calls import NoReply, NotSent
from router.security.sasl_transport import SaslTransport
from yarnproto.addresses import Address
from yarnproto.rpc import framing, sasl
from yarnproto.rpc.client_codec import ClientCodec, preamble
from yarnproto.rpc.framing import FramingError
from yarnproto.rpc.sasl import SaslError, Step


async def check_scheduler_port(address: str, seconds: float) -> None:
    """Raises NotSent unless the port takes tokens and nothing else, or NoReply if it is too slow to tell.

    Of an RM's ports, only the scheduler's takes nothing but tokens.
    """
    link = SaslTransport(ClientCodec("", b"").sasl, 0)
    try:
        async with asyncio.timeout(seconds):
            transport, _ = await asyncio.get_running_loop().create_connection(lambda: link, *Address.parse(address))
            try:
                link.write(preamble(framing.AUTH_SASL))
                link.send_step(Step(state=Step.NEGOTIATE))
                methods = {offer.method for offer in sasl.read_step(await link.read_frame()).auths}
            finally:
                transport.abort()
    except TimeoutError:
        raise NoReply(f"{address}: no answer in time") from None
    except OSError as error:
        raise NotSent(f"{address}: {error.strerror or 'no answer'}") from None
    except SaslError, FramingError, DecodeError, EOFError:
        methods = set()
    if methods != {sasl.TOKEN}:
        raise NotSent(f"{address} is no scheduler port")
