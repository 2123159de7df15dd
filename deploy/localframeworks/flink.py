"""Apache Flink: a distribution put together from its Python wheels, and its own scripts to run."""

import shlex
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Self

from localframeworks.programs import program_jar
from localhadoop import Command, Distribution, LocalHadoopError
from localhadoop.cache import cached_directory
from localhadoop.java import FAST_START_FLAGS, java_environment
from localhadoop.loopback import no_dns_flag

VERSION = "2.4.0"

# Maven does not offer flink-dist. The first wheel has the scripts, and the second has the jars.
_WHEELS = (f"apache-flink=={VERSION}", f"apache-flink-libraries=={VERSION}")
# Every job uploads all of lib, so the jars for SQL and Scala are left out.
_WANTED = ("bin/?*", "conf/?*", "lib/flink-dist-*", "lib/flink-connector-files-*", "lib/log4j-*")
_SMALL_CLUSTER = {
    "jobmanager.memory.process.size": "1024m",
    "taskmanager.memory.process.size": "1024m",
    "yarn.heartbeat.container-request-interval": "100ms",
}


@dataclass(frozen=True)
class Flink:
    home: Path
    hadoop: Distribution

    @classmethod
    def fetch(cls) -> Self:
        """Download Flink unless it is cached. It is not installed into this Python."""
        home = cached_directory(f"flink-{VERSION}", repr((_WHEELS, _WANTED)), _download)
        return cls(home, Distribution.fetch())

    def job_jar(self, source_file: Path) -> Path:
        return program_jar(source_file, [self.home / "lib" / "*"])

    def command(self, script: str, *args: str, conf_dir: Path, user: str, directory: Path) -> Command:
        """`bin/SCRIPT ARGS`, with Hadoop's files in `conf_dir`. Flink's settings and logs go in `directory`."""
        flink_conf = directory / "flink-conf"
        shutil.copytree(self.home / "conf", flink_conf, dirs_exist_ok=True)
        # A session otherwise leaves its id in the machine's /tmp, where every later command would find it.
        settings = _SMALL_CLUSTER | {"yarn.properties-file.location": str(directory)}
        with (flink_conf / "config.yaml").open("a") as file:
            file.writelines(f"{name}: {value}\n" for name, value in settings.items())
        environment = java_environment() | {
            "HADOOP_CONF_DIR": str(conf_dir),
            "HADOOP_CLASSPATH": self.hadoop.classpath,
            "HADOOP_USER_NAME": user,
            "FLINK_CONF_DIR": str(flink_conf),
            "FLINK_LOG_DIR": str(directory),
            "JDK_JAVA_OPTIONS": shlex.join([*FAST_START_FLAGS, no_dns_flag()]),
        }
        return Command(["bash", str(self.home / "bin" / script), *args], environment)


def _download(home: Path) -> None:
    wheels = home / "wheels"
    # Flink has no wheel for this Python, and the files that are wanted are the same in each.
    any_wheel = ("--no-deps", "--only-binary=:all:", "--python-version=3.12")
    pip = [sys.executable, "-m", "pip", "download", "--quiet", *any_wheel, f"--dest={wheels}", *_WHEELS]
    result = subprocess.run(pip, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise LocalHadoopError(f"pip could not fetch Flink: {result.stderr.strip()}")
    for wheel in wheels.iterdir():
        with zipfile.ZipFile(wheel) as archive:
            wanted = [name for name in archive.namelist() if any(fnmatch(name, f"pyflink/{part}") for part in _WANTED)]
            archive.extractall(wheels, wanted)
    for folder in (wheels / "pyflink").iterdir():
        folder.rename(home / folder.name)
    shutil.rmtree(wheels)
