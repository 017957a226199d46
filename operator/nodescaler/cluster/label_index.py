"""Placed pods by their labels, and how many of them each selector in use matches on each node."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nodescaler.cluster.indexes import Counts, Multimap, SelectorIndex
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.selectors import Labels, PodSelector

Query = tuple[tuple[PodSelector, ...], bool]
"""Selectors that must all match, and whether terminating pods count."""
Residents = Sequence[tuple[Pod, ...]]
Namespaces = Mapping[str, Labels]
_SPARE_KEYS = 1024
_MOST_COUNTS = 512


class LabelIndex:
    """Only labels that some selector looks up are indexed, so those that differ from pod to pod cost nothing."""

    def __init__(self) -> None:
        self._keys: frozenset[str] = frozenset()
        self._most_keys = _SPARE_KEYS
        self._pods: Multimap[tuple[str, str], Pod] = Multimap()
        self.drop_counts()

    def drop_counts(self) -> None:
        self._counts: dict[Query, Counts] = {}
        self._counted: SelectorIndex[Query] = SelectorIndex()

    def fork(self) -> "LabelIndex":
        twin = LabelIndex()
        twin._keys, twin._most_keys, twin._pods = self._keys, self._most_keys, self._pods.fork()
        return twin

    def index(self, keys: Sequence[str], residents: Residents) -> int:
        """Gives the work that it took."""
        if self._keys.issuperset(keys):
            return 0
        if len(self._keys) > self._most_keys:
            self._keys = frozenset(key for key, _ in self._pods)
            self._most_keys = 2 * len(self._keys) + _SPARE_KEYS
        new = frozenset(keys) - self._keys
        self._keys |= new
        for row, pods in enumerate(residents):
            for pod in pods:
                if not new.isdisjoint(pod.labels):
                    for key in new.intersection(pod.labels):
                        self._pods.add((key, pod.labels[key]), pod, row)
        return sum(map(len, residents)) // 4

    def place(self, pod: Pod, row: int, namespaces: Namespaces) -> None:
        for label in pod.labels.items():
            if label[0] in self._keys:
                self._pods.add(label, pod, row)
        if self._counts:
            self._adjust(pod, row, namespaces, 1)

    def unplace(self, pod: Pod, row: int, namespaces: Namespaces) -> None:
        for label in pod.labels.items():
            if label[0] in self._keys:
                self._pods.discard(label, pod)
        if self._counts:
            self._adjust(pod, row, namespaces, -1)

    def _adjust(self, pod: Pod, row: int, namespaces: Namespaces, sign: int) -> None:
        for query in self._counted.candidates(pod.labels, pod.namespace):
            selectors, with_terminating = query
            if (with_terminating or pod.deadline is None) and _selected(pod, selectors, namespaces):
                self._counts[query][row] += sign

    def count(self, query: Query, residents: Residents, namespaces: Namespaces) -> tuple[Counts, int]:
        """The pods per row, and the work that it took."""
        if query in self._counts:
            return self._counts[query], 0
        if len(self._counts) > _MOST_COUNTS:
            self.drop_counts()
        leading, work = query[0][0], 0
        found: Iterable[tuple[Pod, int]] = ()
        if anchor := leading.anchor:
            work += self.index([anchor.key], residents)
            entries = [self._pods[anchor.key, value] for value in anchor.values]
            found, work = (each for entry in entries for each in entry.items()), work + sum(map(len, entries))
        elif leading.labels is not None:
            found, work = ((pod, row) for row, pods in enumerate(residents) for pod in pods), sum(map(len, residents))
        rows = np.array(_rows(found, query, namespaces), np.intp)
        self._counts[query] = np.bincount(rows, minlength=len(residents))
        self._counted.add(leading, query, leading.only_namespace)
        return self._counts[query], work


def _selected(pod: Pod, selectors: tuple[PodSelector, ...], namespaces: Namespaces) -> bool:
    return all(selector.selects(pod.namespace, pod.labels, namespaces) for selector in selectors)


def _rows(found: Iterable[tuple[Pod, int]], query: Query, namespaces: Namespaces) -> list[int]:
    """Replicas share their labels' record, so the selectors run once for all of them."""
    (selectors, with_terminating), verdicts, rows = query, dict[tuple[str, int], bool](), []
    only = selectors[0].only_namespace
    for pod, row in found:
        if (not only or pod.namespace == only) and (with_terminating or pod.deadline is None):
            kind = (pod.namespace, id(pod.labels))
            if (verdict := verdicts.get(kind)) is None:
                verdict = verdicts[kind] = _selected(pod, selectors, namespaces)
            if verdict:
                rows.append(row)
    return rows
