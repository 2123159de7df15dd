"""Runs a router, and notes how much CPU time it spends between two turns of its event loop.

The arguments are a file, to which each hold is appended in seconds, and then the router's own command.
CPU time counts a thread that keeps the GIL, and leaves out the other programs on the machine.
"""

import asyncio
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from router.runtime import process

_WORTH_NOTING = 0.002


def _tick(holds: TextIO, before: float) -> None:
    if (now := time.process_time()) - before > _WORTH_NOTING:
        print(now - before, file=holds, flush=True)
    asyncio.get_running_loop().call_later(0.001, _tick, holds, now)


def _main(file: Path, router_arguments: list[str]) -> None:
    until_stopped = process.until_stopped

    async def watched(on_ready: Callable[[], None]) -> None:
        with file.open("a") as holds:
            _tick(holds, time.process_time())
            await until_stopped(on_ready)

    process.until_stopped = watched
    sys.argv[1:] = router_arguments
    runpy.run_module("router", run_name="__main__")


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[sys.argv.index("serve") :])
