"""The commands that run a router, and the one that tells clients how to reach it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from router.user_files import UserError


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Listeners:
    rpc: str | None = None
    """HOST:PORT for Hadoop RPC (127.0.0.1:8050)."""
    grpc: str | None = None
    """HOST:PORT for gRPC (127.0.0.1:8051)."""
    admin_rpc: str | None = None
    """HOST:PORT for `yarn rmadmin` and `yarn routeradmin` (127.0.0.1:8052)."""
    http: str | None = None
    """HOST:PORT for REST, the console and metrics (127.0.0.1:8089)."""
    scheduler: str | None = None
    """HOST:PORT for the masters' scheduler relay (127.0.0.1:8053)."""


_DEFAULT_LISTENERS = Listeners()
ConfigFile = Annotated[Path | None, Parameter(env_var="YARN_ROUTER_CONFIG", help="A TOML file of settings.")]


def serve(
    *,
    config: ConfigFile = None,
    store: str | None = None,
    sub_cluster: list[str] | None = None,
    workers: int | None = None,
    auth: str | None = None,
    listeners: Listeners = _DEFAULT_LISTENERS,
) -> None:
    """Run a router.

    Args:
        store: The state store's URL. The default is a SQLite file in your state directory.
        sub_cluster: ID=HOST:PORT[,HOST:PORT], a sub-cluster's RM client addresses. It is registered if it is new.
        workers: How many processes serve the ports (1).
        auth: How callers are authenticated: simple or kerberos. Without this, the router listens on loopback only.
    """
    from router import settings
    from router.runtime import process

    flags = {"store": store, "sub_cluster": sub_cluster, "workers": workers, "auth": auth, **asdict(listeners)}
    process.serve(settings.load(config, **flags))


def demo(*, listeners: Listeners = _DEFAULT_LISTENERS) -> None:
    """Run a router in front of three simulated sub-clusters, with sample traffic. Nothing is kept."""
    from router.sandbox import demo

    demo.run(asdict(listeners))


def client_config(
    *routers: str,
    http_port: int = 8089,
    scheduler_port: int = 8053,
    admin_port: int = 8052,
    plain: bool = False,
    principal: str = "",
    https: bool = False,
) -> None:
    """Print the yarn-site.xml that Hadoop's clients and frameworks need.

    Args:
        routers: The Hadoop RPC address of each router (127.0.0.1:8050).
        http_port: The routers' HTTP port.
        scheduler_port: The port of the routers' scheduler relay.
        admin_port: The routers' port for `yarn rmadmin`.
        plain: Use no variables. All masters then go through the scheduler relay.
        principal: The routers' Kerberos principal, such as yarn/_HOST@EXAMPLE.COM.
        https: The routers' HTTP port uses TLS.
    """
    from router.membership.yarn_site import to_xml
    from yarnproto.addresses import Address
    from yarnproto.master_variables import Ports, client_properties

    try:
        addresses = [Address.parse(router) for router in routers or ["127.0.0.1:8050"]]
    except ValueError as error:
        raise UserError(str(error)) from None
    security = {"yarn.resourcemanager.principal": principal, "yarn.http.policy": "HTTPS_ONLY" * https}
    properties = client_properties(addresses, Ports(http_port, scheduler_port, admin_port), plain)
    print(to_xml(properties | {k: v for k, v in security.items() if v}), end="")
