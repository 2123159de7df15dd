"""Real jobs whose workers fit only one of two sub-clusters."""

import json
import subprocess

import pytest

from localhadoop import Federation, SubClusterSpec
from localrouter.child_process import RouterProcess
from tests.commands import yarn_router
from tests.real.helpers import application_id_in, reports_by_member
from tests.real.spark import SUM_OF_SQUARES, spark_environment

pytestmark = [pytest.mark.real, pytest.mark.full, pytest.mark.timeout(1800)]

SMALL_FIRST = "[[rule]]\npolicy = 'priority'\nweights = { small = 2, large = 1 }"


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    sub_clusters = ["large", SubClusterSpec("small", node_memory_mb=4096)]
    with Federation(tmp_path_factory.mktemp("hadoop"), sub_clusters) as federation:
        yield federation


@pytest.fixture
def router(hadoop, tmp_path):
    """One that has learned nothing."""
    with RouterProcess(tmp_path / "router", *hadoop.router_arguments) as process:
        yield process


@pytest.fixture
def yarn_site(router):
    return yarn_router("client-config", *router.client_config_arguments).stdout


@pytest.fixture
def spark(yarn_site, tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/yarn-site.xml").write_text(yarn_site)
    (tmp_path / "job.py").write_text(SUM_OF_SQUARES)
    environment = spark_environment(tmp_path, {"spark.executor.memory": "4g"})
    environment["HADOOP_CONF_DIR"] = str(tmp_path / "conf")

    def run(number):
        total = tmp_path / f"total-{number}"
        command = ["spark-submit", "--master=yarn", "--deploy-mode=cluster", "--name", f"run {number}", "job.py", total]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode or total.read_text() == "338350"
        return result

    return run


@pytest.fixture
def mapreduce(hadoop, yarn_site):
    arguments = ("pi", "-Dmapreduce.map.memory.mb=5000", "-Dmapreduce.map.java.opts=-Xmx200m", "1", "10")
    return lambda number: hadoop.yarn(*arguments, yarn_site=yarn_site, user="alice")


async def outcomes(hadoop, results):
    """Each run's home, and whether it succeeded."""
    homes = {each: name for name, reports in (await reports_by_member(hadoop)).items() for each in reports}
    return [(homes[application_id_in(result)], result.returncode == 0) for result in results]


async def test_spark_with_large_executors_succeeds_every_time_without_a_policy(hadoop, spark):
    assert await outcomes(hadoop, list(map(spark, range(10)))) == [("large", True)] * 10


@pytest.mark.parametrize("framework", ["spark", "mapreduce"])
async def test_a_job_that_a_policy_sends_to_small_containers_fails_only_once(hadoop, router, framework, request):
    (policy := router.directory / "policy.toml").write_text(SMALL_FIRST)
    as_administrator = ("--router", router.grpc, "--token-file", router.directory / "admin-token")
    yarn_router("policy", "apply", policy, *as_administrator)
    results = list(map(request.getfixturevalue(framework), range(2)))
    assert await outcomes(hadoop, results) == [("small", False), ("large", True)]
    assert "an earlier run failed" in yarn_router("app", "why", application_id_in(results[1]), *as_administrator).stdout
    # It is sure of the cause, so the job would sooner wait than fail again.
    (record,) = lessons_in(yarn_router("store", "export", "--store", f"sqlite:///{router.directory}/state.db"))
    assert [each.get("is_surely_too_small") for each in record["body"]["families"].values()] == [True]


def lessons_in(export):
    return [record for line in export.stdout.splitlines() if (record := json.loads(line)).get("kind") == "lessons"]
