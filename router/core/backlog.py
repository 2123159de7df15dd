"""Bytes that wait in callers' connections outside any room: unfinished requests, and answers that are not read."""

from collections import Counter
from collections.abc import Callable
from typing import Protocol

import structlog

log = structlog.get_logger()


class Connection(Protocol):
    def abort(self) -> None: ...


class Backlog:
    def __init__(self, allowance: Callable[[], int]) -> None:
        self._allowance = allowance
        self._held: dict[Connection, tuple[int, str]] = {}
        self.held_bytes = 0

    def hold(self, connection: Connection, user: str, byte_count: int) -> None:
        """Notes all that it has now."""
        self.forget(connection)
        if byte_count:
            self._held[connection] = byte_count, user
            self.held_bytes += byte_count
            self.trim()

    def forget(self, connection: Connection) -> None:
        self.held_bytes -= self._held.pop(connection, (0, ""))[0]

    def trim(self) -> None:
        """Over the allowance, whoever has the most pays."""
        while self.held_bytes > self._allowance():
            by_user: Counter[str] = Counter()
            for byte_count, user in self._held.values():
                by_user[user] += byte_count
            ((user, _),) = by_user.most_common(1)
            log.warning("closing a connection: over limits.buffered_bytes", user=user)
            fullest = max((each for each, held in self._held.items() if held[1] == user), key=self._held.__getitem__)
            self.forget(fullest)
            fullest.abort()
