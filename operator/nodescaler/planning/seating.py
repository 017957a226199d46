"""Seats pods on the nodes that exist or are on their way, and remembers each seat for the next pass.

A tight plan could not be found again by fitting pods one after another. Without this memory every pass would find
a few pods left over, and buy for them.
"""

from collections.abc import Hashable, Mapping
from copy import copy
from dataclasses import dataclass, field

from nodescaler.cluster.group import Group, State
from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.demand import Nominations
from nodescaler.planning.new_nodes import add_daemons, add_nodes, as_started
from nodescaler.planning.placing import Placed, place_as_proposed, place_tightly
from nodescaler.planning.prices import size
from nodescaler.planning.results import Stuck
from nodescaler.planning.situation import Situation
from nodescaler.scheduling import fit

NEW_NODE_SECONDS = 60.0
"""For this long after it turns ready, a node may still be waiting for its DaemonSet pods and its planned pods."""


def identity(pod: Pod) -> str:
    return pod.uid or pod.key


@dataclass
class Seating:
    """All that scale-up carries from pass to pass. Losing it in a restart costs some packing, and no safety."""

    seats: dict[str, str] = field(default_factory=dict)
    """Each pod's node."""
    places: dict[str, list[str]] = field(default_factory=dict)
    """For each group, the made-up names of the nodes that have not registered."""
    registered: dict[str, set[str]] = field(default_factory=dict)
    """For each group that has places, its real nodes at the last pass."""
    landed_at: float = float("-inf")
    """When a seated pod last stopped waiting."""
    displaced: dict[str, float] = field(default_factory=dict)
    nominations: Nominations = field(default_factory=dict)
    refused: dict[Hashable, float] = field(default_factory=dict)
    """Since when the scheduler has refused each kind that seems to fit a ready node."""
    tried: set[Hashable] = field(default_factory=set)
    tried_at: float = float("-inf")
    turns: dict[Hashable, float] = field(default_factory=dict)
    """When each intricate kind was last looked at."""
    templates: object = None
    skipped: object = None
    hopeless: dict[Hashable, tuple[float, Stuck]] = field(default_factory=dict)
    """Kinds that no group helped, given those `templates` and `skipped` groups, and when each is due again."""
    serial: int = 0

    def copy(self) -> "Seating":
        """For a plan that will not be acted on."""
        parts = {name: copy(part) for name, part in vars(self).items()}
        parts["places"] = {name: places.copy() for name, places in self.places.items()}
        return Seating(**parts)

    def row_of(self, snapshot: Snapshot, pod: Pod) -> int | None:
        return snapshot.rows.get(self.seats.get(identity(pod), ""))

    def had_a_seat(self, snapshot: Snapshot, pod: Pod) -> bool:
        """On a node that is still there or on its way."""
        return identity(pod) in self.displaced or self.row_of(snapshot, pod) is not None

    def was_ordered_for(self, pod: Pod) -> bool:
        return self.seats.get(identity(pod), "").startswith("ordered:")

    def new_place(self, group: Group) -> str:
        self.serial += 1
        name = f"ordered:{group.name}:{self.serial}"
        self.places.setdefault(group.name, []).append(name)
        if group.name not in self.registered:
            self.registered[group.name] = _node_names(group)
        return name

    def follow(self, groups: Mapping[str, Group]) -> None:
        """A node that has registered takes over a place and its pods. Places of machines that failed are dropped."""
        heirs: dict[str, str] = {}
        before, self.places = self.places, {}
        known, self.registered = self.registered, {}
        for name, group in groups.items():
            places, coming = before.get(name, []), len(group.having(State.ORDERED, State.CREATING))
            if places:
                nodes = _node_names(group)
                newcomers = sorted(nodes - known[name])[: max(0, len(places) - coming)]
                heirs |= zip(places, newcomers, strict=False)
                if places := places[len(newcomers) :][:coming]:
                    self.places[name], self.registered[name] = places, nodes
            for _ in range(coming - len(places)):
                self.new_place(group)
        if heirs:
            self.seats = {pod: heirs.get(node, node) for pod, node in self.seats.items()}


def _node_names(group: Group) -> set[str]:
    return {member.node.name for member in group.members if member.node}


def add_arrivals(snapshot: Snapshot, situation: Situation, seating: Seating) -> dict[str, Group]:
    """Shows every machine on its way as the node that it will be. Gives those that have not registered."""
    groups = situation.groups
    seating.follow(groups)
    ordered = {
        place: groups[name] for name, places in seating.places.items() if groups[name].template for place in places
    }
    add_nodes(snapshot, ordered)
    rows = [as_started(snapshot, g, m.node) for g in groups.values() for m in g.having(State.REGISTERED) if m.node]
    recent = situation.now - NEW_NODE_SECONDS
    rows += [
        snapshot.rows[m.node.name]
        for g in groups.values()
        for m in g.by_state[State.READY]
        if m.node and m.since > recent
    ]
    add_daemons(snapshot, rows)
    return ordered


def seat(snapshot: Snapshot, kinds: list[list[Pod]], among: Mask, seating: Seating) -> tuple[Placed, list[Pod]]:
    """Pods keep their seats where they can. Gives each pod's row, and the pods that fit nowhere."""
    placed, left = _sweep(snapshot, kinds, among, seating, may_displace=False)
    if not any(seating.had_a_seat(snapshot, pod) for pod in left):
        return placed, left
    # Other pods have taken planned room. Small pods find room more easily, so let the large ones have theirs.
    _lift(snapshot, placed)
    other, fewer = _sweep(snapshot, kinds, among, seating, may_displace=True)
    if sum(map(size, fewer)) < sum(map(size, left)):
        return other, fewer
    _lift(snapshot, other)
    for pod, row in placed.items():
        fit.assume(snapshot, pod, row)
    return placed, left


def _lift(snapshot: Snapshot, placed: Placed) -> None:
    for pod, row in reversed(placed.items()):
        fit.forget(snapshot, pod, row)


def _sweep(
    snapshot: Snapshot, kinds: list[list[Pod]], among: Mask, seating: Seating, may_displace: bool
) -> tuple[Placed, list[Pod]]:
    placed: Placed = {}

    def keep_seats(kind: list[Pod]) -> None:
        rows = ((pod, seating.row_of(snapshot, pod)) for pod in kind if pod not in placed)
        place_as_proposed(snapshot, {pod: row for pod, row in rows if row is not None and among[row]}, placed)

    def find_seats(kind: list[Pod]) -> list[Pod]:
        return place_tightly(snapshot, [pod for pod in kind if pod not in placed], among, placed)

    for kind in kinds:
        keep_seats(kind)
        if may_displace:
            find_seats(kind)
    for kind in kinds:
        if kind[0].shape.affinity or kind[0].shape.spread:
            keep_seats(kind)  # these may have needed another kind's pods in place
    return placed, [pod for kind in kinds for pod in find_seats(kind)]
