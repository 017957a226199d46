"""Work that recurs. Kopf's timers set it off, but they run only while Kopf can watch and patch the AutoscalerStatus."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

_SLACK = 1.2


class Timer:
    def __init__(self, name: str, seconds: float, work: Callable[[], Awaitable[None] | None]) -> None:
        self.name, self.seconds, self._work = name, seconds, work
        self._fired = asyncio.Event()

    async def fire(self, **_: Any) -> None:
        self._fired.set()
        if rest := self._work():
            await rest

    async def back_up(self) -> None:
        """Fires whenever Kopf is late, so that a missing CRD or permission does not stop the clock."""
        while True:
            self._fired.clear()
            try:
                async with asyncio.timeout(_SLACK * self.seconds):
                    await self._fired.wait()
            except TimeoutError:
                await self.fire()
