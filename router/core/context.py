"""The core's parts, as handlers see them."""

from collections.abc import Awaitable, Callable

from router.core.calls import Call, Request
from router.core.federation import Federation
from router.core.homes.forward import Forwarder
from router.core.homes.ledger import Ledger
from router.core.homes.new_ids import IdIssuer
from router.core.homes.submit import Submitter
from router.core.pieces import Pieces
from router.core.tokens import Tokens
from yarnproto import errors
from yarnproto.errors import HadoopError


class Core:
    def __init__(self, federation: Federation) -> None:
        self.federation = federation
        self.homes = Ledger(federation)
        self.forwarder = Forwarder(federation, self.homes)
        self.id_issuer = IdIssuer(federation)
        self.tokens = Tokens(federation)
        self.submitter = Submitter(federation, self.homes, self.forwarder, self.tokens.note_submitted)


Handler = Callable[[Core, Call[Request]], Awaitable[bytes | Pieces]]


def forward(core: Core, call: Call) -> Awaitable[bytes]:
    return core.forwarder.forward(call)


def checked(handler: Handler[Request]) -> Handler[Request]:
    """For a handler whose checks of names, ids and addresses raise ValueError."""

    async def handle(core: Core, call: Call[Request]) -> bytes | Pieces:
        try:
            return await handler(core, call)
        except ValueError as error:
            raise HadoopError(errors.ILLEGAL_ARGUMENT, str(error)) from None

    return handle
