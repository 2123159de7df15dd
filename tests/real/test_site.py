"""Jobs, their logs and their pages through the router, on a site whose hosts differ, with one client directory."""

import json
import re
import signal
from pathlib import Path

import psutil
import pytest

from localrouter.child_process import RouterProcess
from localrouter.driver import Driver
from router.client import launch
from router.frontends.console.application_page import console_page
from tests.real.helpers import wait_for
from tests.real.site import PATIENCE, USERS, client_conf, held, spark_on_site
from tests.real.site_jobs import COUNTS, assert_succeeded_on, by_both_proxies, input_of, relayed

pytestmark = pytest.mark.real

SPARK_WORD_COUNT = """
import os, sys, time
from pyspark import SparkContext

directory, gate = sys.argv[1:]
with SparkContext(appName="words") as spark:
    words = spark.textFile(f"{directory}/input", 1).flatMap(str.split).countByValue()
    spark.parallelize([f"{word} {words[word]}" for word in sorted(words)], 1).saveAsTextFile(f"{directory}/output")
    open(gate, "w").close()
    while os.path.exists(gate):
        time.sleep(0.1)
"""


def held_word_count(site, user, directory, gate, conf):
    # The reducer's JVM creates that file, and runs nothing while it exists.
    pause = (
        f"-Dmapreduce.reduce.java.opts=-XX:+UnlockDiagnosticVMOptions -XX:+PauseAtStartup -XX:PauseAtStartupFile={gate}"
    )
    files = (f"{directory}/input", f"{directory}/output")
    command = site.hadoop.yarn_command("wordcount", pause, *files, user=user, conf_dir=conf)
    return held(command.argv, command.env, gate)


async def assert_master_answers(site, application_id, user):
    for _, body in await by_both_proxies(site, application_id, user, "ws/v1/mapreduce/info"):
        assert json.loads(body)["info"]["appId"] == application_id


def aggregated_logs(site, home, application_id):
    """Waits until the node has moved them to HDFS."""
    wait_for(lambda: not (site.hadoop[home].node_manager.container_logs / application_id).exists(), PATIENCE)
    logs = site.run("logs", "-applicationId", application_id, user=USERS[home]).stdout
    assert set(re.findall(r"^LogAggregationType: (\w+)", logs, re.MULTILINE)) == {"AGGREGATED"}
    return logs


def assert_each_process_keeps_to_its_host(hadoop):
    daemons = [hadoop.hdfs.name_node, hadoop.hdfs.data_node, hadoop.history_server]
    daemons += [daemon for each in hadoop.sub_clusters for daemon in (*each.rms, each.node_manager)]
    assert len({"127.0.0.1", *(daemon.host for daemon in daemons)}) == 1 + len(daemons)
    sockets = psutil.net_connections("tcp")
    for daemon in daemons:
        pids = {daemon.pid, *(child.pid for child in psutil.Process(daemon.pid).children(recursive=True))}
        # A DataNode also calls a web server inside itself, at "localhost".
        inner = {"127.0.0.1"} if daemon is hadoop.hdfs.data_node else set()
        assert {each.laddr.ip for each in sockets if each.pid in pids} - inner == {daemon.host}


@pytest.mark.parametrize("home", ["west", pytest.param("east", marks=pytest.mark.full)])
async def test_mapreduce_with_its_logs_and_pages(site, tmp_path, home):
    user = USERS[home]
    directory = input_of(site, user, tmp_path)
    with held_word_count(site, user, directory, tmp_path / "gate", site.conf) as application_id:
        job_id = application_id.replace("application", "job")
        assert_each_process_keeps_to_its_host(site.hadoop)
        assert relayed(site, home) == 0
        assert "Job state: RUNNING" in site.run("mapred", "job", "-status", job_id, user=user).stdout
        logs = site.run("logs", "-applicationId", application_id, "-log_files", "syslog", user=user).stdout
        assert "Created MRAppMaster for application" in logs
        await assert_master_answers(site, application_id, user)

    assert site.run("hdfs", "dfs", "-cat", f"{directory}/output/part-*", user=user).stdout.split() == COUNTS
    assert "Final Stats" in aggregated_logs(site, home, application_id)
    await assert_succeeded_on(site, home, application_id)
    history = f"http://{site.hadoop.history_server.web_address}/jobhistory/job/{job_id}"
    status = site.run("mapred", "job", "-status", job_id, user=user).stdout
    assert "Job state: SUCCEEDED" in status
    assert history in status
    for url, body in await by_both_proxies(site, application_id, user):
        assert url.startswith(history)
        assert "word count" in body


async def test_an_ended_jobs_status_and_logs_need_no_rm(site):
    user, (rm,) = USERS["east"], site.hadoop["east"].rms
    shell = site.run("distributedshell", "-shell_command", "echo last words", user=user)
    application_id = re.search(r"application_\d+_\d+", shell.stderr)[0]
    wait_for(lambda: not (site.hadoop["east"].node_manager.container_logs / application_id).exists(), PATIENCE)
    rm.send_signal(signal.SIGSTOP)
    try:
        with Driver(site.router.rpc, user, timeout_seconds=PATIENCE) as client:
            await client.call("getClusterMetrics")  # It waits until the RM is found silent.
        assert "Final-State : SUCCEEDED" in site.run("application", "-status", application_id, user=user).stdout
        assert "last words" in aggregated_logs(site, "east", application_id)
    finally:
        rm.send_signal(signal.SIGCONT)


async def test_an_rm_audits_the_reading_of_its_load_but_not_the_probe_for_life(site):
    (rm,) = site.hadoop["east"].rms
    with Driver(rm.client_address, "prober") as client:
        await client.call("getClusterMetrics")
        await client.call("getQueueInfo", queueName="root")
    assert re.findall(r"USER=prober\b.*OPERATION=([\w ]+)", rm.log_file.read_text()) == ["Get Queue Info Request"]


@pytest.mark.full
@pytest.mark.parametrize("mode", ["cluster", "client"])
@pytest.mark.parametrize("home", USERS)
async def test_spark_with_its_logs_and_pages(site, tmp_path, home, mode):
    user, gate = USERS[home], tmp_path / "gate"
    directory = input_of(site, user, tmp_path)
    (tmp_path / "job.py").write_text(SPARK_WORD_COUNT)
    environment = spark_on_site(tmp_path, site.conf, {"spark.ui.enabled": "true", "spark.ui.port": 0})
    argv = ["spark-submit", "--master=yarn", f"--deploy-mode={mode}", "--verbose", tmp_path / "job.py", directory, gate]
    with held(argv, environment | {"HADOOP_USER_NAME": user}, gate) as application_id:
        assert relayed(site, home) == 0
        assert "Finished task" in site.run("logs", "-applicationId", application_id, user=user).stdout
        for _, body in await by_both_proxies(site, application_id, user, "api/v1/applications"):
            assert [each["id"] for each in json.loads(body)] == [application_id]

    assert site.hadoop.hdfs.read(f"{directory}/output/part-00000", user=user).split() == COUNTS
    assert "Finished task" in aggregated_logs(site, home, application_id)
    await assert_succeeded_on(site, home, application_id)
    # The site has no history server for Spark, so the RM's and the router's own pages are all that is left.
    (_, at_rm), (at_router, _) = await by_both_proxies(site, application_id, user)
    assert "SUCCEEDED" in at_rm
    assert at_router.endswith(console_page(application_id))


@pytest.mark.full
@pytest.mark.parametrize("home", USERS)
async def test_with_a_plain_file_the_master_goes_through_the_relay(site, tmp_path, home):
    user = USERS[home]
    directory = input_of(site, user, tmp_path)
    conf = client_conf(site.own_conf, tmp_path / "conf", *site.router.client_config_arguments, "--plain")
    with held_word_count(site, user, directory, tmp_path / "gate", conf) as application_id:
        assert relayed(site, home) == 1
        await assert_master_answers(site, application_id, user)

    assert site.hadoop.hdfs.read(f"{directory}/output/part-r-00000", user=user).split() == COUNTS
    assert "Final Stats" in aggregated_logs(site, home, application_id)
    await assert_succeeded_on(site, home, application_id)


@pytest.mark.full
async def test_a_launcher_on_a_home_without_ha_fails_over_between_routers(site, tmp_path):
    directory = input_of(site, USERS["west"], tmp_path)
    dead = RouterProcess(tmp_path / "dead")  # It holds its ports, and never starts.
    conf = client_conf(site.own_conf, tmp_path / "conf", dead.rpc, *site.router.client_config_arguments)
    child = site.hadoop.yarn_command("wordcount", f"{directory}/input", f"{directory}/output", conf_dir=conf)
    # The child is another user's job, so it must not carry the launcher's tokens.
    as_other_user = ("env", "-u", "HADOOP_TOKEN_FILE_LOCATION", f"HADOOP_USER_NAME={USERS['west']}")
    source = Path(__file__).parents[1] / "java/Launcher.java"
    launcher = site.hadoop.java_command(source, *as_other_user, *child.argv, conf_dir=conf)
    with Driver(site.router.rpc, USERS["east"]) as driver:
        launcher_id = await driver.submit(launch(launcher.argv, name="launcher", memory_mb=1024))

    wait_for((site.hadoop["east"].node_manager.container_logs / launcher_id).exists, PATIENCE)
    logs = aggregated_logs(site, "east", launcher_id)
    assert "Failing over to router2" in logs
    await assert_succeeded_on(site, "east", launcher_id)
    await assert_succeeded_on(site, "west", re.search(r"Submitted application (\S+)", logs)[1])
    assert site.hadoop.hdfs.read(f"{directory}/output/part-r-00000").split() == COUNTS
