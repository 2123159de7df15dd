"""`yarn-router serve` as a child process on free loopback ports, for tests and benchmarks."""

import os
import re
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from router.runtime.sockets import reserved
from router.settings import LISTENERS
from yarnproto.addresses import Address

_START_SECONDS = 60


def peak_memory_bytes(pid: int) -> int:
    """The most that the process has had resident, as Linux keeps it. Sampling would miss a short peak."""
    (kib,) = re.findall(r"^VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(kib) * 1024


class RouterProcess:
    def __init__(
        self,
        directory: Path,
        *arguments: str,
        settings: Mapping[str, object] | None = None,
        command_prefix: Sequence[str] = (),
        listeners: Iterable[str] = LISTENERS,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.log_file = directory / "router.log"
        # It keeps its ports over restarts, for as long as this object lives.
        ports = ExitStack()
        weakref.finalize(self, ports.close)
        self.addresses = {name: str(ports.enter_context(reserved(Address("127.0.0.1", 0), name))) for name in listeners}
        self._command = [*command_prefix, sys.executable, "-m", "router", "serve", *arguments]
        self._settings = {"state_dir": directory, "log_format": "json", **(settings or {})}
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    @property
    def rpc(self) -> str:
        return self.addresses["rpc"]

    @property
    def grpc(self) -> str:
        return self.addresses["grpc"]

    @property
    def scheduler(self) -> str:
        return self.addresses["scheduler"]

    @property
    def client_config_arguments(self) -> list[str]:
        """What follows `client-config` for this router."""
        ports = {"--http-port": "http", "--scheduler-port": "scheduler", "--admin-port": "admin_rpc"}
        return [self.rpc, *(f"{flag}={Address.parse(self.addresses[name]).port}" for flag, name in ports.items())]

    def start(self) -> None:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("YARN_ROUTER_")}
        for name, value in (self._settings | self.addresses).items():
            environment[f"YARN_ROUTER_{name.upper()}"] = str(value)
        with self.log_file.open("ab") as log:
            offset = log.tell()
            self._process = subprocess.Popen(self._command, env=environment, stderr=log, start_new_session=True)
        give_up = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < give_up:
            for line in self.log_file.read_bytes()[offset:].splitlines(keepends=True):
                if b'"event": "ready"' in line and line.endswith(b"\n"):
                    return
            time.sleep(0.01)
        self.kill()
        raise RuntimeError(f"the router did not start:\n{self.log_file.read_text()[-3000:]}")

    def stop(self) -> int:
        """Asks it to end, and gives its exit status."""
        assert self._process is not None
        self._process.terminate()
        return self.wait()

    def wait(self) -> int:
        assert self._process is not None
        return self._process.wait(_START_SECONDS)

    def kill(self) -> None:
        if self._process is not None and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
