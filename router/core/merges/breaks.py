"""Lets other calls through during a long merge, while a short one never waits."""

from statestore.batching import next_turn

# A poll may take ten turns, and a new connection is accepted once in each. This is under a millisecond of work.
_BYTES_IN_A_TURN = 80_000


class Breaks:
    def __init__(self) -> None:
        self._since_turn = 0

    async def after(self, work_bytes: int) -> None:
        self._since_turn += work_bytes
        if self._since_turn > _BYTES_IN_A_TURN:
            self._since_turn = 0
            await next_turn()
