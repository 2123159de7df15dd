"""Listening sockets."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from router.user_files import UserError
from yarnproto.addresses import Address


@contextmanager
def _explained(address: Address, purpose: str) -> Iterator[socket.AddressFamily]:
    try:
        yield socket.AF_INET6 if ":" in address.host else socket.AF_INET
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"cannot listen for {purpose} on {address}: {reason}") from None


def bind(address: Address, purpose: str, shared: bool = False) -> socket.socket:
    """`shared` lets the workers of one router listen on one port."""
    with _explained(address, purpose) as family:
        return socket.create_server(address, family=family, reuse_port=shared)


@contextmanager
def reserved(address: Address, purpose: str) -> Iterator[Address]:
    """Refuses a port that is in use, and gives a free one for 0. Meanwhile the system hands it to nobody else."""
    with _explained(address, purpose) as family:
        holder = socket.socket(family)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    with holder:
        with _explained(address, purpose):
            holder.bind(address)
        chosen = Address(*holder.getsockname()[:2])
        if sys.platform != "linux":  # Only Linux lets a listener share a port with a socket that merely holds it.
            holder.close()
        yield chosen
