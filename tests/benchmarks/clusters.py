"""Seeded clusters, as the JSON that an API server would list. Objects are made one at a time, to take no memory."""

import random
from itertools import product

from msgspec import Raw, json

from tests.support import objects, records
from tests.support.objects import ZONE

SIZES = (50, 500, 5000)
MIXES = ("plain", "constraints", "volumes", "per-pod-labels", "all-different", "500-groups")
PODS_PER_NODE = 30
ZONES = "abc"
_REPLICAS = 30
_OLD = 1e8  # seconds: old by the real clock too, which the commands read

# What real pods carry and nothing reads, but the decoder has to pass over.
_ENV = Raw(json.encode([{"name": f"SETTING_{n}", "value": f"the-value-of-setting-{n}"} for n in range(8)]))
_FIELDS = {f"f:field{n}": {".": {}, "f:name": {}, "f:value": {}} for n in range(20)}
_MANAGED = Raw(json.encode([{"manager": name, "fieldsV1": _FIELDS} for name in ("controller", "kubelet")]))


def groups(count, chance):
    """Machine types in three zones. The first three groups are the ones that a cluster's nodes belong to."""
    types = [(16, 4), *((cpu, gib) for cpu in (4, 8, 16, 32, 64) for gib in (2, 4, 8) if (cpu, gib) != (16, 4))]
    made = []
    for number, zone in list(product(range(count), ZONES))[:count]:
        cpu, gib = types[number % len(types)]
        price = round(cpu * (0.03 + 0.004 * gib) * (chance.uniform(0.95, 1.15) if number else 1), 4)
        labels = {ZONE: zone, "type": f"t{number}"}
        made.append(objects.group(f"t{number}{zone}", objects.size(cpu, f"{cpu * gib}Gi"), price, labels=labels))
        made[-1]["spec"]["maxSize"] = 10_000
    return made


class Generated:
    """`nodes` nodes of 16 cores with 30 pods each. A fifth of them are under half used."""

    def __init__(self, mix, nodes, seed=1):
        self.mix, self.size, self._seed = mix, nodes, seed
        self.groups = groups(500 if mix == "500-groups" else 36, random.Random(seed))
        self._homes = self.groups if mix == "500-groups" else self.groups[:3]

    def objects(self):
        """All but the groups and the policy."""
        yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}}
        yield {"apiVersion": "storage.k8s.io/v1"} | records.storage_class()
        yield objects.workload("DaemonSet", "agent", cpu="100m", memory="128Mi")
        chance = random.Random(self._seed)
        # Each block of nodes runs applications of its own, one replica to a node, so every constraint holds.
        for first in range(0, self.size, _REPLICAS):
            block = [self._node(number) for number in range(first, min(self.size, first + _REPLICAS))]
            yield from (each for node, _ in block for each in self._with_drivers(node))
            cores = min(cpu for _, cpu in block)
            share = (0.2, 0.6) if first // _REPLICAS % 5 == 0 else (0.75, 1.05)
            for number in range(PODS_PER_NODE):
                millicores = int(cores * 1000 / PODS_PER_NODE * chance.uniform(*share))
                yield from self._app(f"app{first}x{number}", number, millicores, [node for node, _ in block], chance)

    def pending(self):
        """A pod for each node, in applications of 10 replicas, and more than the free room holds."""
        chance = random.Random(self._seed + 1)
        for number in range(self.size // 10):
            yield from self._app(f"new{number}", number, chance.randint(4000, 14_000), [None] * 10, chance)

    def lone_pod(self):
        """It needs a new node."""
        return objects.pod("lone", cpu=3.5, age=_OLD, nodeSelector={"type": "t1"})

    def _node(self, number):
        # Neighbours are of one machine type, so that a block's pods fit all its nodes alike.
        group = self._homes[(number // _REPLICAS * 3 + number % 3) % (len(self._homes) // 3 * 3)]
        template = group["spec"]["template"]
        name = f"{group['metadata']['name']}-{number}"
        made = objects.node(name, template["allocatable"], labels=template["labels"], age=_OLD)
        return made, int(template["allocatable"]["cpu"])

    def _with_drivers(self, node):
        yield node
        if self.mix == "volumes":
            yield records.attach_limit(node["metadata"]["name"], 25)

    def _app(self, name, number, millicores, nodes, chance):
        """With its controller. A node of None stands for a pending replica."""
        kind = self._controller_kind(number)
        kibibytes = int(millicores * chance.uniform(0.5, 2.8) * 1024)
        controller = objects.workload(kind, name, len(nodes), f"{millicores}m", f"{kibibytes}Ki")
        controller["metadata"]["uid"] = f"uid-{name}"
        controller["apiVersion"] = "batch/v1" if kind == "Job" else "apps/v1"
        yield controller
        if number % 10 == 0:
            yield _budget(name)
        for index, node in enumerate(nodes):
            own = f"{name}-{index}"
            spec = self._constraints(name, number)
            if self.mix == "volumes" and kind == "StatefulSet":
                spec["volumes"] = records.mounting(own)
                yield from (
                    records.disk(own, at=node["metadata"]["labels"][ZONE], key=ZONE) if node else [records.claim(own)]
                )
            memory = kibibytes + (chance.randrange(2**16) if self.mix == "all-different" else 0)
            labels = {"app": name} | _own_labels(kind, own, index)
            on = node and node["metadata"]["name"]
            made = objects.pod(own, f"{millicores}m", f"{memory}Ki", on=on, labels=labels, owner=name, age=_OLD, **spec)
            made["metadata"]["ownerReferences"][0] |= {"kind": kind, "apiVersion": controller["apiVersion"]}
            yield _as_served(made)

    def _controller_kind(self, number):
        if self.mix == "per-pod-labels":
            return ("StatefulSet", "Job")[number % 2]
        return "StatefulSet" if self.mix == "volumes" and number % 6 == 0 else "ReplicaSet"

    def _constraints(self, app, number):
        if self.mix != "constraints" or number % 3:
            return {}
        return {"affinity": objects.affinity(app)} if number % 2 else {"topologySpreadConstraints": objects.spread(app)}


def _budget(app):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": "25%"},
        "status": {"disruptionsAllowed": 7},
    }


def _own_labels(kind, name, index):
    if kind == "StatefulSet":
        return {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(index)}
    return {"batch.kubernetes.io/job-completion-index": str(index)} if kind == "Job" else {}


def _as_served(pod):
    (container,) = pod["spec"]["containers"]
    container["env"], pod["metadata"]["managedFields"] = _ENV, _MANAGED
    if "nodeName" in pod["spec"]:
        pod["status"]["containerStatuses"] = [{"name": "main", "ready": True, "resources": container["resources"]}]
    return pod
