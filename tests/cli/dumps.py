"""Builders for the commands, which read the real clock and know groups by their status."""

from nodescaler.api.base import API_VERSION
from nodescaler.cluster import membership
from tests.support import objects
from tests.support.objects import pod_spec, size

YEARS = 1e8


def manifest(api_version, kind, name, metadata=None, **parts):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name} | (metadata or {}), **parts}


def group(name="a", cpu=4, price=1, labels=None, taints=(), **spec):
    template = {"capacity": {"cpu": cpu, "memory": "16Gi"}, "labels": labels or {}, "taints": list(taints)}
    spec = {"provider": {"simulated": {}}, "maxSize": 10, "pricePerHour": price, "template": template} | spec
    return manifest(API_VERSION, "NodeGroup", name, spec=spec)


def reported(name="a", nodes=(), spec=None, **status):
    """A group whose provider tells all, as the operator reports it."""
    status = {
        "minSize": 0,
        "maxSize": 10,
        "target": len(nodes),
        "pricePerHour": 1,
        "priceSource": "Provider",
        "template": {"capacity": size(), "allocatable": size()},
        "members": membership.digest(nodes),
    } | status
    provider = {"grpc": {"address": "127.0.0.1:1", "id": f"id-{name}"}}
    return manifest(API_VERSION, "NodeGroup", name, spec={"provider": provider} | (spec or {}), status=status)


def node(name, cpu=4, **more):
    return objects.node(name, size(cpu), **{"age": YEARS, "provider_id": ""} | more)


def pod(name, on=None, cpu=1, owned=True, **more):
    """Of the Deployment that the first word of its name says."""
    app = name.partition("-")[0]
    labels = {"app": app, "pod-template-hash": "abc"}
    return objects.pod(name, cpu, "0", on=on, labels=labels, owner=owned and f"{app}-abc", age=YEARS, **more)


def workload(kind="Deployment", name="web", cpu=1, pods=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(cpu, "0", **(pods or {}))}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": labels}}
    return manifest(
        "batch/v1" if kind == "Job" else "apps/v1", kind, name, spec={"template": template} | selector | spec
    )


def budget(name="web", allowed=0):
    spec, status = {"selector": {"matchLabels": {"app": name}}}, {"disruptionsAllowed": allowed}
    return manifest("policy/v1", "PodDisruptionBudget", name, {"namespace": "default"}, spec=spec, status=status)
