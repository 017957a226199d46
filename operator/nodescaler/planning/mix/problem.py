"""The question and the answer: S kinds of pod, G groups, R resources and L shared limits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Problem:
    needs: Ints  # [S, R]; one resource is the pod count
    counts: Ints  # [S]
    per_node: Ints  # [S], the most pods of a kind on one node
    allowed: Mask  # [S, G]
    room: Ints  # [G, R], of one new node
    prices: Floats  # [G]
    available: Ints  # [G], the most nodes that may be bought
    limit_use: Floats  # [L, G], by one node
    limit_left: Floats  # [L]
    clashes: Sequence[Sequence[int]] = ()  # sets of kinds of which one node holds one pod in all

    def homes(self) -> Mask:
        """[S, G]: where one pod fits on an empty node of a group that has nodes left."""
        homes: Mask = self.allowed & (self.available > 0) & (self.per_node > 0)[:, None]
        for need, room in zip(self.needs.T, self.room.T, strict=True):
            homes &= need[:, None] <= np.maximum(room, 0)
        return homes

    def cost(self, bins: Iterable["Bin"]) -> float:
        return sum(self.prices.item(bin.group) * bin.repeats for bin in bins)


@dataclass(frozen=True)
class Bin:
    """`repeats` nodes of one group that each hold the same pods."""

    group: int
    pods: tuple[tuple[int, int], ...]  # (kind, how many)
    repeats: int


def pods_in(bins: Iterable[Bin]) -> int:
    return sum(count * bin.repeats for bin in bins for _, count in bin.pods)
