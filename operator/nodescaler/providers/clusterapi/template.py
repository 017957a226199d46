"""A group's next node, from Cluster Autoscaler's annotations and the infrastructure template's status."""

from collections.abc import Iterator
from typing import Any

from nodescaler.cluster.inventory import Template
from nodescaler.cluster.node import Taint, offered
from nodescaler.providers.clusterapi.objects import Scalable
from nodescaler.providers.tags import TAINT_EFFECTS, prefixed

CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
_RESOURCES = {"cpu": "cpu", "memory": "memory", "ephemeral-disk": "ephemeral-storage", "maxPods": "pods"}
_KUBELET_MAX_PODS = "110"


def template_of(group: Scalable, infrastructure: dict[str, Any]) -> Template:
    """Annotations win. Raises ValueError for one that cannot be read."""
    declared = prefixed(CAPACITY, group.metadata.annotations)
    capacity = _capacity(declared, infrastructure.get("capacity") or {})
    labels = {key: value for key, value in group.spec.template.metadata.labels.items() if _reaches_the_node(key)}
    if capacity:
        system = infrastructure.get("nodeInfo") or {}
        labels["kubernetes.io/os"] = system.get("operatingSystem") or "linux"
        labels["kubernetes.io/arch"] = system.get("architecture") or "amd64"
    labels |= _pairs(declared.get("labels", ""))
    limits = {driver: int(limit) for driver, limit in _pairs(declared.get("csi-driver", "")).items()}
    taints = {(taint.key, taint.effect): taint for taint in _taints(group, declared.get("taints", ""))}
    return Template(capacity, capacity, labels, tuple(taints.values()), limits)


def _capacity(declared: dict[str, str], reported: dict[str, Any]) -> dict[str, int]:
    quantities = {name: str(quantity) for name, quantity in reported.items()}
    quantities |= {resource: declared[key].strip() for key, resource in _RESOURCES.items() if key in declared}
    if "gpu-count" in declared and ("gpu-type" in declared or "dra-driver" not in declared):
        quantities[declared.get("gpu-type", "nvidia.com/gpu")] = declared["gpu-count"]
    return offered({"pods": _KUBELET_MAX_PODS} | quantities) if quantities else {}


def _reaches_the_node(key: str) -> bool:
    """Cluster API copies only these labels from a Machine to its node."""
    domain = key.partition("/")[0]
    return domain == "node-role.kubernetes.io" or f".{domain}".endswith(
        (".node-restriction.kubernetes.io", ".node.cluster.x-k8s.io")
    )


def _taints(group: Scalable, declared: str) -> Iterator[Taint]:
    for taint in group.spec.template.spec.taints:
        yield Taint(taint.get("key", ""), taint.get("value", ""), taint.get("effect", "NoSchedule"))
    for item in _items(declared):
        pair, _, effect = item.rpartition(":")
        if effect not in TAINT_EFFECTS:
            raise ValueError(f"{item!r} is not a taint such as key=value:NoSchedule")
        key, _, value = pair.partition("=")
        yield Taint(key, value, effect)


def _pairs(text: str) -> dict[str, str]:
    return {key: value for key, _, value in (item.partition("=") for item in _items(text))}


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
