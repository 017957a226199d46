"""The lookup structures inside a snapshot."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from nodescaler.cluster.selectors import Labels, PodSelector

Mask = NDArray[np.bool_]
K = TypeVar("K", bound=Hashable)
M = TypeVar("M", bound=Hashable)
_MOST_TABLES = 512


class Multimap(Generic[K, M]):
    """For each key, its members and a number (their row) for each. A fork copies only what it changes."""

    def __init__(self) -> None:
        self._entries: dict[K, dict[M, int]] = {}
        self._unshared: set[K] | None = None  # None: never forked
        self._is_shared = False

    def fork(self) -> Self:
        twin = type(self)()
        twin._entries = self._entries
        twin._unshared, self._unshared = set(), set()
        twin._is_shared = self._is_shared = True
        return twin

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def __getitem__(self, key: K) -> Mapping[M, int]:
        return self._entries.get(key) or {}

    def _writable(self, key: K) -> dict[M, int]:
        if self._is_shared:
            self._entries, self._is_shared = self._entries.copy(), False
        if self._unshared is not None and key not in self._unshared:
            self._unshared.add(key)
            self._entries[key] = self._entries.get(key, {}).copy()
        return self._entries.setdefault(key, {})

    def add(self, key: K, member: M, row: int = 0) -> None:
        self._writable(key)[member] = row

    def discard(self, key: K, member: M) -> None:
        members = self._writable(key)
        members.pop(member, None)
        if not members:
            del self._entries[key]
            if self._unshared:
                self._unshared.discard(key)


class SelectorIndex(Generic[M]):
    """Finds the few selectors, of many, that could match a pod."""

    def __init__(self) -> None:
        self._by_label: Multimap[tuple[str, str] | None, M] = Multimap()

    def fork(self) -> Self:
        twin = type(self)()
        twin._by_label = self._by_label.fork()
        return twin

    def __bool__(self) -> bool:
        return len(self._by_label) > 0

    @staticmethod
    def _keys(selector: PodSelector) -> list[tuple[str, str] | None]:
        anchor = selector.anchor
        return [(anchor.key, value) for value in anchor.values] if anchor else [None]

    def add(self, selector: PodSelector, item: M) -> None:
        for key in self._keys(selector):
            self._by_label.add(key, item)

    def discard(self, selector: PodSelector, item: M) -> None:
        for key in self._keys(selector):
            self._by_label.discard(key, item)

    def candidates(self, labels: Labels) -> list[M]:
        """The caller still tests each one's selector."""
        found = list(self._by_label[None])
        for label in labels.items():
            if label in self._by_label:
                found += self._by_label[label]
        return found


class Column(Generic[K]):
    """One attribute of every node as small integers, so that a test runs once per distinct value."""

    def __init__(self, values: list[K]) -> None:
        self.code_of: dict[K, int] = {}
        self.codes = np.array([self.code_of.setdefault(value, len(self.code_of)) for value in values], np.intp)
        self.values = list(self.code_of)
        self._tables: dict[Hashable, Mask] = {}

    def copy(self) -> "Column[K]":
        twin = Column[K]([])
        twin.code_of, twin.codes, twin.values = self.code_of.copy(), self.codes.copy(), self.values.copy()
        return twin

    def set(self, row: int, value: K) -> None:
        if value not in self.code_of:
            self.code_of[value] = len(self.values)
            self.values.append(value)
        self.codes[row] = self.code_of[value]

    def among(self, values: frozenset[K]) -> Mask:
        table = np.zeros(len(self.values), bool)
        table[[self.code_of[value] for value in values if value in self.code_of]] = True
        return table[self.codes]

    def where(self, name: Hashable, test: Callable[[K], bool]) -> Mask:
        """The rows whose value passes. `name` identifies the test, whose answers are kept."""
        table = self._tables.get(name, np.zeros(0, bool))
        if len(table) < len(self.values):
            if len(self._tables) > _MOST_TABLES:
                self._tables.clear()
            fresh = np.fromiter(map(test, self.values[len(table) :]), bool)
            table = self._tables[name] = np.concatenate((table, fresh))
        return table[self.codes]
