"""Waiting for a condition instead of sleeping."""

import asyncio
import inspect


async def eventually(check, timeout=60.0, interval=0.05):
    """Calls `check` (plain or async) until it returns something true, and returns that. A failed assert is a no."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    while True:
        failure = result = None
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
        except AssertionError as error:
            failure, result = error, None
        if result:
            return result
        if clock() > deadline:
            raise AssertionError(f"not so after {timeout:g}s (last: {result!r}): {_source(check)}") from failure
        await asyncio.sleep(interval)
        interval = min(interval * 1.2, max(interval, 0.25))


def _source(check):
    return inspect.getsource(check).strip() if inspect.isfunction(check) else repr(check)
