"""How a sign-in with a ticket can fail. Unlike the modules that use this, it needs no extra for Kerberos."""

from yarnproto.rpc.sasl import SaslError

# `doctor` knows the causes by these words.
NO_TICKET = "the router gets no ticket for"
TICKET_REFUSED = "the RM refuses the router's newest ticket for"


class TicketReplaced(SaslError):
    """The RM has refused a ticket, and the router has a newer one for the next connection."""
