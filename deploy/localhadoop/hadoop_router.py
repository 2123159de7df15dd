"""Hadoop's own federation Router on its ZooKeeper store, tuned for a fair comparison."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from localhadoop.client import YarnClient
from localhadoop.confdir import core_site, prefixed, write_conf_dir
from localhadoop.daemons import Daemon, wait_for
from localhadoop.distribution import ROUTER_VERSION, fetch_router_classpath
from localhadoop.errors import LocalHadoopError
from localhadoop.java import java_command
from localhadoop.network import AddressPool, is_listening
from localhadoop.resourcemanager import QUEUES
from localhadoop.xmlfiles import Properties

# Full tiered compilation. G1 is named because the JVM picks a serial collector when pinned to one core.
SERVER_JVM_FLAGS = ("-Xms2g", "-Xmx4g", "-XX:+UseG1GC")

_SERVER = "org.apache.hadoop.yarn.server"
_ROUTER = f"{_SERVER}.router"
_STORE_CLASS = f"{_SERVER}.federation.store.impl.ZookeeperFederationStateStore"
_INTERCEPTORS: Properties = {
    "yarn.router.clientrm.interceptor-class.pipeline": f"{_ROUTER}.clientrm.FederationClientInterceptor",
    "yarn.router.rmadmin.interceptor-class.pipeline": f"{_ROUTER}.rmadmin.FederationRMAdminInterceptor",
    "yarn.router.webapp.interceptor-class.pipeline": f"{_ROUTER}.webapp.FederationInterceptorREST",
}
_TUNING: Properties = {
    "yarn.resourcemanager.client.thread-count": 128,
    "ipc.server.read.threadpool.size": 2,
    # Deprecated, but its default overrides the newer user-thread-pool keys.
    "yarn.router.interceptor.user.threadpool-size": 64,
    "yarn.router.pipeline.cache-max-size": 1000,
    "yarn.federation.cache-entity.nums": 1_000_000,
    "yarn.router.webapp.proxy.enable": False,
}
# No log line for each call. The store reports an error for every application that it has not seen yet.
_LOG_LEVELS = {_ROUTER: "WARN", f"{_SERVER}.federation": "WARN", _STORE_CLASS: "OFF"}


def federation_store_properties(zookeeper_address: str) -> Properties:
    """What the Router and its ResourceManagers need to meet in ZooKeeper."""
    store: Properties = {
        "class": _STORE_CLASS,
        "zk.address": zookeeper_address,
        "heartbeat.initial-delay": "1s",
        "heartbeat-interval-secs": 1,
    }
    return {
        "yarn.federation.enabled": True,
        "hadoop.zk.address": zookeeper_address,
        **prefixed("yarn.federation.state-store", store),
    }


class HadoopRouter(Daemon):
    """Made by a Federation whose ResourceManagers register in Hadoop's store."""

    def __init__(
        self,
        directory: Path,
        pool: AddressPool,
        zookeeper_address: str,
        members: Sequence[str],
        client: YarnClient,
    ) -> None:
        super().__init__(directory)
        self.address = pool.reserve()
        self.admin_address = pool.reserve()
        self.web_address = pool.reserve()
        self._zookeeper_address = zookeeper_address
        self._members = members
        self._client = client

    def launch(
        self,
        command_prefix: Sequence[str] = (),
        *,
        jvm_flags: Sequence[str] = SERVER_JVM_FLAGS,
        yarn_site: Properties | None = None,
    ) -> None:
        """The prefix must exec its command, as `taskset -c 0` does."""
        own: Properties = {
            "yarn.router.clientrm.address": self.address,
            "yarn.router.rmadmin.address": self.admin_address,
            "yarn.router.webapp.address": self.web_address,
            "yarn.federation.non-ha.enabled": True,
            **federation_store_properties(self._zookeeper_address),
            **_INTERCEPTORS,
            **_TUNING,
            **(yarn_site or {}),
        }
        write_conf_dir(self.conf_dir, {"core-site": core_site(self.directory), "yarn-site": own}, _LOG_LEVELS)
        classpath = [str(self.conf_dir), fetch_router_classpath()]
        self._spawn([*command_prefix, *java_command(f"{_ROUTER}.Router", classpath, jvm_flags, ROUTER_VERSION)])

    def start(self, command_prefix: Sequence[str] = (), *, yarn_site: Properties | None = None) -> None:
        """Launch it and wait until it serves."""
        self.launch(command_prefix, yarn_site=yarn_site)
        addresses = (self.address, self.admin_address, self.web_address)
        try:
            wait_for("Hadoop's Router to listen", lambda: all(map(is_listening, addresses)), [self])
            self.set_weights(dict.fromkeys(self._members, 1))
        except BaseException:
            self.stop()
            raise

    def set_weights(self, shares: Mapping[str, float]) -> None:
        """For every queue. Without a policy of its own, each submit logs a warning."""
        weights = ",".join(f"{member}:{share / sum(shares.values())}" for member, share in shares.items())
        manager = f"{_SERVER}.federation.policies.manager.WeightedHomePolicyManager"
        for queue in (*QUEUES, *(f"root.{queue}" for queue in QUEUES)):
            saved = self._client.command(
                *("routeradmin", "-policy", "-s", f"{queue};{weights};{weights};1.0"),
                address=self.admin_address,
                properties={"yarn.federation.policy-manager": manager},
            ).run()
            if saved.returncode != 0:
                raise LocalHadoopError(f"Hadoop's Router refused a policy:\n{saved.stdout}{saved.stderr}")
