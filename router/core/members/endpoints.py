"""The core's view of one RM address, whatever the transport."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from router.core.calls import Caller, Outcome, counted


class Endpoint(Protocol):
    address: str
    # When a reply, or a part of one, last came from there for any caller, by the event loop's clock.
    heard_at: float

    def send(
        self, method: str, caller: Caller, request: bytes, deadline: float, done: Callable[[Outcome], None]
    ) -> None:
        """Sends the call at most once, and calls `done` exactly once: soon after the deadline at the latest."""

    def disconnect(self) -> None:
        """Fails the calls in flight and drops the connections. A later call connects anew."""


class Connect(Protocol):
    def __call__(self, address: str, protocol: str = ..., /) -> Endpoint:
        """The default is the client protocol. Nothing is dialled before the first call."""


async def ask(endpoint: Endpoint, method: str, caller: Caller, request: bytes, deadline: float) -> bytes:
    """Raises HadoopError or Unavailable."""
    future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

    def done(outcome: Outcome) -> None:
        if not future.done():
            future.set_result(counted(caller, outcome))

    endpoint.send(method, caller, request, deadline, done)
    outcome = await future
    if caller.room is not None:
        caller.room.check()
    if isinstance(outcome, bytes):
        return outcome
    raise outcome


async def ask_once(endpoint: Endpoint, method: str, caller: Caller, request: bytes, seconds: float) -> bytes:
    """For an endpoint that was made for this call alone."""
    try:
        return await ask(endpoint, method, caller, request, asyncio.get_running_loop().time() + seconds)
    finally:
        endpoint.disconnect()
