"""Keeps a long-running process's memory at what it uses."""

import asyncio
import ctypes
import gc

from nodescaler.cluster.sharing import forget_shared

_SECONDS = 60.0


async def keep_house() -> None:
    """Start it once the first list is in."""
    gc.freeze()  # the modules and that list live on: the collector need not walk them again
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        await asyncio.sleep(_SECONDS)
        forget_shared()
        gc.collect()  # a closed TLS connection is a cycle that holds large buffers
        if trim:  # glibc keeps freed pages in the middle of its heap until it is asked
            trim(0)
