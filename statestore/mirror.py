"""A router's own copy of the documents that hold an operator's decisions.

It repairs a store that has lost them or their last changes, and on disk it lets a router start while the store is down.
"""

from collections.abc import Sequence

import structlog

from statestore.backend import Document
from statestore.copies import CopyFile
from statestore.records import Pulse
from statestore.store import MEMBERS, ONLY, PULSE, StateStore
from statestore.timeline import Timeline

log = structlog.get_logger()

_PULSE_KEY = (PULSE.name, ONLY)


class Mirror:
    def __init__(self, store: StateStore, timeline: Timeline, kept: Sequence[str], also: Sequence[str]) -> None:
        """Documents of the `kept` kinds are never deleted. Those of the `also` kinds are only read along."""
        self._store = store
        self._timeline = timeline
        self._kept_kinds = kept
        self.kinds = [*kept, *also]
        self._kept: dict[tuple[str, str], Document] = {}
        # The pulse's `accepted_ms` when the copy was taken.
        self._accepted_ms = 0
        self._file: CopyFile | None = None

    def keep_in(self, file: CopyFile, origin: str = "") -> list[Document]:
        """Starts from what the file holds, and gives that."""
        self._file = file
        self._kept = {(each.kind, each.key): each for each in file.load(origin)}
        if pulse := self._kept.pop(_PULSE_KEY, None):
            self._timeline.recall(pulse)
            self._accepted_ms = self._timeline.pulse.accepted_ms
        return list(self._kept.values())

    async def compare_with(self, file: CopyFile) -> None:
        """Before anything else is written, since a write would make the store's state look the newer one."""
        pulse = await self._store.get(PULSE, ONLY)
        self.keep_in(file, pulse.origin if pulse else "")
        await self.refresh()

    async def refresh(self) -> list[Document]:
        while True:
            present = {(each.kind, each.key): each for each in await self._store.read([*self.kinds, PULSE.name])}
            pulse = present.pop(_PULSE_KEY, None)
            accepted_ms = (PULSE.decode(pulse) if pulse else Pulse()).accepted_ms
            if accepted_ms > self._accepted_ms:
                if self._kept:
                    log.warning("an operator has accepted the store's state, so this router drops its copy")
                self._kept, self._accepted_ms = {}, accepted_ms
            # Repairs come first, so that no claim of a new era passes on a cordon that was lost.
            if await self._repair(present, accepted_ms < self._accepted_ms) and await self._timeline.follow(pulse):
                break
        self._kept = {key: each for key, each in present.items() if each.kind in self._kept_kinds}
        if self._file is not None:
            self._file.save(sorted(self._kept.values()), self._timeline)
        return list(present.values())

    async def _repair(self, present: dict[tuple[str, str], Document], overrules: bool) -> bool:
        """False if somebody else wrote meanwhile. `overrules` is for a store from before an accepted restore."""
        for key, kept in self._kept.items():
            stored = present.get(key)
            if stored is None or (stored.body != kept.body and (overrules or _is_newer(kept, stored))):
                stored_version = stored.version if stored else 0
                present[key] = kept._replace(version=max(kept.version, stored_version + 1))
                if not await self._store.put(present[key], stored_version):
                    return False
                log.warning("repaired the store from this router's copy", kind=kept.kind, key=kept.key)
        return True


def _is_newer(kept: Document, stored: Document) -> bool:
    if kept.kind == MEMBERS.name:
        # Heartbeats rewrite a member's record too, so only its list of changes shows the last decision.
        ours, theirs = MEMBERS.decode(kept).changes, MEMBERS.decode(stored).changes
        if ours[-1:] != theirs[-1:]:
            if not ours or ours[-1] in theirs:
                return False
            return not theirs or theirs[-1] in ours or theirs[-1].time_ms < ours[-1].time_ms
    return kept.version > stored.version
