"""One YARN cluster: a ResourceManager, or an HA pair of them, and a NodeManager."""

import getpass
from pathlib import Path

from localhadoop.confdir import Files, layered, prefixed
from localhadoop.daemons import START_TIMEOUT, wait_for
from localhadoop.distribution import Distribution
from localhadoop.hadoop_router import federation_store_properties
from localhadoop.kdc import Kdc
from localhadoop.kerberos import kerberized, rm_principal, with_host_principals
from localhadoop.network import LOOPBACK, AddressPool, is_listening
from localhadoop.nodemanager import NodeManager
from localhadoop.resourcemanager import ResourceManager
from localhadoop.spec import SubClusterSpec
from localhadoop.xmlfiles import Properties

_ZOOKEEPER_SESSION_MS = 4000
_RETRY_INTERVAL_MS = 250


class SubCluster:
    def __init__(self, directory: Path, spec: SubClusterSpec, pool: AddressPool, kdc: Kdc | None = None) -> None:
        kdc = spec.kdc or kdc
        if kdc and pool.distinct_hosts:
            spec = with_host_principals(spec, kdc)
        self.name = spec.name
        self.spec = spec
        self._directory = directory
        self._kdc = kdc
        self.distribution = Distribution.fetch(spec.version)
        rm_ids = ("rm1", "rm2") if spec.ha else ("rm1",)
        self.rms = [ResourceManager(directory / rm_id, spec, self.distribution, pool, kdc) for rm_id in rm_ids]
        self.node_manager = NodeManager(directory / "nm", self.distribution, pool, kdc)

    @property
    def client_addresses(self) -> list[str]:
        return [rm.client_address for rm in self.rms]

    @property
    def scheduler_addresses(self) -> list[str]:
        return [rm.scheduler_address for rm in self.rms]

    @property
    def admin_addresses(self) -> list[str]:
        return [rm.admin_address for rm in self.rms]

    @property
    def web_addresses(self) -> list[str]:
        return [rm.web_address for rm in self.rms]

    @property
    def conf_dir(self) -> Path:
        """The node's configuration, which containers see as $HADOOP_CONF_DIR."""
        return self.node_manager.conf_dir

    def connection_properties(self) -> Properties:
        """What a node, an application master or a direct client needs to reach the ResourceManagers."""
        properties: dict[str, str | int | float | bool] = {
            "yarn.resourcemanager.cluster-id": self.name,
            "yarn.resourcemanager.connect.retry-interval.ms": _RETRY_INTERVAL_MS,
        }
        for rm in self.rms:
            properties.update(rm.address_properties())
        if self.spec.ha:
            properties["yarn.resourcemanager.ha.enabled"] = True
            properties["yarn.resourcemanager.ha.rm-ids"] = ",".join(rm.id for rm in self.rms)
        if self.spec.https:
            properties["yarn.http.policy"] = "HTTPS_ONLY"
        if self._kdc:
            properties["yarn.resourcemanager.principal"] = rm_principal(self.spec, self._kdc)
        return properties

    def configure(self, zookeeper_address: str | None, federation_epoch: int | None, site_files: Files) -> None:
        """Write every daemon's files. With an epoch, the ResourceManagers join Hadoop's federation store."""
        hosts = [daemon.host for daemon in self._daemons]
        spec = kerberized(self.spec, self._kdc, self._directory, hosts) if self._kdc else self.spec
        yarn_site = dict(self.connection_properties())
        self.node_manager.configure(spec, layered(site_files, {"yarn-site": yarn_site}))
        core_site: Properties = {}
        if zookeeper_address and self.spec.ha:
            yarn_site.update(self._recovery_properties(zookeeper_address))
        if zookeeper_address and federation_epoch is not None:
            yarn_site.update(federation_store_properties(zookeeper_address))
            yarn_site["yarn.resourcemanager.epoch"] = federation_epoch
            # Hadoop's Router rewraps the "profiles are off" exception, which aborts the distributed shell.
            yarn_site["yarn.resourcemanager.resource-profiles.enabled"] = True
            # Hadoop's Router calls on behalf of its users.
            core_site = prefixed(f"hadoop.proxyuser.{getpass.getuser()}", {"hosts": LOOPBACK, "groups": "*"})
        for rm in self.rms:
            rm.configure(spec, layered(site_files, {"yarn-site": yarn_site, "core-site": core_site}))

    def start(self) -> None:
        """Start whichever daemons are not running, on their old ports, and wait until jobs can run."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        for daemon in self._daemons:
            daemon.launch()

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            return all(is_listening(rm.admin_address) for rm in self.rms) and any(
                is_listening(rm.client_address) and rm.has_node() for rm in self.rms
            )

        wait_for(f"{self.name}'s NodeManager to register", ready, self._daemons)

    def stop(self) -> None:
        """Kill the daemons and their containers."""
        for daemon in self._daemons:
            daemon.stop()

    def active_rm(self, timeout: float = START_TIMEOUT) -> ResourceManager:
        """The active ResourceManager. Waits for an election to end."""

        def active() -> ResourceManager | None:
            return next((rm for rm in self.rms if rm.is_active() and is_listening(rm.client_address)), None)

        return wait_for(f"an active ResourceManager in {self.name}", active, timeout=timeout)

    @property
    def _daemons(self) -> list[NodeManager | ResourceManager]:
        return [*self.rms, self.node_manager]

    def _recovery_properties(self, zookeeper_address: str) -> Properties:
        store = "org.apache.hadoop.yarn.server.resourcemanager.recovery.ZKRMStateStore"
        recovery: Properties = {
            "recovery.enabled": True,
            "store.class": store,
            "zk-state-store.parent-path": f"/rmstore-{self.name}",
            "work-preserving-recovery.enabled": True,
            "work-preserving-recovery.scheduling-wait-ms": 1000,
            # Releases differ in which of these names they read.
            "zk-address": zookeeper_address,
            "zk-timeout-ms": _ZOOKEEPER_SESSION_MS,
        }
        return {
            **prefixed("yarn.resourcemanager", recovery),
            "hadoop.zk.address": zookeeper_address,
            "hadoop.zk.timeout-ms": _ZOOKEEPER_SESSION_MS,
        }
