"""Closes a gRPC client's connection. The library has no way to take back an answer that the client does not read."""

import os
import socket
import stat
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path


def hang_up_on(host: str, port: int) -> None:
    """It goes through all of the process's sockets, and so belongs in a thread."""
    peer = _plain(host), port
    for number in [int(each.name) for each in Path("/dev/fd").iterdir()]:
        with suppress(OSError, ValueError):  # It has been closed meanwhile, or has no such peer.
            if stat.S_ISSOCK(os.fstat(number).st_mode):
                # The number might pass to another socket between the look and the act, and a copy cannot.
                with socket.socket(fileno=os.dup(number)) as copy:
                    name = copy.getpeername()
                    if isinstance(name, tuple) and (_plain(name[0]), name[1]) == peer:
                        copy.shutdown(socket.SHUT_RDWR)


def _plain(host: str) -> IPv4Address | IPv6Address:
    address = ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
