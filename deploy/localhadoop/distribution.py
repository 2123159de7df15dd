"""Which of Hadoop's jars make up a release that can run here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from localhadoop.cache import fetch_jars

DEFAULT_VERSION = "3.5.0"
# Maven does not offer the Router and the sample applications at every release, so these are pinned.
ROUTER_VERSION = "3.4.2"
_SAMPLES = {"distributed_shell": "3.4.2", "examples": "3.4.2"}
_SAMPLES_FOR_3_3 = {"distributed_shell": "3.3.1", "examples": "3.3.6"}

_CLUSTER_MODULES = (
    "hadoop-common",
    "hadoop-yarn-server-resourcemanager",
    "hadoop-yarn-server-nodemanager",
    "hadoop-yarn-server-timelineservice",  # The ResourceManager loads it even when it is switched off.
    "hadoop-yarn-client",
    "hadoop-mapreduce-client-app",
    "hadoop-mapreduce-client-jobclient",
)
_SITE_MODULES = ("hadoop-hdfs", "hadoop-mapreduce-client-hs")
_DISTRIBUTED_SHELL = "hadoop-yarn-applications-distributedshell"
_EXAMPLES = "hadoop-mapreduce-examples"
# The distributed shell names exception classes of Jersey 1, which Hadoop 3.5 no longer ships.
_JERSEY_1_CLIENT = "com.sun.jersey:jersey-client:1.19.4"


@dataclass(frozen=True)
class Distribution:
    """The jars of one Hadoop release: enough for ResourceManagers, NodeManagers and clients."""

    version: str
    libraries: Path
    distributed_shell_jar: Path
    examples_jar: Path
    sample_libraries: Path

    @classmethod
    def fetch(cls, version: str = DEFAULT_VERSION) -> Self:
        """Download the release unless it is cached."""
        samples = _SAMPLES_FOR_3_3 if version.startswith("3.3.") else _SAMPLES
        return cls(
            version,
            libraries=_fetch_modules(_CLUSTER_MODULES, version),
            distributed_shell_jar=_fetch_lone_jar(_DISTRIBUTED_SHELL, samples["distributed_shell"]),
            examples_jar=_fetch_lone_jar(_EXAMPLES, samples["examples"]),
            sample_libraries=fetch_jars("jersey", [_JERSEY_1_CLIENT], transitive=False),
        )

    @property
    def classpath(self) -> str:
        return str(self.libraries / "*")


def fetch_site_classpath() -> str:
    """Download HDFS and the job history server, with their libraries, unless they are cached."""
    return str(_fetch_modules((*_CLUSTER_MODULES, *_SITE_MODULES), DEFAULT_VERSION) / "*")


def fetch_router_classpath() -> str:
    """Download Hadoop's own Router, with the libraries of its release, unless it is cached."""
    return str(_fetch_modules(("hadoop-common", "hadoop-yarn-server-router"), ROUTER_VERSION) / "*")


def _fetch_lone_jar(module: str, version: str) -> Path:
    return _fetch_modules([module], version, transitive=False) / f"{module}-{version}.jar"


def _fetch_modules(modules: Sequence[str], version: str, *, transitive: bool = True) -> Path:
    artifacts = [f"org.apache.hadoop:{module}:{version}" for module in modules]
    return fetch_jars(version, artifacts, transitive=transitive)
