"""Turns a pod, or a workload's pod template, into its record."""

from sys import intern

from msgspec import json

from nodescaler.cluster import wire
from nodescaler.cluster.pod import AUTOSCALER, MIRROR, STEERING_MANAGER, ClaimRef, Owner, Pod, Traits, Waiting
from nodescaler.cluster.read_shape import read_shape
from nodescaler.cluster.requests import held
from nodescaler.cluster.selectors import Labels
from nodescaler.cluster.shape import Requests, Shape
from nodescaler.cluster.sharing import Shared

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_KEPT_ANNOTATIONS = (
    AUTOSCALER,
    DO_NOT_DISRUPT,
    MIRROR,
    "controller.kubernetes.io/pod-deletion-cost",
    "nodescaler.dev/",
)
_LONGEST_TEXT = 1024

_encode = json.Encoder().encode
_labels, _owners, _traits = Shared[Labels](), Shared[Owner | None](), Shared[Traits]()
_shapes, _holdings = Shared[Shape](), Shared[Requests]()


def read_pod(source: wire.Pod, is_template: bool = False) -> Pod | None:
    """None for a finished pod, which holds nothing."""
    meta, spec, status = source.metadata, source.spec, source.status
    if status.phase in ("Succeeded", "Failed"):
        return None
    namespace = intern(meta.namespace or "default")
    labels = _labels.get(bytes(meta.labels), lambda: _read_labels(meta))
    sizes = _encode((spec.containers, spec.init_containers, spec.resources, spec.overhead))
    shape = _shapes.get(
        sizes + _constraints(spec, namespace, labels, is_template),
        lambda: read_shape(spec, namespace, labels, is_template),
    )
    conditions = {condition.type: condition for condition in status.conditions or ()}
    traits = _read_traits(meta, spec)
    holding = _holding(source, sizes, conditions.get("PodResizePending"))
    return Pod(
        name=meta.name,
        namespace=namespace,
        uid=meta.uid,
        node=intern(spec.node_name),
        labels=labels,
        shape=shape,
        resized=None if holding == shape.requests else holding,
        claims=_claims(meta.name, spec.volumes) if spec.volumes else (),
        owner=_owners.get(bytes(meta.owner_references), lambda: _read_owner(meta)),
        traits=traits,
        created=wire.instant(meta.creation_timestamp),
        started=status.start_time.timestamp() if status.start_time and DO_NOT_DISRUPT in traits.annotations else None,
        running=status.phase != "Pending",
        ready="Ready" in conditions and conditions["Ready"].status == "True",
        deadline=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else None,
        waiting=None if spec.node_name else _waiting(source, conditions.get("PodScheduled")),
    )


def _constraints(spec: wire.PodSpec, namespace: str, labels: Labels, is_template: bool) -> bytes:
    """All that the shape depends on, besides the containers. Labels count only where a constraint reads them."""
    related = _encode((spec.affinity, spec.topology_spread_constraints))
    scope = namespace if b"topologyKey" in related else None
    read = [label for label in labels.items() if _encode(label[0]) in related] if b"LabelKeys" in related else None
    rest = (spec.node_selector, spec.tolerations, spec.host_network, spec.priority, spec.scheduler_name)
    return related + _encode((rest, scope, read, bool(read and is_template), bool(spec.resource_claims)))


def _read_labels(meta: wire.PodMeta) -> Labels:
    labels = json.decode(meta.labels, type=dict[str, str] | None)
    return {intern(key): intern(value) for key, value in (labels or {}).items()}


def _read_owner(meta: wire.PodMeta) -> Owner | None:
    for owner in json.decode(meta.owner_references) or ():
        if owner.get("controller"):
            group = owner["apiVersion"].rpartition("/")[0]
            return Owner(intern(group), intern(owner["kind"]), owner["name"], owner.get("uid", ""))
    return None


def _read_traits(meta: wire.PodMeta, spec: wire.PodSpec) -> Traits:
    annotations = {
        key: "" if key == MIRROR else value[:_LONGEST_TEXT]
        for key, value in (meta.annotations or {}).items()
        if key.startswith(_KEPT_ANNOTATIONS)
    }
    local = [
        volume.name
        for volume in spec.volumes or ()
        if volume.host_path is not None or (volume.empty_dir is not None and volume.empty_dir.get("medium") != "Memory")
    ]
    grace = 30 if spec.termination_grace_period_seconds is None else spec.termination_grace_period_seconds
    return _traits.get(_encode((annotations, local, grace)), lambda: Traits(annotations, tuple(local), grace))


def _claims(pod_name: str, volumes: list[wire.Volume]) -> tuple[ClaimRef, ...]:
    return tuple(
        ClaimRef(volume.persistent_volume_claim["claimName"])
        if volume.persistent_volume_claim
        else ClaimRef(f"{pod_name}-{volume.name}", ephemeral=True)
        for volume in volumes
        if volume.persistent_volume_claim or volume.ephemeral is not None
    )


def _holding(source: wire.Pod, sizes: bytes, resize: wire.Condition | None) -> Requests | None:
    statuses = (source.status.container_statuses or []) + (source.status.init_container_statuses or [])
    if all(status.resources is None for status in statuses):
        return None
    infeasible = resize is not None and resize.reason == "Infeasible"
    return _holdings.get(sizes + _encode((statuses, infeasible)), lambda: held(source.spec, statuses, infeasible))


def _waiting(source: wire.Pod, scheduled: wire.Condition | None) -> Waiting:
    nominated = source.status.nominated_node_name
    steered = bool(nominated) and _nomination_is_ours(source.metadata)
    known = (intern(scheduled.message[:_LONGEST_TEXT]) if scheduled else "", nominated, steered)
    version = source.metadata.resourceVersion
    if source.spec.scheduling_gates:
        return Waiting("gated", *known, version)
    if scheduled is None or scheduled.status != "False" or scheduled.reason == "SchedulingGated":
        return Waiting("unjudged", *known, version)
    return Waiting("unschedulable" if scheduled.reason == "Unschedulable" else "error", *known, version)


def _nomination_is_ours(meta: wire.PodMeta) -> bool:
    return any(
        entry.manager == STEERING_MANAGER and b'"f:nominatedNodeName"' in bytes(entry.fieldsV1)
        for entry in json.decode(meta.managed_fields, type=list[wire.ManagedFields] | None) or ()
    )
