"""No secret reaches standard error, by any route, and all that does is in the configured format."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest

from localrouter.child_process import RouterProcess
from router.client import YarnClient
from router.security import admin_token
from tests.commands import yarn_router
from yarnproto.addresses import Address
from yarnproto.pb import admin_pb2

# It looks like no token, so no pattern can be what hides it.
SECRET = "sesame"
TOKEN = "Zm9yLXRoZS10ZXN0cy1vbmx5LTAxMjM0NTY3ODlhYmNk"

EVERY_ROUTE = """
import asyncio, logging, sys, threading, warnings
import sqlalchemy, structlog, uvloop
from router.runtime import logs, workers

logs.configure("debug", sys.argv[1])
secret, token = sys.argv[2:]

def fail(*_):
    raise ValueError(secret)

class Doomed:
    __del__ = fail

async def in_loop():
    async def task():
        fail()
    asyncio.get_running_loop().call_soon(fail, secret)
    asyncio.create_task(task())
    await asyncio.sleep(0)

try:
    workers.supervise(1, fail, print)
except Exception:
    pass
library = logging.getLogger("library")
library.warning("cannot load %r for %s", secret, "192.0.2.7")
library.warning(f"cannot load {secret!r}")
library.warning(f"cannot load {token}")
library.error(ValueError(secret))
library.debug(f"executing {secret}")
warnings.warn(f"cannot use {secret!r}")
try:
    sqlalchemy.create_engine("sqlite://").connect().exec_driver_sql("SELECT nothing, ?", (secret,))
except Exception:
    structlog.get_logger().exception("call failed")
structlog.get_logger().warning("silent", reason=f'redis://:{secret}@db said hadoop.auth="u=a&s={secret}"')
asyncio.run(in_loop())
uvloop.run(in_loop())
thread = threading.Thread(target=fail)
thread.start()
thread.join()
Doomed()
try:
    fail()
except ValueError as error:
    raise ExceptionGroup(secret, [KeyError(secret)]) from error
"""


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_libraries_warnings_and_uncaught_exceptions(log_format):
    command = [sys.executable, "-c", EVERY_ROUTE, log_format, SECRET, TOKEN]
    said = subprocess.run(command, capture_output=True, text=True, timeout=300).stderr
    assert SECRET not in said
    assert TOKEN not in said
    for kept in ("cannot load *** for 192.0.2.7", "UserWarning", "sqlite3.OperationalError", "in fail", "KeyError"):
        assert kept in said
    if log_format == "json":
        levels = [json.loads(line)["level"] for line in said.splitlines()]
        assert [levels.count(each) for each in ("warning", "error", "critical")] == [5, 6, 4]


def test_malformed_http_requests(tmp_path):
    lines = [
        *(f"{name}{SECRET}\r" for name in ("Authorization: Bearer ", "X-Hadoop-Delegation-Token: ", "Cookie: a=")),
        f"Hadoop-YARN-RM-Delegation-Token: {SECRET}\0",
        f"Authorization: Bearer\r\n{SECRET}",
        f"Authorization: Negotiate {SECRET * 20_000}",
    ]
    requests = [f"GET /metrics HTTP/1.1\r\nHost: localhost\r\n{line}\r\n\r\n" for line in lines]
    with RouterProcess(tmp_path, settings={"log_level": "debug"}) as router:
        for request in [*requests, f"GET /metrics?delegation={SECRET}\r HTTP/1.1\r\n\r\n"]:
            with socket.create_connection(Address.parse(router.addresses["http"])) as connection:
                connection.sendall(request.encode())
                assert b" 400 " in connection.recv(100)
    said = router.log_file.read_text()
    assert SECRET not in said
    assert sum(json.loads(line).get("logger") == "aiohttp.server" for line in said.splitlines()) > len(lines)


def test_a_router_that_cannot_start_says_so_in_its_log_format(tmp_path):
    router = RouterProcess(tmp_path, settings={"audit_log": tmp_path / "absent/audit"})
    with pytest.raises(RuntimeError):
        router.start()
    assert "cannot open the audit log" in json.loads(router.log_file.read_text())["reason"]


@pytest.mark.parametrize("option", ["--token-file", "--delegation-token-file", "--admin-token"])
def test_the_command_line_does_not_repeat_a_token_that_was_given_in_place_of_its_file(rig, option):
    arguments = ("policy", "show", f"--router={rig.server.grpc}", f"{option}={TOKEN}")
    assert TOKEN not in yarn_router(*arguments, expect=2 if option == "--admin-token" else 1).stderr


async def test_the_client_takes_a_token_with_its_line_end_and_never_quotes_one(rig):
    address, token = str(rig.server.grpc), admin_token.read(rig.directory / "admin-token")
    with YarnClient(address, "olga", 0, f"{token}\r\n", delegation_token=f"{TOKEN}\r") as client:
        await asyncio.to_thread(client.call, "getPolicy", admin_pb2.PolicyQuery(), admin_pb2.Nothing)
    for kind in ("admin_token", "delegation_token"):
        with pytest.raises(ValueError, match=r"^a token is one line of printable ASCII$"):
            YarnClient(address, **{kind: f"{token}\r\n{token}"})
