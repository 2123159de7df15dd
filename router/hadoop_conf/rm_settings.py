"""The settings that decide which RM a client or its master talks to."""

import re

from router.hadoop_conf.configuration import DEFAULT_PORTS, RM

PRINCIPAL = f"{RM}principal"
_KEYS = "|".join(map(re.escape, ["hostname", *DEFAULT_PORTS]))
RM_LOCATION = re.compile(
    rf"yarn\.resourcemanager\.(?:(?:{_KEYS})(?:\.[^\s=:]+)?|ha\.(?:enabled|rm-ids|id))|yarn\.web-proxy\.address"
)
# These try one id after another. The hedging one would register a master twice, and federation's asks Hadoop's store.
_WORKING_PROVIDERS = {
    f"org.apache.hadoop.yarn.client.{kind}RMFailoverProxyProvider" for kind in ("Configured", "AutoRefresh")
}


def steers_clients(name: str, value: str | None) -> bool:
    """Whether only the router's own settings may have this name, or this value."""
    if name == "yarn.federation.enabled":
        return (value or "false").strip().lower() != "false"
    if name == "yarn.client.failover-proxy-provider":
        return value is not None and value.strip() not in _WORKING_PROVIDERS
    return RM_LOCATION.fullmatch(name) is not None
