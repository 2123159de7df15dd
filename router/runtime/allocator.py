"""Tunes glibc's allocator, so that the memory of large answers goes back to the system when they do."""

import asyncio
import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Larger blocks get pages of their own. The event loop's reads, and the slices of an answer, are just below this.
_OWN_PAGES_BYTES = 256 << 10
# Fresh pages for each of those would cost more than all the work on them.
_KEPT_BYTES = 4 << 20
_KEPT_SECONDS = 10.0


async def reuse_freed_memory() -> None:
    """What is freed between other blocks goes back every few seconds."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _OWN_PAGES_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    while True:
        await asyncio.sleep(_KEPT_SECONDS)
        await asyncio.to_thread(libc.malloc_trim, 0)
