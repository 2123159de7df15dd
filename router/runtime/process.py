"""A router as an operating-system process: limits, logs and signals."""

import asyncio
import gc
import multiprocessing
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import structlog

from router.runtime import allocator, logs, workers
from router.runtime.event_loop import EventLoop
from router.runtime.wiring import running, with_ports
from router.settings import Settings
from router.user_files import UserError

log = structlog.get_logger()


def run(main: Coroutine[Any, Any, None]) -> None:
    # Every client is a connection, and every user one more per member.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 20), most_files))
    # Collections need not walk over the imported modules.
    gc.freeze()
    # Calls make few cycles, so full passes are rare. The young ones are frequent, which keeps each of them short.
    gc.set_threshold(2000, 2, 1000)
    # The loop takes the GIL anew for each event. Beside a busy thread it would wait 5 ms each time.
    sys.setswitchinterval(0.0001)
    # Reading or writing a number in a JSON body takes time by the square of its length.
    sys.set_int_max_str_digits(sys.int_info.str_digits_check_threshold)

    async def tuned() -> None:
        trimming = asyncio.create_task(allocator.reuse_freed_memory())
        try:
            await main
        finally:
            trimming.cancel()

    with asyncio.Runner(loop_factory=EventLoop) as runner:
        runner.run(tuned())


async def until_stopped(on_ready: Callable[[], None]) -> None:
    """Whoever hears from `on_ready` may send a signal at once, so the handlers come first."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    # A worker must not outlive a supervisor that was killed, and keep its ports.
    supervisor = multiprocessing.parent_process()
    if supervisor is not None:
        loop.add_reader(supervisor.sentinel, stop.set)
    on_ready()
    await stop.wait()
    if supervisor is not None:
        loop.remove_reader(supervisor.sentinel)


def serve(settings: Settings) -> None:
    logs.configure(settings.log_level, settings.log_format)
    try:
        with with_ports(settings) as with_real_ports:
            _serve(with_real_ports)
    except UserError as error:
        if settings.log_format == "text":
            raise  # The command line prints it, as it does any other mistake.
        log.critical("cannot start", reason=str(error))
        sys.exit(1)


def _serve(settings: Settings) -> None:
    def announce() -> None:
        log.info(
            "ready", **{name: str(address) for name, address in settings.listeners.items()}, workers=settings.workers
        )

    async def main(on_ready: Callable[[], None], shared: Path | None = None) -> None:
        async with running(settings, shared):
            await until_stopped(on_ready)

    if settings.workers == 1:
        run(main(announce))
    else:
        with tempfile.TemporaryDirectory(prefix="yarn-router-workers-") as shared:
            workers.supervise(settings.workers, lambda on_ready: run(main(on_ready, Path(shared))), announce)
