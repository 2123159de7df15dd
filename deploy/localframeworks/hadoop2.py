"""MapReduce of Hadoop 2, which expands no environment variable in its configuration."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from localframeworks.programs import client_command
from localhadoop import Command
from localhadoop.cache import fetch_jars

VERSION = "2.10.2"

_MODULES = (
    "hadoop-common",
    "hadoop-hdfs-client",
    "hadoop-mapreduce-client-app",
    "hadoop-mapreduce-client-jobclient",
    "hadoop-mapreduce-examples",
    "hadoop-yarn-client",
)


@dataclass(frozen=True)
class Hadoop2:
    libraries: Path

    @classmethod
    def fetch(cls) -> Self:
        """Download the release unless it is cached."""
        return cls(fetch_jars(VERSION, [f"org.apache.hadoop:{module}:{VERSION}" for module in _MODULES]))

    def example_command(self, name: str, *args: str, conf_dir: Path, user: str) -> Command:
        """Runs a MapReduce example. Its master and its tasks use this release too, and none of the node's jars."""
        jars = self.libraries / "*"
        own_jars = [f"-D{part}.application.classpath={jars}" for part in ("mapreduce", "yarn")]
        examples = str(self.libraries / f"hadoop-mapreduce-examples-{VERSION}.jar")
        arguments = [examples, name, *own_jars, *args]
        return client_command(
            "org.apache.hadoop.util.RunJar", arguments, [conf_dir, jars], user, hadoop_version=VERSION
        )
