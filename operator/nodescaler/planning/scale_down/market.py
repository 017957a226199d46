"""The groups from which replacements may be bought, and the cheapest few nodes that add up to a given room."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from nodescaler.cluster.group import Group
from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import ZONE
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.allowance import Allowance
from nodescaler.planning.eligibility import why_closed
from nodescaler.planning.new_nodes import add_options
from nodescaler.planning.results import Health
from nodescaler.planning.scale_down.scoring import Floats
from nodescaler.planning.situation import Situation
from nodescaler.scheduling import fit

Basket = tuple[int, ...]
"""One size for each node to buy. A size is named by the index of its cheapest group."""
_MOST_SIZES = 16
_MOST_STEPS = 8


class Market:
    def __init__(self, situation: Situation, health: Health, resources: Sequence[str]) -> None:
        self.allowance = Allowance.of(situation)
        every = sorted(situation.groups.values(), key=lambda group: (group.price, group.name))
        self.groups = [g for g in every if not why_closed(g, situation, health) and self.allowance.room_for(g)]
        self._empty = Snapshot()
        self._empty.tables = situation.snapshot.tables.copy()
        self._rows = np.array(add_options(self._empty, self.groups), np.int64)
        nothing = np.zeros(self._empty.size)
        self.room: Floats = np.array(
            [self._empty.free.get(name, nothing)[self._rows] for name in resources], float
        ).T.clip(0)
        self.prices: Floats = np.array([group.price for group in self.groups])
        sizes: dict[bytes, int] = {}
        self._size = np.array([sizes.setdefault(room.tobytes(), len(sizes)) for room in self.room], np.int64)
        self._admits: dict[Hashable, Mask] = {}

    def permitted(self, old: Group) -> Mask:
        """Where the pods of this group's nodes may be sent."""
        spot_ok = not old.spot or old.policy.scale_down.spot_to_spot
        return np.array(
            [
                g.priority >= old.priority and (spot_ok or not g.spot) and (bool(old.held) or not g.held)
                for g in self.groups
            ],
            bool,
        )

    def room_of(self, buys: Mapping[str, int]) -> Floats:
        room: Floats = np.array([buys.get(group.name, 0) for group in self.groups]) @ self.room
        return room

    def priced(self) -> Mask:
        return np.array([group.price_source != "Estimated" for group in self.groups], bool)

    def admits(self, pod: Pod) -> Mask:
        """The groups whose empty node would take the pod, if the pods that it must be near were there."""
        key = (pod.shape, pod.namespace, pod.claims)
        if key not in self._admits:
            self._admits[key] = fit.fitting(self._empty, pod, without="InterPodAffinity")[self._rows]
        return self._admits[key]

    def sizes(self, among: Mask, needy: Iterable[Pod]) -> tuple[list[int], Mask]:
        """The sizes on offer, and which of them take every one of these pods, in one zone or another."""
        groups = among.nonzero()[0]
        cheapest = groups[np.unique(self._size[groups], return_index=True)[1]]
        takes_all = np.ones(len(cheapest), bool)
        for admitted in {id(mask): mask for mask in map(self.admits, needy)}.values():
            takes_all &= np.bincount(self._size[admitted & among], minlength=len(self.groups))[self._size[cheapest]] > 0
        return cheapest.tolist(), takes_all

    def covers(
        self, need: Floats, sizes: tuple[list[int], Mask], ceiling: float, most: int, gap: Floats | float = 0.0
    ) -> list[tuple[float, Basket]]:
        """The cheapest baskets of one or two sizes with this much room, each with a different number of nodes.

        `gap` is the room that each node is expected to leave unused.
        """
        offered, takes_all = np.array(sizes[0], np.int64), sizes[1]
        if not takes_all.any():
            return []
        room = np.maximum(self.room[offered] - gap, 1e-9)
        alone = np.ceil((need / room).max(axis=1)).clip(1)
        handy = np.argsort((alone - 0.5) * self.prices[offered] * ~(takes_all & (alone == 1)), kind="stable")[
            :_MOST_SIZES
        ]
        offered, room, alone, takes_all = offered[handy], room[handy], alone[handy], takes_all[handy]
        firsts = np.ceil(alone[:, None] * np.arange(1, _MOST_STEPS + 1) / _MOST_STEPS)
        rest = need - firsts[:, :, None] * room[:, None, :]
        seconds = np.ceil((rest[:, :, None, :] / room).max(axis=3)).clip(0)
        costs = (firsts * self.prices[offered][:, None])[:, :, None] + seconds * self.prices[offered]
        costs[~takes_all] = np.inf
        found: dict[float, tuple[float, Basket]] = {}
        for flat in np.argsort(costs, axis=None, kind="stable")[: 40 * most].tolist():
            first, step, second = flat // costs[0].size, flat // len(offered) % _MOST_STEPS, flat % len(offered)
            cost, ones, others = costs[first, step, second], int(firsts[first, step]), seconds[first, step, second]
            if cost > ceiling or cost == np.inf or len(found) == most:
                break
            if ones + others not in found:
                found[ones + others] = (
                    float(cost),
                    (int(offered[first]),) * ones + (int(offered[second]),) * int(others),
                )
        return list(found.values())

    def order(
        self, basket: Basket, among: Mask, pods: Sequence[Pod], shortage: Mapping[str | None, float]
    ) -> Mapping[str, int] | None:
        """A group for each node. `shortage` has the cores that each zone lacks for the pods that cannot leave it."""
        lacks, buys, allowance = defaultdict(float, shortage), Counter[str](), self.allowance.copy()
        takers = sum((self.admits(pod).astype(int) for pod in pods), np.zeros(len(self.groups), int))
        for size in sorted(basket, key=lambda size: -self.prices[size]):
            alike = (among & (self._size == self._size[size])).nonzero()[0].tolist()
            offers = [
                (-lacks[_zone(group)] if shortage else 0, -takers[index], group.price, buys[group.name], index)
                for index in alike
                if allowance.room_for(group := self.groups[index]) and (takers[index] or not pods)
            ]
            if not offers:
                return None
            group = self.groups[min(offers)[-1]]
            allowance.take(group)
            buys[group.name] += 1
            lacks[_zone(group)] -= group.template.allocatable.get("cpu", 0) if group.template else 0
        return buys

    def sells(self, buys: Mapping[str, int], among: Mask) -> bool:
        allowance, offered = self.allowance.copy(), {self.groups[i].name: self.groups[i] for i in among.nonzero()[0]}
        for name, count in buys.items():
            if name not in offered or allowance.room_for(offered[name]) < count:
                return False
            allowance.take(offered[name], count)
        return True


def _zone(group: Group) -> str | None:
    return group.template.labels.get(ZONE) if group.template else None
