"""Hadoop's rules for users: short names for principals, groups, and who may act for whom."""

import asyncio
import grp
import os
import pwd
import re
import string
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from router.security import java_regex

_RULE = re.compile(
    r"\s*(?:DEFAULT|RULE:\[(\d{1,9}):([^\]]*)\](?:\(([^)]*)\))?(?:s/([^/]*)/([^/]*)/(g)?)?)/?(L)?", re.ASCII
)
_PRINCIPAL = re.compile(r"([^/@]+)(?:/([^/@]+))?(?:@([^/@]+))?")
_REFERENCE = re.compile(r"\$([0-9]*)")
# Callers choose some of the names, and an operator's expression may be slow on a long one.
_MAX_PRINCIPAL_LENGTH = 1024


class _NameRule:
    """One RULE:[...]."""

    def __init__(self, written: re.Match[str]) -> None:
        count, self._template, condition, search, replacement, is_global, lowers = written.groups()
        self._components, self._lowers = int(count), bool(lowers)
        if any(not number or int(number) > self._components for number in _REFERENCE.findall(self._template)):
            raise ValueError("it refers to a part that its principals do not have")
        self._condition = None if condition is None else java_regex.compiled(condition)
        self._substitution = None if search is None else java_regex.Substitution(search, replacement, bool(is_global))

    def apply(self, realm: str | None, components: Sequence[str]) -> str | None:
        """None if the rule does not apply, and "" if Hadoop's result is not certain."""
        if len(components) != self._components:
            return None
        parts = [realm or "null", *components]  # as Java spells a missing realm
        name = _REFERENCE.sub(lambda reference: parts[int(reference[1])], self._template)
        if (self._condition or self._substitution) and not java_regex.is_exact_for(name):
            return ""
        if self._condition and not self._condition.fullmatch(name):
            return None
        name = self._substitution.apply(name) if self._substitution else name
        if not self._lowers:
            return name
        # Its small form depends on where a word ends, which Java judges otherwise.
        return "" if "\N{GREEK CAPITAL LETTER SIGMA}" in name else name.lower()


class NameRules:
    """The value of hadoop.security.auth_to_local. Raises ValueError for rules that Hadoop might read otherwise."""

    def __init__(self, text: str) -> None:
        self._rules: list[_NameRule | None] = []  # None is DEFAULT.
        position, text = 0, text.strip(string.whitespace)
        while position < len(text):
            written = _RULE.match(text, position)
            if written is None:
                raise ValueError(f"this is not a rule: {text[position:].lstrip(string.whitespace)[:80]!r}")
            try:
                self._rules.append(_NameRule(written) if written[1] else None)
            except ValueError as error:
                raise ValueError(f"{written[0].strip()}: {error}") from None
            position = written.end()

    def short_name(self, principal: str, default_realm: str) -> str | None:
        match = _PRINCIPAL.fullmatch(principal) if len(principal) <= _MAX_PRINCIPAL_LENGTH else None
        if match is None or match[0] == match[1]:
            return match and match[1]
        realm, components = match[3], list(filter(None, match.groups()[:2]))
        by_default = components[0] if realm == default_realm else None
        for rule in self._rules:
            if (name := rule.apply(realm, components) if rule else by_default) is not None:
                return name if name and not re.search("[/@]", name) else None
        return None


def groups_of(user: str) -> frozenset[str]:
    """From the operating system, as Hadoop's default is. It may block."""
    names = set()
    with suppress(KeyError, ValueError):
        for number in os.getgrouplist(user, pwd.getpwnam(user).pw_gid):
            with suppress(KeyError):
                names.add(grp.getgrgid(number).gr_name)
    return frozenset(names)


@dataclass(frozen=True)
class ProxyRule:
    """As hadoop.proxyuser.NAME.*. Each list may be ["*"]."""

    hosts: tuple[str, ...]
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    async def allows(self, user: str, groups: frozenset[str], address: str) -> bool:
        is_covered = "*" in (*self.users, *self.groups) or user in self.users or not groups.isdisjoint(self.groups)
        for host in self.hosts if is_covered else ():
            if await _is_at(host, address):
                return True
        return False


async def _is_at(host: str, address: str) -> bool:
    with suppress(ValueError):
        return host == "*" or ip_address(address) in ip_network(host, strict=False)
    with suppress(OSError):
        return address in {entry[4][0] for entry in await asyncio.get_running_loop().getaddrinfo(host, None)}
    return False
