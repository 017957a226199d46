"""Small builders of Kubernetes objects, as plain JSON."""

import time

from nodescaler.api.base import API_VERSION, timestamp

HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
NOW = 1_800_000_000.0


def size(cpu=4, memory="16Gi", pods=110, **others):
    return {"cpu": str(cpu), "memory": memory, "pods": str(pods)} | {name: str(n) for name, n in others.items()}


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def pod_spec(cpu="1", memory="1Gi", requests=None, **spec):
    asked = {"cpu": str(cpu), "memory": memory} | (requests or {})
    resources = {"requests": asked, "limits": {name: n for name, n in asked.items() if "/" in name}}
    return {"containers": [{"name": "main", "image": "app", "resources": resources}]} | spec


def pod(
    name, cpu="1", memory="1Gi", *, on=None, labels=None, annotations=None, owner=None, age=60, status=None, **spec
):
    """Running if it is `on` a node, else refused by the scheduler. `owner` names a ReplicaSet."""
    meta = {"name": name, "namespace": "default", "uid": f"uid-{name}", "creationTimestamp": timestamp(NOW - age)}
    meta |= {"labels": labels or {}, "annotations": annotations or {}, "resourceVersion": "1"}
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": f"uid-{owner}"}
        meta["ownerReferences"] = [reference | {"controller": True}]
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0 nodes are available"}
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    state = running if on else {"phase": "Pending", "conditions": [refused]}
    spec = pod_spec(cpu, memory, **spec) | ({"nodeName": on} if on else {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": state | (status or {})}


def replicas(app, count, cpu="1", memory="1Gi", **more):
    return [pod(f"{app}-{n}", cpu, memory, labels={"app": app}, owner=app, **more) for n in range(count)]


def node(name, allocatable=None, *, labels=None, taints=(), ready=True, age=3600, since=None, provider_id=None):
    """`since` is how long ago its readiness changed."""
    created, changed = timestamp(NOW - age), timestamp(NOW - (age if since is None else since))
    meta = {"name": name, "uid": f"uid-{name}", "creationTimestamp": created, "labels": {HOST: name} | (labels or {})}
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": changed}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": meta,
        "spec": {"providerID": f"test://{name}" if provider_id is None else provider_id, "taints": list(taints)},
        "status": {"capacity": allocatable or size(), "allocatable": allocatable or size(), "conditions": [condition]},
    }


def ready_condition(status):
    """As a kubelet reports it now."""
    return {"type": "Ready", "status": str(status), "lastTransitionTime": timestamp(time.time())}


def disruption_budget(app, name=None, **spec):
    meta, selector = {"name": name or app, "namespace": "default"}, {"selector": {"matchLabels": {"app": app}}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": meta, "spec": selector | spec}


def workload(kind, name, count=None, cpu="1", memory="1Gi", annotations=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels, "annotations": annotations or {}}, "spec": pod_spec(cpu, memory, **spec)}
    body = {"selector": {"matchLabels": labels}, "template": template} | ({} if count is None else {"replicas": count})
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": body}


def deployment(name, count, cpu="1", memory="1Gi", **spec):
    return workload("Deployment", name, count, cpu, memory, **spec)


def spread(app, key=ZONE, when="DoNotSchedule", **more):
    selector = {"matchLabels": {"app": app}}
    return [{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": selector} | more]


def affinity(app, key=HOST, kind="podAntiAffinity"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def group(name, allocatable=None, price=1.0, *, labels=None, taints=None, template=None, simulated=None, **spec):
    """A group of simulated machines."""
    declared = {"allocatable": allocatable or size(), "labels": labels or {}} | ({"taints": taints} if taints else {})
    body = {"maxSize": 100, "provider": {"simulated": {"bootTime": "1s"} | (simulated or {})}}
    body |= {"template": declared if template is None else template} | (
        {} if price is None else {"pricePerHour": price}
    )
    return {"apiVersion": API_VERSION, "kind": "NodeGroup", "metadata": {"name": name}, "spec": body | spec}


def policy(name="default", **spec):
    return {"apiVersion": API_VERSION, "kind": "AutoscalerPolicy", "metadata": {"name": name}, "spec": spec}
