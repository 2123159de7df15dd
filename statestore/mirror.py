"""A router's own copy of the documents that hold an operator's decisions.

It repairs a store that has lost them or their last changes, and on disk it lets a router start while the store is down.
"""

from collections.abc import Sequence

import msgspec
import structlog
from msgspec.structs import replace

from statestore.backend import Document
from statestore.eras import Eras
from statestore.mirror_file import MirrorFile
from statestore.records import CHANGES_KEPT, Pulse
from statestore.store import MEMBERS, ONLY, PULSE, StateStore

log = structlog.get_logger()

_PULSE_KEY = (PULSE.name, ONLY)


class Mirror:
    def __init__(self, store: StateStore, eras: Eras, kept: Sequence[str], also: Sequence[str]) -> None:
        """Documents of the `kept` kinds are never deleted. Those of the `also` kinds are only read along."""
        self._store = store
        self._eras = eras
        self._kept_kinds = kept
        self.kinds = [*kept, *also]
        self._kept: dict[tuple[str, str], Document] = {}
        # The pulse's `accepted_ms` when the copy was taken.
        self._accepted_ms = 0
        self._file: MirrorFile | None = None

    def start_from(self, copy: list[Document], file: MirrorFile) -> None:
        self._file = file
        self._kept = {(each.kind, each.key): each for each in copy}
        if pulse := self._kept.pop(_PULSE_KEY, None):
            self._eras.recall(pulse)
            self._accepted_ms = self._eras.pulse.accepted_ms

    async def compare_with(self, file: MirrorFile) -> None:
        """Before anything else is written, since a write would make the store's state look the newer one."""
        stored = await self._store.read([PULSE.name, MEMBERS.name])
        origin = PULSE.select(stored).get(ONLY, Pulse()).origin
        copy = file.load(origin)
        is_of_this_store = origin and origin == PULSE.select(copy).get(ONLY, Pulse()).origin
        if not is_of_this_store and _rms(stored) and _rms(copy) and _rms(stored).isdisjoint(_rms(copy)):
            log.warning("the store is another federation's, so this router drops its copy", file=str(file.path))
            copy = []
        self.start_from(copy, file)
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
            # In a store from before an accepted restore, what was written until then has been set aside.
            overruled_ms = self._accepted_ms if accepted_ms < self._accepted_ms else 0
            # Repairs come first, so that no claim of a new era passes on a cordon that was lost.
            if await self._repair(present, overruled_ms) and await self._eras.follow(pulse):
                break
        self._kept = {key: each for key, each in present.items() if each.kind in self._kept_kinds}
        if self._file is not None:
            self._file.save(sorted(self._kept.values()), self._eras)
        return list(present.values())

    async def _repair(self, present: dict[tuple[str, str], Document], overruled_ms: int) -> bool:
        """False if somebody else wrote meanwhile."""
        for key, kept in self._kept.items():
            stored = present.get(key, kept._replace(version=0, body=b""))
            if stored.body == kept.body:
                continue
            body = kept.body if stored.version <= overruled_ms else _right_body(kept, stored)
            if body != stored.body:
                present[key] = kept._replace(version=max(kept.version, stored.version + 1), body=body)
                if not await self._store.put(present[key], stored.version):
                    return False
                log.warning("repaired the store from this router's copy", kind=kept.kind, key=kept.key)
        return True


def _rms(documents: list[Document]) -> set[str]:
    return {address for info in MEMBERS.select(documents).values() for address in info.client_addresses}


def _right_body(kept: Document, stored: Document) -> bytes:
    newer = kept.body if kept.version > stored.version else stored.body
    if kept.kind != MEMBERS.name:
        return newer
    # Heartbeats rewrite a member's record too, so only its list of changes shows the last decision.
    ours, theirs = MEMBERS.decode(kept), MEMBERS.decode(stored)
    # A full list has dropped whatever came before its first entry.
    horizon_ms = theirs.changes[0].time_ms if len(theirs.changes) >= CHANGES_KEPT else 0
    lost = [each for each in ours.changes if each not in theirs.changes and each.time_ms > horizon_ms]
    made_since = [each for each in theirs.changes if each not in ours.changes]
    if not lost:
        return stored.body if made_since else newer
    if not made_since or made_since[-1].time_ms < lost[-1].time_ms:
        return kept.body
    # Each side has changes that the other lacks. The later ones stand, but they undo no cordon in passing.
    if any(each.sets_intent for each in made_since):
        return stored.body
    changes = sorted([*theirs.changes, *lost], key=lambda each: each.time_ms)[-CHANGES_KEPT:]
    return msgspec.json.encode(replace(theirs, intent=ours.intent, stopped=ours.stopped, changes=tuple(changes)))
