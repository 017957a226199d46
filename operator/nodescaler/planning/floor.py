"""The least that some pods could cost: if pods and nodes could be cut into fractions, and spreading were ignored."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress
from random import Random
from typing import NamedTuple

import numpy as np

from nodescaler.cluster.group import Group
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.allowance import Allowance
from nodescaler.planning.lots import Lot
from nodescaler.planning.mix import fractional
from nodescaler.planning.new_nodes import add_options
from nodescaler.planning.prices import size
from nodescaler.planning.problems import as_problem
from nodescaler.scheduling import fit

_MOST_SHAPES, _SAMPLE = 10_000, 4000


class Floor(NamedTuple):
    cost: float
    worth: Callable[[Pod], float]
    """What one more such pod would add to it."""


def floor(snapshot: Snapshot, by_shape: Collection[list[Pod]], groups: Sequence[Group]) -> Floor:
    """The work is done in one piece, so where there are very many shapes it is an estimate, from a sample of pods."""
    if len(by_shape) <= _MOST_SHAPES:
        return _exact(snapshot, {alike[0]: len(alike) for alike in by_shape}, groups)
    pods = list(chain.from_iterable(by_shape))
    sample = Random(0).sample(pods, _SAMPLE)
    cost = _exact(snapshot, dict.fromkeys(sample, 1), groups).cost
    rate = cost / (sum(map(size, sample)) or 1)
    return Floor(cost * len(pods) / _SAMPLE, lambda pod: rate * size(pod))


def _exact(snapshot: Snapshot, counts: Mapping[Pod, int], groups: Sequence[Group]) -> Floor:
    """Each pod stands for as many as `counts` says."""
    groups = [group for group in groups if group.template]
    empty = Snapshot()
    empty.tables = snapshot.tables.copy()
    options = add_options(empty, groups)
    placements = {pod.shape.placement: pod for pod in counts}
    allowed = {placement: fit.welcoming(empty, pod)[options] for placement, pod in placements.items()}
    pods = [pod for pod in counts if dict(pod.shape.requests).keys() <= empty.free.keys()]
    if not pods:
        return Floor(0.0, size)
    lots = [Lot([pod], allowed[pod.shape.placement]) for pod in pods]
    problem = as_problem(empty, lots, groups, options, Allowance({group.name: 0 for group in groups}, []))
    answer = fractional(replace(problem, counts=np.array([counts[pod] for pod in pods], np.int64)))
    housed = np.asarray(problem.homes().any(axis=1)).tolist()
    worth = dict(compress(zip((pod.shape for pod in pods), answer.worth.tolist(), strict=True), housed))
    return Floor(answer.cost, lambda pod: worth[pod.shape] if pod.shape in worth else size(pod))
