"""The one check of who is an administrator, whichever interface they came by."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass

from router.core.calls import Caller


def _first_component(principal: str) -> str:
    return Caller(principal).short_name


@dataclass
class Access:
    # None, "simple" or "kerberos".
    auth: str | None = None
    administrators: frozenset[str] = frozenset()
    administrator_groups: frozenset[str] = frozenset()
    token_digest: str = ""
    # The user that a principal becomes when it calls, if any. With Kerberos, auth_to_local says.
    user_of: Callable[[str], str | None] = _first_component

    def is_administrator(self, caller: Caller) -> bool:
        return self.has_admin_token(caller) or (caller.is_trusted and self._is_named(caller))

    def has_admin_token(self, caller: Caller) -> bool:
        return bool(caller.token_digest) and hmac.compare_digest(caller.token_digest, self.token_digest)

    def may_see_summary(self, caller: Caller, owner: str) -> bool:
        """No RM is there to apply its ACLs to a summary, so the strictest reading holds."""
        if self.auth is None or caller.short_name == owner or self.is_administrator(caller):
            return True
        return self.auth == "simple" and self._is_named(caller)

    def _is_named(self, caller: Caller) -> bool:
        return caller.short_name in self.administrators or not self.administrator_groups.isdisjoint(caller.groups)
