"""What a StorageClass can give an unbound claim: a spare volume, or room for a new one."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nodescaler.cluster.indexes import Counts, Mask
from nodescaler.cluster.selectors import matches
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.cluster.storage import Demand, Volume
from nodescaler.cluster.tables import Tables
from nodescaler.scheduling.reach import Reach


def is_of_the_kind(offer: Demand, demand: Demand) -> bool:
    """All that is asked of a volume that is reserved for the claim."""
    kind = (demand.storage_class, demand.volume_mode, demand.attributes_class)
    return offer.size >= demand.size and (offer.storage_class, offer.volume_mode, offer.attributes_class) == kind


class Supply:
    def __init__(self, tables: Tables, storage_class: str) -> None:
        self._class = storage_class
        self.spares = sorted(tables.spare_volumes(storage_class), key=lambda volume: (volume.offer.size, volume.name))
        self._number = {volume.name: number for number, volume in enumerate(self.spares)}
        self._spare_reach = Reach([volume.reach for volume in self.spares])
        self._suiting = lru_cache(maxsize=64)(self._find_suiting)
        capacities = tables.capacities_of(storage_class)
        self._largest = np.array([capacity.largest for capacity in capacities], np.int64)
        self._capacity_reach = Reach([capacity.reach for capacity in capacities])

    def _find_suiting(self, demand: Demand) -> Mask:
        def suits(volume: Volume) -> bool:
            has_modes = demand.access_modes <= volume.offer.access_modes
            return has_modes and is_of_the_kind(volume.offer, demand) and matches(demand.selector, volume.labels)

        return np.fromiter(map(suits, self.spares), bool)

    def smallest_spare(self, snapshot: Snapshot, demand: Demand, spent: Sequence[Counts]) -> Counts:
        """Per row, a position in `spares`, or the one past its end. `spent` is what the pod's other claims got."""
        usable = self._suiting(demand).copy()
        usable[[self._number[name] for name in snapshot.mounts.taken[self._class] if name in self._number]] = False
        return self._spare_reach.first(snapshot, usable, spent)

    def has_room(self, snapshot: Snapshot, size: int) -> Mask:
        found: Mask = self._capacity_reach.first(snapshot, self._largest >= size) != self._capacity_reach.nothing
        return found


def supply(snapshot: Snapshot, storage_class: str) -> Supply:
    known = snapshot.tables.supplies
    if storage_class not in known:
        known[storage_class] = Supply(snapshot.tables, storage_class)
    found: Supply = known[storage_class]
    return found
