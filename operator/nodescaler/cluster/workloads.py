"""Controllers, DaemonSets, disruption budgets and Services: their records, and how each is read."""

from typing import NamedTuple

from msgspec import Struct, json
from msgspec.structs import replace

from nodescaler.cluster import wire
from nodescaler.cluster.limits import CLOSING
from nodescaler.cluster.pod import Owner, Pod
from nodescaler.cluster.read_pod import read_pod
from nodescaler.cluster.requests import requested
from nodescaler.cluster.selectors import PodSelector, equal_to, read_selector
from nodescaler.cluster.shape import Requests, Toleration

_NODE = "node.kubernetes.io/"
_DAEMON_TOLERATIONS = (
    *(Toleration(_NODE + key, "Exists", "", "NoExecute") for key in ("not-ready", "unreachable")),
    *(
        Toleration(_NODE + key, "Exists", "", "NoSchedule")
        for key in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
    ),
)
_HOST_NETWORK_TOLERATION = Toleration(_NODE + "network-unavailable", "Exists", "", "NoSchedule")
_template = json.Decoder(wire.Pod | None).decode


class Controller(Struct, frozen=True, gc=False):
    """A ReplicaSet, ReplicationController, StatefulSet or Job."""

    uid: str
    replicas: int | None = None
    missing: int = 0
    """Replicas that it has not created yet."""
    requests: Requests = ()
    """What its template asks for, which a pod that was resized in place no longer shows."""


def read_controller(source: wire.Workload) -> Controller | None:
    if source.metadata.deletion_timestamp:
        return None  # it replaces no pod
    replicas = source.spec.replicas
    template = _template(source.spec.template) if replicas != 0 else None
    missing = max(0, (replicas or 0) - source.status.replicas)
    return Controller(source.metadata.uid, replicas, missing, requested(template.spec) if template else ())


def read_daemon(source: wire.Workload) -> Pod | None:
    """The pod that a DaemonSet puts on a new node."""
    meta, template = source.metadata, _template(source.spec.template)
    if template is None or template.spec.node_name or meta.deletion_timestamp:
        return None
    template.metadata.namespace = meta.namespace
    pod = read_pod(template, is_template=True)
    if pod is None:
        return None
    added = _DAEMON_TOLERATIONS + (_HOST_NETWORK_TOLERATION,) * template.spec.host_network
    placement = replace(pod.shape.placement, tolerations=pod.shape.placement.tolerations + added)
    owner = Owner("apps", "DaemonSet", meta.name, meta.uid)
    # One oversized DaemonSet must not close every planned node.
    apart = tuple(term for term in pod.shape.anti_affinity if term != CLOSING)
    shape = replace(pod.shape, placement=placement, anti_affinity=apart)
    return replace(pod, name=meta.name, shape=shape, owner=owner, waiting=None)


class DisruptionBudget(NamedTuple):
    key: str
    selector: PodSelector
    allowed: int
    healthy: int = 0
    desired: int = 0
    expected: int = 0
    always_allows_unhealthy: bool = False


def read_budget(source: wire.Loose) -> DisruptionBudget:
    meta, status = source.metadata, source.status
    is_current = status.get("observedGeneration", 0) >= meta.generation
    return DisruptionBudget(
        f"{meta.namespace}/{meta.name}",
        PodSelector(read_selector(source.spec.get("selector")), frozenset((meta.namespace,))),
        status.get("disruptionsAllowed", 0) if is_current else 0,
        status.get("currentHealthy", 0),
        status.get("desiredHealthy", 0),
        status.get("expectedPods", 0),
        source.spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


class NodeService(NamedTuple):
    """A Service that a load balancer reaches through the nodes."""

    only_hosts_of: PodSelector | None
    """With `externalTrafficPolicy: Local`, traffic goes only to the nodes of these pods; else to any node."""


def read_service(source: wire.Loose) -> NodeService | None:
    if source.spec.get("type") not in ("LoadBalancer", "NodePort"):
        return None
    pods = PodSelector(equal_to(source.spec.get("selector") or {}), frozenset((source.metadata.namespace,)))
    return NodeService(pods if source.spec.get("externalTrafficPolicy") == "Local" else None)
