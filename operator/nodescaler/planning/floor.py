"""The least that some pods could cost: if pods and nodes could be cut into fractions, and spreading were ignored."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nodescaler.cluster.group import Group
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.allowance import Allowance
from nodescaler.planning.lots import Lot, as_problem
from nodescaler.planning.mix import fractional
from nodescaler.planning.new_nodes import add_options
from nodescaler.planning.prices import size
from nodescaler.scheduling import fit, node_resources


class Floor(NamedTuple):
    cost: float
    worth: Callable[[Pod], float]
    """What one more such pod would add to it."""


def floor(snapshot: Snapshot, pods: Iterable[Pod], groups: Sequence[Group]) -> Floor:
    groups = [group for group in groups if group.template]
    empty = Snapshot()
    empty.tables = snapshot.tables.copy()
    options = add_options(empty, groups)
    pods = list(pods)
    counts, samples = Counter(pod.shape for pod in pods), {pod.shape: pod for pod in pods}
    every = (
        Lot([pod], (fit.welcoming(empty, pod) & node_resources.admits(empty, pod))[options]) for pod in samples.values()
    )
    lots = [lot for lot in every if lot.allowed.any()]
    if not lots:
        return Floor(0.0, size)
    problem = as_problem(empty, lots, groups, options, Allowance({group.name: 0 for group in groups}, []))
    answer = fractional(replace(problem, counts=np.array([counts[lot.pods[0].shape] for lot in lots], np.int64)))
    worth = {lot.pods[0].shape: value for lot, value in zip(lots, answer.worth.tolist(), strict=True)}
    return Floor(answer.cost, lambda pod: worth[pod.shape] if pod.shape in worth else size(pod))
