"""One of the Java daemons that a site's sub-clusters share."""

from pathlib import Path

from localhadoop.confdir import Files, core_site, layered, write_conf_dir
from localhadoop.daemons import Daemon
from localhadoop.distribution import fetch_site_classpath
from localhadoop.java import SMALL_JVM_FLAGS, java_command
from localhadoop.kdc import Kdc
from localhadoop.kerberos import jvm_flags
from localhadoop.loopback import host_flags


class Service(Daemon):
    def __init__(self, directory: Path, main_class: str, host: str, kdc: Kdc | None = None) -> None:
        super().__init__(directory)
        self.host = host
        flags = [*SMALL_JVM_FLAGS, *jvm_flags(kdc), *host_flags(host), f"-Djava.io.tmpdir={directory}"]
        self.command = java_command(main_class, [self.conf_dir, fetch_site_classpath()], flags)

    def configure(self, files: Files) -> None:
        write_conf_dir(self.conf_dir, layered({"core-site": core_site(self.directory)}, files))

    def launch(self) -> None:
        """Start the process, unless it is running, and do not wait for it."""
        self._spawn(self.command)
