"""Evictions played through on a copy of the cluster, with each successor landing where the scheduler would put it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nodescaler.cluster.group import Group, State, Why
from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import TO_BE_DELETED, ZONE, Amounts
from nodescaler.cluster.pod import Owner, Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.demand import under_notice
from nodescaler.planning.new_nodes import add_node
from nodescaler.planning.scale_down import scoring
from nodescaler.planning.scale_down.headroom import Headroom
from nodescaler.planning.scale_down.steps import Steps
from nodescaler.planning.seating import identity
from nodescaler.planning.situation import Situation
from nodescaler.scheduling import fit

NO_PLACE = "NoPlaceToMovePods"
ATTEMPTS = 10
"""At finding an order, once a move has begun. A move is chosen with fewer, which leaves it a margin."""
_MOST_SCORED = 100
"""From here on the scheduler scores only a sample of the nodes, so no choice can be foretold."""


class Landing(NamedTuple):
    pod: Pod
    """The successor."""
    row: int
    choices: int
    wishes_lost: float
    """Soft preferences that held on its old node and do not on this one."""


class Played(NamedTuple):
    order: list[Pod]
    landings: list[Landing]
    stuck: Pod | None = None
    why: Why | None = None


class Rehearsal:
    def __init__(self, situation: Situation, after: Snapshot) -> None:
        self.hints: Mapping[str, str] = {}
        """By pod, the node that an earlier rehearsal found. Trying it first keeps a plan steady."""
        self.situation = situation
        self.snapshot = after.fork()
        self.open = self.snapshot.mask()
        """The nodes on which successors may land."""
        self.homes: dict[Owner | None, dict[int, int]] = {}
        """Each controller's pods, counted by row."""
        self.expendable: dict[int, tuple[Pod, ...]] = {}
        """By row. They are lifted off, since a successor would preempt them."""
        self.guests = Counter[int]()
        """By row, the successors that have landed."""
        self._awaited: list[tuple[Pod, int]] = []
        self._headroom = Headroom(situation)
        self._headroom_missing = 0
        self._added: list[int] = []
        self._fullness = np.zeros(0)
        self._undo: list[Callable[[], object]] = []

    def prepare(self) -> Steps[None]:
        snapshot, managed, noticed = self.snapshot, self.situation.managed, under_notice(self.snapshot)
        for name, row in snapshot.rows.items():
            node, (group, member) = snapshot.nodes[row], managed.get(name) or (None, None)
            is_ready = member.state is State.READY if member else node.ready
            self.open[row] = is_ready and bool(node.uid) and not node.deleting and not noticed[row]
            self._headroom.note(row, group.policy_name if group else "")
            self._take_stock(row)
            yield
        self.reserve(0)
        for pod, row in self._awaited:
            self.move(pod, row)
            yield
        self.commit()
        self._headroom_missing = self._headroom.missing(snapshot, self.open)

    def _take_stock(self, row: int) -> None:
        snapshot, expendable = self.snapshot, self.situation.policy.scale_up.expendable_priority
        for pod in snapshot.residents[row]:
            if self._headroom.is_placeholder(pod):
                fit.forget(snapshot, pod, row)
            elif pod.shape.priority < expendable and pod.uid and pod.node and not pod.is_daemon:
                fit.forget(snapshot, pod, row)
                self.expendable[row] = (*self.expendable.get(row, ()), pod)
            elif pod.deadline is None or self._awaits_successor(pod, row):
                homes = self.homes.setdefault(pod.owner, {})
                homes[row] = homes.get(row, 0) + 1
        snapshot.work += 3 + len(snapshot.residents[row])

    def _awaits_successor(self, pod: Pod, row: int) -> bool:
        """A StatefulSet replaces an evicted pod only when it has stopped. Until then its room is kept."""
        if pod.owner and pod.owner.kind == "StatefulSet" and self.snapshot.nodes[row].has_taint(TO_BE_DELETED):
            self._awaited.append((pod, row))
            return True
        return False

    def reserve(self, nodes: int) -> None:
        self.snapshot.reserve(nodes)
        if self.snapshot.size != len(self._fullness):
            self.open = np.pad(self.open, (0, self.snapshot.size - len(self.open)))
            self._fullness = scoring.fullness(self.snapshot, np.arange(self.snapshot.size), {})

    def checkpoint(self) -> int:
        return len(self._undo)

    def commit(self) -> None:
        self._undo.clear()

    def roll_back(self, checkpoint: int) -> None:
        while len(self._undo) > checkpoint:
            self._undo.pop()()

    def set_open(self, rows: Iterable[int], is_open: bool) -> None:
        for row in rows:
            self._undo.append(partial(self._set_open, row, self.open[row]))
            self.open[row] = is_open

    def _set_open(self, row: int, is_open: bool) -> None:
        self.open[row] = is_open

    def add(self, group: Group, name: str) -> int:
        """Adds a new node of the group, open to successors."""
        self.reserve(1)
        row = add_node(self.snapshot, group, name)
        self._added.append(row)
        self._headroom.note(row, group.policy_name)
        self._undo += (self._added.pop, partial(self._headroom.forget, group.policy_name))
        self._undo.append(partial(self.snapshot.remove_node, name))
        self.set_open([row], True)
        self._measure(row)
        self.snapshot.work += 250
        return row

    def move(self, pod: Pod, row: int) -> Landing | None:
        """Evicts one pod. If its successor has no place, the caller rolls back."""
        snapshot, heir = self.snapshot, self.successor(pod)
        self._lift(pod, row)
        self._undo.append(partial(self._put, pod, row))
        fits = fit.fitting(snapshot, heir, self.open)
        if not (choices := int(np.count_nonzero(fits))):
            return None
        chosen = self._choose(heir, fits, choices)
        before, now = (
            scoring.unmet_wishes(snapshot, heir, np.array([row, chosen])) if heir.shape.preferences else (0, 0)
        )
        self._put(heir, chosen)
        self.guests[chosen] += 1
        self._undo += (partial(self._lift, heir, chosen), partial(self.guests.subtract, (chosen,)))
        snapshot.work += 12
        return Landing(heir, chosen, choices, max(0.0, now - before))

    def keeps_headroom(self) -> bool:
        """Whether the nodes that stay, and the new ones, have as much of it as there was."""
        usable = self.open | self.snapshot.mask(self._added)
        return self._headroom.missing(self.snapshot, usable) <= self._headroom_missing

    def _choose(self, pod: Pod, fits: Mask, choices: int) -> int:
        hinted = self.snapshot.rows.get(self.hints.get(identity(pod), ""))
        if hinted is not None and fits[hinted]:
            return hinted
        fits = scoring.unshunned(self.snapshot, pod, fits)
        if choices == 1 or (choices > _MOST_SCORED and not pod.shape.preferences):
            return int(np.where(fits, self._fullness, np.inf).argmin())
        siblings = self.homes[pod.owner] if pod.owner else {}
        return scoring.favourite(self.snapshot, pod, fits.nonzero()[0][:_MOST_SCORED], siblings)

    def play(self, rows: Mapping[Pod, int], keep_apart: bool, attempts: int = 1) -> Steps[Played]:
        """Moves all these pods off their rows, or none. A pod that gets stuck goes first in the next attempt."""
        start, order = self.checkpoint(), list(rows)
        spread = {pod.owner: self._domains(pod) for pod in order} if keep_apart else {}
        while True:
            played = Played(order, [])
            for pod in order:
                landing = self.move(pod, rows[pod])
                if landing is None or (keep_apart and self._domains(pod) < spread[pod.owner]):
                    played = played._replace(stuck=pod, why=_gathers(pod) if landing else _no_place(pod))
                    break
                played.landings.append(landing)
                yield
            if played.stuck is None:
                return played
            self.roll_back(start)
            attempts -= 1
            if not attempts or played.stuck is order[0]:
                return played
            order = [played.stuck, *(pod for pod in order if pod is not played.stuck)]

    def successor(self, pod: Pod) -> Pod:
        """A pod that was shrunk in place comes back at its template's size."""
        controller = self.snapshot.tables.controller_of(pod)
        if controller is None or controller.requests == pod.shape.requests:
            return replace(pod, resized=None, deadline=None) if pod.resized or pod.deadline else pod
        asked = dict(pod.shape.requests)
        asked |= {name: amount for name, amount in controller.requests if amount > asked.get(name, 0)}
        return replace(
            pod, resized=None, deadline=None, shape=replace(pod.shape, requests=tuple(sorted(asked.items())))
        )

    def _domains(self, pod: Pod) -> int:
        """0 if the controller's pods are all on one node, 1 if in one zone against their wish, else 2."""
        homes = self.homes.get(pod.owner, ()) if pod.owner and pod.uid else ()
        if len(homes) < 2:
            return 0
        if _asks_for_zones(pod):
            codes = self.snapshot.label(ZONE).codes
            return min(2, len({codes[row] for row in homes}))
        return 2

    def _lift(self, pod: Pod, row: int) -> None:
        fit.forget(self.snapshot, pod, row)
        homes = self.homes[pod.owner]
        homes[row] -= 1
        if not homes[row]:
            del homes[row]
        self._measure(row)

    def _put(self, pod: Pod, row: int) -> None:
        fit.assume(self.snapshot, pod, row)
        homes = self.homes[pod.owner]
        homes[row] = homes.get(row, 0) + 1
        self._measure(row)

    def _measure(self, row: int) -> None:
        free, has, fullest = self.snapshot.free, self.snapshot.nodes[row].allocatable, 0.0
        for name in scoring.SCORED:
            if name in free:
                fullest = max(fullest, 1 - free[name].item(row) / (has.get(name, 0) + 1))
        self._fullness[row] = fullest


def hardness(pod: Pod, node_size: Amounts) -> float:
    """Pods are evicted hardest first, while the free room is still in large pieces."""
    shape, share = pod.shape, 0.0
    for name, amount in shape.requests:  # thrice as quick as `max`, and every pod of a scan passes here
        if (part := amount / (node_size.get(name) or amount)) > share:
            share = part
    return share * (2 if shape.spread or shape.affinity or shape.anti_affinity or shape.ports or pod.claims else 1)


def _no_place(pod: Pod) -> Why:
    return Why(NO_PLACE, f"pod {pod.key} fits on no ready node that stays")


def _gathers(pod: Pod) -> Why:
    owner = f"{pod.owner.kind} {pod.namespace}/{pod.owner.name}" if pod.owner else pod.key
    return Why("WouldGatherReplicas", f"all pods of {owner} would end up on one node or in one zone")


def _asks_for_zones(pod: Pod) -> bool:
    shape, soft = pod.shape, pod.shape.preferences
    if not (shape.spread or soft):
        return False
    keys = [spread.topology_key for spread in (*shape.spread, *(soft.spread if soft else ()))]
    return ZONE in keys or (soft is not None and any(term.topology_key == ZONE for _, term in soft.anti_affinity))
