"""Several router processes on the same ports. The kernel spreads connections among them."""

import multiprocessing
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import structlog

from router.user_files import UserError

log = structlog.get_logger()

_RESTART_PAUSE_SECONDS = 1.0

# Runs one worker until it is told to stop, and calls its argument once it serves.
Work = Callable[[Callable[[], None]], None]


class _Stop(Exception):
    pass


def supervise(count: int, work: Work, on_ready: Callable[[], None]) -> None:
    """Until SIGINT or SIGTERM. A worker that dies is replaced."""

    def stop(*_: object) -> None:
        raise _Stop

    workers: list[BaseProcess] = []
    try:
        _on_stop_signals(stop)
        for _ in range(count):
            _start(work, workers)
        on_ready()
        while True:
            if len(workers) == count:
                wait([worker.sentinel for worker in workers])
            time.sleep(_RESTART_PAUSE_SECONDS)
            for dead in [worker for worker in workers if not worker.is_alive()]:
                log.error("a worker has ended", pid=dead.pid, status=dead.exitcode)
                workers.remove(dead)
            try:
                while len(workers) < count:
                    _start(work, workers)
            except UserError as error:
                log.error("a worker cannot start", reason=str(error))
    except _Stop:
        pass
    finally:
        _on_stop_signals(signal.SIG_IGN)
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _on_stop_signals(handler: Callable[..., None] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _start(work: Work, workers: list[BaseProcess]) -> None:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    # Forked, so that the imported code is shared. This process has made no thread and no gRPC object.
    worker = multiprocessing.get_context("fork").Process(target=_worker_main, args=(work, theirs))
    worker.start()
    workers.append(worker)
    theirs.close()
    with ours:
        try:
            problem = ours.recv()
        except EOFError:
            problem = "a worker ended while it was starting"
    if problem is not None:
        workers.pop().join()
        raise UserError(problem)


def _worker_main(work: Work, parent: Connection) -> None:
    _on_stop_signals(signal.SIG_DFL)
    try:
        work(lambda: parent.send(None))
    except UserError as error:
        parent.send(str(error))
    except Exception:  # multiprocessing would print it past the log.
        log.critical("a worker has failed", exc_info=True)
        sys.exit(1)
