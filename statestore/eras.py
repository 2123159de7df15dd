"""Notices that the store may have gone back in time, as it does in a restore or a failover to a lagging standby.

Routers write a pulse every second. Whenever one cannot be sure that nothing was lost, it begins a new era. Within
an era, a record that is not in the store was never written.
"""

from collections.abc import Callable

import msgspec
import structlog
from msgspec.structs import replace

from statestore.backend import Document, StoreError, StoreUnavailable
from statestore.records import Pulse
from statestore.store import ONLY, PULSE, StateStore

log = structlog.get_logger()

_BEAT_MS = 1000
# A pulse this old shows that no router was watching. Every backup has one.
_UNWATCHED_MS = 5000
# A router that has just started lets the others read the pulse first. Its beats could hide a step back from them.
_NEWCOMER_MS = 2000


class Eras:
    def __init__(self, store: StateStore, new_name: Callable[[], str]) -> None:
        self._store = store
        self._new_name = new_name
        # The last that this router read or wrote.
        self.pulse = Pulse()
        self.version = 0
        self._recoveries = 0
        self._has_failed_to_write = False
        # When this router first read it. If all routers restart at once, none of them sees a short step back.
        self.watched_since_ms = 0

    @property
    def is_behind(self) -> bool:
        """The store is back from an outage or has refused a write, and no new era has begun since."""
        return self._has_failed_to_write or self._recoveries != self._store.breaker.recoveries

    @property
    def document(self) -> Document:
        return Document(PULSE.name, ONLY, self.version, msgspec.json.encode(self.pulse))

    def recall(self, document: Document) -> None:
        self.pulse, self.version = PULSE.decode(document), document.version

    async def follow(self, document: Document | None) -> bool:
        """Takes the pulse that was just read. False if it must be read again."""
        try:
            return await self._follow(document)
        except StoreError, StoreUnavailable:  # What was read from a full or read-only store is still of use.
            self._has_failed_to_write = True
            return True

    async def _follow(self, document: Document | None) -> bool:
        stored, version = (PULSE.decode(document), document.version) if document else (Pulse(), 0)
        now_ms, recoveries = self._store.now_ms(), self._store.breaker.recoveries
        self.watched_since_ms = self.watched_since_ms or now_ms
        has_gone_back = version < self.version or (version == self.version and stored != self.pulse)
        age_ms = abs(now_ms - stored.beat_ms)
        if has_gone_back or self.is_behind or age_ms > _UNWATCHED_MS:
            origin = stored.origin or self.pulse.origin
            accepted_ms = max(stored.accepted_ms, self.pulse.accepted_ms)
            went_back_ms = now_ms if has_gone_back else stored.went_back_ms
            era_ms, origin = now_ms if origin else 0, origin or self._new_name()
            pulse = Pulse(origin, self._new_name(), era_ms, now_ms, accepted_ms, went_back_ms)
            was_accepted = stored.accepted_ms > self.pulse.accepted_ms
            if not await self._write(pulse, version):
                return False
            self._recoveries, self._has_failed_to_write = recoveries, False
            if has_gone_back and not was_accepted:
                log.warning("the store has gone back in time", to_ms=stored.beat_ms)
            return True
        is_due = age_ms >= _BEAT_MS and abs(now_ms - self.watched_since_ms) >= _NEWCOMER_MS
        if not is_due or not await self._write(replace(stored, beat_ms=now_ms), version):
            self.pulse, self.version = stored, version
        return True

    async def _write(self, pulse: Pulse, expected_version: int) -> bool:
        # Versions count the beats. If they followed the clock, one new beat would hide the lost ones.
        version = max(expected_version, self.version) + 1
        if is_written := await self._store.put(
            Document(PULSE.name, ONLY, version, msgspec.json.encode(pulse)), expected_version
        ):
            self.pulse, self.version = pulse, version
        return is_written


async def accept_as_it_is(store: StateStore) -> None:
    """Makes every router drop the copy that it took before now."""
    await store.update(PULSE, ONLY, lambda pulse: replace(pulse or Pulse(), accepted_ms=store.now_ms()))
