"""Bounds on one request, so that decoding it and going through its lists holds up no other call for long."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import cast

from google.protobuf.descriptor import Descriptor

from router.core.calls import Method, Route
from router.core.limits import Limits
from yarnproto import errors
from yarnproto.errors import HadoopError

MOST_FIELDS = 30_000
# The longest policy fits.
_MOST_BYTES = 4 * 1024 * 1024
# It is sent to every sub-cluster.
_MOST_QUESTION_BYTES = 256 * 1024

_varint = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]").match
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def refuse_excess(method: Method, request: bytes, limits: Limits) -> None:
    """Before it is decoded: 4 MB have room for two million empty messages, which take 200 MB and 0.1 s."""
    described = cast(Descriptor, method.request_type.DESCRIPTOR)
    if method.route is Route.ALL and not method.changes_state:
        most = _MOST_QUESTION_BYTES
    elif method.over_http or not described.fields:
        return
    else:
        most = _MOST_BYTES if method.for_administrators else max(_MOST_BYTES, limits.submission_bytes)
    if len(request) > most:
        raise HadoopError(errors.YARN, f"This has {len(request):,} bytes, and {method.name} may have {most:,}.")
    # A field takes at least two bytes.
    if len(request) > 2 * MOST_FIELDS and any(islice(_fields(request, 0, len(request), described), MOST_FIELDS, None)):
        raise HadoopError(errors.YARN, f"A request may have {MOST_FIELDS:,} fields and entries of lists.")


@cache
def _parts_with_lists(described: Descriptor) -> dict[int, Descriptor]:
    """By the number of their field. No request's type contains itself."""
    parts = {field.number: field.message_type for field in described.fields if field.message_type is not None}
    return {
        number: part
        for number, part in parts.items()
        if any(field.is_repeated for field in part.fields) or _parts_with_lists(part)
    }


def _fields(data: bytes, position: int, end: int, described: Descriptor) -> Iterator[bool]:
    """Once for each field, and for each within those that have lists. What is malformed is left to the decoder."""
    parts = _parts_with_lists(described)
    while position < end:
        yield True
        key, position = _number_at(data, position)
        if key & 7 == _VARINT:
            position = _number_at(data, position)[1]
        elif key & 7 == _DELIMITED:
            size, position = _number_at(data, position)
            if part := parts.get(key >> 3):
                yield from _fields(data, position, min(position + size, end), part)
            position += size
        else:
            position += _FIXED_BYTES.get(key & 7, 0)


def _number_at(data: bytes, position: int) -> tuple[int, int]:
    """A varint, and the position after it."""
    found = _varint(data, position)
    if found is None:
        return 0, len(data)
    number = 0
    for byte in reversed(found[0]):
        number = number << 7 | byte & 0x7F
    return number, found.end()
