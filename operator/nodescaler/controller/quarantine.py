"""Finds the pods or the group that planning fails on, and sets them aside so that all others are still served."""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import structlog

from nodescaler.cluster.group import Why
from nodescaler.cluster.pod import Pod
from nodescaler.planning.health import assess_health
from nodescaler.planning.results import ScaleUp
from nodescaler.planning.scale_up import plan_scale_up
from nodescaler.planning.situation import Situation

log = structlog.get_logger()
_SECONDS = 300.0
_MOST_NAMED = 3

Suspect = Hashable
"""The name of a group, or what alike pending pods have in common."""


def bug(task: str, error: Exception) -> Why:
    return Why("InternalError", f"{task} failed with {type(error).__name__}: see the operator's log")


def _kind(pod: Pod) -> Suspect:
    return pod.owner or pod.uid, pod.shape


def _without(situation: Situation, suspects: Collection[Suspect]) -> Situation:
    """A group is closed and not left out, so that limits still count its machines."""
    closed = Why("InternalError", "planning failed on it: see the operator's log")
    groups = {name: replace(g, problem=closed) if name in suspects else g for name, g in situation.groups.items()}
    pending = tuple(pod for pod in situation.pending if _kind(pod) not in suspects)
    return replace(situation, groups=groups, pending=pending)


def _trial(situation: Situation) -> ScaleUp | None:
    try:
        return plan_scale_up(situation, assess_health(situation))[0]
    except Exception:
        return None


def _first_to_fail(situation: Situation, suspects: Sequence[Suspect]) -> Suspect | None:
    """None if planning fails without any of them, or works with them all."""

    def fails(count: int) -> bool:
        return _trial(_without(situation, set(suspects[count:]))) is None

    count = bisect_left(range(len(suspects) + 1), True, key=fails)
    return suspects[count - 1] if 0 < count <= len(suspects) else None


def _culprit(situation: Situation) -> Suspect | None:
    groups, kinds = list(situation.groups), list(dict.fromkeys(map(_kind, situation.pending)))
    found = _first_to_fail(situation, [*groups, *kinds])
    if found is None or found in groups:
        return found
    # These pods may only be the first to reach an odd group. It is to blame if they get nodes without it.
    alone = _without(situation, set(kinds) - {found})
    group = _first_to_fail(alone, groups)
    plan = _trial(_without(alone, {group}))
    return group if plan and plan.seats else found


class Quarantine:
    def __init__(self) -> None:
        self._held: dict[Suspect, tuple[float, str]] = {}
        """Until when, and under what name."""

    def screen(self, situation: Situation) -> Situation:
        self._held = {suspect: held for suspect, held in self._held.items() if situation.now < held[0]}
        return _without(situation, self._held) if self._held else situation

    def investigate(self, situation: Situation) -> bool:
        """Whether a cause was found. Give it the screened situation on which planning failed."""
        if (culprit := _culprit(situation)) is None:
            return False
        pod = next((pod for pod in situation.pending if _kind(pod) == culprit), None)
        name = f"pod {pod.key} and its like" if pod else f"group {culprit}"
        log.error("planning goes on without", culprit=name)
        self._held[culprit] = situation.now + _SECONDS, name
        return True

    def problems(self) -> tuple[Why, ...]:
        names = [name for _, name in self._held.values()][:_MOST_NAMED]
        return tuple(Why("InternalError", f"planning failed on {name}, and goes on without") for name in names)
