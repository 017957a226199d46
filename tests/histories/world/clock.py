"""An event loop on virtual time, which plain functions can run for a while and then inspect."""

import asyncio
import selectors

from tests.support.objects import NOW

_TURN_SECONDS = 1e-6
_MOST_TURNS_AT_ONCE = 50_000


class _Leaps(selectors.SelectSelector):
    """Leaps over each wait. Nothing here does I/O, so no system call is spent on looking for any."""

    time = 0.0
    turns = 0

    def select(self, timeout=None):
        self.turns = 0 if timeout > 1e-3 else self.turns + 1
        assert self.turns < _MOST_TURNS_AT_ONCE, "some task spins without waiting"
        self.time += timeout + _TURN_SECONDS
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._leaps = _Leaps()
        super().__init__(self._leaps)

    def time(self):
        return self._leaps.time

    def now(self):
        return NOW + self._leaps.time

    def run_for(self, seconds):
        self.call_later(seconds, self.stop)
        self.run_forever()
