"""Two pods clash on a host port of one number and protocol, if their addresses are equal or either is 0.0.0.0."""

from collections.abc import Iterable

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.shape import HostPort
from nodescaler.cluster.snapshot import Snapshot

_ANY = "0.0.0.0"


def _taken_on(snapshot: Snapshot, port: HostPort) -> Iterable[int]:
    holders = snapshot.ports[port[:2]]
    snapshot.work += 1 + len(holders) // 16
    if port.address == _ANY:
        return holders.values()
    return [row for (address, _), row in holders.items() if address in (_ANY, port.address)]


def admits(snapshot: Snapshot, pod: Pod) -> Mask | None:
    if not pod.shape.ports:
        return None
    return ~snapshot.mask(set().union(*(_taken_on(snapshot, port) for port in pod.shape.ports)))


def why_not(snapshot: Snapshot, pod: Pod, row: int) -> str:
    port = next(port for port in pod.shape.ports if row in _taken_on(snapshot, port))
    return f"host port {port.number}/{port.protocol} is taken"
