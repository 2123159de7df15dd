"""The commands `yarn`, `hdfs dfs` and `mapred job`, run from Hadoop's own client classes."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict, Unpack

from localhadoop import confdir
from localhadoop.distribution import Distribution
from localhadoop.errors import LocalHadoopError
from localhadoop.java import SMALL_JVM_FLAGS, java_command, java_environment
from localhadoop.kdc import Kdc
from localhadoop.kerberos import CLIENT_CORE_SITE, jvm_flags
from localhadoop.loopback import no_dns_flag
from localhadoop.xmlfiles import Properties

CLIENT_TIMEOUT = 300.0
ADMIN_COMMANDS = ("rmadmin", "routeradmin")

_CLI = "org.apache.hadoop.yarn.client.cli"
_RUN_JAR = "org.apache.hadoop.util.RunJar"
_OTHER_PROGRAMS = {
    ("hdfs", "dfs"): "org.apache.hadoop.fs.FsShell",
    ("mapred", "job"): "org.apache.hadoop.mapred.JobClient",
}


class ClientOptions(TypedDict, total=False):
    """A client is aimed by an `address`, the text of a `yarn_site`, or a `conf_dir` whose files win."""

    address: str | None
    user: str | None
    conf_dir: Path | None
    yarn_site: str | None
    properties: Properties | None
    core_site: Properties | None


@dataclass(frozen=True)
class Command:
    """A client's command line and environment: `subprocess.Popen(command.argv, env=command.env)`."""

    argv: list[str]
    env: dict[str, str]

    def run(self, timeout: float = CLIENT_TIMEOUT) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.argv,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )


@dataclass(frozen=True)
class YarnClient:
    """Builds client commands. Each gets a directory of its own, so any number can run at once."""

    directory: Path
    distribution: Distribution
    # By ResourceManager address: the settings of a client that belongs to that one sub-cluster.
    direct_properties: Mapping[str, Properties]
    kdc: Kdc | None = None
    # On a site, the settings that all of its machines share.
    site_files: confdir.Files = field(default_factory=dict)

    def command(self, *args: str, **options: Unpack[ClientOptions]) -> Command:
        """`yarn ARGS`, or ARGS alone if they start with `hdfs dfs` or `mapred job`."""
        main_class, *arguments = self._main_class_and_arguments(args)
        return self._java(args[0], main_class, arguments, **options)

    def source_command(self, source_file: Path, *args: str, **options: Unpack[ClientOptions]) -> Command:
        """A single-file Java program, set up like any other client."""
        return self._java("java", str(source_file), args, **options)

    def _java(
        self,
        name: str,
        program: str,
        arguments: Sequence[str],
        *,
        address: str | None = None,
        user: str | None = None,
        conf_dir: Path | None = None,
        yarn_site: str | None = None,
        properties: Properties | None = None,
        core_site: Properties | None = None,
    ) -> Command:
        if address is None and yarn_site is None and conf_dir is None:
            raise LocalHadoopError("a client needs an address, a yarn_site or a conf_dir")
        if yarn_site is not None and (address or properties):
            raise LocalHadoopError("yarn_site is the whole file: it takes no address or properties")

        self.directory.mkdir(parents=True, exist_ok=True)
        home = Path(tempfile.mkdtemp(dir=self.directory, prefix=f"{name}-"))
        files = confdir.layered(
            {"core-site": confdir.core_site(home), "mapred-site": _local_mapred_site(home)},
            {"core-site": CLIENT_CORE_SITE if self.kdc else {}, "yarn-site": self._address_properties(name, address)},
            self.site_files,
            {"core-site": core_site or {}, "yarn-site": properties or {}},
        )
        confdir.write_conf_dir(home / "conf", files)
        if yarn_site is not None:
            (home / "conf" / "yarn-site.xml").write_text(yarn_site)

        classpath: list[str | Path] = [conf_dir] if conf_dir else []
        classpath += [home / "conf", self.distribution.classpath, self.distribution.sample_libraries / "*"]
        # On the local file system, applications stage their files under user.home.
        flags = [*SMALL_JVM_FLAGS, *jvm_flags(self.kdc), f"-Duser.home={home}", f"-Djava.io.tmpdir={home}"]
        flags += [no_dns_flag()] if self.site_files else []
        environment = java_environment() | self._identity(user, home)
        return Command([*java_command(program, classpath, flags, self.distribution.version), *arguments], environment)

    def _identity(self, user: str | None, home: Path) -> dict[str, str]:
        if self.kdc is None:
            return {"HADOOP_USER_NAME": user} if user else {}
        # Without a user there is no ticket, not even one that this account happens to hold.
        return self.kdc.login(user) if user else {"KRB5CCNAME": str(home / "no-tickets")}

    def _address_properties(self, subcommand: str, address: str | None) -> Properties:
        if address is None:
            return {}
        if address in self.direct_properties:
            return self.direct_properties[address]
        # Unless federation is on, routeradmin refuses to run and rmadmin drops -subClusterId.
        if subcommand in ADMIN_COMMANDS:
            return {
                "yarn.resourcemanager.admin.address": address,
                "yarn.federation.enabled": True,
                "yarn.federation.failover.enabled": False,
            }
        return {"yarn.resourcemanager.address": address}

    def _main_class_and_arguments(self, args: Sequence[str]) -> list[str]:
        for words, main_class in _OTHER_PROGRAMS.items():
            if tuple(args[:2]) == words:
                return [main_class, *args[2:]]
        shell = str(self.distribution.distributed_shell_jar)
        examples = str(self.distribution.examples_jar)
        commands = {
            **{name: [f"{_CLI}.ApplicationCLI", name] for name in ("application", "applicationattempt", "container")},
            "node": [f"{_CLI}.NodeCLI"],
            "queue": [f"{_CLI}.QueueCLI"],
            "cluster": [f"{_CLI}.ClusterCLI"],
            "nodeattributes": [f"{_CLI}.NodeAttributesCLI"],
            "rmadmin": [f"{_CLI}.RMAdminCLI"],
            "routeradmin": [f"{_CLI}.RouterCLI"],
            "logs": [f"{_CLI}.LogsCLI"],
            "top": [f"{_CLI}.TopCLI"],
            "jar": [_RUN_JAR],
            "distributedshell": [_RUN_JAR, shell, "-jar", shell],
            "pi": [_RUN_JAR, examples, "pi"],
            "wordcount": [_RUN_JAR, examples, "wordcount"],
        }
        if not args or args[0] not in commands:
            known = [*commands, *map(" ".join, _OTHER_PROGRAMS)]
            raise LocalHadoopError(f"the command must be one of: {', '.join(known)}")
        return [*commands[args[0]], *args[1:]]


def _local_mapred_site(home: Path) -> Properties:
    return {
        **confdir.SMALL_MAPREDUCE,
        # MapReduce refuses an existing staging directory that the submitting user does not own, and here
        # every file belongs to one account. A new directory for each command avoids the check.
        "yarn.app.mapreduce.am.staging-dir": str(home / "staging"),
        # There is no history server. Hadoop ignores an empty value, but not one that expands to nothing.
        "mapreduce.jobhistory.address": "${env.NO_HISTORY_SERVER:-}",
    }
