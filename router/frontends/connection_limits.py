"""The limits on one port's connections: how many, how many unfinished, and the bytes that wait in them."""

import asyncio
from collections import Counter

from router.core.backlog import Backlog
from router.core.limits import Limits, over_limit

_STRANGER_SECONDS = 300


class ConnectionLimiter:
    def __init__(self, limits: Limits, backlog: Backlog) -> None:
        self._backlog = backlog
        self._limits = limits
        self._unfinished: dict[asyncio.Transport, asyncio.TimerHandle] = {}  # oldest first
        self._users: dict[asyncio.Transport, str] = {}
        self._per_user: Counter[str] = Counter()

    def enter(self, transport: asyncio.Transport) -> None:
        """The oldest stranger makes room, so that idle sockets keep nobody out."""
        if len(self._unfinished) >= self._limits.handshakes:
            self._drop(next(iter(self._unfinished)))
        self._unfinished[transport] = asyncio.get_running_loop().call_later(
            self._limits.handshake_seconds, self._drop, transport
        )

    def greet(self, transport: asyncio.Transport, user: str) -> None:
        """Raises HadoopError, and the connection must then be closed."""
        if self._users.get(transport, user) != user:  # On HTTP, each request has its own caller.
            self.leave(transport)
            self.enter(transport)
        if transport in self._unfinished:
            if self._per_user[user] >= self._limits.connections_per_user:
                raise over_limit("you have too many connections", "connections_per_user")
            if len(self._users) >= self._limits.connections:
                raise over_limit("there are too many connections", "connections")
            self._unfinished.pop(transport).cancel()
            self._users[transport] = user
            self._per_user[user] += 1

    def wait_longer(self, transport: asyncio.Transport) -> None:
        """For a stranger who has asked something: it may stay until it is answered, but still gives way to others."""
        if timer := self._unfinished.pop(transport, None):
            timer.cancel()
            self._unfinished[transport] = asyncio.get_running_loop().call_later(
                _STRANGER_SECONDS, self._drop, transport
            )

    def leave(self, transport: asyncio.Transport) -> None:
        self._backlog.forget(transport)
        if timer := self._unfinished.pop(transport, None):
            timer.cancel()
        if (user := self._users.pop(transport, None)) is not None:
            self._per_user[user] -= 1
            if not self._per_user[user]:
                del self._per_user[user]

    def hold(self, transport: asyncio.Transport, byte_count: int) -> None:
        """Notes what it has of unfinished requests and unread answers. That may close it, or another."""
        self._backlog.hold(transport, self._users.get(transport, ""), byte_count)

    def drop_strangers(self) -> None:
        for transport in list(self._unfinished):
            self._drop(transport)

    def _drop(self, transport: asyncio.Transport) -> None:
        self.leave(transport)
        transport.abort()
