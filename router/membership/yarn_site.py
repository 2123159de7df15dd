"""The RM addresses in a Hadoop configuration."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from router.hadoop_conf.configuration import DEFAULT_PORTS, RM, Configuration, rm_address, rm_ids, uses_https
from yarnproto.addresses import Address

DEFAULT_CLIENT_PORT = DEFAULT_PORTS["address"]


class RmAddresses(NamedTuple):
    """One of each per RM, or none if an HA configuration leaves that kind out. Web addresses are URLs."""

    client: tuple[str, ...]
    scheduler: tuple[str, ...]
    admin: tuple[str, ...]
    web: tuple[str, ...]


def rm_addresses(properties: Mapping[str, str], default_host: str) -> RmAddresses:
    """0.0.0.0 stands for `default_host`, or with HA for the host of that RM's client address. Raises ValueError."""
    hosts = {}
    for rm_id in rm_ids(properties):
        if (client := rm_address(properties, "address", rm_id)) is None:
            raise ValueError(f"neither {RM}hostname.{rm_id} nor {RM}address.{rm_id} is set")
        hosts[rm_id] = default_host if client.is_wildcard else client.host

    def each_rm(key: str, scheme: str = "") -> tuple[str, ...]:
        found = []
        for rm_id, host in (hosts or {"": default_host}).items():
            if (address := rm_address(properties, key, rm_id)) is None:
                return ()
            found.append(scheme + str(address._replace(host=host) if address.is_wildcard else address))
        return tuple(found)

    web = ("webapp.https.address", "https://") if uses_https(properties) else ("webapp.address", "http://")
    return RmAddresses(each_rm("address"), each_rm("scheduler.address"), each_rm("admin.address"), each_rm(*web))


def read_conf_dir(directory: Path) -> RmAddresses:
    """As a Hadoop client would read it. Raises ValueError."""
    properties = Configuration.of_directory(directory)
    clients = [Address.parse(each) for each in rm_addresses(properties, "0.0.0.0").client]
    if any(client.is_wildcard for client in clients):
        raise ValueError(f"{directory / 'yarn-site.xml'} names no RM host: set {RM}hostname, or give the addresses")
    return rm_addresses(properties, clients[0].host)
