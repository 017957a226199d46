"""For every node at once, the first of many things (volumes, capacities) that each reach only some nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from nodescaler.cluster.indexes import Counts, Mask
from nodescaler.cluster.selectors import NodeTerm
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.scheduling.node_affinity import labelled

_MOST_PLACES = 64
_Entries = list[tuple[int, tuple[str, ...]]]
"""Things, each with the label values of a place."""


class _Layer(NamedTuple):
    """Things of which each is in one place, where each node is in at most one place too."""

    things: Counts
    places: Counts
    place_of: dict[tuple[str, ...], int]


def _layer(entries: _Entries) -> _Layer:
    place_of: dict[tuple[str, ...], int] = {}
    places = [place_of.setdefault(place, len(place_of)) for _, place in entries]
    return _Layer(np.array([thing for thing, _ in entries]), np.array(places), place_of)


class Reach:
    """Terms that list values of the same labels share a layer, so a volume for each of 5,000 nodes makes only one."""

    def __init__(self, reaches: Sequence[tuple[NodeTerm, ...]]) -> None:
        self.nothing = len(reaches)
        """The answer for a node that nothing reaches."""
        self._name = object()  # not `self`, which the columns would then keep alive
        listed, others = defaultdict[tuple[str, ...], _Entries](list), defaultdict[NodeTerm, _Entries](list)
        for thing, terms in enumerate(reaches):
            for term in terms:
                values = [requirement.values for requirement in term.labels if requirement.operator == "In"]
                if len(values) == len(term.labels) > 0 and prod(map(len, values)) <= _MOST_PLACES:
                    listed[tuple(r.key for r in term.labels)] += [(thing, place) for place in product(*values)]
                else:
                    others[term].append((thing, ()))
        self._by_labels = {keys: _layer(entries) for keys, entries in listed.items() if entries}
        self._by_term = {term: _layer(entries) for term, entries in others.items()}

    def _layers(self, snapshot: Snapshot) -> Iterator[tuple[_Layer, Counts]]:
        """Each with the nodes' places in it. The place after the last is nowhere."""
        for keys, layer in self._by_labels.items():
            yield layer, snapshot.labels(keys).numbered(self._name, layer.place_of)
        for term, layer in self._by_term.items():
            yield layer, np.where(labelled(snapshot, term.labels), 0, 1)

    def first(self, snapshot: Snapshot, usable: Mask, spent: Sequence[Counts] = ()) -> Counts:
        """Per row, the first usable thing that reaches it and is not among that row's entries in `spent`."""
        best, gone = np.full(snapshot.size, self.nothing), np.array(spent, np.int64).reshape(len(spent), snapshot.size)
        for (things, places, place_of), place_of_row in self._layers(snapshot):
            rows, left = np.arange(snapshot.size), usable[things]
            while len(rows) and left.any():
                heads = np.full(len(place_of) + 1, self.nothing)
                np.minimum.at(heads, places[left], things[left])
                offered = heads[place_of_row[rows]]
                is_spent = (gone[:, rows] == offered).any(axis=0) & (offered != self.nothing)
                best[rows] = np.minimum(best[rows], np.where(is_spent, self.nothing, offered))
                rows, left = rows[is_spent], left & (things != heads[places])
                snapshot.work += 30 + (len(things) + snapshot.size) // 50
        return best
