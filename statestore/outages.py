"""Keeps callers from waiting on a store that is down, and finds out when it is back."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

import structlog
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from statestore.backend import StoreError, StoreUnavailable, WritesRefused
from statestore.patience import TIMEOUT_SECONDS, Patience

log = structlog.get_logger()

_TRIAL_SECONDS = 2.0
# A full store may still find a gap for one record. It has recovered only when it has room for many.
_RECORDS_TO_RECOVER = 100


class Breaker:
    def __init__(self, reopen: Callable[[], Coroutine[Any, Any, None]]) -> None:
        # Why the store does not answer, or None while it does.
        self.outage: str | None = None
        # Why it takes no writes, though it answers. Calls still go to it.
        self.refusal: str | None = None
        # Grows whenever new connections may have led to another server.
        self.recoveries = 0
        # Takes the name of each operation, and its seconds.
        self.on_timed: Callable[[str, float], None] = lambda name, seconds: None
        self._reopen = reopen
        self._reconnecting: asyncio.Task[None] | None = None
        self._operations: set[asyncio.Task[Any]] = set()
        self._was_refused = False  # since the last trial began
        self._was_trial_unanswered = False

    @property
    def is_up(self) -> bool:
        return self.outage is None and self.refusal is None

    async def call[T](self, operation: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
        if self.outage is not None:
            raise StoreUnavailable(self.outage)
        started = time.perf_counter()
        try:
            return await self.within_timeout(operation(*arguments))
        except WritesRefused as error:
            self._note_refusal(str(error))
            raise
        except StoreUnavailable as error:
            self.trip(str(error))
            raise
        finally:
            self.on_timed(operation.__name__.lstrip("_"), time.perf_counter() - started)

    async def within_timeout[T](self, operation: Coroutine[Any, Any, T]) -> T:
        patience = Patience(operation)
        self._operations.add(patience.task)
        patience.task.add_done_callback(self._operations.discard)
        return await patience.result()

    def trip(self, reason: str) -> None:
        if self.outage is None:
            self.outage = reason
            self._reconnecting = asyncio.create_task(self._reconnect())

    async def _reconnect(self) -> None:
        def note_reason(state: RetryCallState) -> None:
            self.outage = str(state.outcome.exception()) if state.outcome else self.outage

        async def reopen() -> None:
            await self.within_timeout(self._reopen())

        # With jitter, so that all routers do not storm a server that is just getting up.
        await AsyncRetrying(
            retry=retry_if_exception_type((StoreUnavailable, StoreError)),
            wait=wait_random_exponential(multiplier=0.05, max=1),
            before_sleep=note_reason,
        )(reopen)
        self.recoveries += 1
        self.outage = None

    def _note_refusal(self, reason: str) -> None:
        if self.refusal is None:
            log.error("the store takes no writes, so no job can be submitted", reason=reason)
        self.refusal, self._was_refused = reason, True
        self.recoveries += 1  # A retry may get a new connection.

    async def watch_writes(self, try_writing: Callable[[int], Coroutine[Any, Any, None]]) -> None:
        """Keeps `refusal` current while nobody submits. The pulse cannot: a full store may still replace a record."""
        while True:
            await asyncio.sleep(_TRIAL_SECONDS)
            if self.outage is None:
                await self._run_trial(try_writing)

    async def _run_trial(self, try_writing: Callable[[int], Coroutine[Any, Any, None]]) -> None:
        was_refused, self._was_refused = self._was_refused, False
        was_unanswered, self._was_trial_unanswered = self._was_trial_unanswered, False
        if was_refused and not await self._dial_again():
            return
        try:
            await self.call(try_writing, _RECORDS_TO_RECOVER if self.refusal else 1)
        except (WritesRefused, StoreError) as error:
            self._note_refusal(str(error))
        except StoreUnavailable as error:
            # Once is an outage. Twice, with a good reconnection in between, is a server on which only commits hang.
            if was_unanswered:
                self._note_refusal(str(error))
            self._was_trial_unanswered = True
        else:
            if self.refusal is not None and not (was_refused or self._was_refused):
                self.refusal = None
                log.info("the store takes writes again")

    async def _dial_again(self) -> bool:
        """The address may lead to a new primary by now, while the open connections still lead to the old one."""
        self.recoveries += 1  # Before as well as after, since other calls use the new connections meanwhile.
        try:
            await self.within_timeout(self._reopen())
        except (StoreUnavailable, StoreError) as error:
            self.trip(str(error))
        self.recoveries += 1
        return self.outage is None

    async def close(self) -> None:
        self.outage = "the store is closed"
        if self._reconnecting is not None:
            self._reconnecting.cancel()
        if self._operations:
            await asyncio.wait(self._operations, timeout=TIMEOUT_SECONDS)
