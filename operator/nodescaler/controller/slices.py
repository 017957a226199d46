"""Runs a long search on the event loop without holding it."""

import asyncio
from typing import TypeVar

from nodescaler.planning.scale_down.steps import Run, Steps

T = TypeVar("T")


async def in_slices(steps: Steps[T]) -> T:
    """Everything else that is ready runs between two slices."""
    for _ in (run := Run(steps)):
        for _ in range(4):  # an answer on a socket takes several turns of the loop to reach its task
            await asyncio.sleep(0)
    return run.result
