"""One NodeManager process and the environment of its containers."""

import shlex
from pathlib import Path

from localhadoop.confdir import Files, core_site, layered, prefixed, write_conf_dir
from localhadoop.daemons import Daemon
from localhadoop.distribution import Distribution
from localhadoop.java import FAST_START_FLAGS, REQUIRED_FLAGS, SMALL_JVM_FLAGS, container_java_home, java_command
from localhadoop.kdc import Kdc
from localhadoop.kerberos import jvm_flags
from localhadoop.loopback import host_flags, loopback_agent_jar
from localhadoop.network import LOOPBACK, AddressPool, port_of
from localhadoop.spec import SubClusterSpec
from localhadoop.xmlfiles import Properties

_MAIN_CLASS = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"


class NodeManager(Daemon):
    def __init__(self, directory: Path, distribution: Distribution, pool: AddressPool, kdc: Kdc | None) -> None:
        super().__init__(directory)
        self.host = pool.new_host()
        self.address = pool.reserve(self.host)
        self.web_address = pool.reserve(self.host)
        self.container_logs = directory / "container-logs"
        self._localizer_address = pool.reserve(self.host)
        self._shuffle_address = pool.reserve(self.host)
        self._distribution = distribution
        self._hadoop_home = directory / "hadoop"
        on_loopback = host_flags(self.host) or [f"-javaagent:{loopback_agent_jar()}"]
        flags = [*REQUIRED_FLAGS, *FAST_START_FLAGS, *jvm_flags(kdc), *on_loopback]
        self._environment = {
            "JAVA_HOME": str(container_java_home(distribution.version, on_site=self.host != LOOPBACK)),
            "HADOOP_CONF_DIR": str(self.conf_dir),
            "HADOOP_COMMON_HOME": str(self._hadoop_home),
            "HADOOP_YARN_HOME": str(self._hadoop_home),
            # Read by every `java` command, so it reaches the NodeManager and its containers alike.
            "JDK_JAVA_OPTIONS": shlex.join(flags),
        }

    def configure(self, spec: SubClusterSpec, common: Files) -> None:
        node: Properties = {
            "hostname": self.host,
            "address": self.address,
            "webapp.https.address" if spec.https else "webapp.address": self.web_address,
            "localizer.address": self._localizer_address,
            "resource.memory-mb": spec.node_memory_mb,
            "resource.cpu-vcores": spec.node_vcores,
            "local-dirs": str(self.directory / "local"),
            "log-dirs": str(self.container_logs),
            "env-whitelist": ",".join(["PATH", "LANG", *self._environment]),
            "aux-services": "mapreduce_shuffle",
            "aux-services.mapreduce_shuffle.class": "org.apache.hadoop.mapred.ShuffleHandler",
            "pmem-check-enabled": False,
            "vmem-check-enabled": False,
            "container-monitor.enabled": False,
            "disk-health-checker.enable": False,
            "disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
        }
        own: Files = {
            "core-site": core_site(self.directory),
            "yarn-site": prefixed("yarn.nodemanager", node),
            # In yarn-site.xml this would lose to MapReduce's defaults, which load later.
            "mapred-site": {"mapreduce.shuffle.port": port_of(self._shuffle_address)},
        }
        ssl = spec.https.ssl_files("nm", self.host) if spec.https else {}
        chosen = {"core-site": spec.core_site, "yarn-site": spec.yarn_site}
        write_conf_dir(self.conf_dir, layered(own, common, ssl, chosen))
        self._link_hadoop_home()

    def launch(self) -> None:
        """Start the process, unless it is running, and do not wait for it."""
        classpath = [str(self.conf_dir), self._distribution.classpath]
        self._spawn(
            java_command(_MAIN_CLASS, classpath, SMALL_JVM_FLAGS, self._distribution.version), self._environment
        )

    def _link_hadoop_home(self) -> None:
        """Put the jars where the default yarn.application.classpath looks, so no client need set it."""
        share = self._hadoop_home / "share" / "hadoop"
        share.mkdir(parents=True, exist_ok=True)
        jars = {"common": self._distribution.libraries, "yarn": self._distribution.sample_libraries}
        for name, target in jars.items():
            (share / name).unlink(missing_ok=True)
            (share / name).symlink_to(target)
