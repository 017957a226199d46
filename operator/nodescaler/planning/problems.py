"""States lots of pods as the numbers that the mix is solved on."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nodescaler.api.quantity import LARGEST
from nodescaler.cluster.group import Group
from nodescaler.cluster.indexes import Counts
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.allowance import Allowance
from nodescaler.planning.lots import ANY_NUMBER, Lot
from nodescaler.planning.mix import Problem
from nodescaler.scheduling import fit

_NODES_TO_PART_REPLICAS = 3
_LARGE_NODE_SURCHARGE = 6
"""In margins, on a node that could hold all the pods."""
_NODES_PER_LARGEST = 2.5
"""A plan may have this many times the nodes that it would have of the largest size."""


def as_problem(
    snapshot: Snapshot,
    lots: Sequence[Lot],
    groups: Sequence[Group],
    options: list[int],
    allowance: Allowance,
    margin: float = 0.0,
) -> Problem:
    needs, room = _needs_and_room(snapshot, lots, groups, options)
    sharing = defaultdict(list)
    for index, lot in enumerate(lots):
        for what in lot.exclusive:
            sharing[what].append(index)
    problem = Problem(
        needs=np.array([[need.get(name, 0) for name in room] for need in needs], np.int64),
        counts=np.array([len(lot.pods) for lot in lots], np.int64),
        per_node=np.array([lot.per_node for lot in lots], np.int64),
        allowed=np.array([lot.allowed for lot in lots]),
        room=np.array(list(room.values()), np.int64).T,
        prices=np.array([group.price for group in groups], float),
        available=np.array([allowance.room_for(group) for group in groups], np.int64),
        limit_use=np.array([[each.use(g) for g in groups] for each in allowance.limits], float).reshape(
            -1, len(groups)
        ),
        limit_left=np.array([max(0.0, limit.left) for limit in allowance.limits], float),
        clashes=[indexes for indexes in sharing.values() if len(indexes) > 1],
    )
    divisible = [index for index, name in enumerate(room) if name in ("cpu", "memory")]
    return _parting_replicas(_with_margin(problem, divisible, margin) if margin and divisible else problem, lots)


def _needs_and_room(
    snapshot: Snapshot, lots: Sequence[Lot], groups: Sequence[Group], options: list[int]
) -> tuple[list[dict[str, int]], dict[str, Counts]]:
    """By lot and by group. Attachments and local storage count as resources."""
    needs = [dict(lot.pods[0].shape.requests) for lot in lots]
    room = {name: snapshot.free[name][options].clip(0) for name in sorted({name for need in needs for name in need})}
    for need, lot in zip(needs, lots, strict=True):
        for driver, count in fit.attachments(snapshot, lot.pods[0]).items():
            need[f"volumes of {driver}"] = count
            limits = [group.template.volume_limits.get(driver, LARGEST) if group.template else 0 for group in groups]
            room[f"volumes of {driver}"] = np.array(limits)
        for name, stored in fit.new_storage(snapshot, lot.pods[0]).items() if lot.pods[0].claims else ():
            need[f"storage of {name}"] = min(stored, LARGEST)
            sizes = [group.template.local_storage.get(name, LARGEST) if group.template else 0 for group in groups]
            room[f"storage of {name}"] = np.array(sizes)
    return needs, room


def _with_margin(problem: Problem, resources: list[int], margin: float) -> Problem:
    """Leaves room free, and prefers many nodes to few: then every zone still has a node coming when others are full."""
    needs, room = problem.needs[:, resources], problem.room.copy()
    largest = (needs[:, None, :] * problem.allowed[:, :, None]).max(axis=0)  # no pod is pushed onto a larger node
    room[:, resources] = np.maximum(largest, room[:, resources] * (1 - margin))
    share = (room[:, resources] / (problem.counts @ needs.astype(float)).clip(1)).min(axis=1).clip(max=1)
    return replace(problem, room=room, prices=problem.prices * (1 + _LARGE_NODE_SURCHARGE * margin * share))


def dealing_twins(problem: Problem, lots: Sequence[Lot]) -> Problem:
    """The scheduler counts a node's nominees in its skew, so pods that spread together seldom share a node."""
    nodes = _NODES_PER_LARGEST * _fewest_nodes(problem)
    caps = [math.ceil(lot.twins / nodes) if lot.twins else ANY_NUMBER for lot in lots]
    return replace(problem, per_node=np.minimum(problem.per_node, caps))


def _fewest_nodes(problem: Problem) -> float:
    return float((problem.counts @ problem.needs.astype(float) / problem.room.max(axis=0).clip(1)).max())


def _parting_replicas(problem: Problem, lots: Sequence[Lot]) -> Problem:
    """Where several nodes are bought anyway, none takes more than half of a controller's replicas."""
    if _fewest_nodes(problem) < _NODES_TO_PART_REPLICAS:
        return problem
    halves = np.where([_has_replicas(lot.pods) for lot in lots], (problem.counts + 1) // 2, ANY_NUMBER)
    return replace(problem, per_node=np.minimum(problem.per_node, halves))


def _has_replicas(pods: list[Pod]) -> bool:
    return len(pods) >= 3 and max(Counter(pod.owner for pod in pods if pod.owner).values(), default=0) >= 3
