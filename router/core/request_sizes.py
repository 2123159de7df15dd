"""Bounds on one request, so that decoding it and going through its lists holds up no other call for long."""

from google.protobuf.message import Message

from router.core.calls import Method, Route
from router.core.limits import Limits
from yarnproto import errors, pb
from yarnproto.errors import HadoopError
from yarnproto.pb import admin_pb2

MOST_ENTRIES = 20_000
# The longest policy fits.
_MOST_BYTES = 4 * 1024 * 1024
# For a question that is sent to every sub-cluster, and for labels, which are slow to decode.
_FEW_BYTES = 256 * 1024
_WITH_LABELS = (admin_pb2.Joining, admin_pb2.MemberChange)


def refuse_long(method: Method, size: int, limits: Limits) -> None:
    """Before it is decoded."""
    most = _MOST_BYTES if method.for_administrators else max(_MOST_BYTES, limits.submission_bytes)
    if (method.route is Route.ALL and not method.changes_state) or method.request_type in _WITH_LABELS:
        most = _FEW_BYTES
    elif method.over_http or not method.request_type.DESCRIPTOR.fields:
        return
    if size > most:
        raise HadoopError(errors.YARN, f"This has {size:,} bytes, and the router takes {most:,} for {method.name}.")


def refuse_crowded(request: Message) -> None:
    unread, entries = [request], 0
    while unread:
        for field, value in unread.pop().ListFields():
            if field.is_repeated and (entries := entries + len(value)) > MOST_ENTRIES:
                raise HadoopError(errors.YARN, f"The router takes {MOST_ENTRIES:,} entries in the lists of a request.")
            # The router does not go through a master's files and variables.
            if field.message_type not in (None, pb.ContainerLaunchContextProto.DESCRIPTOR):
                unread += value if field.is_repeated else [value]
