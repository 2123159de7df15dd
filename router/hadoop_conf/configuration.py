"""The values that Hadoop's Configuration class gives for a series of files."""

import os
import pwd
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from router.hadoop_conf.resources import Entry, Resource, read_resource
from yarnproto.addresses import Address

RM = "yarn.resourcemanager."
DEFAULT_PORTS = {
    "address": 8032,
    "scheduler.address": 8030,
    "resource-tracker.address": 8031,
    "admin.address": 8033,
    "webapp.address": 8088,
    "webapp.https.address": 8090,
}
# In the order in which every YARN client reads them.
YARN_FILES = ("core-site.xml", "yarn-site.xml", "resource-types.xml")

# Those of yarn-default.xml that say how to find an RM.
_DEFAULTS = {
    f"{RM}hostname": "0.0.0.0",
    f"{RM}ha.enabled": "false",
    **{RM + key: f"${{{RM}hostname}}:{port}" for key, port in DEFAULT_PORTS.items()},
    "yarn.http.policy": "HTTP_ONLY",
    "yarn.federation.enabled": "false",
    "yarn.client.failover-proxy-provider": "org.apache.hadoop.yarn.client.ConfiguredRMFailoverProxyProvider",
}
_REFERENCE = re.compile(r"\$\{([^}$ ]+)\}")
_VARIABLE = re.compile(r"env\.(?=.)(.*?)(?:(:?)-(.*))?", re.DOTALL)
_MOST_SUBSTITUTIONS = 20  # as in Hadoop


class Configuration(Mapping[str, str]):
    """Values are expanded when they are asked for, which may raise ValueError."""

    def __init__(self, resources: Sequence[Resource], environment: Mapping[str, str] = os.environ) -> None:
        self._environment = environment
        self.unexpanded: dict[str, str] = {}
        self.origins: dict[str, Entry] = {}
        """Where each value is written, unless it is a default."""
        self._final: set[str] = set()
        self._take(each for each in resources if each.path.name == "core-site.xml")
        # Hadoop reads yarn-default.xml at this point, so it overrides core-site.xml.
        for name in _DEFAULTS.keys() - self._final:
            self.unexpanded[name] = _DEFAULTS[name]
            self.origins.pop(name, None)
        self._take(each for each in resources if each.path.name != "core-site.xml")

    def _take(self, resources: Iterable[Resource]) -> None:
        for entry in (entry for resource in resources for entry in resource.entries if entry.is_read):
            if entry.value is not None and entry.name not in self._final:
                self.unexpanded[entry.name], self.origins[entry.name] = entry.value, entry
            if entry.is_final:
                self._final.add(entry.name)

    @classmethod
    def of_directory(cls, directory: Path, environment: Mapping[str, str] = os.environ) -> Self:
        """As a YARN client reads it. Raises ValueError."""
        names = [name for name in YARN_FILES if name == "yarn-site.xml" or os.access(directory / name, os.F_OK)]
        return cls([read_resource(directory, name) for name in names], environment)

    def __getitem__(self, name: str) -> str:
        try:
            return self.expand(self.unexpanded[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self.unexpanded)

    def __len__(self) -> int:
        return len(self.unexpanded)

    def expand(self, written: str) -> str:
        """Expansion stops at the first reference that cannot be resolved, and is undone by one that names itself."""
        value = written
        for _ in range(_MOST_SUBSTITUTIONS):
            reference = _REFERENCE.search(value)
            if reference is None or (found := self._resolve(reference[1])) is None:
                return value
            if reference[0] in found:
                return written
            value = value[: reference.start()] + found + value[reference.end() :]
        raise ValueError(f"its references form a loop, or need {_MOST_SUBSTITUTIONS} substitutions or more")

    def _resolve(self, name: str) -> str | None:
        if variable := _VARIABLE.fullmatch(name):
            found = self._environment.get(variable[1])
            if found is None or (not found and variable[2]):
                found = variable[3]
        else:
            found = _system_property(name)
        return self.unexpanded.get(name.strip()) if found is None else found


def _system_property(name: str) -> str | None:
    """The JVM's properties come first. Without a JVM, only these two can be known."""
    if name in ("user.name", "user.home"):
        with suppress(KeyError):
            account = pwd.getpwuid(os.getuid())
            return account.pw_name if name == "user.name" else account.pw_dir
    return None


def is_true(properties: Mapping[str, str], name: str) -> bool:
    return properties.get(name, "").strip().lower() == "true"


def uses_https(properties: Mapping[str, str]) -> bool:
    """Hadoop does not trim this value."""
    return properties.get("yarn.http.policy", "").upper() == "HTTPS_ONLY"


def uses_kerberos(properties: Mapping[str, str]) -> bool:
    return properties.get("hadoop.security.authentication", "").strip().lower() == "kerberos"


def rm_ids(properties: Mapping[str, str]) -> list[str]:
    """Empty without HA. Raises ValueError."""
    if not is_true(properties, f"{RM}ha.enabled"):
        return []
    ids = list(dict.fromkeys(filter(None, map(str.strip, properties.get(f"{RM}ha.rm-ids", "").split(",")))))
    if not ids:
        raise ValueError(f"{RM}ha.enabled is true, but {RM}ha.rm-ids names no RM")
    return ids


def rm_address(properties: Mapping[str, str], key: str, rm_id: str = "") -> Address | None:
    """`key` is one of DEFAULT_PORTS. None if an HA id has no such address. Raises ValueError."""
    suffix = f".{rm_id}" if rm_id else ""
    text = (properties.get(RM + key + suffix) or properties.get(f"{RM}hostname{suffix}", "")).strip()
    if not text and rm_id:
        return None
    text = (text or "0.0.0.0").rpartition("://")[2].partition("/")[0]  # Hadoop takes a URL too
    has_port = ":" in text.rpartition("]")[2]
    try:
        return Address.parse(text if has_port else f"{text}:{DEFAULT_PORTS[key]}")
    except ValueError as error:
        raise ValueError(f"{RM}{key}{suffix}: {error}") from None
