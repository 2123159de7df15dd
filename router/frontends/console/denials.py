"""What the router has learned under its own name is kept from a user whom that member's RM denies."""

from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache
from google.protobuf.message import Message

from router.core.calls import Caller
from router.core.dispatch import Dispatcher
from router.core.members.member import Member
from router.frontends.console.json_api import ask_member
from yarnproto import pb
from yarnproto.errors import HadoopError

_FRESH_SECONDS = 30.0
_REMEMBERED = 100_000


class _Ruling(NamedTuple):
    is_denied: bool
    fresh_until: float


class Denials:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._verdicts: LRUCache[tuple[str, str | None, Member], _Ruling] = LRUCache(_REMEMBERED)

    async def ask(self, caller: Caller, member: Member, name: str, request: Message) -> bytes:
        """As `ask_member`, and notes whether the RM denies the caller."""
        try:
            answer = await ask_member(self._dispatcher, member, name, caller, request)
        except HadoopError as error:
            if error.is_denial:
                self._note(caller, member, is_denied=True)
            raise
        self._note(caller, member, is_denied=False)
        return answer

    async def keeps_out(self, caller: Caller, member: Member) -> bool:
        """An RM that is there must have let the caller in. A silent one's last word stands, if it gave one."""
        federation, key = self._dispatcher.federation, (caller.user, caller.real_user, member)
        if federation.access.is_administrator(caller):
            return False
        is_due = key not in self._verdicts or self._verdicts[key].fresh_until <= federation.now()
        if is_due and member.silence is None:
            with suppress(HadoopError):
                await self.ask(caller, member, "getClusterMetrics", pb.GetClusterMetricsRequestProto())
        return self._verdicts[key].is_denied if key in self._verdicts else member.silence is None

    def _note(self, caller: Caller, member: Member, *, is_denied: bool) -> None:
        verdict = _Ruling(is_denied, self._dispatcher.federation.now() + _FRESH_SECONDS)
        self._verdicts[caller.user, caller.real_user, member] = verdict
