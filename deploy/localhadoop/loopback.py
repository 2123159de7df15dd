"""The JVM flags that keep a process on loopback, and on a site at its own address.

MapReduce's shuffle service and application master listen on every interface, and no setting changes that.
"""

import shutil
import socket
import subprocess
import zipfile
from pathlib import Path

from localhadoop.cache import cached_directory, fetch_jars
from localhadoop.errors import LocalHadoopError
from localhadoop.java import java_home
from localhadoop.network import LOOPBACK

_SOURCE = Path(__file__).with_name("LoopbackAgent.java")
_JAVASSIST = "org.javassist:javassist:3.33.0-GA"
_MANIFEST = "Premain-Class: LoopbackAgent\nCan-Redefine-Classes: true\nClass-Path: javassist.jar\n"


def host_flags(host: str) -> list[str]:
    """For a JVM that is to be the machine `host`. On 127.0.0.1 it needs none."""
    return [] if host == LOOPBACK else [f"-javaagent:{loopback_agent_jar()}={host}", no_dns_flag()]


def no_dns_flag() -> str:
    """Hadoop looks up the name of every address. A site's addresses have none, and DNS can be slow to say so."""
    names = f"{LOOPBACK} localhost {socket.gethostname()}\n"

    def write(directory: Path) -> None:
        (directory / "hosts").write_text(names)

    return f"-Djdk.net.hosts.file={cached_directory('hosts', names, write) / 'hosts'}"


def loopback_agent_jar() -> Path:
    recipe = _SOURCE.read_text() + _JAVASSIST + _MANIFEST
    return cached_directory("loopback-agent", recipe, _build) / "agent.jar"


def _build(directory: Path) -> None:
    (javassist,) = fetch_jars("javassist", [_JAVASSIST]).glob("*.jar")
    shutil.copy(javassist, directory / "javassist.jar")
    javac = [str(java_home() / "bin/java"), "--module", "jdk.compiler/com.sun.tools.javac.Main"]
    # The nodes of older Hadoop releases load it too.
    options = ["--release", "17", "-cp", str(javassist), "-d", str(directory)]
    compiled = subprocess.run([*javac, *options, str(_SOURCE)], capture_output=True, text=True, check=False)
    if compiled.returncode != 0:
        raise LocalHadoopError(f"could not compile {_SOURCE.name}; install a Java 25 JDK\n{compiled.stderr}")
    with zipfile.ZipFile(directory / "agent.jar", "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", _MANIFEST)
        jar.write(directory / "LoopbackAgent.class", "LoopbackAgent.class")
