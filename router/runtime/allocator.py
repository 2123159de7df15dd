"""Tunes glibc's allocator. Fresh pages for each large list would cost more than all the work on it."""

import asyncio
import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 1 << 30
_KEPT_SECONDS = 10.0


async def reuse_freed_memory() -> None:
    """It goes back to the system every few seconds, and not at once."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
        libc.mallopt(option, _KEPT_BYTES)
    while True:
        await asyncio.sleep(_KEPT_SECONDS)
        await asyncio.to_thread(libc.malloc_trim, 0)
