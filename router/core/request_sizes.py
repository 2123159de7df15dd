"""Bounds on one request, so that decoding it and going through its lists holds up no other call for long."""

import re
from functools import cache
from typing import NamedTuple, cast

from google.protobuf.descriptor import Descriptor

from router.core.calls import Method, Route
from router.core.limits import Limits
from yarnproto import errors, pb
from yarnproto.errors import HadoopError

MOST_FIELDS = 30_000
# The longest policy fits.
_MOST_BYTES = 4 * 1024 * 1024
# It is sent to every sub-cluster.
_MOST_QUESTION_BYTES = 256 * 1024
# The router never goes through a master's files and variables. Up to this size, counting them costs more than decoding.
_USUAL_BYTES = 512 * 1024

_varint = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]").match
_VARINT, _DELIMITED = 0, 2
_ONE_BYTE = 0x7F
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
    skipped = pb.ContainerLaunchContextProto.DESCRIPTOR if len(request) <= _USUAL_BYTES else None
    if len(request) > MOST_FIELDS and count_fields(request, described, skipped) > MOST_FIELDS:
        raise HadoopError(errors.YARN, f"A request may have {MOST_FIELDS:,} fields and entries of lists.")


class _Layout(NamedTuple):
    """Where a message has lists, by the keys that come before its fields."""

    parts: dict[int, _Layout]  # the messages within it that have any
    packed: set[int]


@cache
def _layout(described: Descriptor, skipped: object) -> _Layout:
    """No request's type contains itself."""
    layout = _Layout({}, set())
    for field in described.fields:
        key, part = field.number << 3 | _DELIMITED, field.message_type
        if part is None:
            if field.is_repeated and field.type not in (field.TYPE_STRING, field.TYPE_BYTES):
                layout.packed.add(key)
        elif part is not skipped and (any(each.is_repeated for each in part.fields) or _layout(part, skipped).parts):
            layout.parts[key] = _layout(part, skipped)
    return layout


def count_fields(data: bytes, described: Descriptor, skipped: object = None) -> int:
    """With those in its parts that have lists. It stops soon after the limit, and leaves faults to the decoder."""
    count, unread = 0, [(0, len(data), _layout(described, skipped))]
    while unread:
        position, end, (parts, packed) = unread.pop()
        while position + 1 < end and count <= MOST_FIELDS:
            count += 1
            # Most keys and sizes have one byte, and a call for each would cost more than the rest of a submit.
            key, position = data[position], position + 1
            if key > _ONE_BYTE:
                key, position = _number_at(data, position - 1)
            if key & 7 == _DELIMITED and position < end:
                size, position = data[position], position + 1
                if size > _ONE_BYTE:
                    size, position = _number_at(data, position - 1)
                if key in parts:
                    unread.append((position, min(position + size, end), parts[key]))
                elif key in packed and position + size <= end:
                    count += size  # An entry takes at least a byte.
                position += size
            elif key & 7 == _VARINT:
                position = _number_at(data, position)[1]
            else:  # The fields of a group follow its start, and are counted as if they stood outside.
                position += _FIXED_BYTES.get(key & 7, 0)
    return count


def _number_at(data: bytes, position: int) -> tuple[int, int]:
    """A varint, and the position after it."""
    found = _varint(data, position)
    if found is None:
        return 0, len(data)
    number = 0
    for byte in reversed(found[0]):
        number = number << 7 | byte & 0x7F
    return number, found.end()
