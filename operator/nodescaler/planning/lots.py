"""States pods, with their constraints, as the numbers that the mix is solved on."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nodescaler.api.quantity import LARGEST
from nodescaler.cluster.group import Group
from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import HOSTNAME
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.shape import Spread
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.allowance import Allowance
from nodescaler.planning.kinds import dealt
from nodescaler.planning.mix import Problem
from nodescaler.planning.prices import size
from nodescaler.planning.skew import own_spreads
from nodescaler.scheduling import fit
from nodescaler.scheduling.pod_topology_spread import tally, with_key

_ANY_NUMBER = 10**6
_NODES_TO_PART_REPLICAS = 3
_LARGE_NODE_SURCHARGE = 6
"""In margins, on a node that could hold all the pods."""
_NODES_PER_LARGEST = 2.5
"""A plan may have this many times the nodes that it would have of the largest size."""


@dataclass
class Lot:
    """Pods of one kind that may go to the same groups."""

    pods: list[Pod]
    allowed: Mask
    """By group."""
    per_node: int = _ANY_NUMBER
    exclusive: list[Hashable] = field(default_factory=list)
    """Host ports and anti-affinity terms: a node takes one pod of all the lots that share one."""
    twins: int = 0
    """The pods of all the lots that its kind was shared out over."""


def admitted(snapshot: Snapshot, pod: Pod, options: list[int]) -> Mask:
    """Which of these tentative nodes take the pod, but for its skew, which depends on where its twins go."""
    mask = fit.fitting(snapshot, pod, snapshot.tentative, without="PodTopologySpread")
    for spread in pod.shape.spread:
        mask = mask & with_key(snapshot, spread.topology_key)
    return mask[options]


class Lots:
    """Cuts kinds into lots, sharing out over zones those that spread."""

    def __init__(self, snapshot: Snapshot, options: list[int]) -> None:
        self.all: list[Lot] = []
        self._snapshot, self._options = snapshot, options
        self._counts: dict[Hashable, dict[str | None, int]] = {}
        self._load: Counter[str | None] = Counter()

    def add(self, pods: list[Pod], permitted: Mask) -> None:
        snapshot, pod = self._snapshot, pods[0]
        if any(snapshot.selects(term.selector, pod) for term in pod.shape.affinity):
            return  # where one goes decides where the rest may, so they are placed one by one
        allowed = permitted & admitted(snapshot, pod, self._options)
        if not allowed.any():
            return
        apart = [term for term in pod.shape.anti_affinity if snapshot.selects(term.selector, pod)]
        spreads = own_spreads(snapshot, pod)
        exclusive = [*(port[:2] for port in pod.shape.ports), *(t for t in apart if t.topology_key == HOSTNAME)]
        caps = [self._per_host(pod, spread) for spread in spreads if spread.topology_key == HOSTNAME]
        lot = Lot(dealt(pods), allowed, 1 if exclusive else min(caps, default=_ANY_NUMBER), [*exclusive])
        if term := next((term for term in apart if term.topology_key != HOSTNAME), None):
            self.all += self._shared_out(lot, term.topology_key, self._counts.setdefault(term, {}), most=1)
        elif spread := next((spread for spread in spreads if spread.topology_key != HOSTNAME), None):
            self.all += self._spread_out(lot, spread)
        else:
            self.all.append(lot)

    def _per_host(self, pod: Pod, spread: Spread) -> int:
        _, is_domain, floor = tally(self._snapshot, pod, spread, pod.shape.spread)
        return spread.max_skew + floor if is_domain.any() or spread.min_domains > 1 else _ANY_NUMBER

    def _domains(self, key: str) -> list[str | None]:
        return [self._snapshot.nodes[row].labels.get(key) for row in self._options]

    def _spread_out(self, lot: Lot, spread: Spread) -> Iterator[Lot]:
        pod, key = lot.pods[0], spread.topology_key
        if spread not in self._counts:
            pods, is_domain, _ = tally(self._snapshot, pod, spread, pod.shape.spread)
            values = self._snapshot.label(key).values
            self._counts[spread] = {values[code]: int(pods[code]) for code in np.flatnonzero(is_domain)}
        counts = self._counts[spread]
        growing = {domain for domain, allowed in zip(self._domains(key), lot.allowed, strict=True) if allowed}
        # A domain that cannot grow holds the floor down for the others.
        floors = [count for domain, count in counts.items() if domain not in growing]
        floors += [0] * (len(growing | counts.keys()) < spread.min_domains)
        return self._shared_out(lot, key, counts, min(floors, default=_ANY_NUMBER) + spread.max_skew)

    def _shared_out(self, lot: Lot, key: str, counts: dict[str | None, int], most: int) -> Iterator[Lot]:
        """Each pod goes to the emptiest domain, and among those to the one that this plan has loaded least."""
        domains = self._domains(key)
        growing = sorted({domain for domain, allowed in zip(domains, lot.allowed, strict=True) if allowed and domain})
        if not growing:
            yield lot
            return
        heap = [(counts.get(domain, 0), self._load[domain], domain) for domain in growing]
        heapq.heapify(heap)
        if len(lot.pods) == 1 and not self.all:  # a lone pod is free to take the cheapest domain that has room
            yield replace(lot, allowed=lot.allowed & fit.fitting(self._snapshot, lot.pods[0])[self._options])
            return
        shares: dict[str, list[Pod]] = defaultdict(list)
        for pod in lot.pods:
            count, load, domain = heap[0]
            if count >= most:
                break
            shares[domain].append(pod)
            counts[domain] = count + 1
            heapq.heapreplace(heap, (count + 1, load, domain))
        for domain, pods in shares.items():
            self._load[domain] += round(len(pods) * size(pods[0]) * 10_000)
            yield replace(
                lot,
                pods=pods,
                allowed=lot.allowed & np.array([each == domain for each in domains]),
                twins=len(lot.pods),
            )


def as_problem(
    snapshot: Snapshot,
    lots: Sequence[Lot],
    groups: Sequence[Group],
    options: list[int],
    allowance: Allowance,
    margin: float = 0.0,
) -> Problem:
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
    caps = [math.ceil(lot.twins / nodes) if lot.twins else _ANY_NUMBER for lot in lots]
    return replace(problem, per_node=np.minimum(problem.per_node, caps))


def _fewest_nodes(problem: Problem) -> float:
    return float((problem.counts @ problem.needs.astype(float) / problem.room.max(axis=0).clip(1)).max())


def _parting_replicas(problem: Problem, lots: Sequence[Lot]) -> Problem:
    """Where several nodes are bought anyway, none takes more than half of a controller's replicas."""
    if _fewest_nodes(problem) < _NODES_TO_PART_REPLICAS:
        return problem
    halves = np.where([_has_replicas(lot.pods) for lot in lots], (problem.counts + 1) // 2, _ANY_NUMBER)
    return replace(problem, per_node=np.minimum(problem.per_node, halves))


def _has_replicas(pods: list[Pod]) -> bool:
    return len(pods) >= 3 and max(Counter(pod.owner for pod in pods if pod.owner).values(), default=0) >= 3
