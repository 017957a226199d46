"""One read whose answer serves every caller for whom it is new enough."""

import asyncio
from collections.abc import Awaitable, Callable
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T")


def now() -> float:
    return asyncio.get_running_loop().time()


class SharedCall(Generic[T]):
    """A failure reaches those who wait for it, and is not kept."""

    def __init__(self, call: Callable[[], Awaitable[T]]) -> None:
        self._call = call
        self._task: asyncio.Task[T] | None = None
        self._begun = -inf

    async def since(self, instant: float) -> T:
        """The answer of a call that began after `instant`, on the clock of `now`."""
        if self._task is None or self._begun <= instant:
            self._begun = inf  # until the task runs, so that callers in this turn of the loop share it
            self._task = asyncio.create_task(self._run())
            self._task.add_done_callback(self._forget_failure)
        return await asyncio.shield(self._task)

    async def within(self, seconds: float) -> T:
        return await self.since(now() - seconds)

    async def _run(self) -> T:
        self._begun = now()
        return await self._call()

    def _forget_failure(self, task: asyncio.Task[T]) -> None:
        if (task.cancelled() or task.exception()) and task is self._task:
            self._task = None
