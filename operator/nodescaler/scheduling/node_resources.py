"""Each resource that the pod asks for, a pod slot included, must be free on the node."""

import numpy as np

from nodescaler.api.quantity import spell
from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot


def admits(snapshot: Snapshot, pod: Pod) -> Mask:
    mask = snapshot.present
    for name, amount in pod.shape.requests:
        if name not in snapshot.free:
            return np.zeros_like(mask)
        mask = mask & (snapshot.free[name] >= amount)
    return mask


def copies(snapshot: Snapshot, pod: Pod, row: int) -> int:
    """How many such pods a node that admits one has room for."""
    return min(snapshot.free[name].item(row) // amount for name, amount in pod.shape.requests)


def why_not(snapshot: Snapshot, pod: Pod, row: int) -> str:
    shortfalls = []
    for name, amount in pod.shape.requests:
        free = max(0, snapshot.free[name].item(row)) if name in snapshot.free else 0
        if not snapshot.nodes[row].allocatable.get(name):
            shortfalls.append(f"insufficient {name}: the pod needs {spell(name, amount)} and the node offers none")
        elif free < amount:
            need, has, short = (spell(name, units) for units in (amount, free, amount - free))
            shortfalls.append(f"insufficient {name}: the pod needs {need} and {has} is free, {short} short")
    return "; ".join(shortfalls[:4])
