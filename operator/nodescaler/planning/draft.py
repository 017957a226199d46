"""One pass's plan while it is being drawn up: the cluster as it will be, and the nodes to be ordered for that."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial

from nodescaler.cluster.group import Group, State
from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.planning import skew
from nodescaler.planning.allowance import Allowance
from nodescaler.planning.buying import Purchase, buy, by_priority
from nodescaler.planning.demand import under_notice
from nodescaler.planning.eligibility import doubted, why_closed, why_halted
from nodescaler.planning.kinds import by_kind
from nodescaler.planning.new_nodes import add_nodes
from nodescaler.planning.placing import Placed, place_tightly
from nodescaler.planning.results import Health, Increase, Obstacle, Seat, Trigger
from nodescaler.planning.seating import Seating, add_arrivals, identity, seat
from nodescaler.planning.situation import Situation


class Draft:
    def __init__(self, situation: Situation, health: Health, seating: Seating) -> None:
        self.situation, self.health, self.seating = situation, health, seating
        self.snapshot = situation.snapshot.fork()
        self.allowance = Allowance.of(situation)
        self.ordered = add_arrivals(self.snapshot, situation, seating)
        self.planned: dict[str, Group] = {}
        self.seats: dict[Pod, str] = {}
        self._triggers: dict[str, Trigger] = {}

    @cached_property
    def closed(self) -> dict[str, Obstacle]:
        groups = self.situation.groups
        return {name: why for name, group in groups.items() if (why := why_closed(group, self.situation, self.health))}

    def skipped(self) -> dict[str, Obstacle]:
        """The groups that could not take one more node."""
        groups = self.situation.groups
        return {name: why for name, g in groups.items() if (why := self.closed.get(name) or self.allowance.obstacle(g))}

    def group_of(self, node: str) -> Group | None:
        managed = self.situation.managed.get(node)
        return managed[0] if managed else self.planned.get(node) or self.ordered.get(node)

    def _usable(self, groups: Sequence[Group] | None) -> Mask:
        """A pod that tolerates every taint would still not last on a node that is leaving or broken."""
        rows = self.snapshot.rows
        if groups is None:
            mask = self.snapshot.present.copy()
        else:
            names = {group.name for group in groups}
            mask = self.snapshot.mask(row for n, row in rows.items() if (g := self.group_of(n)) and g.name in names)
        for group in self.situation.groups.values():
            for member in group.having(State.UNREADY, State.DRAINING, State.DELETING):
                if member.node:
                    mask[rows[member.node.name]] = False
        return mask & ~under_notice(self.snapshot)

    def raise_to_minimums(self) -> None:
        for group in sorted(self.situation.groups.values(), key=lambda group: group.held is not None):
            missing = min(group.min_size - group.target, self.allowance.room_for(group))
            if missing > 0 and not why_halted(group, self.situation, self.health):
                nodes = {f"new:{group.name}:min-{number}": group for number in range(missing)}
                add_nodes(self.snapshot, nodes)
                self.allowance.take(group, missing)
                self._note(Purchase(nodes), "MinSize")

    def seat(self, kinds: list[list[Pod]], groups: Sequence[Group] | None = None) -> list[Pod]:
        """On nodes that exist, are on their way, or are planned already. Gives the pods that are left."""
        if not kinds:
            return []
        placed, left = seat(self.snapshot, kinds, self._usable(groups), self.seating)
        self.seats |= {pod: self.snapshot.nodes[row].name for pod, row in placed.items()}
        return left

    def seat_ahead(self, pods: list[Pod]) -> Placed:
        """Of pods that are left, those that only their skew keeps from room that there is."""
        ahead: Placed = {}
        if spreading := [pod for pod in pods if pod.shape.spread]:
            snapshot, usable, skipped = self.snapshot, self._usable(None), self.skipped()
            growing = [group for name, group in self.situation.groups.items() if name not in skipped]
            for kind in by_kind(snapshot, spreading):
                ahead |= skew.seat_ahead(snapshot, kind, usable, growing, partial(self.seating.row_of, snapshot))
            self.seats |= {pod: snapshot.nodes[row].name for pod, row in ahead.items()}
        return ahead

    def confirm(self, ahead: Placed) -> list[Pod]:
        """Gives the pods that lose such a seat again."""
        refused = skew.confirm(self.snapshot, ahead)
        for pod in refused:
            del self.seats[pod]
        return refused

    def buy(
        self, pods: list[Pod], trigger: Trigger, groups: Sequence[Group] | None = None, margin: float = 0.0
    ) -> list[Pod]:
        """Groups that are only planned for, as in DryRun, get what the others cannot serve."""
        offered = [group for group in groups or self.situation.groups.values() if group.name not in self.closed]
        for is_held in (False, True):
            if pods and (these := [group for group in offered if (group.held is not None) == is_held]):
                pods = self._buy_by_priority(pods, trigger, these, margin)
        return pods

    def _buy_by_priority(self, pods: list[Pod], trigger: Trigger, groups: list[Group], margin: float) -> list[Pod]:
        """One mix for all pods is the cheapest. Only where a limit binds do pods of higher priority choose first."""
        classes, unlikely = by_priority(pods), doubted(self.situation.groups.values(), self.situation.now)
        before = (self.snapshot.fork(), self.allowance.copy()) if len(classes) > 1 else None
        purchase = buy(self.snapshot, pods, groups, self.allowance, doubted=unlikely, margin=margin)
        outranked = any(pod.shape.priority > classes[-1][0].shape.priority for pod in purchase.left)
        if not (before and outranked and purchase.nodes and any(not self.allowance.room_for(g) for g in groups)):
            self._note(purchase, trigger)
            return purchase.left
        (self.snapshot, self.allowance), left = before, []
        for equals in classes:
            rest = self._fill_planned(equals)
            self._note(purchase := buy(self.snapshot, rest, groups, self.allowance, doubted=unlikely), trigger)
            left += purchase.left
        return left

    def _fill_planned(self, pods: list[Pod]) -> list[Pod]:
        among, placed = self.snapshot.mask(self.snapshot.rows[name] for name in self.planned), dict[Pod, int]()
        left = [
            pod for kind in by_kind(self.snapshot, pods) for pod in place_tightly(self.snapshot, kind, among, placed)
        ]
        self.seats |= {pod: self.snapshot.nodes[row].name for pod, row in placed.items()}
        return left

    def _note(self, purchase: Purchase, trigger: Trigger) -> None:
        self.planned |= purchase.nodes
        self.seats |= purchase.seats
        for group in purchase.nodes.values():
            self._triggers.setdefault(group.name, trigger)

    def seat_of(self, node: str) -> Seat:
        if managed := self.situation.managed.get(node):
            return Seat(node, managed[0].name, "starting" if managed[1].state == State.REGISTERED else "ready")
        if group := self.group_of(node):
            return Seat(node, group.name, "planned" if node in self.planned else "ordered")
        return Seat(node, None, "ready")

    def increases(self) -> tuple[Increase, ...]:
        nodes, pods = defaultdict[str, int](int), defaultdict(list)
        for group in self.planned.values():
            nodes[group.name] += 1
        for pod, node in self.seats.items():
            if pod.waiting and node in self.planned:
                pods[self.planned[node].name].append(pod)
        groups = (self.situation.groups[name] for name in sorted(nodes))
        return tuple(
            Increase(g.name, g.target, g.target + nodes[g.name], self._triggers[g.name], tuple(pods[g.name]), g.held)
            for g in groups
        )

    def remember(self) -> None:
        places = {name: self.seating.new_place(group) for name, group in self.planned.items() if not group.held}
        self.seating.seats = {identity(pod): places.get(node, node) for pod, node in self.seats.items()}
