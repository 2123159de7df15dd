"""Tells the failures to connect that are the router's own from those that say something about an RM."""

import asyncio
import errno
import socket

_SHORTAGES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}
_STALL_SECONDS = 0.25


def is_shortage(error: OSError) -> bool:
    if error.errno == errno.EADDRNOTAVAIL:  # which is also the error for an IPv6 address on a machine without IPv6
        return _lacks_ports()
    return error.errno in _SHORTAGES or lacks_sockets()


def _lacks_ports() -> bool:
    try:
        with socket.socket() as unused:
            unused.bind(("", 0))
    except OSError:
        return True
    return False


def lacks_sockets() -> bool:
    """Neither the resolver nor gRPC says so when that is why it has failed."""
    try:
        socket.socket().close()
    except OSError:
        return True
    return False


def has_overslept(deadline: float) -> bool:
    """A timer that fires late shows a stall of the router, during which the RM may well have answered."""
    return asyncio.get_running_loop().time() - deadline > _STALL_SECONDS
