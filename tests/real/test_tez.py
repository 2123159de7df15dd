"""Tez, and Hive on Tez. Tez expands variables on its client, so its masters depend on the scheduler relay."""

import json
import re
import signal
from pathlib import Path

import pytest

from localframeworks import Hive, Tez
from localhadoop.confdir import write_conf_dir
from localrouter.driver import Driver
from router.client import launch
from tests.real.helpers import succeeded
from tests.real.site import USERS, client_conf, held
from tests.real.site_jobs import (
    COUNTS,
    assert_succeeded_on,
    by_both_proxies,
    final_report,
    input_of,
    relayed,
)
from yarnproto import pb

pytestmark = pytest.mark.real

JAVA = Path(__file__).parents[1] / "java"
OTHER = {"east": "west", "west": "east"}


def conf_with(site, directory, files):
    """What `client-config` makes of the site's own directory, when that has these files too."""
    own = site.hadoop.write_client_conf(directory / "own", "east")
    write_conf_dir(own, files)
    return client_conf(own, directory / "conf", *site.router.client_config_arguments)


@pytest.fixture(scope="module")
def conf(site, tmp_path_factory):
    return conf_with(site, tmp_path_factory.mktemp("tez"), {"tez-site": Tez.fetch().site_properties()})


@pytest.fixture(scope="module")
def hive_conf(site, tmp_path_factory):
    files = {"tez-site": Tez.fetch().site_properties(), "hive-site": Hive.fetch().site_properties()}
    return conf_with(site, tmp_path_factory.mktemp("hive"), files)


def word_count(conf, home, directory, *options, outputs=("output",)):
    paths = [f"{directory}/{name}" for name in ("input", *outputs)]
    return Tez.fetch().command(JAVA / "TezWordCount.java", *options, *paths, conf_dir=conf, user=USERS[home])


def held_word_count(conf, home, directory, gate):
    # With no container to reuse, the master must ask its RM for another once the gate opens.
    options = (f"-Dwordcount.gate={gate}", "-Dtez.am.container.reuse.enabled=false")
    command = word_count(conf, home, directory, *options)
    return held(command.argv, command.env, gate)


def hive_word_count(conf, home, directory, scratch):
    statements = (
        f"create external table lines (line string) location '{directory}'",
        "select word, count(*) from (select explode(split(line, ' ')) word from lines) w group by word order by word",
    )
    options = {"conf_dir": conf, "user": USERS[home], "directory": scratch}
    return Hive.fetch().command(JAVA / "HiveQueries.java", *statements, **options)


def counts(site, directory, output="output"):
    return site.hadoop.hdfs.read(f"{directory}/{output}/part-v001-o000-r-00000").split()


async def assert_succeeded_at_first_attempt(site, home, application_id):
    assert final_report(site, application_id).currentApplicationAttemptId.attemptId == 1
    await assert_succeeded_on(site, home, application_id)


async def launched_from(site, home, conf, command, tmp_path):
    """Runs the command inside a master whose home is `home`. Gives its output, and the id of the job that it ran."""
    script = 'cd "$0"; printenv HOME_RM1_SCHEDULER >scheduler; exec "$@" >stdout 2>stderr'
    launcher = site.hadoop.java_command(
        JAVA / "Launcher.java", "sh", "-c", script, str(tmp_path), *command.argv, conf_dir=conf
    )
    with Driver(site.router.rpc, USERS[home]) as driver:
        launcher_id = await driver.submit(launch(launcher.argv, name="launcher"))
    report = final_report(site, launcher_id)
    log = (tmp_path / "stderr").read_text()
    assert report.final_application_status == pb.APP_SUCCEEDED, log[-5000:]
    assert (tmp_path / "scheduler").read_text().strip() in site.hadoop[home].scheduler_addresses
    return (tmp_path / "stdout").read_text(), re.search(r"Submitted application (\S+)", log)[1]


@pytest.mark.parametrize("home", ["west", pytest.param("east", marks=pytest.mark.full)])
async def test_a_dag(site, conf, tmp_path, home):
    directory = input_of(site, USERS[home], tmp_path)
    with held_word_count(conf, home, directory, tmp_path / "gate") as application_id:
        assert relayed(site, home) == 1
        for _, body in await by_both_proxies(site, application_id, USERS[home], "ws/v2/tez/dagInfo", dagID=1):
            assert json.loads(body)["dag"]["status"] == "RUNNING"
    assert counts(site, directory) == COUNTS
    await assert_succeeded_at_first_attempt(site, home, application_id)


@pytest.mark.full
@pytest.mark.parametrize("home", USERS)
async def test_a_session_of_two_dags(site, conf, tmp_path, home):
    directory = input_of(site, USERS[home], tmp_path)
    command = word_count(conf, home, directory, "-Dtez.am.mode.session=true", outputs=("first", "second"))
    result = succeeded(command.run())
    assert counts(site, directory, "first") == counts(site, directory, "second") == COUNTS
    (application_id,) = set(re.findall(r"application_\d+_\d+", result.stderr))
    await assert_succeeded_at_first_attempt(site, home, application_id)


@pytest.mark.full
@pytest.mark.parametrize("home", USERS)
async def test_a_dag_from_a_launcher_in_the_other_sub_cluster(site, conf, tmp_path, home):
    directory = input_of(site, USERS[home], tmp_path)
    _, application_id = await launched_from(site, OTHER[home], conf, word_count(conf, home, directory), tmp_path)
    assert counts(site, directory) == COUNTS
    await assert_succeeded_at_first_attempt(site, home, application_id)


@pytest.mark.full
async def test_a_dag_outlives_its_rm(site, conf, tmp_path):
    west = site.hadoop["west"]
    directory = input_of(site, USERS["west"], tmp_path)
    try:
        with held_word_count(conf, "west", directory, tmp_path / "gate") as application_id:
            first = west.active_rm()
            first.send_signal(signal.SIGKILL)
            assert west.active_rm() is not first
        assert counts(site, directory) == COUNTS
        await assert_succeeded_at_first_attempt(site, "west", application_id)
    finally:
        west.start()


@pytest.mark.full
@pytest.mark.parametrize(("home", "end"), [("east", "kill"), ("west", "stop")])
async def test_a_dag_outlives_its_router(site, conf, tmp_path, home, end):
    directory = input_of(site, USERS[home], tmp_path)
    with held_word_count(conf, home, directory, tmp_path / "gate") as application_id:
        assert relayed(site, home) == 1
        getattr(site.router, end)()
        site.router.start()
    assert counts(site, directory) == COUNTS
    await assert_succeeded_at_first_attempt(site, home, application_id)


@pytest.mark.full
@pytest.mark.parametrize("home", USERS)
async def test_a_hive_query(site, hive_conf, tmp_path, home):
    directory = input_of(site, USERS[home], tmp_path)
    result = succeeded(hive_word_count(hive_conf, home, directory, tmp_path).run())
    assert result.stdout.split() == COUNTS
    await assert_succeeded_at_first_attempt(site, home, re.search(r"with App id (\w+)", result.stderr)[1])


@pytest.mark.full
async def test_a_hive_query_from_a_launcher_in_the_other_sub_cluster(site, hive_conf, tmp_path):
    command = hive_word_count(hive_conf, "west", input_of(site, USERS["west"], tmp_path), tmp_path)
    rows, application_id = await launched_from(site, "east", hive_conf, command, tmp_path)
    assert rows.split() == COUNTS
    await assert_succeeded_at_first_attempt(site, "west", application_id)
