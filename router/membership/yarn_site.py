"""Hadoop configuration files, and the RM addresses in them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementInclude, ElementTree

from yarnproto.addresses import Address
from yarnproto.nesting import TOO_DEEP

DEFAULT_CLIENT_PORT = 8032
_RM = "yarn.resourcemanager."
_REFERENCE = re.compile(r"\$\{([^${}\s]+)\}")
_VARIABLE = re.compile(r"env\.(\w+)(?:(:?)-(.*))?")
_MOST_SUBSTITUTIONS = 20  # as in Hadoop


class RmAddresses(NamedTuple):
    """One of each per RM. Web addresses are URLs."""

    client: tuple[str, ...]
    scheduler: tuple[str, ...]
    admin: tuple[str, ...]
    web: tuple[str, ...]


def rm_addresses(properties: Mapping[str, str], default_host: str) -> RmAddresses:
    """`default_host` stands for 0.0.0.0, which is Hadoop's default. Raises ValueError."""
    suffixes = [""]
    if properties.get(f"{_RM}ha.enabled", "").strip().lower() == "true":
        suffixes = [f".{rm_id.strip()}" for rm_id in properties.get(f"{_RM}ha.rm-ids", "").split(",") if rm_id.strip()]
        if not suffixes:
            raise ValueError(f"{_RM}ha.enabled is true, but {_RM}ha.rm-ids names no RM")

    def each_rm(key: str, default_port: int, scheme: str = "") -> tuple[str, ...]:
        found = []
        for suffix in suffixes:
            text = (properties.get(_RM + key + suffix) or properties.get(f"{_RM}hostname{suffix}", "")).strip()
            if not text and suffix:
                raise ValueError(f"neither {_RM}hostname{suffix} nor {_RM}{key}{suffix} is set")
            try:
                address = Address.parse(text if ":" in text else f"{text or '0.0.0.0'}:{default_port}")
            except ValueError as error:
                raise ValueError(f"{_RM}{key}{suffix}: {error}") from None
            found.append(scheme + str(address._replace(host=default_host) if address.is_wildcard else address))
        return tuple(found)

    uses_tls = properties.get("yarn.http.policy", "").strip().upper() == "HTTPS_ONLY"
    return RmAddresses(
        client=each_rm("address", DEFAULT_CLIENT_PORT),
        scheduler=each_rm("scheduler.address", 8030),
        admin=each_rm("admin.address", 8033),
        web=each_rm("webapp.https.address", 8090, "https://")
        if uses_tls
        else each_rm("webapp.address", 8088, "http://"),
    )


def read_conf_dir(directory: Path) -> RmAddresses:
    """As a Hadoop client would read it. Raises ValueError."""
    written: dict[str, str] = {}
    final: set[str] = set()
    for path in (directory / "core-site.xml", directory / "yarn-site.xml"):
        if path.name == "yarn-site.xml" or path.exists():
            for entry in _parsed(path).iter("property"):
                name, value, is_final = (entry.findtext(key, entry.get(key, "")) for key in ("name", "value", "final"))
                if name.strip() not in final and value:
                    written[name.strip()] = value
                if is_final.strip() == "true":
                    final.add(name.strip())
    written.setdefault(f"{_RM}hostname", "0.0.0.0")
    properties = {name: _expanded(value, written) for name, value in written.items() if name.startswith("yarn.")}
    clients = [Address.parse(each) for each in rm_addresses(properties, "0.0.0.0").client]
    if any(client.is_wildcard for client in clients):
        raise ValueError(f"{directory / 'yarn-site.xml'} names no RM host: set {_RM}hostname, or give the addresses")
    return rm_addresses(properties, clients[0].host)


def _parsed(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.parse(path).getroot()
        ElementInclude.include(root, base_url=str(path))
    except OSError as error:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}") from None
    except (SyntaxError, LookupError) as error:  # The latter is an unknown encoding.
        raise ValueError(f"{path} is not valid XML: {error}") from None
    except RecursionError:
        raise ValueError(f"cannot read {path}: {TOO_DEEP}") from None
    return root


def _expanded(value: str, properties: Mapping[str, str]) -> str:
    """A reference that cannot be resolved stays, and is named if an address turns out to need it."""
    for _ in range(_MOST_SUBSTITUTIONS):
        if (reference := _REFERENCE.search(value)) is None:
            break
        found = properties.get(reference[1])
        if variable := _VARIABLE.fullmatch(reference[1]):
            found = os.environ.get(variable[1])
            if found is None or (not found and variable[2]):
                found = variable[3]
        if found is None:
            break
        value = value[: reference.start()] + found + value[reference.end() :]
    return value


def to_xml(properties: Mapping[str, str]) -> str:
    root = ElementTree.Element("configuration")
    for name, value in properties.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = value
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'
