"""Each NoSchedule and NoExecute taint needs a toleration."""

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import Taint
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.shape import Placement
from nodescaler.cluster.snapshot import Snapshot


def untolerated(placement: Placement, taints: tuple[Taint, ...]) -> Taint | None:
    return next((t for t in taints if t.effect != "PreferNoSchedule" and not placement.tolerates(t)), None)


def admits(snapshot: Snapshot, pod: Pod) -> Mask:
    placement = pod.shape.placement
    return snapshot.taints.where(placement.tolerations, lambda taints: untolerated(placement, taints) is None)


def why_not(snapshot: Snapshot, pod: Pod, row: int) -> str:
    key, value, effect = untolerated(pod.shape.placement, snapshot.nodes[row].taints) or Taint("")
    return f"the pod does not tolerate the taint {key}{'=' if value else ''}{value}:{effect}"
