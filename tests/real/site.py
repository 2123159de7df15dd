"""A site like a real one, with a router in front of it. The fixture `site` starts one."""

import re
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from localhadoop import Federation, SubClusterSpec
from localhadoop.loopback import no_dns_flag
from localrouter.child_process import RouterProcess
from tests.commands import yarn_router
from tests.real.helpers import succeeded, wait_for
from tests.real.spark import LOOPBACK, spark_environment

# The router's policy sends each of these users to one sub-cluster. Only west has an HA pair.
USERS = {"east": "alice", "west": "bob"}
PATIENCE = 300


@dataclass(frozen=True)
class Site:
    hadoop: Federation
    router: RouterProcess
    # The clients' directory from before there was a router, which names east, and what `client-config` made of it.
    own_conf: Path
    conf: Path

    def run(self, *arguments, user, conf_dir=None):
        """A Hadoop command that must succeed."""
        return succeeded(self.hadoop.yarn(*arguments, user=user, conf_dir=conf_dir or self.conf))


@contextmanager
def running_site(directory):
    with (
        Federation(directory / "hadoop", ["east", SubClusterSpec("west", ha=True)], site=True) as hadoop,
        RouterProcess(directory / "router", *hadoop.router_arguments) as router,
    ):
        policy = directory / "policy.toml"
        policy.write_text("".join(f"[[rule]]\nmatch.user = '{USERS[home]}'\ntargets = ['{home}']\n" for home in USERS))
        administrator = {"YARN_ROUTER_ADDRESS": router.grpc, "YARN_ROUTER_STATE_DIR": str(router.directory)}
        yarn_router("policy", "apply", policy, env=administrator)
        own_conf = hadoop.write_client_conf(directory / "own-conf", "east")
        conf = client_conf(own_conf, directory / "conf", *router.client_config_arguments)
        yield Site(hadoop, router, own_conf, conf)


def client_conf(own_conf, output, *arguments):
    yarn_router("client-config", *arguments, "--from-conf", own_conf, "--output", output)
    return output


@contextmanager
def held(argv, environment, gate):
    """Runs a job that creates the file `gate` and then waits until it is gone. Gives its id while it waits."""
    log = gate.with_name("client.log")
    with log.open("w") as output, subprocess.Popen(argv, env=environment, stdout=output, stderr=output) as client:
        try:
            with suppress(AssertionError):  # The next line says more.
                wait_for(lambda: gate.exists() or client.poll() is not None, PATIENCE)
            assert gate.exists(), log.read_text()[-5000:]
            yield re.search(r"application_\d+_\d+", log.read_text())[0]
            gate.unlink()
            assert client.wait(PATIENCE) == 0, log.read_text()[-5000:]
        finally:
            gate.unlink(missing_ok=True)
            client.kill()


def spark_on_site(directory, conf, more_defaults=None):
    """The environment of `spark-submit`, for jobs that stage on HDFS and listen on their nodes' own addresses."""
    defaults = {
        "spark.yarn.stagingDir": "hdfs:///user",
        **{f"spark.{scope}Env.{name}": "{{NM_HOST}}" for scope in ("yarn.appMaster", "executor") for name in LOOPBACK},
        **(more_defaults or {}),
    }
    return spark_environment(directory, defaults) | {"HADOOP_CONF_DIR": str(conf), "SPARK_SUBMIT_OPTS": no_dns_flag()}
