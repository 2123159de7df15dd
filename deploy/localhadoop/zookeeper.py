"""A single ZooKeeper server, for ResourceManager HA and for Hadoop's federation store."""

from collections.abc import Sequence
from pathlib import Path

from localhadoop.confdir import write_conf_dir
from localhadoop.daemons import Daemon, wait_for
from localhadoop.distribution import Distribution
from localhadoop.java import SMALL_JVM_FLAGS, java_command
from localhadoop.network import host_of, is_listening, port_of

_MAIN_CLASS = "org.apache.zookeeper.server.ZooKeeperServerMain"


class ZooKeeper(Daemon):
    def __init__(self, directory: Path, address: str, distribution: Distribution) -> None:
        super().__init__(directory)
        self.address = address
        self._classpath = [str(self.conf_dir), distribution.classpath]

    def start(self, jvm_flags: Sequence[str] = SMALL_JVM_FLAGS) -> None:
        settings = {
            "dataDir": self.directory / "data",
            "clientPortAddress": host_of(self.address),
            "clientPort": port_of(self.address),
            "tickTime": 500,
            "maxSessionTimeout": 60_000,
            "maxClientCnxns": 0,
            "admin.enableServer": "false",
        }
        write_conf_dir(self.conf_dir, {})
        config_file = self.conf_dir / "zoo.cfg"
        config_file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self._spawn([*java_command(_MAIN_CLASS, self._classpath, jvm_flags), str(config_file)])
        wait_for("ZooKeeper to listen", lambda: is_listening(self.address), [self])
