"""How an application master learns where its own ResourceManager is.

Most masters read the client's configuration, which names only the routers. So that configuration refers to
environment variables, and the router sets them at submit to the home's addresses. Where a master does not expand
them, their defaults lead it to the routers' scheduler relay.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import cycle
from typing import NamedTuple

from yarnproto import pb
from yarnproto.addresses import Address

# The client's configuration needs a key for each RM that a home may have.
MAX_RMS = 5
_NUMBERS = range(1, MAX_RMS + 1)
# A master tries its ids in a circle, and sleeps between tries. Six leave no RM of a pair or a trio twice in a row.
_SCHEDULER_NUMBERS = range(1, 7)
_PREFIX = "yarn.resourcemanager."


class Ports(NamedTuple):
    """The routers' ports, other than that for Hadoop RPC."""

    http: int = 8089
    scheduler: int = 8053
    admin: int = 8052


def client_properties(routers: Sequence[Address], ports: Ports, plain: bool = False) -> dict[str, str]:
    """The yarn-site.xml of a client. Every HA id leads to a router, so a master can submit jobs too.

    The routers' own ids come first and have plain web addresses, because tools take the first id that answers.
    The other ids are there for a master's web filter, which admits only the hosts of the ids' web addresses.
    """
    router_ids = [f"router{number}" for number in range(1, len(routers) + 1)]
    home_ids = {} if plain else {f"home{number}": number for number in _NUMBERS}
    properties = {"ha.enabled": "true", "ha.rm-ids": ",".join([*router_ids, *home_ids])}
    properties |= _addresses(routers[0], ports)
    for rm_id, router, number in zip([*router_ids, *home_ids], cycle(routers), cycle(_SCHEDULER_NUMBERS)):
        addresses = _addresses(router, ports)
        variables = {} if plain else {"scheduler.address": f"HOME_RM{number}_SCHEDULER"}
        if rm_id in home_ids:
            variables |= dict.fromkeys(("webapp.address", "webapp.https.address"), f"HOME_RM{home_ids[rm_id]}_WEB")
        addresses |= {key: f"${{env.{variable}:-{addresses[key]}}}" for key, variable in variables.items()}
        properties |= {f"{key}.{rm_id}": address for key, address in addresses.items()}
    return {_PREFIX + name: value for name, value in properties.items()}


def _addresses(router: Address, ports: Ports) -> dict[str, str]:
    by_key = {
        "address": router.port,
        "scheduler.address": ports.scheduler,
        "admin.address": ports.admin,
        "webapp.address": ports.http,
        "webapp.https.address": ports.http,
    }
    return {key: str(Address(router.host, port)) for key, port in by_key.items()}


def home_variables(schedulers: tuple[str, ...], web_addresses: tuple[str, ...]) -> dict[str, str]:
    """Every variable is set, so that none is inherited from a launcher whose home is elsewhere."""
    if not schedulers:
        return {}
    # The client files of release 0.1.0 read these two.
    variables = {
        "HOME_RM_HA": str(len(schedulers) > 1).lower(),
        "HOME_RM_IDS": ",".join(f"rm{number}" for number in _NUMBERS[: len(schedulers)]),
    }
    for number, address in zip(_SCHEDULER_NUMBERS, cycle(schedulers)):
        variables[f"HOME_RM{number}_SCHEDULER"] = address
    for number, address in zip(_NUMBERS, cycle(web_addresses)):
        variables[f"HOME_RM{number}_WEB"] = address.rpartition("://")[2]
    return variables


@lru_cache(maxsize=256)
def request_addition(schedulers: tuple[str, ...], web_addresses: tuple[str, ...]) -> bytes:
    """Bytes to append to a submit. Protobuf merges them in, so the client's own bytes stay as they are."""
    request = pb.SubmitApplicationRequestProto()
    for name, value in home_variables(schedulers, web_addresses).items():
        request.application_submission_context.am_container_spec.environment.add(key=name, value=value)
    return request.SerializeToString()
