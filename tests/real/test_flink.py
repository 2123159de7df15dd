"""Flink, through its own scripts. Its masters read the nodes' configuration, so they never need the relay."""

import json
import subprocess
from functools import partial
from pathlib import Path

import pytest

from localframeworks import Flink
from tests.real.helpers import application_id_in, succeeded, wait_for
from tests.real.site import PATIENCE, USERS, held
from tests.real.site_jobs import COUNTS, assert_succeeded_on, final_report, input_of, relayed, through_router

# Flink is a download of 330 MB.
pytestmark = [pytest.mark.real, pytest.mark.full, pytest.mark.parametrize("home", USERS)]


@pytest.fixture
def script(site, home, tmp_path):
    return partial(Flink.fetch().command, conf_dir=site.conf, user=USERS[home], directory=tmp_path)


def word_count(site, directory, gate):
    jar = Flink.fetch().job_jar(Path(__file__).parents[1] / "java/FlinkWordCount.java")
    on_hdfs = site.hadoop.hdfs.uri + directory
    return str(jar), f"{on_hdfs}/input", f"{on_hdfs}/output", str(gate)


def assert_running_job_is_served(site, home, application_id):
    assert relayed(site, home) == 0
    _, body = through_router(site, application_id, USERS[home], "jobs/overview")
    assert [(job["name"], job["state"]) for job in json.loads(body)["jobs"]] == [("word count", "RUNNING")]


async def assert_counted(site, home, application_id, directory):
    final_report(site, application_id)
    await assert_succeeded_on(site, home, application_id)
    lines = site.run("hdfs", "dfs", "-cat", f"{directory}/output/part-*", user=USERS[home]).stdout.splitlines()
    assert " ".join(sorted(lines)).split() == COUNTS


async def test_application_mode(site, script, home, tmp_path):
    directory, gate = input_of(site, USERS[home], tmp_path), tmp_path / "gate"
    deployed = script("flink", "run", "--target=yarn-application", *word_count(site, directory, gate)).run()
    application_id = application_id_in(succeeded(deployed))
    wait_for(gate.exists, PATIENCE)
    try:
        assert_running_job_is_served(site, home, application_id)
    finally:
        gate.unlink()
    await assert_counted(site, home, application_id, directory)


async def test_a_session(site, script, home, tmp_path):
    directory, gate = input_of(site, USERS[home], tmp_path), tmp_path / "gate"
    application_id = application_id_in(succeeded(script("yarn-session.sh", "--detached").run()))
    session = ("--target=yarn-session", f"-Dyarn.application.id={application_id}")
    job = script("flink", "run", *session, *word_count(site, directory, gate))
    with held(job.argv, job.env, gate):
        assert_running_job_is_served(site, home, application_id)
    attach = script("yarn-session.sh", "-id", application_id)
    succeeded(
        subprocess.run(attach.argv, env=attach.env, input="stop\n", capture_output=True, text=True, timeout=PATIENCE)
    )
    await assert_counted(site, home, application_id, directory)
