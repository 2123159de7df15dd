"""The names under which the HTTP port answers callers who prove nothing.

A web page can point its own name at the router, and so read from it. It cannot make the browser lie about the name.
"""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address


def _canonical(name: str) -> str:
    return name.lower().removesuffix(".")


class OwnHosts:
    def __init__(self, names: Iterable[str], takes_any_address: bool) -> None:
        self._names = {"localhost", *map(_canonical, names)}
        self._takes_any_address = takes_any_address

    def __contains__(self, host: str) -> bool:
        if _canonical(host) in self._names:
            return True
        with suppress(ValueError):
            return ip_address(host.strip("[]")).is_loopback or self._takes_any_address
        return False
