"""When a provider is read: quickly while something is expected of it, and ever more slowly the longer that takes."""

from nodescaler.cluster.group import Group, State, Why
from nodescaler.controller.link import Link

CHANGING = (State.ORDERED, State.CREATING, State.DELETING)
_QUICKEST, _SLOWEST = 0.4, 10.0
_PAST_THE_BEAT = 0.001


def beat_of(link: Link, group: Group | None, now: float) -> float | None:
    """None while nothing is expected. Beats double, so that groups which fail together are found together."""
    if (since := _waits_since(link, group)) is None:
        return None
    doublings = int(min((now - since) / 3, _SLOWEST) / _QUICKEST).bit_length() - 1
    return _QUICKEST * (1 << max(0, doublings))


def until_next(beat: float, now: float) -> float:
    return beat - now % beat + _PAST_THE_BEAT


def _waits_since(link: Link, group: Group | None) -> float | None:
    if isinstance(link.reading, Why):
        return link.troubled_since
    coming = group.having(*CHANGING) if group else []
    if coming or link.memory.order or not link.is_saved:
        return max([link.written_at, *(member.since for member in coming)])
    return None
