"""The file in which a router keeps its copy of a store's most important documents."""

import os
import zlib
from pathlib import Path

import msgspec
import structlog
from msgspec.structs import replace

from statestore.backend import Document
from statestore.eras import Eras
from statestore.store import MEMBERS, ONLY, PULSE

log = structlog.get_logger()

_SQLITE = "sqlite:///"


class MirrorFile:
    def __init__(self, directory: Path, url: str) -> None:
        """It is named after the URL, so that a mistyped one finds no copy."""
        if url.startswith(_SQLITE):
            url = _SQLITE + str(Path(url.removeprefix(_SQLITE)).expanduser().resolve())
        self.path = directory.expanduser() / f"copy-{zlib.crc32(url.encode()):08x}.json"
        self._saved: object = None

    def load(self, origin: str = "") -> list[Document]:
        """A store that was restored at another address is known by its origin."""
        if self.path.exists() or not origin:
            return _read(self.path)
        for path in sorted(self.path.parent.glob("copy-*.json"), key=os.path.getmtime, reverse=True):
            documents = _read(path)
            if (pulse := PULSE.select(documents).get(ONLY)) and pulse.origin == origin:
                return documents
        return []

    def save(self, documents: list[Document], eras: Eras) -> None:
        """A beat of the pulse alone is not worth a write, nor is a member's heartbeat."""
        contents = (list(map(_without_heartbeat, documents)), eras.pulse.origin, eras.pulse.accepted_ms)
        if contents == self._saved:
            return
        self._saved, draft = contents, self.path.with_suffix(f".{os.getpid()}")
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.touch(mode=0o600)
            draft.write_bytes(msgspec.json.encode([*documents, eras.document]))
            draft.replace(self.path)
        except OSError as error:
            log.warning("cannot keep a copy of the store", file=str(self.path), reason=error.strerror)


def _without_heartbeat(document: Document) -> object:
    if document.kind != MEMBERS.name:
        return document
    return replace(MEMBERS.decode(document), last_heartbeat_ms=0, capability="")


def _read(path: Path) -> list[Document]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[Document])
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        log.warning("cannot use the copy of the store", file=str(path), reason=str(error))
        return []
