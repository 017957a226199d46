"""The cluster as arrays: one row per node. Events change the live one in place; planning works on forks."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from copy import copy
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from nodescaler.cluster.indexes import Column, Mask, Multimap, SelectorIndex
from nodescaler.cluster.node import Node, Taint
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.selectors import PodSelector
from nodescaler.cluster.shape import AffinityTerm
from nodescaler.cluster.tables import Tables

T = TypeVar("T")
Counts = NDArray[np.int64]
NO_NODE = Node(name="")
_MOST_INDEXED_LABELS = 24
_MOST_CACHED = 512
_TAINTS, _CORDON = " taints", " cordon"  # no label key holds a space


class Snapshot:
    """Every array and mask has `size` entries. Adding a node may grow that, unless `reserve` made room before."""

    def __init__(self) -> None:
        self.tables = Tables()
        self.rows: dict[str, int] = {}
        self.nodes: list[Node] = []
        self.residents: list[tuple[Pod, ...]] = []
        self.present: Mask = np.zeros(0, bool)
        self.tentative: Mask = np.zeros(0, bool)
        """Nodes that only stand for an option: pods are tried on them, but they are no topology domain."""
        self.free: dict[str, Counts] = {}
        self.allocatable: dict[str, Counts] = {}
        self.ports: Multimap[tuple[str, int], Pod] = Multimap()
        self.repelling: Multimap[AffinityTerm, Pod] = Multimap()
        """Resident pods by their required anti-affinity terms."""
        self.repelling_terms: SelectorIndex[AffinityTerm] = SelectorIndex()
        self.work = 0
        """Rises with the effort spent here, by about one per microsecond. Searches budget by it, not by the clock."""
        self._vacant: list[int] = []
        self._indexed_labels: frozenset[str] = frozenset()
        self._by_label: Multimap[tuple[str, str], Pod] = Multimap()
        self._columns: dict[str, Column[Any]] = {}
        self._drop_caches()

    def _drop_caches(self) -> None:
        self._by_nodes: dict[Hashable, Any] = {}
        self._drop_counts()

    def _drop_counts(self) -> None:
        self._counts: dict[tuple[tuple[PodSelector, ...], bool], Counts] = {}
        self._counted: SelectorIndex[tuple[tuple[PodSelector, ...], bool]] = SelectorIndex()

    def fork(self) -> "Snapshot":
        """An independent copy. It shares the records, which never change."""
        twin = copy(self)
        for name, part in vars(self).items():
            if isinstance(part, Multimap | SelectorIndex):
                setattr(twin, name, part.fork())
        twin.tables, twin.rows, twin._vacant = self.tables.copy(), self.rows.copy(), self._vacant.copy()
        twin.nodes, twin.residents = self.nodes.copy(), self.residents.copy()
        twin.present, twin.tentative = self.present.copy(), self.tentative.copy()
        twin.free = {name: column.copy() for name, column in self.free.items()}
        twin.allocatable = {name: column.copy() for name, column in self.allocatable.items()}
        twin._columns = {name: column.copy() for name, column in self._columns.items()}
        twin._drop_caches()
        return twin

    @property
    def size(self) -> int:
        return len(self.nodes)

    def each_node(self) -> Iterator[Node]:
        return (self.nodes[row] for row in self.rows.values())

    def pods_on(self, name: str) -> tuple[Pod, ...]:
        return self.residents[self.rows[name]] if name in self.rows else ()

    def mask(self, rows: Iterable[int] = ()) -> Mask:
        chosen = np.zeros(self.size, bool)
        chosen[list(rows)] = True
        return chosen

    # Nodes

    def reserve(self, nodes: int) -> None:
        """Makes room for this many more nodes."""
        if nodes <= len(self._vacant):
            return
        more = nodes + self.size // 16 + 8
        self._vacant[:0] = reversed(range(self.size, self.size + more))
        self.nodes += [NO_NODE] * more
        self.residents += [()] * more
        self.present, self.tentative = np.pad(self.present, (0, more)), np.pad(self.tentative, (0, more))
        for table in (self.free, self.allocatable):
            table.update({name: np.pad(column, (0, more)) for name, column in table.items()})
        self._columns = {}
        self._drop_caches()

    def put_node(self, node: Node, tentative: bool = False) -> int:
        """Adds a node, or changes the one of that name, and gives its row."""
        if node.name not in self.rows:
            self.reserve(1)
            self.rows[node.name] = self._vacant.pop()
        row = self.rows[node.name]
        self._set(row, node)
        self.present[row], self.tentative[row] = True, tentative
        return row

    def remove_node(self, name: str) -> None:
        """Its pods go with it."""
        row = self.rows.pop(name)
        for pod in self.residents[row]:
            self.unplace(pod, row)
        self._set(row, NO_NODE)
        self.present[row] = self.tentative[row] = False
        self._vacant.append(row)

    def _set(self, row: int, node: Node) -> None:
        old, self.nodes[row] = self.nodes[row], node
        if old.allocatable != node.allocatable:
            for name in dict.fromkeys((*old.allocatable, *node.allocatable)):
                if name not in self.free:
                    self._add_resource(name)
                self.free[name][row] += node.allocatable.get(name, 0) - old.allocatable.get(name, 0)
                self.allocatable[name][row] = node.allocatable.get(name, 0)
        for name, column in self._columns.items():
            column.set(row, _attribute(node, name))
        self._by_nodes = {}

    def _add_resource(self, name: str) -> None:
        """Only what some node offers gets an array, so pods cannot add any."""
        used = [
            sum(n for pod in pods for asked, n in pod.resized or pod.shape.requests if asked == name)
            for pods in self.residents
        ]
        self.free[name] = -np.array(used, np.int64)
        self.allocatable[name] = np.zeros(self.size, np.int64)

    def _column(self, name: str) -> Column[Any]:
        if name not in self._columns:
            if len(self._columns) > _MOST_CACHED // 8:
                self._columns = {}
            self.work += self.size // 4
            self._columns[name] = Column([_attribute(node, name) for node in self.nodes])
        return self._columns[name]

    def label(self, key: str) -> Column[str | None]:
        """Each node's value of a label; None where it has none."""
        return self._column(key)

    @property
    def taints(self) -> Column[tuple[Taint, ...]]:
        return self._column(_TAINTS)

    @property
    def cordons(self) -> Column[bool]:
        return self._column(_CORDON)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keeps a result that depends on the nodes alone until one changes. Callers must not alter it."""
        if key not in self._by_nodes:
            if len(self._by_nodes) > _MOST_CACHED:
                self._by_nodes = {}
            result = compute()
            self._by_nodes[key] = result
        found: T = self._by_nodes[key]
        return found

    # Pods

    def place(self, pod: Pod, row: int) -> None:
        self.residents[row] += (pod,)
        self._account(pod, row, 1)
        for port in pod.shape.ports:
            self.ports.add(port[:2], pod, row)
        for term in pod.shape.anti_affinity:
            if term not in self.repelling:
                self.repelling_terms.add(term.selector, term)
            self.repelling.add(term, pod, row)
        for key in self._indexed_labels:
            if key in pod.labels:
                self._by_label.add((key, pod.labels[key]), pod, row)

    def unplace(self, pod: Pod, row: int) -> None:
        others = self.residents[row]
        at = others.index(pod)
        self.residents[row] = others[:at] + others[at + 1 :]
        self._account(pod, row, -1)
        for port in pod.shape.ports:
            self.ports.discard(port[:2], pod)
        for term in pod.shape.anti_affinity:
            self.repelling.discard(term, pod)
            if term not in self.repelling:
                self.repelling_terms.discard(term.selector, term)
        for key in self._indexed_labels:
            if key in pod.labels:
                self._by_label.discard((key, pod.labels[key]), pod)

    def _account(self, pod: Pod, row: int, sign: int) -> None:
        self.work += 3
        for name, amount in pod.resized or pod.shape.requests:
            if name in self.free:
                self.free[name][row] -= sign * amount
        if self._counts:
            for query in self._counted.candidates(pod.labels):
                if self._answers(pod, *query):
                    self._counts[query][row] += sign

    def index_label(self, key: str) -> None:
        """Makes selectors on this label quick, here and in later forks."""
        if key not in self._indexed_labels and len(self._indexed_labels) < _MOST_INDEXED_LABELS:
            self._indexed_labels |= {key}
            for pod, row in self._everyone():
                if key in pod.labels:
                    self._by_label.add((key, pod.labels[key]), pod, row)

    def _everyone(self) -> Iterator[tuple[Pod, int]]:
        return ((pod, row) for row, pods in enumerate(self.residents) for pod in pods)

    def selects(self, selector: PodSelector, pod: Pod) -> bool:
        return selector.selects(pod.namespace, pod.labels, self.tables.namespaces)

    def _answers(self, pod: Pod, selectors: tuple[PodSelector, ...], with_terminating: bool) -> bool:
        return (with_terminating or pod.deadline is None) and all(self.selects(each, pod) for each in selectors)

    def count(self, selectors: tuple[PodSelector, ...], with_terminating: bool = True) -> Counts:
        """Per row, the pods that all these selectors match. Placing keeps it current; callers must not alter it."""
        query = (selectors, with_terminating)
        if query not in self._counts:
            if len(self._counts) > _MOST_CACHED:
                self._drop_counts()
            anchor, found = selectors[0].anchor, self._everyone()
            if anchor and anchor.key in self._indexed_labels:
                found = (entry for value in anchor.values for entry in self._by_label[anchor.key, value].items())
            candidates = list(found)
            self.work += len(candidates)
            rows = [row for pod, row in candidates if self._answers(pod, *query)]
            self._counts[query] = np.bincount(np.array(rows, np.intp), minlength=self.size)
            self._counted.add(selectors[0], query)
        return self._counts[query]


def _attribute(node: Node, name: str) -> Hashable:
    if name == _TAINTS:
        # The value of an autoscaler's taint is a time, which would make every tainted node a class of its own.
        return tuple(taint._replace(value="") if "ClusterAutoscaler" in taint.key else taint for taint in node.taints)
    return node.unschedulable if name == _CORDON else node.labels.get(name)
