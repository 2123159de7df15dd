"""When the members' loads are worth reading. Each reading costs an RM a line in its audit log."""

import asyncio
from collections.abc import Sequence

from router.core.members.member import Member

# With no job to place, the loads are read only for people and metrics.
IDLE_SECONDS = 10.0
_BUSY_SECONDS = 5.0
_CATCH_UP_SECONDS = 0.25
_POLL_SECONDS = 0.002


class LoadDemand:
    def __init__(self) -> None:
        self._now = asyncio.get_running_loop().time
        self._busy_until = self._now() + _BUSY_SECONDS
        self._catch_up_until = 0.0
        self._stale: list[tuple[Member, object]] = []

    @property
    def is_busy(self) -> bool:
        return self._now() < self._busy_until

    def expect_job(self, members: Sequence[Member]) -> None:
        """After a quiet time, this has all loads read at once."""
        now = self._now()
        if now >= self._busy_until:
            self._catch_up_until = now + _CATCH_UP_SECONDS
            self._stale = [(member, member.load) for member in members if member.latency.usual < _CATCH_UP_SECONDS]
            for member in members:
                member.want_load()
        self._busy_until = now + _BUSY_SECONDS

    async def until_fresh(self, members: Sequence[Member]) -> None:
        """Before a job is placed. It does not wait for an RM that is slow or takes no jobs."""
        self.expect_job(members)
        while self._now() < self._catch_up_until:
            self._stale = [(each, load) for each, load in self._stale if each.load is load and not each.obstacle]
            if not self._stale:
                return
            await asyncio.sleep(_POLL_SECONDS)
