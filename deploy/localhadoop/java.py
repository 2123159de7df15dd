"""Finding Java and building its command lines."""

import os
from collections.abc import Iterable
from pathlib import Path

from localhadoop.programs import programs_of, require_program

# The older releases that run here ask for the current user with Subject.getSubject, which Java 25 refuses.
_FIRST_HADOOP_FOR_JAVA_25 = (3, 5)
# Hadoop's web applications, and before 3.4 much else, reflect on the JDK's internals.
REQUIRED_FLAGS = (
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "-Djava.net.preferIPv4Stack=true",
)
FAST_START_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms64m")
SMALL_JVM_FLAGS = (*FAST_START_FLAGS, "-Xmx512m")


def _java_17_home() -> Path:
    return (programs_of("openjdk=17") / "java").resolve().parents[1]


def java_home(hadoop_version: str | None = None) -> Path:
    """The JDK on the PATH, unless it is to run a Hadoop release that needs Java 17."""
    if hadoop_version and tuple(map(int, hadoop_version.split("."))) < _FIRST_HADOOP_FOR_JAVA_25:
        return _java_17_home()
    return require_program("java", "a Java 25 JDK").resolve().parents[1]


def container_java_home(hadoop_version: str, *, on_site: bool) -> Path:
    """On Java 25 a thread does not inherit its user, so part of a job would write to a site's HDFS as this account."""
    return _java_17_home() if on_site else java_home(hadoop_version)


def java_command(
    main_class: str, classpath: Iterable[str | Path], flags: Iterable[str], hadoop_version: str | None = None
) -> list[str]:
    joined = os.pathsep.join(map(str, classpath))
    return [str(java_home(hadoop_version) / "bin/java"), *REQUIRED_FLAGS, *flags, "-cp", joined, main_class]


def java_environment() -> dict[str, str]:
    """This process's environment, without the settings of any other Hadoop installation."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("HADOOP_", "YARN_"))}
    return kept | {"JAVA_HOME": str(java_home())}
