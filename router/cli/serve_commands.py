"""The commands that run a router."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

lazy from router import settings
lazy from router.runtime import process
lazy from router.sandbox import demo as sandbox_demo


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
    flags = {"store": store, "sub_cluster": sub_cluster, "workers": workers, "auth": auth, **asdict(listeners)}
    process.serve(settings.load(config, **flags))


def demo(*, listeners: Listeners = _DEFAULT_LISTENERS) -> None:
    """Run a router in front of three simulated sub-clusters, with sample traffic. Nothing is kept."""
    sandbox_demo.run(asdict(listeners))
