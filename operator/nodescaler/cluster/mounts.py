"""Who uses which claim and disk, what each node can still attach and store, and what a simulation has promised."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nodescaler.cluster.indexes import Counts, Multimap
from nodescaler.cluster.pod import ClaimRef, Pod
from nodescaler.cluster.storage import Attachment, Claim, Disk, InlineDisk, Volume
from nodescaler.cluster.tables import Tables

UNLIMITED = 2**62


class Equipment(NamedTuple):
    """What a node's drivers will publish once it has started."""

    volume_limits: Mapping[str, int]
    local_storage: Mapping[str, int]


class Promise(NamedTuple):
    """What an unbound claim got when its pod was placed: a volume that exists, or else a new one on that node."""

    node: str
    volume: Volume | None


_UNEQUIPPED = Equipment({}, {})


class Mounts:
    """A change only marks rows, which are counted again when next needed, so the order of events does not matter."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.users: Multimap[str, Pod] = Multimap()
        """By claim."""
        self.inline_users: Multimap[tuple[str, str], tuple[InlineDisk, Pod]] = Multimap()
        self.holders: Multimap[Disk, int] = Multimap()
        """The rows whose pods use a disk of a driver with a limit."""
        self.slots: dict[str, Counts] = {}
        """By driver, how many more disks each row can attach."""
        self.space: dict[str, Counts] = {}
        """By class, the bytes that each row can still provision; `UNLIMITED` unless it was equipped with some."""
        self.promises: dict[str, Promise] = {}
        self.taken: Multimap[str, str] = Multimap()
        """The promised volumes, by class."""
        self._promised_to: Multimap[str, Pod] = Multimap()
        self._lifted: dict[str, str] = {}
        self._equipment: dict[int, Equipment] = {}
        self._held: dict[int, tuple[Disk, ...]] = {}
        self._stale: set[int] = set()
        self._lingering: set[int] = set()  # rows with an attachment that no pod of theirs accounts for

    def fork(self, tables: Tables) -> "Mounts":
        twin = copy(self)
        for name, part in vars(self).items():
            if part is not self.tables:
                setattr(twin, name, part.fork() if isinstance(part, Multimap) else part.copy())
        twin.tables = tables
        twin.slots = {driver: column.copy() for driver, column in self.slots.items()}
        twin.space = {name: column.copy() for name, column in self.space.items()}
        return twin

    # What a pod mounts

    def claim(self, pod: Pod, reference: ClaimRef) -> Claim | None:
        """The claim as the scheduler would see it, after all that has been simulated."""
        claim = self.tables.claims.get(f"{pod.namespace}/{reference.name}")
        if claim is None:
            return None
        if reference.ephemeral and claim.key in self._lifted:
            # A successor gets a new claim. Where an immediate one will land is unknown, so the old place stands in.
            is_delayed = self.tables.waits_for_pod(claim)
            claim = replace(Claim(key=claim.key, demand=claim.demand) if is_delayed else claim, owner_uid=pod.uid)
        promise = self.promises.get(claim.key)
        return replace(claim, selected_node=promise.node) if promise and not promise.volume else claim

    def claims(self, pod: Pod) -> list[Claim]:
        """Those that exist, each once."""
        found = (self.claim(pod, reference) for reference in pod.claims)
        return list({claim.key: claim for claim in found if claim}.values())

    def disks(self, pod: Pod) -> set[Disk]:
        found = {inline.disk for inline in pod.shape.disks} | {self._disk(claim) for claim in self.claims(pod)}
        return {disk for disk in found if disk}

    def _disk(self, claim: Claim) -> Disk | None:
        if volume := self.tables.volumes.get(claim.volume):
            return volume.disk
        storage_class = self.tables.classes.get(claim.demand.storage_class)
        return Disk(storage_class.driver, f"for {claim.key}") if storage_class else None

    def limits(self, row: int, node: str) -> Mapping[str, int]:
        return {**self._equipment.get(row, _UNEQUIPPED).volume_limits, **self.tables.attach_limits.get(node, {})}

    # Changes

    def place(self, pod: Pod, row: int, node: str) -> None:
        self._stale.add(row)
        for inline in pod.shape.disks:
            self.inline_users.add(inline[:2], (inline, pod), row)
        for key in _claim_keys(pod):
            self.users.add(key, pod, row)
            if self._lifted.get(key) == node:
                del self._lifted[key]

    def unplace(self, pod: Pod, row: int, is_evicted: bool) -> None:
        self._stale.add(row)
        for inline in pod.shape.disks:
            self.inline_users.discard(inline[:2], (inline, pod))
        for key in _claim_keys(pod):
            self.users.discard(key, pod)
            if is_evicted:
                self._lifted[key] = pod.node
            self._promised_to.discard(key, pod)
            if key not in self._promised_to and (promise := self.promises.pop(key, None)) and promise.volume:
                self.taken.discard(promise.volume.offer.storage_class, promise.volume.name)

    def promise(self, pod: Pod, claim: Claim, promise: Promise) -> None:
        """The first promise for a claim stands, until all the pods that it was made to are unplaced."""
        self._promised_to.add(claim.key, pod)
        promise = self.promises.setdefault(claim.key, promise)
        if promise.volume:
            self.taken.add(promise.volume.offer.storage_class, promise.volume.name)

    def equip(self, row: int, equipment: Equipment = _UNEQUIPPED) -> None:
        self._stale.add(row)
        self._equipment[row] = equipment
        if equipment == _UNEQUIPPED:
            del self._equipment[row]

    def grow(self, more: int) -> None:
        for table in (self.slots, self.space):
            table.update({name: np.pad(column, (0, more), constant_values=UNLIMITED) for name, column in table.items()})

    def notice(self, table: str, key: str, record: object, rows: Mapping[str, int]) -> None:
        """Marks the rows that depend on a record which has just come or gone."""
        if isinstance(record, Claim):
            self._stale.update(self.users[key].values())
        elif isinstance(record, Volume):
            self._stale.update(self.users[record.claim].values(), self._lingering)
        elif isinstance(record, Attachment) and record.node in rows:
            self._stale.add(rows[record.node])
        elif table == "attach_limits" and key in rows:
            self._stale.add(rows[key])
        elif table == "classes":
            self._stale.update(rows.values())

    # Counting

    def take_stale(self) -> list[int]:
        rows, self._stale = sorted(self._stale), set()
        return rows

    def recount(self, row: int, node: str, residents: Sequence[Pod], size: int) -> None:
        limits, storage = self.limits(row, node), self._equipment.get(row, _UNEQUIPPED).local_storage
        pods = [pod for pod in residents if pod.claims or pod.shape.disks] if limits or storage else []
        held = {disk for pod in pods for disk in self.disks(pod) if disk.driver in limits}
        self._hold(row, held)
        attached = set(self._attached(node)) if limits else set()
        (self._lingering.discard if attached <= held else self._lingering.add)(row)
        used = Counter(disk.driver for disk in held | attached if disk)
        _write(self.slots, row, size, {driver: limit - used[driver] for driver, limit in limits.items()})
        stored = self._provisioned(pods if storage else ())
        _write(self.space, row, size, {name: max(0, total - stored[name]) for name, total in storage.items()})

    def _hold(self, row: int, held: set[Disk]) -> None:
        for disk in held.symmetric_difference(self._held.pop(row, ())):
            if disk in held:
                self.holders.add(disk, row, row)
            else:
                self.holders.discard(disk, row)
        if held:
            self._held[row] = tuple(held)

    def _attached(self, node: str) -> Iterator[Disk | None]:
        """None stands for an attachment whose volume is not known."""
        for attachment in self.tables.attachments_on(node):
            volume = self.tables.volumes.get(attachment.volume)
            if volume is None:
                yield None
            elif volume.disk and not volume.in_tree and self._lifted.get(volume.claim) != node:
                yield volume.disk._replace(driver=attachment.driver)

    def _provisioned(self, pods: Iterable[Pod]) -> Counter[str]:
        stored = Counter[str]()
        for claim in {claim.key: claim for pod in pods for claim in self.claims(pod)}.values():
            if claim.bound or claim.selected_node:
                stored[claim.demand.storage_class] += claim.demand.size
        return stored


def _claim_keys(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{reference.name}" for reference in pod.claims]


def _write(table: dict[str, Counts], row: int, size: int, values: Mapping[str, int]) -> None:
    for name in values.keys() - table.keys():
        table[name] = np.full(size, UNLIMITED)
    for name, column in table.items():
        column[row] = values.get(name, UNLIMITED)
