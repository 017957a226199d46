"""Writes that run side by side."""

import asyncio
from collections.abc import Awaitable, Iterable


async def together(calls: Iterable[Awaitable[None]]) -> None:
    """Lets every call end before raising, so that none is still running when the caller tries again."""
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if outcome is not None:
            raise outcome
