"""Spark and MapReduce with the one client configuration that `client-config` prints."""

import asyncio
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from localhadoop import Federation, SubClusterSpec
from localhadoop.confdir import core_site, write_conf_dir
from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import launch
from router.hadoop_conf.xml_file import property_elements
from tests.commands import yarn_router
from tests.real.helpers import application_id_in, reports_by_member, succeeded, wait_for
from tests.real.spark import shell, spark_environment, spark_submit
from tests.released.files import client_file
from yarnproto import pb

pytestmark = pytest.mark.real

GUIDE = Path(__file__).parents[2] / "docs/getting-started.md"


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    # One of each kind, so that masters must find both a lone RM and the active one of a pair.
    with Federation(tmp_path_factory.mktemp("hadoop"), ["east", SubClusterSpec("west", ha=True)]) as federation:
        yield federation


@pytest.fixture(scope="module")
def yarn_site(router):
    return yarn_router("client-config", *router.client_config_arguments).stdout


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


def substituted(text, replacements):
    """Fails if the guide no longer has one of them, so that no command goes to an example's address."""
    for example, real in replacements.items():
        assert example in text
        text = text.replace(example, real)
    return text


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


async def test_the_getting_started_guide_as_written(hadoop, steer_to, tmp_path):
    _install, serve, *steps = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    examples = ("rm.east:8032", "rm1.west:8032", "rm2.west:8032")
    real = (*hadoop["east"].client_addresses, *hadoop["west"].client_addresses)
    program, command, *arguments = shlex.split(substituted(serve, dict(zip(examples, real, strict=True))))
    assert (program, command) == ("yarn-router", "serve")
    # The reader's own files name east, so the job reaches west only if the router's addresses win.
    own_settings = {**hadoop["east"].connection_properties(), "yarn.application.classpath": "/opt/own-jars/*"}
    write_conf_dir(tmp_path / "own", {"core-site": core_site(tmp_path), "yarn-site": own_settings})
    await steer_to("west")

    with RouterProcess(tmp_path / "router", *arguments) as router:
        environment = spark_environment(tmp_path, {"spark.yarn.populateHadoopClasspath": "true"})
        environment |= {"YARN_ROUTER_ADDRESS": router.grpc, "YARN_ROUTER_STATE_DIR": str(router.directory)}
        # A reader takes longer to open a terminal than the router does to learn its sub-clusters' addresses.
        wait_for(lambda: subprocess.run(["yarn-router", "doctor"], env=environment, check=False).returncode == 0)
        ports = shlex.join(router.client_config_arguments)
        script = substituted("".join(steps), {"/etc/hadoop/conf": str(tmp_path / "own"), "127.0.0.1:8050": ports})
        printed = shell(script, tmp_path, environment).stdout

    assert re.findall(r"^(\w+) +active +healthy", printed, re.MULTILINE) == ["east", "west"]
    (application_id,) = re.findall(r"^(application_\S+) +FINISHED +SUCCEEDED", printed, re.MULTILINE)
    assert re.search(r"^sub-cluster +west$", printed, re.MULTILINE)
    await assert_succeeded_on(hadoop, "west", application_id)
    (driver_logs,) = (hadoop["west"].node_manager.container_logs / application_id).glob("*_000001")
    assert "338350" in (driver_logs / "stdout").read_text().split()
    assert "/opt/own-jars/*" in (driver_logs / "launch_container.sh").read_text()


@pytest.mark.parametrize("name", ["east", "west"])
def test_doctor_finds_a_sites_settings_pasted_after_the_routers(hadoop, yarn_site, tmp_path, name):
    pasted = property_elements({key: str(value) for key, value in hadoop[name].connection_properties().items()})
    (tmp_path / "yarn-site.xml").write_text(yarn_site.replace("</configuration>", f"{pasted}</configuration>"))
    printed = yarn_router("doctor", "--client-conf", tmp_path, expect=1).stdout
    rm = hadoop[name].active_rm()
    for subject in (f"RPC port {rm.client_address}", f"HTTP port {rm.web_address}"):
        assert re.search(rf"^error +{subject}: it answers, but is not a router's: .* line \d+", printed, re.MULTILINE)
    assert re.search(r"^error +scheduler port .* is not a router's", printed, re.MULTILINE)


@pytest.mark.full
@pytest.mark.parametrize(("mode", "home"), [("cluster", "east"), ("client", "west")])
async def test_spark(hadoop, yarn_site, steer_to, tmp_path, mode, home):
    await steer_to(home)
    await assert_succeeded_on(hadoop, home, spark_submit(tmp_path, yarn_site, mode))


@pytest.mark.parametrize(("routers", "home"), cases((1, "west"), (2, "east"), full=[(1, "east"), (2, "west")]))
async def test_mapreduce(hadoop, router, steer_to, tmp_path, routers, home):
    await steer_to(home)
    with RouterProcess(tmp_path / "dead") as dead:
        others = [dead.rpc] * (routers - 1)
    yarn_site = yarn_router("client-config", *others, *router.client_config_arguments).stdout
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
        old_client = {
            "yarn_site": yarn_router("client-config", *router.client_config_arguments).stdout,
            "version": "3.3.6",
        }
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
