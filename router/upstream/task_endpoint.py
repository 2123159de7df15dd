"""The part that clients share whose calls are coroutines."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable

import structlog

from router.core.calls import Caller, NoReply, NotSent, Outcome, RouterFault, Unavailable
from router.upstream.rpc import MAX_CALLS

log = structlog.get_logger()


class TaskEndpoint(ABC):
    def __init__(self, address: str) -> None:
        self.address = address
        self.heard_at = float("-inf")
        self._calls: set[asyncio.Task[Outcome]] = set()

    def send(
        self, method: str, caller: Caller, request: bytes, deadline: float, done: Callable[[Outcome], None]
    ) -> None:
        if len(self._calls) >= MAX_CALLS and not caller.is_router:
            asyncio.get_running_loop().call_soon(done, NotSent(f"too many calls to {self.address} are in flight"))
            return

        def finish(task: asyncio.Task[Outcome]) -> None:
            self._calls.discard(task)
            if task.cancelled():
                done(NoReply(f"{self.address}: the connection was closed"))
            elif (error := task.exception()) is not None:
                log.error("a call to a sub-cluster failed", address=self.address, method=method, exc_info=error)
                done(RouterFault(f"the router failed on a call to {self.address}, and its log has the cause"))
            else:
                if not isinstance(task.result(), Unavailable):
                    self.heard_at = task.get_loop().time()
                done(task.result())

        task = asyncio.create_task(self._call(method, caller, request, deadline))
        self._calls.add(task)
        task.add_done_callback(finish)

    def disconnect(self) -> None:
        for task in self._calls:
            task.cancel()

    @abstractmethod
    async def _call(self, method: str, caller: Caller, request: bytes, deadline: float) -> Outcome: ...
