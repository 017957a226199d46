"""Finds the pods, group or node that planning fails on, and sets them aside so that all others are still served."""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import structlog

from nodescaler.cluster.group import Why
from nodescaler.cluster.node import HOSTNAME, Node
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.shape import Shape
from nodescaler.planning.health import assess_health
from nodescaler.planning.results import ScaleUp
from nodescaler.planning.scale_up import plan_scale_up
from nodescaler.planning.situation import Situation

log = structlog.get_logger()
_SECONDS = 300.0
_MOST_NAMED = 3
_FAILED = "planning failed on it: see the operator's log"
_KEEPS = Shape(unsupported=_FAILED)
"""Of the pod that stands in for those of a node, so that it does not look empty."""


class Suspect(NamedTuple):
    what: Literal["group", "node", "pod"]
    key: Hashable
    """Its name; for pending pods, what alike ones have in common."""


def bug(task: str, error: Exception) -> Why:
    return Why("InternalError", f"{task} failed with {type(error).__name__}: see the operator's log")


def _kind(pod: Pod) -> Suspect:
    return Suspect("pod", (pod.owner or pod.uid, pod.shape))


def _without(situation: Situation, suspects: Collection[Suspect]) -> Situation:
    """Groups and nodes are closed and not left out, so that limits still count their machines."""
    closed = Why("InternalError", _FAILED)
    groups = {n: replace(g, problem=closed) if ("group", n) in suspects else g for n, g in situation.groups.items()}
    snapshot = situation.snapshot.fork()
    for node in [node for node in snapshot.each_node() if ("node", node.name) in suspects]:
        snapshot.remove_node(node.name)
        bare = Node(name=node.name, uid=node.uid, labels={HOSTNAME: node.name}, capacity=node.capacity)
        snapshot.place(
            Pod(name=node.name, namespace="node", uid=node.uid, node=node.name, shape=_KEEPS), snapshot.put_node(bare)
        )
    pending = tuple(pod for pod in situation.pending if _kind(pod) not in suspects)
    return replace(situation, snapshot=snapshot, groups=groups, pending=pending)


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
    places = [Suspect("group", name) for name in situation.groups]
    places += (Suspect("node", name) for name in situation.snapshot.rows)
    kinds = list(dict.fromkeys(map(_kind, situation.pending)))
    found = _first_to_fail(situation, [*places, *kinds])
    if found is None or found.what != "pod":
        return found
    # These pods may only be the first to reach an odd group or node. It is to blame if they get nodes without it.
    alone = _without(situation, set(kinds) - {found})
    place = _first_to_fail(alone, places)
    plan = _trial(_without(alone, {place})) if place else None
    return place if plan and plan.seats else found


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
        name = f"pod {pod.key} and its like" if pod else f"{culprit.what} {culprit.key}"
        log.error("planning goes on without", culprit=name)
        self._held[culprit] = situation.now + _SECONDS, name
        return True

    def problems(self) -> tuple[Why, ...]:
        names = [name for _, name in self._held.values()][:_MOST_NAMED]
        return tuple(Why("InternalError", f"planning failed on {name}, and goes on without") for name in names)
