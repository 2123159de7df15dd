"""Loopback addresses: reserving them and probing them."""

import http.client
import socket
import sys
from contextlib import closing

from localhadoop.errors import LocalHadoopError

LOOPBACK = "127.0.0.1"
_PROBE_TIMEOUT = 2.0
# Above those that resolvers use, such as 127.0.0.2, 127.0.0.11 and 127.0.0.53.
_SITE_HOSTS = [f"127.0.0.{number}" for number in range(101, 255)]


class AddressPool:
    """Hands out free loopback addresses and keeps them from other programs until it is closed.

    On Linux a bound socket that never listens lets a server take its port, but stops the kernel
    from giving that port to anyone else. So a daemon can start late, or restart, on the same port.
    """

    def __init__(self, *, distinct_hosts: bool = False) -> None:
        self._placeholders: list[socket.socket] = []
        self.distinct_hosts = distinct_hosts
        self._free_hosts = list(_SITE_HOSTS)

    def new_host(self) -> str:
        """The IP address of one more machine, which is 127.0.0.1 unless hosts are distinct."""
        if not self.distinct_hosts:
            return LOOPBACK
        if not self._free_hosts:
            raise LocalHadoopError(f"a site has room for {len(_SITE_HOSTS)} hosts: start fewer sub-clusters")
        return self._free_hosts.pop(0)

    def reserve(self, host: str = LOOPBACK) -> str:
        placeholder = socket.socket()
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind((host, 0))
        address = f"{host}:{placeholder.getsockname()[1]}"
        self._placeholders.append(placeholder)
        if sys.platform != "linux":
            placeholder.close()
        return address

    def close(self) -> None:
        while self._placeholders:
            self._placeholders.pop().close()


def host_of(address: str) -> str:
    return address.rpartition(":")[0]


def port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


def is_listening(address: str) -> bool:
    with socket.socket() as probe:
        probe.settimeout(_PROBE_TIMEOUT)
        return probe.connect_ex((host_of(address), port_of(address))) == 0


def http_get(address: str, path: str) -> bytes | None:
    """The body of a 200 reply, or None for any other outcome."""
    try:
        with closing(http.client.HTTPConnection(address, timeout=_PROBE_TIMEOUT)) as connection:
            connection.request("GET", path, headers={"Accept": "application/json"})
            reply = connection.getresponse()
            return reply.read() if reply.status == http.client.OK else None
    except OSError, http.client.HTTPException:
        return None
