"""A store's contents as lines of JSON: a header, the records, and a trailer that shows the file is whole."""

import asyncio
import re
import tempfile
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import islice
from typing import Annotated

import msgspec

from statestore.backend import FORMAT_VERSION, MEMBER_KIND, Document, StoreError, needs_migration
from statestore.records import Home
from statestore.store import LEASES, StateStore, Swap
from yarnproto.nesting import TOO_DEEP, refuse_deep_nesting

# Raises ValueError or StoreError unless routers can use the record.
Check = Callable[[Document | Home], None]

_BATCH = 2000
# The SQL tables bound the lengths, and Redis parts a home's fields with spaces.
_MOST_KEY_CHARACTERS = 256
_NONCE = re.compile("[!-~]{1,32}")
# Redis keeps times as floating-point numbers.
_LARGEST_NUMBER = 2**53


class _Header(msgspec.Struct, tag="yarn-router-export"):
    format: Annotated[int, msgspec.Meta(ge=1)]


class _DocumentLine(msgspec.Struct, tag="document"):
    kind: str
    key: str
    version: int
    body: msgspec.Raw


class _HomeLine(msgspec.Struct, tag="home"):
    home: Home


class _Trailer(msgspec.Struct, tag="end"):
    records: int


_Line = _Header | _DocumentLine | _HomeLine | _Trailer
_encode_lines = msgspec.json.Encoder().encode_lines
_decode_line: Callable[[bytes], _Line] = msgspec.json.Decoder(_Line).decode
_decode_record = msgspec.json.Decoder(_DocumentLine | _HomeLine).decode


async def export_lines(store: StateStore, progress: Callable[[int], None]) -> AsyncIterator[bytes]:
    documents = [each for each in sorted(await store.read(None)) if each.kind != LEASES.name]
    if not documents and not await anext(store.scan_homes(), None):
        raise StoreError("it holds nothing: is this the right URL?")
    lines = [_DocumentLine(kind, key, version, msgspec.Raw(body)) for kind, key, version, body in documents]
    yield _encode_lines([_Header(FORMAT_VERSION), *lines])
    count = len(lines)
    async for page in store.scan_homes():
        yield _encode_lines(map(_HomeLine, page))
        count += len(page)
        progress(count)
    yield _encode_lines([_Trailer(count)])
    progress(count)


async def import_lines(
    store: StateStore, lines: Iterable[bytes], check: Check, progress: Callable[[int], None]
) -> None:
    """Writes nothing unless the whole export is sound. Raises StoreError.

    It overwrites nothing, and so can be repeated after an interruption.
    """
    try:
        # A pipe can be read only once, and an export need not fit in memory.
        with tempfile.TemporaryFile() as checked:
            checked.writelines(_checked_records(lines, check))
            checked.seek(0)
            await _insert_all(store, map(_decode_record, checked), progress)
    except OSError as error:
        raise StoreError(f"cannot copy the export to a temporary file: {error.strerror}") from None


def _checked_records(lines: Iterable[bytes], check: Check) -> Iterator[bytes]:
    """The lines between the header and the trailer."""
    count, has_header, has_trailer = 0, False, False
    for number, line in enumerate(lines, start=1):
        if not (line := line.removeprefix(BOM_UTF8).strip()):
            continue
        if has_trailer:
            raise StoreError(f"line {number} comes after the end of the export: import one export at a time")
        record = _parsed(line, number)
        if isinstance(record, _Header) == has_header:
            raise StoreError(f"line {number}: an export has one header, on its first line")
        if isinstance(record, _Header):
            has_header = True
            needs_migration(record.format, may_upgrade=True)
        elif isinstance(record, _Trailer):
            has_trailer = True
            if record.records != count:
                raise StoreError(f"the export should have {record.records} records, but has {count}")
        else:
            _refuse_unusable(record, check, number)
            count += 1
            yield line + b"\n"
    if not has_trailer:
        raise StoreError("the export is cut short: its last line is missing")


def _parsed(line: bytes, number: int) -> _Line:
    try:
        # Fields that this release does not know are stored too, and routers have to skip over them.
        refuse_deep_nesting(msgspec.json.decode(line.decode()))
        return _decode_line(line)
    except (ValueError, RecursionError) as error:
        reason = TOO_DEEP if isinstance(error, RecursionError) else error
        raise StoreError(f"line {number} is not part of an export: {reason}") from None


def _refuse_unusable(line: _DocumentLine | _HomeLine, check: Check, number: int) -> None:
    record = _record_in(line)
    try:
        check(record)
        _check_storable(record)
    except (ValueError, StoreError) as error:
        name = f"home {record.id!r}" if isinstance(record, Home) else f"{record.kind} {record.key!r}"
        raise StoreError(f"line {number}, {name[:100]}: {str(error)[:300]}") from None


def _check_storable(record: Document | Home) -> None:
    """What one back end cannot hold is refused for all, so that the next move works too."""
    name, number = ("written_ms", record.written_ms) if isinstance(record, Home) else ("version", record.version)
    if not 0 < number <= _LARGEST_NUMBER:
        raise ValueError(f"its {name} must be from 1 to {_LARGEST_NUMBER}")
    if isinstance(record, Home):
        if not _NONCE.fullmatch(record.nonce):
            raise ValueError("its nonce must be 1 to 32 ASCII characters, without spaces")
    elif not (record.key.isprintable() and 0 < len(record.key) <= _MOST_KEY_CHARACTERS):
        raise ValueError(f"its key must be 1 to {_MOST_KEY_CHARACTERS} printable characters")
    elif record.kind == MEMBER_KIND and "intent" not in msgspec.json.decode(record.body):
        raise ValueError("it has no intent")  # Redis's script knows no default.


def _record_in(line: _DocumentLine | _HomeLine) -> Document | Home:
    return line.home if isinstance(line, _HomeLine) else Document(line.kind, line.key, line.version, bytes(line.body))


async def _insert_all(
    store: StateStore, lines: Iterator[_DocumentLine | _HomeLine], progress: Callable[[int], None]
) -> None:
    count = 0
    while batch := [_record_in(line) for line in islice(lines, _BATCH)]:
        for record in batch:
            if isinstance(record, Document):
                await _insert_document(store, record)
        await _insert_homes(store, [record for record in batch if isinstance(record, Home)])
        count += len(batch)
        progress(count)


async def _insert_document(store: StateStore, document: Document) -> None:
    if not await store.put(document) and await store.backend.get(document.kind, document.key) != document:
        raise StoreError(f"it already has another {document.kind} {document.key!r}: import into an empty store")


async def _insert_homes(store: StateStore, homes: list[Home]) -> None:
    stored = await asyncio.gather(*(store.swap_home(Swap(home.id, None, home)) for home in homes))
    for home, found in zip(homes, stored, strict=True):
        if found != home:
            raise StoreError(f"it already has another record of {home.id}: import into an empty store")
