"""One ResourceManager process and its scheduler's settings."""

import json
from pathlib import Path

from localhadoop.confdir import Files, core_site, layered, prefixed, write_conf_dir
from localhadoop.daemons import Daemon
from localhadoop.distribution import Distribution
from localhadoop.java import java_command
from localhadoop.kdc import Kdc
from localhadoop.kerberos import jvm_flags, rm_principal
from localhadoop.loopback import host_flags
from localhadoop.network import AddressPool, http_get
from localhadoop.secure_probe import secure_get
from localhadoop.spec import SubClusterSpec
from localhadoop.xmlfiles import Properties

QUEUES = ("default", "batch")

_MAIN_CLASS = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"
_CAPACITY_SCHEDULER = prefixed(
    "yarn.scheduler.capacity",
    {
        "root.queues": ",".join(QUEUES),
        **{f"root.{queue}.capacity": 100 / len(QUEUES) for queue in QUEUES},
        # One user may fill the whole node from either queue, mostly with application masters.
        **{f"root.{queue}.user-limit-factor": len(QUEUES) for queue in QUEUES},
        "maximum-am-resource-percent": 0.8,
        "node-locality-delay": 0,
    },
)
# Read only if yarn.resourcemanager.resource-profiles.enabled is set.
_RESOURCE_PROFILES = {"default": {"memory-mb": 128, "vcores": 1}}


class ResourceManager(Daemon):
    def __init__(
        self, directory: Path, spec: SubClusterSpec, distribution: Distribution, pool: AddressPool, kdc: Kdc | None
    ) -> None:
        super().__init__(directory)
        self.id = directory.name
        self.host = pool.new_host()
        self.client_address = pool.reserve(self.host)
        self.scheduler_address = pool.reserve(self.host)
        self.admin_address = pool.reserve(self.host)
        self.web_address = pool.reserve(self.host)
        self.tracker_address = pool.reserve(self.host)
        self._spec = spec
        self._kdc = kdc
        self._login: dict[str, str] = {}
        self._classpath = [str(self.conf_dir), distribution.classpath]

    def address_properties(self) -> Properties:
        suffix = f".{self.id}" if self._spec.ha else ""
        web = "webapp.https" if self._spec.https else "webapp"
        return {
            f"yarn.resourcemanager.address{suffix}": self.client_address,
            f"yarn.resourcemanager.scheduler.address{suffix}": self.scheduler_address,
            f"yarn.resourcemanager.admin.address{suffix}": self.admin_address,
            f"yarn.resourcemanager.{web}.address{suffix}": self.web_address,
            f"yarn.resourcemanager.resource-tracker.address{suffix}": self.tracker_address,
        }

    def configure(self, spec: SubClusterSpec, common: Files) -> None:
        shared = self.directory.parent  # An HA pair shares its labels and attributes.
        own: Properties = {
            "yarn.scheduler.minimum-allocation-mb": 64,
            "yarn.scheduler.maximum-allocation-mb": spec.node_memory_mb,
            "yarn.scheduler.maximum-allocation-vcores": spec.node_vcores,
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 100,
            "yarn.node-labels.enabled": True,
            "yarn.node-labels.fs-store.root-dir": f"file://{shared}/node-labels",
            "yarn.node-attribute.fs-store.root-dir": f"file://{shared}/node-attributes",
            **({"yarn.resourcemanager.ha.id": self.id} if spec.ha else {}),
        }
        files = layered(
            {"core-site": core_site(self.directory), "yarn-site": own, "capacity-scheduler": _CAPACITY_SCHEDULER},
            common,
            spec.https.ssl_files(self.id, self.host) if spec.https else {},
            {"core-site": spec.core_site, "yarn-site": spec.yarn_site, "capacity-scheduler": spec.capacity_scheduler},
        )
        if self._kdc:
            self._login = self._kdc.login(rm_principal(spec, self._kdc).replace("_HOST", self.host))
        write_conf_dir(self.conf_dir, files)
        (self.conf_dir / "resource-profiles.json").write_text(json.dumps(_RESOURCE_PROFILES))

    def launch(self) -> None:
        """Start the process, unless it is running, and do not wait for it."""
        flags = [*self._spec.rm_jvm_flags, *jvm_flags(self._kdc), *host_flags(self.host)]
        self._spawn(java_command(_MAIN_CLASS, self._classpath, flags, self._spec.version))

    def is_active(self) -> bool:
        return self.running and self._get("/isActive") is not None

    def has_node(self) -> bool:
        metrics = self._get("/ws/v1/cluster/metrics")
        return metrics is not None and json.loads(metrics)["clusterMetrics"]["activeNodes"] > 0

    def _get(self, path: str) -> bytes | None:
        if self._kdc or self._spec.https:
            return secure_get(self.web_address, path, self._login, self._spec.https)
        return http_get(self.web_address, path)
