"""The ways in which users get the program."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.demo import FREE_PORT_FLAGS, printed_commands, read_welcome

pytestmark = pytest.mark.real

PROJECT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def in_a_terminal(command):
    return run("sh", "-c", command, cwd="/", stdin=subprocess.DEVNULL, env={"PATH": os.defpath})


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(tmp_path, source):
    target = f"git+{PROJECT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, PROJECT)
        (target,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "-q", "--no-compile", "-c", PROJECT / "constraints.txt", target)
    program = tmp_path / "venv/bin/yarn-router"
    with subprocess.Popen([program, "demo", *FREE_PORT_FLAGS], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            _, _, submit, _, drill = printed_commands(read_welcome(demo))
            report = in_a_terminal(submit.replace("-- sleep 5", "--json sleep 0"))
            for kind in ("evacuate", "blackout", "rm-failover") if source == "wheel" else ():
                in_a_terminal(drill.replace("rm-failover", kind).replace("--seconds 5", "--seconds 2"))
        finally:
            demo.terminate()
    assert "SUCCEEDED" in report
    assert "Simulated on simulated-" in report
    assert demo.returncode == 0
