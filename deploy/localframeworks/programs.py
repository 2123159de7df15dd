"""Single-file Java programs: the jar that a framework ships to its containers, and the command that runs one."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from localhadoop import Command, LocalHadoopError
from localhadoop.cache import cached_directory
from localhadoop.java import SMALL_JVM_FLAGS, java_command, java_environment, java_home
from localhadoop.loopback import no_dns_flag

Classpath = Sequence[str | Path]

# A site's containers run on Java 17.
_JAVAC_OPTIONS = ("-proc:none", "--release=17")


def client_command(
    main_class: str,
    args: Iterable[str],
    classpath: Classpath,
    user: str,
    flags: Iterable[str] = (),
    hadoop_version: str | None = None,
) -> Command:
    """The command line names the user, so it means the same when a container runs it."""
    options = [*SMALL_JVM_FLAGS, no_dns_flag(), f"-DHADOOP_USER_NAME={user}", f"-Duser.name={user}", *flags]
    return Command([*java_command(main_class, classpath, options, hadoop_version), *args], java_environment())


def program_jar(source_file: Path, classpath: Classpath) -> Path:
    """The cached jar of a program. Its main class is in no package, and is named like the file."""
    joined = os.pathsep.join(map(str, classpath))
    name = source_file.stem

    def build(directory: Path) -> None:
        classes = directory / "classes"
        _jdk_tool("javac", *_JAVAC_OPTIONS, "-cp", joined, "-d", classes, source_file)
        _jdk_tool("jar", "--create", f"--file={directory / name}.jar", f"--main-class={name}", "-C", classes, ".")
        shutil.rmtree(classes)

    return cached_directory(name, repr((source_file.read_text(), joined, _JAVAC_OPTIONS)), build) / f"{name}.jar"


def _jdk_tool(tool: str, *arguments: str | Path) -> None:
    program = java_home() / "bin" / tool
    if not program.exists():
        raise LocalHadoopError(f"there is no {program}: install a Java 25 JDK")
    result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise LocalHadoopError(f"{tool} failed:\n{result.stdout}{result.stderr}")
