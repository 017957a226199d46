"""Which pods of the draining nodes to evict next.

A successor is bound before it can be steered, so the order of evictions is the only say in where pods land. Each
batch is rehearsed on the cluster as the last one left it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from nodescaler.cluster.node import TO_BE_DELETED, Taint
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.results import Stay
from nodescaler.planning.scale_down.pod_budgets import PodBudgets
from nodescaler.planning.scale_down.rehearsal import ATTEMPTS, Played, Rehearsal, hardness
from nodescaler.planning.scale_down.rules import is_operator
from nodescaler.planning.scale_down.steps import Steps, sliced
from nodescaler.planning.situation import Situation

Turns = Mapping[str, int]
"""By UID, each pod's turn."""
_MOST_EVICTIONS = 200
_OUR_TAINT = Taint(TO_BE_DELETED)


@dataclass
class Batch:
    evictions: list[Pod] = field(default_factory=list)
    hopeless: dict[str, Stay] = field(default_factory=dict)
    """Nodes whose drain cannot be finished."""
    order: Turns = field(default_factory=dict)
    """The one that worked."""


def next_batch(
    situation: Situation,
    after: Snapshot,
    draining: Mapping[str, Sequence[Pod]],
    retiring: Collection[str],
    *known: Turns,
) -> Steps[Batch]:
    """`draining` has the pods that are still to go, as the situation's own records. None lands on `retiring`.

    `known` are orders that have worked. The first that has all the pods is tried first.
    """
    rehearsal = Rehearsal(situation, after)
    return sliced(_next_batch(rehearsal, draining, retiring, known), rehearsal.snapshot)


def could_return(pod: Pod) -> bool:
    """Whether its successor may land on the very node that is being drained."""
    return pod.shape.placement.tolerates(_OUR_TAINT)


def _next_batch(
    rehearsal: Rehearsal, draining: Mapping[str, Sequence[Pod]], retiring: Collection[str], known: Sequence[Turns]
) -> Steps[Batch]:
    yield from rehearsal.prepare()
    snapshot, batch = rehearsal.snapshot, Batch()
    rehearsal.set_open((snapshot.rows[name] for name in (*draining, *retiring) if name in snapshot.rows), False)
    while pods := [pod for name in draining if name not in batch.hopeless for pod in draining[name]]:
        size = snapshot.nodes[snapshot.rows[pods[0].node]].allocatable
        pods.sort(key=lambda pod: -hardness(pod, size))
        turns = next((each for each in known if all(pod.uid in each for pod in pods)), {})
        pods.sort(key=lambda pod: turns.get(pod.uid, 0))
        last = _last(pods)
        waiting = last | _over_budget(snapshot, pods)
        for order, attempts in ((sorted(pods, key=waiting.__contains__), 1), (pods, 2 * ATTEMPTS)):
            played = yield from rehearsal.play({pod: snapshot.rows[pod.node] for pod in order}, False, attempts)
            if played.why is None:
                batch.order = {pod.uid: turn for turn, pod in enumerate(played.order)}
                batch.evictions = _due(snapshot, played, last)
                return batch
        if played.stuck and played.why:
            batch.hopeless[played.stuck.node] = Stay(played.why)
            rehearsal.set_open([snapshot.rows[played.stuck.node]], True)
    return batch


def _due(snapshot: Snapshot, played: Played, last: Collection[Pod]) -> list[Pod]:
    """Successors may overtake each other, so each must have more choices than there are pods behind it."""
    turns = [(pod, landing) for pod, landing in zip(played.order, played.landings, strict=True) if pod not in last]
    count = min([_MOST_EVICTIONS, *(at + landing.choices for at, (_, landing) in enumerate(turns))])
    due = [pod for pod, _ in turns[:count]]
    over = _over_budget(snapshot, due)
    return list(takewhile(lambda pod: pod not in over, due))


def _last(pods: Sequence[Pod]) -> set[Pod]:
    """Those that wait for others: a pod that could return to its node, and all replicas of the operator but one."""
    operators = [pod for pod in pods if is_operator(pod)]
    busy = {pod.node for pod in pods if not could_return(pod)}
    return {pod for pod in pods if pod.node in busy and could_return(pod)} | set(operators[1:])


def _over_budget(snapshot: Snapshot, pods: Sequence[Pod]) -> set[Pod]:
    """Those for which nothing is left of their PodDisruptionBudget when their turn comes."""
    budgets, over = PodBudgets(snapshot.tables), set()
    for pod in pods:
        if budgets.lacking(pod):
            over.add(pod)
        budgets.claim(pod)
    return over
