"""What a kubelet and a cloud controller do for a simulated machine's Node: register it, keep it alive, remove it."""

import time
import zlib
from collections.abc import Awaitable, Collection, Iterable

import msgspec

from nodescaler.api.base import GROUP, micro_timestamp, timestamp
from nodescaler.api.nodegroup import TemplateSpec
from nodescaler.cluster.inventory import Template
from nodescaler.cluster.node import HOSTNAME, Taint, offered
from nodescaler.kube.client import ApiError, Client, Json
from nodescaler.providers.together import together

GROUP_LABEL = f"{GROUP}/simulated"
DEFAULT_SIZE = {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "100Gi", "pods": "110"}
DEFAULT_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
NODES = "/api/v1/nodes"
HEARTBEATS = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
CSI_NODES = "/apis/storage.k8s.io/v1/csinodes"


class SimulatedNodes:
    def __init__(self, client: Client, group: str, declared: TemplateSpec) -> None:
        # With a machine's suffix it must still fit a label's 63 characters.
        self.short_name = group if len(group) <= 56 else f"{group[:47].rstrip('.')}-{zlib.crc32(group.encode()):08x}"
        self._client = client
        self._capacity = DEFAULT_SIZE | declared.allocatable | declared.capacity
        self._allocatable = self._capacity | declared.allocatable
        self.template = Template(
            capacity=offered(self._capacity),
            allocatable=offered(self._allocatable),
            labels=DEFAULT_LABELS | declared.labels | {GROUP_LABEL: self.short_name},
            taints=tuple(Taint(taint.key, taint.value, taint.effect) for taint in declared.taints or ()),
            volume_limits=declared.volume_limits,
        )
        self.image = f"{zlib.crc32(msgspec.json.encode(self.template, order='sorted')):08x}"

    def provider_id(self, name: str) -> str:
        return f"simulated://{name}"

    async def register(self, names: Iterable[str]) -> None:
        await together(self._register(name) for name in names)

    async def remove(self, names: Iterable[str]) -> None:
        await together(self._remove(name) for name in names)

    async def heartbeat(self, names: Collection[str]) -> None:
        if names:
            nodes = await self._client.list(NODES, labelSelector=f"{GROUP_LABEL}={self.short_name}")
            await together(self._heartbeat(node) for node in nodes if node["metadata"]["name"] in names)

    async def _register(self, name: str) -> None:
        if limits := self.template.volume_limits:
            drivers = [{"name": key, "nodeID": name, "allocatable": {"count": count}} for key, count in limits.items()]
            await unless(
                409, self._client.create(CSI_NODES, {"metadata": {"name": name}, "spec": {"drivers": drivers}})
            )
        node = {
            "metadata": {"name": name, "labels": {**self.template.labels, HOSTNAME: name}},
            "spec": {"providerID": self.provider_id(name), "taints": [each._asdict() for each in self.template.taints]},
            "status": {
                "capacity": self._capacity,
                "allocatable": self._allocatable,
                "conditions": _healthy(),
                "addresses": [{"type": "Hostname", "address": name}],
                "nodeInfo": {"kubeletVersion": "simulated"},
            },
        }
        await unless(409, self._client.create(NODES, node))
        await self._renew(name)

    async def _remove(self, name: str) -> None:
        for collection in (NODES, HEARTBEATS, CSI_NODES):
            await unless(404, self._client.delete(f"{collection}/{name}"))
        for pod in await self._client.list("/api/v1/pods", fieldSelector=f"spec.nodeName={name}"):
            metadata = pod["metadata"]
            await drop_pod(self._client, metadata["namespace"], metadata["name"], metadata["uid"])

    async def _heartbeat(self, node: Json) -> None:
        name = node["metadata"]["name"]
        await self._renew(name)
        # Unknown is the node controller's word for our silence. False is someone's test of a broken node, and stays.
        if any(each["status"] == "Unknown" for each in node["status"].get("conditions", ()) if each["type"] == "Ready"):
            revived = {"status": {"conditions": _healthy()}}
            await unless(404, self._client.patch(f"{NODES}/{name}/status", revived, "strategic", "kubelet"))

    async def _renew(self, name: str) -> None:
        now = micro_timestamp()
        spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec}
        await self._client.patch(f"{HEARTBEATS}/{name}", lease, "apply", "kubelet")


async def drop_pod(client: Client, namespace: str, name: str, uid: str) -> None:
    """Deletes a pod whose containers are gone, but not a successor of the same name."""
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
    await unless(404, unless(409, client.delete(f"/api/v1/namespaces/{namespace}/pods/{name}", options)))


async def unless(status: int, call: Awaitable[object]) -> None:
    """Makes a call for which this status means that the work is done already."""
    try:
        await call
    except ApiError as error:
        if error.status != status:
            raise


def _healthy() -> list[Json]:
    now = timestamp(time.time())
    common = {"lastHeartbeatTime": now, "lastTransitionTime": now, "message": "a simulated machine"}
    calm = [
        {"type": f"{kind}Pressure", "status": "False", "reason": "NoPressure"} for kind in ("Memory", "Disk", "PID")
    ]
    return [each | common for each in (*calm, {"type": "Ready", "status": "True", "reason": "KubeletReady"})]
