"""Where a pod may run: kube-scheduler's filters, the cheap ones first."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Protocol

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.scheduling import (
    inter_pod_affinity,
    node_affinity,
    node_ports,
    node_resources,
    node_unschedulable,
    pod_topology_spread,
    taint_toleration,
)


class Filter(Protocol):
    def admits(self, snapshot: Snapshot, pod: Pod) -> Mask | None:
        """The nodes that pass, or None if the filter has nothing to check for this pod."""

    def why_not(self, snapshot: Snapshot, pod: Pod, row: int) -> str:
        """Asked only of a node that did not pass."""


STATIC: dict[str, Filter] = {
    "NodeUnschedulable": node_unschedulable,
    "TaintToleration": taint_toleration,
    "NodeAffinity": node_affinity,
}
"""Those that read only the node and the pod's `Placement`."""
DYNAMIC: dict[str, Filter] = {
    "NodePorts": node_ports,
    "NodeResourcesFit": node_resources,
    "PodTopologySpread": pod_topology_spread,
    "InterPodAffinity": inter_pod_affinity,
}


class Rejection(NamedTuple):
    filter: str
    text: str


def _narrowed(snapshot: Snapshot, pod: Pod, mask: Mask, filters: Mapping[str, Filter], without: str = "") -> Mask:
    for name, check in filters.items():
        if name != without and (passes := check.admits(snapshot, pod)) is not None:
            mask = mask & passes
            if not mask.any():
                break
    return mask


def welcoming(snapshot: Snapshot, pod: Pod) -> Mask:
    """The nodes that pass the static filters."""
    return snapshot.cached(pod.shape.placement, lambda: _narrowed(snapshot, pod, snapshot.present.copy(), STATIC))


def fitting(snapshot: Snapshot, pod: Pod, among: Mask | None = None, without: str = "") -> Mask:
    """The nodes on which the scheduler would accept the pod. `without` names a dynamic filter to leave out."""
    snapshot.work += 12 + snapshot.size // 400
    static = welcoming(snapshot, pod)
    return _narrowed(snapshot, pod, static if among is None else static & among, DYNAMIC, without)


def rejections(snapshot: Snapshot, pod: Pod, rows: list[int]) -> dict[int, Rejection]:
    """For each of these nodes that refuses the pod, the first filter that does."""
    found: dict[int, Rejection] = {}
    for name, check in (STATIC | DYNAMIC).items():
        if (passes := check.admits(snapshot, pod)) is not None:
            failing = [row for row in rows if row not in found and not passes[row]]
            found |= {row: Rejection(name, check.why_not(snapshot, pod, row)) for row in failing}
    return found


def is_independent(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether placing this pod changes nothing but free resources for its twins, so many can be placed at once."""
    shape = pod.shape
    return not (shape.ports or shape.affinity or shape.anti_affinity or shape.spread or pod.claims)


def hopeless(snapshot: Snapshot, pod: Pod) -> str | None:
    """Why no node at all can help this pod, if none can."""
    return pod.shape.unsupported


def storage_key(snapshot: Snapshot, pod: Pod) -> Hashable:
    return pod.claims


def attachments(snapshot: Snapshot, pod: Pod) -> Mapping[str, int]:
    """The volumes that the pod would attach to a new node, by CSI driver."""
    return {}


def assume(snapshot: Snapshot, pod: Pod, row: int) -> None:
    """Places the pod as the scheduler would, with all that this reserves."""
    snapshot.place(pod, row)


def forget(snapshot: Snapshot, pod: Pod, row: int) -> None:
    """Undoes `assume`, or lifts a resident pod off its node."""
    snapshot.unplace(pod, row)


def equip(snapshot: Snapshot, row: int, volume_limits: Mapping[str, int], local_storage: Mapping[str, int]) -> None:
    """Gives a planned or starting node the attach limits and the storage that its drivers will publish."""


def volume_limits(snapshot: Snapshot, name: str) -> Mapping[str, int]:
    """A node's attach limits, by CSI driver."""
    return {}
