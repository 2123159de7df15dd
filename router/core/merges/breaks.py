"""Lets other calls through during a long merge, while a short one never waits."""

from statestore.batching import next_turn

_BYTES_IN_A_TURN = 500_000


class Breaks:
    def __init__(self) -> None:
        self._since_turn = 0

    async def after(self, work_bytes: int) -> None:
        self._since_turn += work_bytes
        if self._since_turn > _BYTES_IN_A_TURN:
            self._since_turn = 0
            await next_turn()
