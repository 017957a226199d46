"""What one scan leaves for the next."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nodescaler.api.disruption import Reason
from nodescaler.cluster.node import Node
from nodescaler.planning.floor import Floor
from nodescaler.planning.results import Stay
from nodescaler.planning.scale_down.marks import Mark, mark_of

LONGEST_GAP = 180.0
"""Timers survive a time without an operator that is no longer than this."""
_LONGEST_SETBACK = 7200.0
_CHURN_SECONDS = 3600.0
_FIRST_REST, _LONGEST_REST = 600.0, 6 * 3600.0
_SAME_MISJUDGMENT, _MISJUDGMENTS_FORGOTTEN = 15.0, 24 * 3600.0


class Timer(NamedTuple):
    since: float
    reason: Reason


class Swap(NamedTuple):
    """A replacement that has been found and not started."""

    nodes: tuple[str, ...]
    buys: Mapping[str, int]
    given: float = 0.0
    """What could be saved with no purchase."""


class Setback(NamedTuple):
    until: float
    pause: float
    stay: Stay


class Churn(NamedTuple):
    """The evictions of one drain."""

    pods: int
    forgotten: float


@dataclass
class Sweep:
    """Lets a search that is too long for one scan go on where it stopped."""

    seen: set[str] = field(default_factory=set)
    unfinished: bool = False

    def end(self, finished: bool) -> None:
        self.unfinished = not finished
        if finished:
            self.seen.clear()


@dataclass
class Memory:
    timers: dict[str, Timer] = field(default_factory=dict)
    """By node UID, in the order in which the nodes were found."""
    swaps: list[Swap] = field(default_factory=list)
    seats: dict[str, str] = field(default_factory=dict)
    turns: Mapping[str, int] = field(default_factory=dict)
    """By UID, the order in which the pods of leaving nodes all found room."""
    stays: Mapping[str, Stay] = field(default_factory=dict)
    written: dict[str, Mark | None] = field(default_factory=dict)
    """By node UID, the marks that the mirror may not show yet."""
    setbacks: dict[str, Setback] = field(default_factory=dict)
    """By node UID."""
    repaired: dict[str, float] = field(default_factory=dict)
    """By group, when an unready node was last removed."""
    lasting_drift: dict[str, str] = field(default_factory=dict)
    """By group, a difference from the template that a replacement had too."""
    troubled: dict[str, float] = field(default_factory=dict)
    """By group, since when its nodes cannot be judged."""
    paused_since: float = float("inf")
    """Since when removals in flight have held back the search for replacements."""
    last_drain: float = float("-inf")
    last_abandoned: float = float("-inf")
    evicted: deque[Churn] = field(default_factory=deque)
    misjudgments: int = 0
    misjudged_at: float = float("-inf")
    """When nodes were last bought for pods that then did not fit."""
    removals: Sweep = field(default_factory=Sweep)
    replacements: Sweep = field(default_factory=Sweep)
    floor: Floor | None = None
    floor_expires: float = 0.0
    work: int = 0
    """Spent by the last scan."""

    def recall(self, nodes: Iterable[Node], now: float, gap: float = 0.0) -> None:
        """Reads the timers on the nodes. The `gap`, in which no operator was watching, does not count towards them."""
        marks = {node.uid: mark for node in nodes if gap <= LONGEST_GAP and (mark := mark_of(node))}
        self.timers = {uid: Timer(min(now, mark.since + gap), mark.reason) for uid, mark in marks.items()}

    def mark(self, node: Node) -> Mark | None:
        return self.written[node.uid] if node.uid in self.written else mark_of(node)

    def note_evictions(self, pods: int, now: float) -> None:
        self.churn(now).append(Churn(pods, now + _CHURN_SECONDS))

    def churn(self, now: float) -> deque[Churn]:
        """The last hour's, the oldest first."""
        while self.evicted and self.evicted[0].forgotten <= now:
            self.evicted.popleft()
        return self.evicted

    def note_misjudgment(self, now: float) -> None:
        if now > self.misjudged_at + _SAME_MISJUDGMENT:
            self.misjudgments = 1 + (self.misjudgments if now < self.misjudged_at + _MISJUDGMENTS_FORGOTTEN else 0)
            self.misjudged_at = now

    @property
    def replaces_from(self) -> float:
        """A second misjudgment shows a cluster too tight to foresee, where more replacing would only churn."""
        if self.misjudgments < 2:
            return float("-inf")
        return self.misjudged_at + min(_LONGEST_REST, _FIRST_REST * (1 << min(10, self.misjudgments - 2)))

    def set_back(self, node: Node, stay: Stay, now: float, first_pause: float) -> None:
        """Leaves a node alone after a failed drain, twice as long each time."""
        earlier = self.setbacks.get(node.uid)
        pause = max(first_pause, min(_LONGEST_SETBACK, 2 * earlier.pause) if earlier else 0.0)
        self.setbacks[node.uid] = Setback(now + pause, pause, stay)
        self.timers.pop(node.uid, None)
