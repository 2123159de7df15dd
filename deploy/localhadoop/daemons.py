"""Background processes: starting them, waiting for them and ending them by process id."""

import json
import signal
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import tenacity

from localhadoop.errors import LocalHadoopError
from localhadoop.java import java_environment

START_TIMEOUT = 180.0
_EXIT_TIMEOUT = 30.0
_POLL_INTERVAL = 0.1
_LOG_TAIL_LINES = 30
_LOG_TAIL_WIDTH = 400
_PROCESS_FILE = "process.json"


class Daemon:
    """One server process. Its directory holds its configuration, its log and a record of its process id."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.conf_dir = directory / "conf"
        self.log_file = directory / "daemon.log"
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        return self._running_child().pid

    def send_signal(self, signal_number: int) -> None:
        child = self._running_child()
        child.send_signal(signal_number)
        if signal_number == signal.SIGKILL:
            child.wait()  # So that a restart right away finds it gone.

    def stop(self) -> None:
        """Kill the process and all that it started."""
        _kill_recorded_process(self.directory / _PROCESS_FILE)
        if self._child is not None:
            self._child.wait()
            self._child = None

    def log_tail(self) -> str:
        """The log's last lines, without the stack frames that would crowd out the error."""
        lines = self.log_file.read_text(errors="replace").splitlines()
        messages = [line[:_LOG_TAIL_WIDTH] for line in lines if not line.lstrip().startswith("at ")]
        return "\n".join([f"--- end of {self.log_file} ---", *messages[-_LOG_TAIL_LINES:]])

    def _spawn(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        if self.running:
            return
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                command,
                cwd=self.directory,
                env={**java_environment(), **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # It may outlive the terminal that started it.
            )
        record = {"pid": self._child.pid, "started": psutil.Process(self._child.pid).create_time()}
        (self.directory / _PROCESS_FILE).write_text(json.dumps(record))

    def _running_child(self) -> subprocess.Popen[bytes]:
        if self._child is None or not self.running:
            raise LocalHadoopError(f"{self.directory} is not running")
        return self._child


def wait_for[T](
    what: str, probe: Callable[[], T | None], daemons: Sequence[Daemon] = (), timeout: float = START_TIMEOUT
) -> T:
    """Poll until `probe` gives a true value. Fails at once, with its log, if one of `daemons` exits."""

    def attempt() -> T | None:
        for daemon in daemons:
            if not daemon.running:
                raise LocalHadoopError(f"a process exited while waiting for {what}\n{daemon.log_tail()}")
        return probe()

    result = tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool),
        wait=tenacity.wait_fixed(_POLL_INTERVAL),
        stop=tenacity.stop_after_delay(timeout),
        retry_error_callback=lambda _: None,
    )(attempt)
    if not result:
        tails = [daemon.log_tail() for daemon in daemons]
        raise LocalHadoopError("\n".join([f"gave up after {timeout:g} s waiting for {what}", *tails]))
    return result


def daemons_running_under(directory: Path) -> bool:
    return any(_recorded_process(record) for record in _process_records(directory))


def stop_daemons_under(directory: Path) -> None:
    """Stop every daemon of a federation, whichever program started it."""
    for record in _process_records(directory):
        _kill_recorded_process(record)


def _process_records(directory: Path) -> list[Path]:
    return [*directory.glob(f"*/{_PROCESS_FILE}"), *directory.glob(f"*/*/{_PROCESS_FILE}")]


def _recorded_process(record_file: Path) -> psutil.Process | None:
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        record = json.loads(record_file.read_text())
        process = psutil.Process(record["pid"])
        # A process id can be reused, so the start time must match too, give or take clock adjustments.
        if abs(process.create_time() - record["started"]) < 2 and _is_alive(process):
            return process
    return None


def _kill_recorded_process(record_file: Path) -> None:
    if process := _recorded_process(record_file):
        tree = list(_freeze_tree(process))
        for member in tree:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        wait_for(f"process {process.pid} to exit", lambda: not any(map(_is_alive, tree)), (), _EXIT_TIMEOUT)
    record_file.unlink(missing_ok=True)


def _freeze_tree(process: psutil.Process) -> Iterable[psutil.Process]:
    """Suspend each process before listing its children, so that no new container slips away."""
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        yield process
        for child in process.children():
            yield from _freeze_tree(child)


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A JVM looks like a zombie once its first thread is gone, while others still hold its ports.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
