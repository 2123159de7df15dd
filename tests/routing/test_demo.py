"""The demo, on a machine that is set up for a real router."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from router.runtime.sockets import bind
from router.settings import Settings
from router.user_files import UserError
from tests.demo import FREE_PORT_FLAGS, printed_commands, read_welcome

pytestmark = pytest.mark.slow


@contextmanager
def demo(*flags, **options):
    command = [sys.executable, "-m", "router", "demo", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield read_welcome(process)
        finally:
            process.terminate()
    assert process.returncode == 0


async def test_it_and_its_commands_keep_apart_from_a_real_router(rig, tmp_path):
    untouched = tmp_path / "untouched"
    untouched.mkdir()
    variables = {
        "ADDRESS": rig.server.grpc,
        "TOKEN_FILE": rig.directory / "admin-token",
        "STATE_DIR": untouched,
        "STORE": f"sqlite:///{untouched}/real.db",
        "CONFIG": untouched / "router.toml",
        "AUTH": "kerberos",
        "CLIENT_TLS": "true",
    }
    environment = os.environ | {f"YARN_ROUTER_{name}": str(value) for name, value in variables.items()}
    environment |= {"PATH": os.defpath, "XDG_STATE_HOME": str(untouched), "yarn_router_workers": "0"}

    def try_everything():
        with demo(*FREE_PORT_FLAGS, env=environment) as welcome:
            commands = printed_commands(welcome)
            options = {"shell": True, "text": True, "env": environment, "stdin": subprocess.DEVNULL}
            return commands, [subprocess.check_output(each, **options) for each in commands]

    commands, (token, listed, submitted, members, drill) = await asyncio.to_thread(try_everything)
    assert len(token.strip()) >= 32
    assert token != (rig.directory / "admin-token").read_text()
    assert "simulated" in listed
    assert submitted.startswith("application_")
    assert "simulated-north" in members
    assert "Drill 1: passed" in drill
    assert await rig.client.applications(users=[rig.federation.options.router_user]) == {}
    assert not any(untouched.iterdir())
    assert not Path(commands[0].removeprefix("cat ")).parent.exists()


def test_it_starts_when_a_usual_port_is_taken():
    usual = Settings.model_fields["http"].default
    with ExitStack() as stack:
        with suppress(UserError):  # Then it is taken already.
            stack.enter_context(bind(usual, "a real router"))
        with demo(*(flag for flag in FREE_PORT_FLAGS if not flag.startswith("--http"))) as welcome:
            assert int(re.search(r"http://127\.0\.0\.1:(\d+)/", welcome)[1]) not in (0, usual.port)
