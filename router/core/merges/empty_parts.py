"""The two kinds of exception that leave a member's part of a merged answer empty. Any other fails the call."""

import re

from router.core.web_answers import WebRefusal
from yarnproto import errors
from yarnproto.errors import Detail, HadoopError

# An RM gives these as a plain YarnException or a status 400, so only the words tell them from a failure.
_NONE_HERE = re.compile(
    "Resource profile '.*' not found"
    "|Reservation is not enabled"
    "|is not managed by reservation system"
    "|Unknown queue: "
    "|Not Capacity Scheduler"
)
_SERVICE_ACL = re.compile("User .* is not authorized for protocol")


def has_none(error: HadoopError) -> bool:
    """The RM lacks the feature, profile or queue that was asked about."""
    if error.class_name in (errors.FEATURE_NOT_ENABLED, errors.NO_SUCH_METHOD):
        return True
    return error.class_name == errors.YARN and _NONE_HERE.search(error.headline) is not None


def denies_the_user(error: HadoopError) -> bool:
    """The RM knows who is asking, and would deny them without a router too.

    That is not so if it turns away the router's host or login, or does not let the router act for the user.
    """
    if isinstance(error, WebRefusal):
        return error.status == 403 and b"ForbiddenException" in error.body
    if error.class_name == errors.AUTHORIZATION:
        return _SERVICE_ACL.match(error.headline) is not None
    return error.is_denial and error.detail != Detail.FATAL_UNAUTHORIZED
