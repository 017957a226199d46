"""Two pods clash on a host port of one number and protocol, if their addresses are equal or either is 0.0.0.0."""

from collections.abc import Iterator

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.shape import HostPort
from nodescaler.cluster.snapshot import Snapshot


def _clashes(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[HostPort, int]]:
    for port in pod.shape.ports:
        holders = snapshot.ports[port[:2]]
        snapshot.work += len(holders) // 8
        anywhere = port._replace(address="0.0.0.0")
        for holder, row in holders.items():
            if port == anywhere or port in holder.shape.ports or anywhere in holder.shape.ports:
                yield port, row


def admits(snapshot: Snapshot, pod: Pod) -> Mask | None:
    return ~snapshot.mask(row for _, row in _clashes(snapshot, pod)) if pod.shape.ports else None


def why_not(snapshot: Snapshot, pod: Pod, row: int) -> str:
    port = next(port for port, taken_on in _clashes(snapshot, pod) if taken_on == row)
    return f"host port {port.number}/{port.protocol} is taken"
