"""The README's first two commands, on a bare Debian with git, make, and what the README asks users to install.

Those programs are copies of this machine's. It tries the last commit, and downloads from wherever this machine's
apt, pip, Maven and micromamba do.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from localhadoop.java import java_home
from localhadoop.programs import require_program
from tests.demo import printed_commands, read_welcome

PROJECT = Path(__file__).parents[2]
# The mounts and processes of a command end with it, however it ends. Nothing of this machine is mounted inside.
ISOLATED = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
# Collecting imports every test. These two use each store's server, and Hadoop, which Maven must fetch first.
ON_STORES, ON_HADOOP = "test_the_first_insert_wins", "test_arguments_and_variables_reach_the_master"
SYSTEM = platform.freedesktop_os_release() if sys.platform == "linux" else {}
DOWNLOAD_VARIABLES = {name: value for name, value in os.environ.items() if re.match("(?i)pip_|.*_proxy$", name)}
PROCESS = {
    "env": DOWNLOAD_VARIABLES
    | {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"},
    "stdin": subprocess.DEVNULL,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.STDOUT,
    "text": True,
}

pytestmark = [
    pytest.mark.real,
    pytest.mark.full,
    pytest.mark.skipif(SYSTEM.get("ID") != "debian" or os.geteuid() != 0, reason="needs root on Debian"),
    pytest.mark.timeout(3600),
]


def run(*command):
    result = subprocess.run(command, **PROCESS)
    assert result.returncode == 0, result.stdout[-8000:]
    return result.stdout


def copy_download_settings(root):
    sources = {
        "/etc/hosts": "etc/hosts",
        "/etc/pip.conf": "etc/pip.conf",
        "/usr/local/share/ca-certificates": "usr/local/share/ca-certificates",
        "~/.config/pip": "root/.config/pip",
        "~/.condarc": "root/.condarc",
        "~/.pip": "root/.pip",
        "~/.m2/settings.xml": "root/.m2/settings.xml",
    }
    for name, destination in sources.items():
        if (source := Path(name).expanduser()).exists():
            (root / destination).parent.mkdir(parents=True, exist_ok=True)
            run("cp", "--recursive", "--dereference", "--no-target-directory", source, root / destination)
    options = ("Acquire::http", "Acquire::https", "Acquire::Check-Date", "Acquire::Check-Valid-Until")
    (root / "etc/apt/apt.conf.d/downloads").write_text(run("apt-config", "dump", *options))


def install(root, *programs):
    """Copies the installation that has these programs in its `bin`, and puts them on the PATH."""
    home = programs[0].resolve().parents[1]
    shutil.copytree(home, root / home.relative_to("/"), symlinks=True)
    for program in programs:
        (root / "usr/local/bin" / program.name).symlink_to(program.resolve())


@pytest.fixture
def root(tmp_path):
    root, release = tmp_path / "debian", SYSTEM["VERSION_CODENAME"]
    in_use = ("--no-release-info", "--format=$(REPO_URI)", f"Release: {release}", "Component: main")
    mirror = run("apt-get", "indextargets", *in_use).split()[0]
    try:
        bare = ("--variant=minbase", "--include=ca-certificates,git,make")
        run(*ISOLATED, "debootstrap", *bare, release, root, mirror)
        copy_download_settings(root)
        run(*typed(root, "/", "update-ca-certificates"))
        # It shares this machine's network, so packages must not start their servers.
        (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (root / "usr/sbin/policy-rc.d").chmod(0o755)
        # Waiting for the disk after each file would take most of the time.
        (root / "etc/dpkg/dpkg.cfg.d/no-sync").write_text("force-unsafe-io\n")
        run("git", "clone", "-q", "--no-hardlinks", PROJECT, root / "yarn-router")
        yield root
    finally:
        shutil.rmtree(root, ignore_errors=True)


def typed(root, directory, command):
    """The command line that runs a shell command inside, as a new terminal would."""
    script = f"mount -t proc proc /proc && mount -t tmpfs tmpfs /dev/shm && cd {directory} && {command}"
    return (*ISOLATED, f"--root={root}", "sh", "-c", script)


def test_make_demo_its_printed_commands_and_make_test(root):
    assert "needs Python 3.15 or newer" in run(*typed(root, "/yarn-router", "! make demo"))
    install(root, Path(sys.executable).with_name("python3"))
    with subprocess.Popen(typed(root, "/yarn-router", "make demo"), **PROCESS) as demo:
        try:
            outputs = [run(*typed(root, "/", command)) for command in printed_commands(read_welcome(demo))]
        finally:
            demo.kill()
    token, listed, submitted, members, drill = outputs
    assert len(token.strip()) >= 32
    assert "simulated" in listed
    assert submitted.startswith("application_")
    assert "simulated-north" in members
    assert "Drill 1: passed" in drill
    # `make check` goes first, or it would find all that it needs installed.
    some_tests = f"PYTEST_ADDOPTS='-rp -k \"{ON_STORES} or {ON_HADOOP}\"'"
    assert ON_STORES in run(*typed(root, "/yarn-router", f"{some_tests} make check"))
    assert "needs Java 25 or newer" in run(*typed(root, "/yarn-router", "! make test"))
    install(root, java_home() / "bin/java", java_home() / "bin/javac")
    # The JDK may only link to the certificates that it trusts.
    trusted = java_home() / "lib/security/cacerts"
    run("cp", "--remove-destination", trusted, root / trusted.relative_to("/"))
    install(root, require_program("mvn", "it"))
    shutil.copy(require_program("micromamba", "it"), root / "usr/bin")
    assert ON_HADOOP in run(*typed(root, "/yarn-router", f"{some_tests} make test"))
