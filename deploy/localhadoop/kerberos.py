"""The Hadoop settings that turn Kerberos on."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from localhadoop.confdir import prefixed
from localhadoop.kdc import Kdc
from localhadoop.network import LOOPBACK
from localhadoop.spec import ANY_PROTECTION, SubClusterSpec
from localhadoop.xmlfiles import Properties

_ADMINISTRATORS = "rm,router,admin"

CLIENT_CORE_SITE: Properties = {
    "hadoop.security.authentication": "kerberos",
    "hadoop.rpc.protection": ANY_PROTECTION,
    # Here, so that any yarn-site.xml wins: that of a direct client names the ResourceManager.
    "yarn.resourcemanager.principal": f"router/localhost@{Kdc.realm}",
}


def jvm_flags(kdc: Kdc | None) -> list[str]:
    return [f"-Djava.security.krb5.conf={kdc.config_file}"] if kdc else []


def rm_principal(spec: SubClusterSpec, kdc: Kdc) -> str:
    return str(spec.yarn_site.get("yarn.resourcemanager.principal", f"rm/localhost@{kdc.realm}"))


def with_host_principals(spec: SubClusterSpec, kdc: Kdc) -> SubClusterSpec:
    """Where hosts differ, each daemon has a principal of its own. Hadoop connects from the host that it names."""
    principals = {
        "yarn.resourcemanager.principal": f"rm/_HOST@{kdc.realm}",
        "yarn.nodemanager.principal": f"nm/_HOST@{kdc.realm}",
    }
    return replace(spec, yarn_site={**principals, **spec.yarn_site})


def kerberized(spec: SubClusterSpec, kdc: Kdc, directory: Path, hosts: Sequence[str]) -> SubClusterSpec:
    """The spec with Kerberos settings beneath its own. Makes the daemons' keys, so the KDC must have started."""
    node_principal = str(spec.yarn_site.get("yarn.nodemanager.principal", f"nm/localhost@{kdc.realm}"))
    patterns = (rm_principal(spec, kdc), node_principal, "HTTP/localhost", "HTTP/_HOST")
    keytab = str(kdc.keytab(*(pattern.replace("_HOST", host) for pattern in patterns for host in hosts)))
    directory.mkdir(parents=True, exist_ok=True)
    cookie_secret = directory / "cookie-secret"
    cookie_secret.touch(mode=0o600)
    cookie_secret.write_text(secrets.token_hex())
    spnego: Properties = {
        "type": "kerberos",
        "kerberos.principal": "*",  # Every HTTP principal in the keytab.
        "kerberos.keytab": keytab,
        "signature.secret.file": str(cookie_secret),
    }
    core_site: Properties = {
        "hadoop.security.authentication": "kerberos",
        "hadoop.rpc.protection": spec.protection,
        # A ResourceManager swaps this for its delegation-token filter, which also reads doAs.
        "hadoop.http.filter.initializers": "org.apache.hadoop.security.AuthenticationFilterInitializer",
        **prefixed("hadoop.http.authentication", spnego),
        **prefixed("hadoop.proxyuser.router", {"hosts": LOOPBACK, "users": "*"}),
    }
    yarn_site: Properties = {
        "yarn.acl.enable": True,
        "yarn.admin.acl": _ADMINISTRATORS,
        "yarn.resourcemanager.principal": rm_principal(spec, kdc),
        "yarn.resourcemanager.keytab": keytab,
        "yarn.resourcemanager.webapp.delegation-token-auth-filter.enabled": True,
        "yarn.nodemanager.principal": node_principal,
        "yarn.nodemanager.keytab": keytab,
    }
    root_queue = {"acl_administer_queue": _ADMINISTRATORS, "acl_submit_applications": "*"}
    return replace(
        spec,
        core_site={**core_site, **spec.core_site},
        yarn_site={**yarn_site, **spec.yarn_site},
        capacity_scheduler={**prefixed("yarn.scheduler.capacity.root", root_queue), **spec.capacity_scheduler},
    )
