"""Spark and MapReduce with the one client configuration that `client-config` prints."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from localhadoop import Federation, SubClusterSpec
from localhadoop.java import java_environment
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import launch
from tests.commands import yarn_router
from tests.real.helpers import application_id_in, reports_by_member, succeeded
from tests.released.files import client_file
from yarnproto import pb

pytestmark = pytest.mark.real

SUM_OF_SQUARES = """
import sys
from pyspark import SparkContext

with SparkContext(appName="squares") as spark:
    total = spark.parallelize(range(1, 101), 2).map(lambda n: n * n).sum()
with open(sys.argv[1], "w") as output:
    output.write(str(total))
"""


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    # One of each kind, so that masters must find both a lone RM and the active one of a pair.
    with Federation(tmp_path_factory.mktemp("hadoop"), ["east", SubClusterSpec("west", ha=True)]) as federation:
        yield federation


@pytest.fixture(scope="module")
def yarn_site(router):
    return yarn_router("client-config", router.rpc).stdout


@pytest.fixture
async def steer_to(hadoop):
    """Makes the other sub-cluster the busier one."""
    fillers = []

    async def steer_to(name):
        (other,) = (member for member in hadoop.sub_clusters if member.name != name)
        driver = Driver(other.active_rm().client_address, "filler")
        fillers.append((driver, await driver.submit(launch(["sleep", "600"], memory_mb=6000))))
        await asyncio.sleep(2.5)  # two probes

    yield steer_to
    for driver, application_id in fillers:
        with driver:
            await driver.kill(application_id)


def spark_submit(directory, yarn_site, mode):
    import pyspark

    (directory / "conf").mkdir()
    (directory / "conf/yarn-site.xml").write_text(yarn_site)
    (directory / "job.py").write_text(SUM_OF_SQUARES)
    home = Path(pyspark.__file__).parent
    settings = {
        # The nodes are this machine, so Spark's jars need not be copied to them.
        "spark.yarn.jars": f"local:{home}/jars/*",
        "spark.yarn.stagingDir": directory.as_uri(),
        "spark.pyspark.python": sys.executable,
        "spark.executor.instances": 1,
        "spark.executor.memory": "512m",
        "spark.driver.memory": "512m",
        "spark.ui.enabled": "false",
        "spark.yarn.maxAppAttempts": 1,
        **{f"spark.{scope}Env.{name}": "127.0.0.1" for scope in ("yarn.appMaster", "executor") for name in LOOPBACK},
    }
    environment = java_environment() | dict.fromkeys(LOOPBACK, "127.0.0.1")
    environment |= {"SPARK_HOME": str(home), "HADOOP_CONF_DIR": str(directory / "conf"), "HADOOP_USER_NAME": "alice"}
    command = [home / "bin/spark-submit", "--master=yarn", f"--deploy-mode={mode}", "--verbose"]
    command += [f"--conf={name}={value}" for name, value in settings.items()]
    command += [directory / "job.py", directory / "total"]
    result = succeeded(
        subprocess.run(command, env=environment, cwd=directory, capture_output=True, text=True, timeout=400)
    )
    assert (directory / "total").read_text() == "338350"
    return application_id_in(result)


LOOPBACK = ("SPARK_LOCAL_IP", "SPARK_LOCAL_HOSTNAME")


def word_count(hadoop, directory, yarn_site, **options):
    (directory / "input").write_text("to be or not to be")
    arguments = (str(directory / "input"), str(directory / "output"))
    result = succeeded(hadoop.yarn("wordcount", *arguments, yarn_site=yarn_site, user="alice", **options))
    assert (directory / "output/part-r-00000").read_text().split() == ["be", "2", "not", "1", "or", "1", "to", "2"]
    return application_id_in(result)


async def assert_succeeded_on(hadoop, name, application_id):
    report = (await reports_by_member(hadoop))[name][application_id]
    assert (report.user, report.final_application_status) == ("alice", pb.APP_SUCCEEDED)


def cases(*quick, full):
    return [*quick, *(pytest.param(*case, marks=pytest.mark.full) for case in full)]


@pytest.mark.parametrize(("mode", "home"), cases(("cluster", "west"), full=[("cluster", "east"), ("client", "west")]))
async def test_spark(hadoop, yarn_site, steer_to, tmp_path, mode, home):
    await steer_to(home)
    await assert_succeeded_on(hadoop, home, spark_submit(tmp_path, yarn_site, mode))


@pytest.mark.parametrize(("routers", "home"), cases((1, "west"), (2, "east"), full=[(1, "east"), (2, "west")]))
async def test_mapreduce(hadoop, router, steer_to, tmp_path, routers, home):
    await steer_to(home)
    with RouterProcess(tmp_path / "dead") as dead:
        addresses = [dead.rpc, router.rpc][-routers:]
    yarn_site = yarn_router("client-config", *addresses).stdout
    await assert_succeeded_on(hadoop, home, word_count(hadoop, tmp_path, yarn_site))


async def test_the_client_file_of_release_0_1_0(hadoop, router, steer_to, tmp_path):
    await steer_to("west")
    await assert_succeeded_on(hadoop, "west", word_count(hadoop, tmp_path, client_file(router)))


async def test_spark_in_client_mode_while_the_other_sub_cluster_is_down(hadoop, yarn_site, tmp_path):
    hadoop["west"].stop()
    try:
        application_id = spark_submit(tmp_path, yarn_site, "client")
    finally:
        hadoop["west"].start()
    await assert_succeeded_on(hadoop, "east", application_id)


@pytest.mark.full
async def test_a_hadoop_3_3_member_and_client(tmp_path):
    members = [SubClusterSpec("old", version="3.3.6"), "new"]
    with (
        Federation(tmp_path / "hadoop", members) as hadoop,
        RouterProcess(tmp_path / "router", *hadoop.router_arguments) as router,
    ):
        old_client = {"yarn_site": yarn_router("client-config", router.rpc).stdout, "version": "3.3.6"}
        for home, other in (("old", "new"), ("new", "old")):
            hadoop[other].stop()
            shell = succeeded(hadoop.yarn("distributedshell", "-shell_command", "true", user="alice", **old_client))
            (tmp_path / home).mkdir()
            counted = word_count(hadoop, tmp_path / home, **old_client)
            hadoop[other].start()
            for application_id in (application_id_in(shell), counted):
                await assert_succeeded_on(hadoop, home, application_id)
            assert counted in succeeded(hadoop.yarn("application", "-list", "-appStates", "ALL", **old_client)).stdout
        assert "Capacity : 50.00%" in succeeded(hadoop.yarn("queue", "-status", "batch", **old_client)).stdout
