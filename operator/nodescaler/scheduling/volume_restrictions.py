"""An inline disk serves one pod of a node, and a ReadWriteOncePod claim one pod of the cluster."""

from collections.abc import Iterator

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.cluster.storage import InlineDisk


def exclusive_claim_in_use(snapshot: Snapshot, pod: Pod) -> str | None:
    for claim in snapshot.mounts.claims(pod):
        if "ReadWriteOncePod" in claim.demand.access_modes:
            for user in snapshot.mounts.users[claim.key]:
                if user.name != pod.name:
                    return f"its claim {claim.key} is ReadWriteOncePod, and the pod {user.name} uses it"
    return None


def _clash(ours: InlineDisk, theirs: InlineDisk) -> bool:
    is_same = ours.kind != "rbd" or not ours.monitors.isdisjoint(theirs.monitors)
    return is_same and not (ours.shareable and theirs.shareable)


def _clashes(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[InlineDisk, int]]:
    for ours in pod.shape.disks:
        users = snapshot.mounts.inline_users[ours[:2]]
        snapshot.work += len(users) // 4
        yield from ((ours, row) for (theirs, _), row in users.items() if _clash(ours, theirs))


def admits(snapshot: Snapshot, pod: Pod) -> Mask | None:
    if pod.claims and exclusive_claim_in_use(snapshot, pod):
        return snapshot.mask()
    return ~snapshot.mask(row for _, row in _clashes(snapshot, pod)) if pod.shape.disks else None


def why_not(snapshot: Snapshot, pod: Pod, row: int) -> str:
    return exclusive_claim_in_use(snapshot, pod) or next(
        f"another pod on the node uses the disk {disk.name}" for disk, used in _clashes(snapshot, pod) if used == row
    )
