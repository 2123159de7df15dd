"""The core's parts, as handlers see them."""

from collections.abc import Awaitable, Callable

from router.core.calls import Call
from router.core.federation import Federation
from router.core.homes.forward import Forwarder
from router.core.homes.ledger import Ledger
from router.core.homes.new_ids import IdIssuer
from router.core.homes.submit import Submitter
from router.core.tokens import Tokens


class Core:
    def __init__(self, federation: Federation) -> None:
        self.federation = federation
        self.homes = Ledger(federation)
        self.forwarder = Forwarder(federation, self.homes)
        self.id_issuer = IdIssuer(federation)
        self.tokens = Tokens(federation)
        self.submitter = Submitter(federation, self.homes, self.forwarder, self.tokens.note_submitted)


Handler = Callable[[Core, Call], Awaitable[bytes]]
