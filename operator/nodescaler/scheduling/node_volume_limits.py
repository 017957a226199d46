"""A node attaches no more disks of a CSI driver than its CSINode allows. With none, it has no limit."""

import numpy as np

from nodescaler.cluster.indexes import Counts, Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot


def _new_disks(snapshot: Snapshot, pod: Pod) -> dict[str, Counts]:
    """By driver with a limit, how many of the pod's disks no pod of each node uses yet."""
    snapshot.settle_mounts()
    new: dict[str, Counts] = {}
    for disk in snapshot.mounts.disks(pod):
        if disk.driver in snapshot.mounts.slots:
            counts = new.setdefault(disk.driver, np.zeros(snapshot.size, np.int64))
            counts += 1
            if holders := snapshot.mounts.holders[disk]:
                counts[list(holders)] -= 1
            snapshot.work += 10
    return new


def admits(snapshot: Snapshot, pod: Pod) -> Mask | None:
    if not (pod.claims or pod.shape.disks):
        return None
    mask = snapshot.present
    for driver, new in _new_disks(snapshot, pod).items():
        mask = mask & ((new <= snapshot.mounts.slots[driver]) | (new == 0))
    return mask


def why_not(snapshot: Snapshot, pod: Pod, row: int) -> str:
    limits = snapshot.mounts.limits(row, snapshot.nodes[row].name)
    for driver, new in sorted(_new_disks(snapshot, pod).items()):
        if new[row] > (free := max(0, snapshot.mounts.slots[driver][row])):
            return (
                f"the pod attaches {new[row]} volumes of {driver}, and {free} of the node's {limits[driver]} are free"
            )
    return ""
