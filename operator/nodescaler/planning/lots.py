"""Cuts kinds of pod into lots, whose pods may go to the same groups."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import HOSTNAME
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.shape import Spread
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.kinds import dealt
from nodescaler.planning.prices import size
from nodescaler.planning.skew import own_spreads
from nodescaler.scheduling import fit
from nodescaler.scheduling.pod_topology_spread import tally, with_key

ANY_NUMBER = 10**6


@dataclass
class Lot:
    """Pods of one kind that may go to the same groups."""

    pods: list[Pod]
    allowed: Mask
    """By group."""
    per_node: int = ANY_NUMBER
    exclusive: list[Hashable] = field(default_factory=list)
    """Host ports and anti-affinity terms: a node takes one pod of all the lots that share one."""
    twins: int = 0
    """The pods of all the lots that its kind was shared out over."""


def _admitted(snapshot: Snapshot, pod: Pod, options: list[int]) -> Mask:
    """Which of these tentative nodes take the pod, but for its skew, which depends on where its twins go."""
    mask = fit.fitting(snapshot, pod, snapshot.tentative, without="PodTopologySpread")
    for spread in pod.shape.spread:
        mask = mask & with_key(snapshot, spread.topology_key)
    return mask[options]


class Lots:
    """Kinds that spread are shared out over their zones."""

    def __init__(self, snapshot: Snapshot, options: list[int]) -> None:
        self.all: list[Lot] = []
        self._snapshot, self._options = snapshot, options
        self._counts: dict[Hashable, dict[str | None, int]] = {}
        self._load: Counter[str | None] = Counter()

    def add(self, pods: list[Pod], permitted: Mask) -> None:
        snapshot, pod = self._snapshot, pods[0]
        if any(snapshot.selects(term.selector, pod) for term in pod.shape.affinity):
            return  # where one goes decides where the rest may, so they are placed one by one
        allowed = permitted & _admitted(snapshot, pod, self._options)
        if not allowed.any():
            return
        apart = [term for term in pod.shape.anti_affinity if snapshot.selects(term.selector, pod)]
        spreads = own_spreads(snapshot, pod)
        exclusive = [*(port[:2] for port in pod.shape.ports), *(t for t in apart if t.topology_key == HOSTNAME)]
        caps = [self._per_host(pod, spread) for spread in spreads if spread.topology_key == HOSTNAME]
        lot = Lot(dealt(pods), allowed, 1 if exclusive else min(caps, default=ANY_NUMBER), [*exclusive])
        if term := next((term for term in apart if term.topology_key != HOSTNAME), None):
            self.all += self._shared_out(lot, term.topology_key, self._counts.setdefault(term, {}), most=1)
        elif spread := next((spread for spread in spreads if spread.topology_key != HOSTNAME), None):
            self.all += self._spread_out(lot, spread)
        else:
            self.all.append(lot)

    def _per_host(self, pod: Pod, spread: Spread) -> int:
        _, is_domain, floor = tally(self._snapshot, pod, spread, pod.shape.spread)
        return spread.max_skew + floor if is_domain.any() or spread.min_domains > 1 else ANY_NUMBER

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
        return self._shared_out(lot, key, counts, min(floors, default=ANY_NUMBER) + spread.max_skew)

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
