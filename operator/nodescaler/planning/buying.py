"""Buys the cheapest mix of new nodes for some pods: groups of higher priority first, then by cost."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np

from nodescaler.cluster.group import Group
from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.allowance import Allowance
from nodescaler.planning.balance import balanced
from nodescaler.planning.kinds import by_kind
from nodescaler.planning.lots import Lot, Lots
from nodescaler.planning.mix import Bin, Problem, pods_in, solve
from nodescaler.planning.new_nodes import add_node, add_nodes, add_options
from nodescaler.planning.placing import Placed, place_as_proposed, place_tightly
from nodescaler.planning.problems import as_problem, dealing_twins
from nodescaler.scheduling import fit, node_resources

Kinds = list[list[Pod]]
_MOST_MARGINS = 1.4
"""A margin may add this many times its share to the bill."""
_MIX_ROUNDS = 3  # a pod with affinity can be planned only once its partner has been


@dataclass
class Purchase:
    nodes: dict[str, Group] = field(default_factory=dict)
    seats: dict[Pod, str] = field(default_factory=dict)
    left: list[Pod] = field(default_factory=list)


def buy(
    snapshot: Snapshot,
    pods: Iterable[Pod],
    groups: Sequence[Group],
    allowance: Allowance,
    doubted: frozenset[str] = frozenset(),
    margin: float = 0.0,
) -> Purchase:
    """Adds the nodes to the snapshot with the pods on them, and takes them from the allowance.

    `doubted` groups are tried last. `margin` is the share of cpu and memory that the mix leaves free on each node.
    """
    kinds = by_kind(snapshot, pods)
    groups = [group for group in groups if group.template and allowance.room_for(group)]
    if not kinds or not groups:
        return Purchase(left=[pod for kind in kinds for pod in kind])
    buyer = _Buyer(snapshot, groups, allowance, margin)
    for tier, is_last_resort in _tiers(groups, doubted):
        kinds = buyer.serve(kinds, tier, is_last_resort)
    return buyer.close(kinds)


def _tiers(groups: Sequence[Group], doubted: frozenset[str]) -> Iterator[tuple[Mask, bool]]:
    """After all others come groups that have failed these very pods, the longest ago first."""
    ranks = [(group.name in doubted, -group.priority) for group in groups]
    for rank in sorted(set(ranks)):
        yield np.array([each == rank for each in ranks]), False
    failures = [group.memory.backoff.failed_at // 60 if group.memory.backoff else None for group in groups]
    for minute in sorted({each for each in failures if each is not None}):
        yield np.array([each == minute for each in failures]), True


class _Buyer:
    def __init__(self, snapshot: Snapshot, groups: Sequence[Group], allowance: Allowance, margin: float) -> None:
        self.snapshot, self.groups, self.allowance, self.margin = snapshot, groups, allowance, margin
        self.options = add_options(snapshot, groups)
        self.bought: dict[int, Group] = {}
        self.placed: Placed = {}
        self.failed_at = np.array([g.memory.backoff.failed_at if g.memory.backoff else -np.inf for g in groups])
        self._serials = count(1)

    def serve(self, kinds: Kinds, tier: Mask, is_last_resort: bool) -> Kinds:
        def permitted(kind: list[Pod]) -> Mask:
            waits_since = min((pod.created for pod in kind if pod.waiting), default=np.inf)
            return tier if is_last_resort else tier & (self.failed_at < waits_since)

        for _ in range(_MIX_ROUNDS):
            before = len(self.placed)
            self._buy_mix(kinds, [permitted(kind) for kind in kinds])
            kinds = self._fill_gaps(kinds)
            if len(self.placed) == before:
                break
        for kind in kinds:
            self._buy_one_by_one(kind, permitted(kind))
        return self._fill_gaps(kinds)

    def _fill_gaps(self, kinds: Kinds) -> Kinds:
        waiting = [rest for kind in kinds if (rest := [pod for pod in kind if pod not in self.placed])]
        if not self.bought:
            return waiting
        among = self.snapshot.mask(self.bought)
        return [rest for kind in waiting if (rest := place_tightly(self.snapshot, kind, among, self.placed))]

    def _name(self, group: Group) -> str:
        return next(name for n in self._serials if (name := f"new:{group.name}:{n}") not in self.snapshot.rows)

    def _buy_mix(self, kinds: Kinds, permitted: list[Mask]) -> None:
        snapshot, lots = self.snapshot, Lots(self.snapshot, self.options)
        affordable = np.array([self.allowance.room_for(group) > 0 for group in self.groups])
        for kind, mask in zip(kinds, permitted, strict=True):
            lots.add(kind, mask & affordable)
        if not lots.all:
            return
        problem, mix = self._solve(lots.all)
        bins = balanced(mix, problem, self.groups, self.allowance)
        groups = [self.groups[each.group] for each in bins]
        rows = add_nodes(snapshot, {self._name(group): group for group in groups})
        self.bought |= zip(rows, groups, strict=True)
        queues, proposed = [iter(lot.pods) for lot in lots.all], dict[Pod, int]()
        for row, each in zip(rows, bins, strict=True):
            proposed |= {next(queues[lot]): row for lot, number in each.pods for _ in range(number)}
        for kind in kinds:
            place_as_proposed(snapshot, {pod: proposed[pod] for pod in kind if pod in proposed}, self.placed)
        self._return_unused(rows)

    def _solve(self, lots: list[Lot]) -> tuple[Problem, list[Bin]]:
        """With the margin, and twins dealt over the nodes, as far as whole nodes do not make either too dear."""
        stated = partial(as_problem, self.snapshot, lots, self.groups, self.options, self.allowance)
        plain = stated()
        if self.margin:
            padded, tightest = stated(self.margin), solve(plain, effort=0)
            ceiling = plain.cost(tightest) * (1 + _MOST_MARGINS * self.margin)
            have_rivals = any(lot.twins for lot in lots) and len({lot.pods[0].shape for lot in lots}) > 1
            for problem in (dealing_twins(padded, lots), padded) if have_rivals else (padded,):
                if pods_in(bins := solve(problem)) >= pods_in(tightest) and plain.cost(bins) <= ceiling:
                    return problem, bins
        return plain, solve(plain)

    def _buy_one_by_one(self, kind: list[Pod], permitted: Mask) -> None:
        """The plain way, which is always valid: a node of the group that holds these pods most cheaply, and again."""
        snapshot, pods = self.snapshot, kind
        while pods := place_tightly(snapshot, pods, snapshot.mask(self.bought), self.placed):
            fits = permitted & fit.fitting(snapshot, pods[0], snapshot.tentative)[self.options]
            offers = [
                (group.price / min(len(pods), node_resources.copies(snapshot, pods[0], self.options[index])), index)
                for index in np.flatnonzero(fits).tolist()
                if self.allowance.room_for(group := self.groups[index])
            ]
            if not offers:
                return
            group = self.groups[min(offers)[1]]
            row = add_node(snapshot, group, self._name(group))
            self.bought[row] = group
            self.allowance.take(group)
            if place_as_proposed(snapshot, {pods[0]: row}, self.placed):
                self._return_unused([row])
                return
            pods = pods[1:]

    def _return_unused(self, rows: list[int]) -> None:
        for row in sorted(set(rows) - set(self.placed.values())):
            self.allowance.take(self.bought.pop(row), -1)
            self.snapshot.remove_node(self.snapshot.nodes[row].name)

    def close(self, left: Kinds) -> Purchase:
        nodes = self.snapshot.nodes
        for row in self.options:
            self.snapshot.remove_node(nodes[row].name)
        return Purchase(
            {nodes[row].name: group for row, group in self.bought.items()},
            {pod: nodes[row].name for pod, row in self.placed.items()},
            [pod for kind in left for pod in kind],
        )


def by_priority(pods: Iterable[Pod]) -> list[list[Pod]]:
    """The highest first."""
    classes = defaultdict(list)
    for pod in pods:
        classes[pod.shape.priority].append(pod)
    return [classes[priority] for priority in sorted(classes, reverse=True)]
