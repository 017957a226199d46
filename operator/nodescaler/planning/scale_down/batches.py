"""Which pods of the draining nodes to evict next.

A successor is bound before it can be steered, so the order of evictions is the only say in where pods land. Each
batch is rehearsed on the cluster as the last one left it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from nodescaler.cluster.node import TO_BE_DELETED, Taint
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.results import Stay
from nodescaler.planning.scale_down.pod_budgets import PodBudgets
from nodescaler.planning.scale_down.rehearsal import Landing, Rehearsal, Steps, hardness, no_place, sliced
from nodescaler.planning.scale_down.rules import is_operator
from nodescaler.planning.situation import Situation

_MOST_EVICTIONS = 200
_ORDERS = 8
_OUR_TAINT = Taint(TO_BE_DELETED)


@dataclass
class Batch:
    evictions: list[Pod] = field(default_factory=list)
    hopeless: dict[str, Stay] = field(default_factory=dict)
    """Nodes whose drain cannot be finished."""


def next_batch(
    situation: Situation, after: Snapshot, draining: Mapping[str, Sequence[Pod]], retiring: Collection[str]
) -> Steps[Batch]:
    """`draining` has the pods that are still to go, as the situation's own records. None lands on `retiring`."""
    rehearsal = Rehearsal(situation, after)
    return sliced(_next_batch(rehearsal, draining, retiring), rehearsal.snapshot)


def could_return(pod: Pod) -> bool:
    """Whether its successor may land on the very node that is being drained."""
    return pod.shape.placement.tolerates(_OUR_TAINT)


def _next_batch(rehearsal: Rehearsal, draining: Mapping[str, Sequence[Pod]], retiring: Collection[str]) -> Steps[Batch]:
    yield from rehearsal.prepare()
    rows, batch = rehearsal.snapshot.rows, Batch()
    rehearsal.set_open((rows[name] for name in (*draining, *retiring) if name in rows), False)
    rehearsal.commit()
    while pods := [pod for name in draining if name not in batch.hopeless for pod in draining[name]]:
        due, later = _split(rehearsal.snapshot, pods)
        for order, evictable in _orders(rehearsal.snapshot, due, later):
            landings = yield from _play(rehearsal, order)
            if len(landings) == len(order):
                batch.evictions = order[: min(evictable, _safe_count(landings))]
                return batch
        stuck = order[len(landings)]
        batch.hopeless[stuck.node] = Stay(no_place(stuck))
        rehearsal.set_open([rows[stuck.node]], True)
        rehearsal.commit()
    return batch


def _hardest_first(snapshot: Snapshot, pods: Sequence[Pod], chance: Random | None = None) -> list[Pod]:
    size = snapshot.nodes[snapshot.rows[pods[0].node]].allocatable if pods else {}
    return sorted(pods, key=lambda pod: -hardness(pod, size) * (chance.uniform(0.4, 1) if chance else 1))


def _split(snapshot: Snapshot, pods: Sequence[Pod]) -> tuple[list[Pod], list[Pod]]:
    """Those that may be evicted now, and those that wait for their budget or for the other pods of their node."""
    budgets, due, later = PodBudgets(snapshot.tables), [], []
    busy = {pod.node for pod in pods if not could_return(pod)}
    operators = [pod for pod in pods if is_operator(pod)]
    for pod in _hardest_first(snapshot, pods):
        if budgets.lacking(pod) or pod in operators[1:] or (pod.node in busy and could_return(pod)):
            later.append(pod)
        else:
            budgets.claim(pod)
            due.append(pod)
    return due, later


def _orders(snapshot: Snapshot, due: list[Pod], later: list[Pod]) -> Iterator[tuple[list[Pod], int]]:
    """Orders to try, each with the number of its first pods that may be evicted now."""
    yield due + later, len(due)
    chance, waiting = Random(0), set(later)
    for attempt in range(_ORDERS):
        order = _hardest_first(snapshot, due + later, chance if attempt else None)
        order.sort(key=could_return)
        yield order, next((at for at, pod in enumerate(order) if pod in waiting), len(order))


def _play(rehearsal: Rehearsal, order: Sequence[Pod]) -> Steps[list[Landing]]:
    """As far as it goes."""
    landings = []
    for pod in order:
        if (landing := rehearsal.move(pod, rehearsal.snapshot.rows[pod.node])) is None:
            break
        landings.append(landing)
        yield
    rehearsal.roll_back(0)
    return landings


def _safe_count(landings: Sequence[Landing]) -> int:
    """Successors may overtake each other, so each must have more choices than there are pods behind it."""
    return min(_MOST_EVICTIONS, *(at + landing.choices for at, landing in enumerate(landings)))
