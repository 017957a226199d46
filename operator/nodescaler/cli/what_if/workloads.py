"""A workload's manifest as the pods that it adds, keeps and removes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from nodescaler.cli.files.built_in import MALFORMED, load, unreadable
from nodescaler.cli.files.documents import Document, Json, dig
from nodescaler.cli.files.fields import checked, without_nulls
from nodescaler.cli.files.schemas import PodManifest, WorkloadSpec
from nodescaler.cli.seeing.picture import Picture
from nodescaler.cli.what_if.admission import Admission
from nodescaler.cli.what_if.claims import Claims
from nodescaler.cluster import wire
from nodescaler.cluster.kinds import BY_NAME, PODS
from nodescaler.cluster.pod import ClaimRef, Owner, Pod, Waiting
from nodescaler.cluster.read_pod import read_pod
from nodescaler.cluster.requests import requested
from nodescaler.cluster.shape import Requests, Shape
from nodescaler.cluster.workloads import Controller
from nodescaler.scheduling import fit

WORKLOADS = {
    "Deployment": "apps",
    "ReplicaSet": "apps",
    "StatefulSet": "apps",
    "DaemonSet": "apps",
    "Job": "batch",
    "CronJob": "batch",
    "ReplicationController": "",
    "Pod": "",
}
MOST_PODS = 150_000
"""All that Kubernetes supports in one cluster."""
_HASH = "pod-template-hash"
_CONTROLLED_BY = {"Deployment": "ReplicaSet", "CronJob": "Job"}
_SET_BY_CONTROLLERS = {"Deployment": (_HASH,), "StatefulSet": ("controller-revision-hash",)}


class Change(NamedTuple):
    workload: str
    pods_before: int
    pods_after: int
    restarted: bool
    """Whether its pods are made anew, as they differ in what scheduling reads."""


def workload_of(pod: Pod) -> tuple[str, str]:
    """The kind and the name of what a person would call the pod's owner."""
    if pod.owner is None:
        return "Pod", pod.name
    name, suffix = pod.owner.name, f"-{pod.labels.get(_HASH)}"
    return ("Deployment", name.removesuffix(suffix)) if name.endswith(suffix) else (pod.owner.kind, name)


@dataclass
class Rollout:
    """Brings one workload to the state that its manifest asks for."""

    picture: Picture
    admission: Admission
    claims: Claims
    document: Document
    old: list[Pod]
    room: int
    """How many pods it may have."""

    def __post_init__(self) -> None:
        self.cluster, self.kind = self.picture.cluster, self.document.kind
        self.namespace, self.name = self.document.namespace, self.document.name
        self.at = "spec.jobTemplate.spec" if self.kind == "CronJob" else "spec"
        if self.kind == "Pod":
            checked(self.document, PodManifest, self.document.body)
            self.written: Json = {"template": without_nulls(self.document.body)}
        else:
            self.written = without_nulls(dig(self.document.body, *self.at.split(".")) or {})
        self.spec = checked(self.document, WorkloadSpec, self.written, self.at)

    def run(self) -> Change:
        sample = self.old[-1] if self.old else None
        model, asked = self._model(sample)
        is_same = sample is not None and self._is_like(sample, model, asked)
        if sample and is_same:
            model = replace(model, shape=sample.shape, owner=sample.owner, labels=sample.labels)
        elif sample:
            model, asked = self._model(None)
        size = self._size()
        kept = sorted(self.old, key=self._leaves_late)[:size] if is_same else []
        if self.kind == "StatefulSet":
            kept = [pod for pod in kept if _ordinal(pod) < size]
        for pod in self.old:
            self.cluster.set(PODS, pod.key, None)
        kept = [replace(pod, traits=model.traits) for pod in kept]
        for pod in kept:
            self.cluster.set(PODS, pod.key, pod)
        added = self._daemons(model, kept) if self.kind == "DaemonSet" else self._replicas(model, asked, size, kept)
        for pod in added:
            self.cluster.set(PODS, pod.key, pod)
        title = f"{self.kind} {self.namespace}/{self.name}"
        return Change(title, len(self.old), len(kept) + len(added), bool(self.old) and not is_same)

    def _model(self, sample: Pod | None) -> tuple[Pod, Requests]:
        """A pod as the API server would admit it, and what its template asks for."""
        template = self.written["template"]
        metadata = template.get("metadata", {})
        revision = {
            key: sample.labels.get(key, "") if sample else "new" for key in _SET_BY_CONTROLLERS.get(self.kind, ())
        }
        labels = metadata.get("labels", {}) | revision
        source = {
            "metadata": {"namespace": self.namespace, "labels": labels, "annotations": metadata.get("annotations")}
        }
        try:
            asked = requested(_decoded({"spec": template["spec"]}).spec)
            source["spec"] = self.admission.pod_spec(template["spec"], self.namespace)
            pod = read_pod(_decoded(source), is_template=True)
        except MALFORMED as error:
            raise unreadable(self.document, error, "" if self.kind == "Pod" else f"{self.at}.template") from None
        assert pod
        waiting = Waiting() if pod.waiting and pod.waiting.verdict != "gated" else pod.waiting
        return replace(pod, owner=self._owner(), waiting=waiting), asked

    def _owner(self) -> Owner | None:
        name = f"{self.name}-new" if self.kind in _CONTROLLED_BY else self.name
        uid = f"{self.kind}/{self.namespace}/{name}"
        return (
            None
            if self.kind == "Pod"
            else Owner(WORKLOADS[self.kind], _CONTROLLED_BY.get(self.kind, self.kind), name, uid)
        )

    def _is_like(self, pod: Pod, model: Pod, asked: Requests) -> bool:
        """Webhooks add to a running pod's requests, so its controller's template is the better witness."""
        tables = self.cluster.live.tables
        if self.kind == "DaemonSet":
            daemon = tables.daemons.get(f"{self.namespace}/{self.name}")
            return daemon is not None and _core(daemon.shape) == _core(model.shape) and daemon.shape.requests == asked
        controller = tables.controller_of(pod)
        is_same_size = pod.shape.requests == model.shape.requests or (controller and controller.requests == asked)
        has_labels = model.labels.items() <= pod.labels.items()
        return bool(is_same_size) and has_labels and _core(pod.shape) == _core(model.shape)

    def _size(self) -> int:
        spec, field = self.spec, "replicas"
        if self.kind == "DaemonSet":
            return len(self.old)
        if self.kind in ("Job", "CronJob"):
            field = "parallelism"
            size = 0 if spec.suspend else min(n for n in (spec.parallelism, spec.completions) if n is not None)
        else:
            # A manifest leaves the count out when an autoscaler owns it, and applying it then keeps the count.
            size = len(self.old) or 1 if spec.replicas is None else spec.replicas
        if size > self.room:
            raise self.document.mistake(f"{self.at}.{field}", f"the manifests ask for more than {MOST_PODS:,} pods")
        return size

    def _leaves_late(self, pod: Pod) -> tuple[float, ...]:
        return (_ordinal(pod),) if self.kind == "StatefulSet" else (not pod.node, not pod.ready, pod.created)

    def _replicas(self, model: Pod, asked: Requests, size: int, kept: list[Pod]) -> list[Pod]:
        if owner := model.owner:
            self.cluster.set(
                BY_NAME[owner.kind], f"{self.namespace}/{owner.name}", Controller(owner.uid, size, 0, asked)
            )
        pods = []
        for name in islice(self._free_names(), size - len(kept)):
            uid = f"{self.namespace}/{name}"
            pods.append(replace(model, name=name, uid=uid, claims=tuple(self._claims(name, uid))))
        return pods

    def _free_names(self) -> Iterator[str]:
        stem = self.name if self.kind == "StatefulSet" else f"{self.name}-new"
        names = [self.name] if self.kind == "Pod" else (f"{stem}-{number}" for number in count())
        return (name for name in names if f"{self.namespace}/{name}" not in self.cluster.pods)

    def _claims(self, pod_name: str, uid: str) -> Iterator[ClaimRef]:
        templates = {dig(each, "metadata", "name"): each for each in self.written.get("volumeClaimTemplates", ())}
        for name, template in templates.items():
            if self.claims.create(self.document, f"{self.namespace}/{name}-{pod_name}", template["spec"]):
                yield ClaimRef(f"{name}-{pod_name}")
        for volume in self.written["template"]["spec"].get("volumes", ()):
            spec = dig(volume, "ephemeral", "volumeClaimTemplate", "spec")
            if spec and self.claims.create(self.document, f"{self.namespace}/{pod_name}-{volume['name']}", spec, uid):
                yield ClaimRef(f"{pod_name}-{volume['name']}", ephemeral=True)
            name = volume["name"] not in templates and dig(volume, "persistentVolumeClaim", "claimName")
            if name and self.claims.create_given(f"{self.namespace}/{name}"):
                yield ClaimRef(name)

    def _daemons(self, model: Pod, kept: list[Pod]) -> list[Pod]:
        assert model.owner
        metadata = {"name": self.name, "namespace": self.namespace, "uid": model.owner.uid}
        load(self.cluster, self.document._replace(body=self.document.body | {"metadata": metadata}))
        snapshot = self.cluster.live
        daemon = snapshot.tables.daemons.get(f"{self.namespace}/{self.name}")
        if daemon is None or kept:
            return []
        rows = fit.fitting(snapshot, daemon).nonzero()[0]
        if full := int(fit.welcoming(snapshot, daemon).sum()) - len(rows):
            self.picture.note(f"DaemonSet {self.namespace}/{self.name} has no room on {full} of today's nodes")
        nodes = [snapshot.nodes[row].name for row in rows]
        return [
            replace(daemon, name=f"{self.name}-{node}", uid=f"{model.owner.uid}/{node}", node=node) for node in nodes
        ]


def _decoded(pod: Json) -> wire.Pod:
    return msgspec.json.decode(msgspec.json.encode(pod), type=wire.Pod)


def _core(shape: Shape) -> Shape:
    """Without what admission and controllers add."""
    own = tuple(each for each in shape.placement.tolerations if not each.key.startswith("node.kubernetes.io/"))
    return replace(shape, requests=(), priority=0, placement=replace(shape.placement, tolerations=own))


def _ordinal(pod: Pod) -> int:
    number = pod.name.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0
