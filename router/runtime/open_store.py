"""Opening the store, with errors that a person can read."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from router.user_files import UserError
from statestore.backend import StoreError, StoreUnavailable
from statestore.store import StateStore
from statestore.urls import backend_for, without_password


@contextmanager
def user_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (StoreError, StoreUnavailable) as error:
        raise UserError(f"store {without_password(url)}: {error}") from None


@asynccontextmanager
async def store_for(url: str) -> AsyncIterator[StateStore]:
    """Not yet opened."""
    store = StateStore(backend_for(url))
    try:
        yield store
    finally:
        await store.close()
