"""The admin token as a caller shows it."""

from router.core.calls import Caller
from router.core.federation import Federation
from router.security import admin_token
from router.security.turned_away import Port, TurnedAway, note_refusal
from yarnproto import errors
from yarnproto.addresses import Address


def with_admin_token(
    federation: Federation, port: Port, caller: Caller, authorization: str, is_encrypted: bool
) -> Caller:
    """With a wrong token the caller goes on as without one, since the call may not need it."""
    scheme, _, token = authorization.partition(" ")
    if scheme != "Bearer":
        return caller
    if not is_encrypted and not Address(caller.address, 0).is_loopback:
        raise _refusal("The admin token is taken only over TLS or loopback. Replace it now.")
    holder = caller._replace(token_digest=admin_token.digest(token))
    if not federation.access.has_admin_token(holder):
        note_refusal(federation.counters, port, caller.address, _refusal(f"The admin token of {caller.user} is wrong."))
    return holder


def _refusal(message: str) -> TurnedAway:
    return TurnedAway("admin_token", errors.ACCESS_CONTROL, message)
