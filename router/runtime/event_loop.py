"""The router's event loop. On uvloop's own, two DNS look-ups that hang hold up all others, and the exit."""

import asyncio
import socket
from functools import partial
from ipaddress import ip_address
from typing import Any

import uvloop
from cachetools import LRUCache

from router.security.threads import Threads

# Well within the time that a connection to an RM may take.
_PATIENCE_SECONDS = 0.5

_Question = tuple[Any, ...]
_Answer = list[tuple[Any, ...]]


class Resolver:
    """One look-up at a time for each question. While DNS is slow or down, its last answer stands."""

    def __init__(self) -> None:
        self._threads = Threads(256)
        self._asking: dict[_Question, asyncio.Task[_Answer]] = {}
        self._last: LRUCache[_Question, _Answer] = LRUCache(10_000)

    async def resolve(self, *question: Any) -> _Answer:
        """It takes the arguments of socket.getaddrinfo."""
        if (asking := self._asking.get(question)) is None:
            asking = self._asking[question] = asyncio.create_task(self._ask(question))
            asking.add_done_callback(lambda done: done.cancelled() or done.exception())  # All may have given up.
        last = self._last.get(question)
        await asyncio.wait([asking], timeout=_PATIENCE_SECONDS if last else None)
        return last if last and not asking.done() else asking.result()

    async def _ask(self, question: _Question) -> _Answer:
        try:
            self._last[question] = await self._threads.run(partial(socket.getaddrinfo, *question))
        except socket.gaierror as error:
            if error.errno != socket.EAI_AGAIN or question not in self._last:
                self._last.pop(question, None)
                raise
        except UnicodeError:
            raise socket.gaierror(socket.EAI_NONAME, "that is no host name") from None
        finally:
            del self._asking[question]
        return self._last[question]


class EventLoop(uvloop.Loop, asyncio.AbstractEventLoop):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._resolver = Resolver()

    async def getaddrinfo(
        self, host: Any, port: Any, *, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> Any:
        if not _is_name(host):
            return socket.getaddrinfo(host, port, family, type, proto, flags)
        return await self._resolver.resolve(host, port, family, type, proto, flags)

    async def create_connection(self, factory: Any, host: Any = None, port: Any = None, **options: Any) -> Any:  # type: ignore[override]
        """uvloop would look the name up past `getaddrinfo`."""
        if not _is_name(host):
            return await super().create_connection(factory, host, port, **options)
        if options.get("ssl") and options.get("server_hostname") is None:
            options["server_hostname"] = host
        found = await self.getaddrinfo(host, port, family=options.get("family", 0), type=socket.SOCK_STREAM)
        failures = []
        for *_, (address, *_) in found:
            try:
                return await super().create_connection(factory, address, port, **options)
            except OSError as error:
                failures.append(error)
        raise failures[0]  # The addresses that this machine cannot reach at all come last.


def _is_name(host: str | None) -> bool:
    try:
        ip_address(host or "::")
    except ValueError:
        return True
    return False
