"""Accepts TLS connections. The event loop's own server would not bound the handshakes that are under way."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from router.core.counters import Counters
from router.core.limits import Limits
from router.security.renewable import Renewable
from router.security.tls_files import Identity
from router.security.turned_away import TurnedAway, note_refusal
from yarnproto import errors

_PAUSE_SECONDS = 0.1


class TlsListener:
    def __init__(
        self,
        listening: socket.socket,
        identity: Renewable[Identity],
        factory: Callable[[], asyncio.Protocol],
        limits: Limits,
        counters: Counters,
    ) -> None:
        self._identity = identity
        self._counters = counters
        self._factory = factory
        self._limits = limits
        self._handshakes: dict[socket.socket, asyncio.Task[None]] = {}  # oldest first
        listening.listen(4096)
        listening.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(listening))

    def close(self) -> None:
        for task in (self._accepting, *self._handshakes.values()):
            task.cancel()

    async def _accept(self, listening: socket.socket) -> None:
        with listening:
            while True:
                try:
                    connection, peer = await asyncio.get_running_loop().sock_accept(listening)
                except OSError:  # such as too many open files
                    await asyncio.sleep(_PAUSE_SECONDS)
                    continue
                if len(self._handshakes) >= self._limits.handshakes:
                    self._handshakes.pop(next(iter(self._handshakes))).cancel()
                self._handshakes[connection] = asyncio.create_task(self._shake_hands(connection, peer[0]))
                await asyncio.sleep(0)

    async def _shake_hands(self, connection: socket.socket, address: str) -> None:
        tls, seconds = self._identity.current.context, self._limits.handshake_seconds
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                self._factory, connection, ssl=tls, ssl_handshake_timeout=seconds
            )
        except ssl.SSLError as error:
            refusal = TurnedAway("tls", errors.ACCESS_CONTROL, f"The TLS handshake failed: {error.reason}.")
            note_refusal(self._counters, "http", address, refusal)
        except OSError:
            pass  # The caller has gone, as a load balancer's check does.
        finally:
            self._handshakes.pop(connection, None)
