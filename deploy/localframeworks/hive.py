"""Apache Hive on Tez, with its metastore inside the client."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from localframeworks.programs import Classpath, client_command, program_jar
from localframeworks.tez import MASTER_OPTIONS, Tez
from localhadoop import Command
from localhadoop.cache import fetch_jars
from localhadoop.distribution import fetch_site_classpath
from localhadoop.java import java_home
from localhadoop.xmlfiles import Properties

VERSION = "4.2.0"

_ARTIFACTS = (
    f"org.apache.hive:hive-exec:{VERSION}",
    f"org.apache.hive:hive-metastore:{VERSION}",
    "org.datanucleus:datanucleus-api-jdo:6.0.5",
    "org.datanucleus:datanucleus-rdbms:6.0.11",
)
# Hive depends on other releases of these, and on a second logging back end.
_LEFT_OUT = ("hadoop-", "tez-", "slf4j-", "reload4j-", "log4j-slf4j-", "log4j-1.2-")
_OPENED = [
    f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("net", "nio", "util", "util.concurrent.atomic")
]


@dataclass(frozen=True)
class Hive:
    libraries: Path
    tez: Tez

    @classmethod
    def fetch(cls) -> Self:
        """Download Hive and Tez unless they are cached."""
        return cls(fetch_jars(f"hive-{VERSION}", _ARTIFACTS), Tez.fetch())

    def site_properties(self) -> Properties:
        """The hive-site.xml, which goes beside Tez's file. Each client starts with no tables."""
        # Hive's tasks expect this among Hadoop's libraries, and Hadoop 3.5 no longer has it.
        (collections,) = self.libraries.glob("commons-collections-3*.jar")
        return {
            "hive.aux.jars.path": collections.as_uri(),
            "hive.metastore.warehouse.dir": "/tmp/warehouse",
            "hive.metastore.schema.verification": False,
            "hive.query.results.cache.enabled": False,  # Its directory would belong to the first user.
            "hive.tez.container.size": 512,
            "hive.tez.java.opts": " ".join(["-Xmx384m", *_OPENED]),
            "tez.am.launch.cmd-opts": " ".join([MASTER_OPTIONS, *_OPENED]),
            # Hive's classes are too new for the Java that a site gives its containers.
            **{f"tez.{container}.launch.env": f"JAVA_HOME={java_home()}" for container in ("am", "task")},
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
            "datanucleus.schema.autoCreateAll": True,
        }

    def command(self, source_file: Path, *args: str, conf_dir: Path, user: str, directory: Path) -> Command:
        """Runs a single-file program as a client of a site. Its scratch files go in `directory`."""
        own_jars = sorted(jar for jar in self.libraries.glob("*.jar") if not jar.name.startswith(_LEFT_OUT))
        # The metastore uses classes of HDFS's servers.
        classpath: Classpath = [self.tez.libraries / "*", fetch_site_classpath(), *own_jars]
        jar = program_jar(source_file, classpath)
        flags = [*_OPENED, f"-Djava.io.tmpdir={directory}", f"-Dderby.system.home={directory}"]
        return client_command(source_file.stem, args, [conf_dir, jar, *classpath], user, flags)
