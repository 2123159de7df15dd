"""Holding a call: stock clients sleep 30 s on "try later", so the router waits in their place first."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, retry_if_exception_type, wait_fixed

from router.core.calls import Call, Unavailable
from statestore.backend import StoreUnavailable

STORE_IS_DOWN = "the state store is not answering, or takes no writes"
_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5


async def hold[T](call: Call, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats `attempt` while it is unavailable. The call's deadline ends this by cancelling it."""

    def may_repeat(error: BaseException) -> bool:
        if isinstance(error, StoreUnavailable):
            call.is_held_by(STORE_IS_DOWN)
        elif isinstance(error, Unavailable):
            call.is_held_by(str(error))
        else:
            return False
        return not call.in_doubt

    def pause(state: RetryCallState) -> float:
        return min(_FIRST_PAUSE * 2.0 ** min(state.attempt_number, 8), _LONGEST_PAUSE) * random.uniform(0.5, 1)

    async def repeat() -> T:
        return await attempt()

    # Nearly every first attempt succeeds, and a tenacity object costs as much as a whole call.
    try:
        return await attempt()
    except (Unavailable, StoreUnavailable) as error:
        if not may_repeat(error):
            raise
    await asyncio.sleep(_FIRST_PAUSE)
    return await AsyncRetrying(retry=retry_if_exception(may_repeat), wait=pause)(repeat)


async def until_store_answers[T](attempt: Callable[[], Awaitable[T]]) -> T:
    """For background work, which has no caller and no deadline."""

    async def repeat() -> T:
        return await attempt()

    return await AsyncRetrying(retry=retry_if_exception_type(StoreUnavailable), wait=wait_fixed(_LONGEST_PAUSE))(repeat)
