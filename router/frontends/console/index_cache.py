"""Keeps a listing in step with the store while somebody is looking, and lets it go afterwards."""

import asyncio
from contextlib import suppress

import structlog

from router.core.federation import Federation
from router.frontends.console.search_index import SearchIndex
from statestore.backend import StoreError, StoreUnavailable
from statestore.batching import in_turns
from statestore.records import Home

log = structlog.get_logger()

IDLE_SECONDS = 60.0
_FRESH_SECONDS = 1.0
# A record is stamped before its commit, which may take as long as the store's timeout.
_COMMIT_SLACK_MS = 6000
# How many of a member's last written records to try. With more changes than that, all is read again.
_CATCH_UP_LIMITS = (5, 50, 500, 4000)
# Catching up asks the store twice for each member, and takes at most this share of the time.
_CATCH_UP_SHARE = 0.1
# Only a full read shows what was deleted. Those are spaced out to take at most this share of the time.
_RESCAN_SHARE = 0.01
_LEAST_RESCAN_SECONDS = 30.0


class IndexCache:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._store = federation.store
        self.listing: SearchIndex | None = None
        # By the store's clock: the listing has every write from before this.
        self.as_of_ms = 0
        self._refresh_due = 0.0
        self._rescan_due = 0.0
        self._refreshing: asyncio.Task[None] | None = None
        self._expiry: asyncio.TimerHandle | None = None

    async def current(self, patience_seconds: float) -> SearchIndex | None:
        """The best there is after a short wait. None until the store has once been read through."""
        if self._expiry is not None:
            self._expiry.cancel()
        self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._forget)
        if self._refreshing is None and self._federation.now() >= self._refresh_due:
            self._refreshing = asyncio.create_task(self._refresh())
        if self._refreshing is not None:
            await asyncio.wait([self._refreshing], timeout=patience_seconds)
        return self.listing

    def _forget(self) -> None:
        if self._refreshing is not None:
            self._refreshing.cancel()
        if self.listing is not None:
            self._federation.in_background(self.listing.empty())
        self.listing, self._refresh_due = None, 0.0

    async def _refresh(self) -> None:
        started, pause = self._federation.now(), _FRESH_SECONDS
        try:
            with suppress(StoreUnavailable):  # The pages say so, and show how old the listing is.
                started_ms = self._store.now_ms()
                if self.listing is not None and started < self._rescan_due and await self._catch_up(self.listing):
                    pause = max(pause, (self._federation.now() - started) / _CATCH_UP_SHARE)
                else:
                    await self._rescan()
                self.as_of_ms = started_ms
        except StoreError as error:
            log.error("the console cannot read the store", reason=str(error))
        finally:
            self._refreshing, self._refresh_due = None, self._federation.now() + pause

    async def _rescan(self) -> None:
        started, listing = self._federation.now(), SearchIndex()
        await listing.fill(self._store.scan_homes(), self.listing)
        self.listing, now = listing, self._federation.now()
        self._rescan_due = now + max(_LEAST_RESCAN_SECONDS, (now - started) / _RESCAN_SHARE)

    async def _catch_up(self, listing: SearchIndex) -> bool:
        """Says whether it found all that has been written since the last look."""
        for member_id in list(self._federation.by_id):
            for closed in (False, True):
                homes = await self._written_since(member_id, closed, self.as_of_ms - _COMMIT_SLACK_MS)
                if homes is None:
                    return False
                async for some in in_turns(homes, 50):
                    listing.update(some)
        return True

    async def _written_since(self, member_id: str, closed: bool, since_ms: int) -> list[Home] | None:
        for limit in _CATCH_UP_LIMITS:
            homes = await self._store.list_homes(member_id, closed=closed, limit=limit)
            if len(homes) < limit or homes[-1].written_ms < since_ms:
                return homes
        return None
