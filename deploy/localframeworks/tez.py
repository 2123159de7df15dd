"""Apache Tez: its jars, its tez-site.xml, and the command that runs a Tez program."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from localframeworks.programs import Classpath, client_command, program_jar
from localhadoop import Command, Distribution
from localhadoop.cache import fetch_jars
from localhadoop.xmlfiles import Properties

VERSION = "0.10.5"
# All containers run as one account here. A master must have its user's name, because its staging directory has it.
MASTER_OPTIONS = "-Xmx384m -Duser.name=${user.name}"

_MODULES = (
    "hadoop-shim",
    "tez-api",
    "tez-common",
    "tez-dag",
    "tez-mapreduce",
    "tez-runtime-internals",
    "tez-runtime-library",
)
# Maven would bring another Hadoop along with Tez's dependencies, so those that our Hadoop lacks are named here.
_LIBRARIES = (
    "com.google.protobuf:protobuf-java:3.25.5",
    "org.roaringbitmap:RoaringBitmap:1.2.1",
)


@dataclass(frozen=True)
class Tez:
    libraries: Path
    hadoop: Distribution

    @classmethod
    def fetch(cls) -> Self:
        """Download Tez unless it is cached."""
        artifacts = [*(f"org.apache.tez:{module}:{VERSION}" for module in _MODULES), *_LIBRARIES]
        return cls(fetch_jars(f"tez-{VERSION}", artifacts, transitive=False), Distribution.fetch())

    @property
    def classpath(self) -> Classpath:
        return [self.libraries / "*", self.hadoop.classpath]

    def site_properties(self) -> Properties:
        """The tez-site.xml of a site whose nodes are this machine. It names no ResourceManager."""
        return {
            "tez.lib.uris": self.libraries.as_uri(),
            "tez.use.cluster.hadoop-libs": True,
            # Tez's own options choose a garbage collector, and a JVM refuses to start with a second one.
            "tez.am.launch.cmd-opts": MASTER_OPTIONS,
            "tez.task.launch.cmd-opts": "-Xmx192m",
            "tez.am.resource.memory.mb": 512,
            "tez.task.resource.memory.mb": 256,
            "tez.am.am-rm.heartbeat.interval-ms.max": 100,
            "tez.am.sleep.time.before.exit.millis": 500,
        }

    def command(self, source_file: Path, *args: str, conf_dir: Path, user: str) -> Command:
        """Runs a single-file program as a client, with Hadoop's and Tez's files in `conf_dir`."""
        jar = program_jar(source_file, self.classpath)
        return client_command(source_file.stem, args, [conf_dir, jar, *self.classpath], user)
