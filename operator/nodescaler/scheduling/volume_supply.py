"""What a StorageClass can give an unbound claim: a spare volume, or room for a new one."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from nodescaler.cluster.indexes import Column, Counts, Mask
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.cluster.storage import Demand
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
        self._sizes = np.array([volume.offer.size for volume in self.spares], np.int64)
        self._kinds = Column([replace(volume.offer, size=0) for volume in self.spares])
        keys = {key for volume in self.spares for key in volume.labels}
        self._labels = {key: Column([volume.labels.get(key) for volume in self.spares]) for key in keys}
        capacities = tables.capacities_of(storage_class)
        self._largest = np.array([capacity.largest for capacity in capacities], np.int64)
        self._capacity_reach = Reach([capacity.reach for capacity in capacities])

    def _suiting(self, demand: Demand) -> Mask:
        kind = replace(demand, size=0, selector=())
        mask = self._kinds.where(
            kind, lambda offer: is_of_the_kind(offer, kind) and kind.access_modes <= offer.access_modes
        )
        for requirement in demand.selector:
            column = self._labels.get(requirement.key)
            mask &= column.meeting(requirement) if column else requirement.holds(None)
        return mask & (self._sizes >= demand.size)

    def smallest_spare(self, snapshot: Snapshot, demand: Demand, spent: Sequence[Counts]) -> Counts:
        """Per row, a position in `spares`, or the one past its end. `spent` is what the pod's other claims got."""
        usable = self._suiting(demand)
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
