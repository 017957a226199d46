"""A cordoned node takes only pods that tolerate the cordon's taint, whether or not it carries that taint yet."""

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import Taint
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot

_CORDON = Taint("node.kubernetes.io/unschedulable")


def admits(snapshot: Snapshot, pod: Pod) -> Mask | None:
    return None if pod.shape.placement.tolerates(_CORDON) else snapshot.cordons.among(frozenset((False,)))


def why_not(snapshot: Snapshot, pod: Pod, row: int) -> str:
    return "the node is cordoned"
