"""Turns the storage kinds into their records."""

import re

from msgspec import json

from nodescaler.api.quantity import thousandths
from nodescaler.cluster import wire
from nodescaler.cluster.in_tree import SUCCESSORS, in_tree_disk, migrated_reach
from nodescaler.cluster.selectors import NodeTerm, Requirement, read_node_terms, read_selector
from nodescaler.cluster.sharing import Shared, shared
from nodescaler.cluster.storage import (
    ANYWHERE,
    NODE_NAME,
    Attachment,
    Claim,
    Demand,
    Disk,
    StorageCapacity,
    StorageClass,
    Volume,
)
from nodescaler.cluster.wire import Json

_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_NAMES_ONE_NODE = re.compile(r"(.*[-./_])?(host|node)(-?name|-?id)?", re.IGNORECASE)
_LARGEST_SIZE = 2**56  # so that the claims of one pod add up within 64 bits
_MOST_SELECTOR_BYTES = 2048
_NOTHING: dict[str, str] = {}
_demands, _reaches = Shared[Demand](), Shared[tuple[NodeTerm, ...]]()


def _size(quantity: str | float | None) -> int:
    return min(_LARGEST_SIZE, -(-thousandths(str(quantity or 0)) // 1000))


def _ours(meta: wire.Meta) -> dict[str, str]:
    return {k: v[:256] for k, v in (meta.annotations or {}).items() if k.startswith("nodescaler.dev/")} or _NOTHING


def _demand(source: wire.Loose, quantities: Json | None) -> Demand:
    spec = source.spec
    name = (source.metadata.annotations or {}).get(_BETA_CLASS, spec.get("storageClassName") or "")
    size, modes = (quantities or {}).get("storage"), spec.get("accessModes") or ()
    mode, attributes = spec.get("volumeMode") or "Filesystem", spec.get("volumeAttributesClassName") or ""

    def read() -> Demand:
        selector = read_selector(spec.get("selector")) or ()
        if len(json.encode(spec.get("selector"))) > _MOST_SELECTOR_BYTES:
            selector = (Requirement("", "In"),)  # too large to keep, so it is taken to match no volume
        return Demand(name, _size(size), frozenset(modes), mode, attributes, selector)

    return _demands.get(json.encode((name, size, modes, mode, attributes, spec.get("selector"))), read)


def read_claim(source: wire.Loose) -> Claim:
    meta, annotations = source.metadata, source.metadata.annotations or {}
    volume = source.spec.get("volumeName") or ""
    return Claim(
        key=f"{meta.namespace}/{meta.name}",
        demand=_demand(source, (source.spec.get("resources") or {}).get("requests")),
        uid=meta.uid,
        volume=volume,
        bound=bool(volume) and "pv.kubernetes.io/bind-completed" in annotations,
        selected_node="" if volume else annotations.get("volume.kubernetes.io/selected-node", ""),
        owner_uid=next((owner.get("uid", "") for owner in meta.owner_references or () if owner.get("controller")), ""),
        lost=source.status.get("phase") == "Lost",
        deleting=meta.deletion_timestamp is not None,
        annotations=_ours(meta),
    )


def _hosts(terms: tuple[NodeTerm, ...]) -> tuple[tuple[str, str], ...]:
    naming = (r for term in terms for r in term.labels + term.names if r.operator == "In")
    found = {(r.key, v) for r in naming if r.key == NODE_NAME or _NAMES_ONE_NODE.fullmatch(r.key) for v in r.values}
    return tuple(sorted(found))


def read_volume(source: wire.Loose) -> Volume:
    meta, spec, claim = source.metadata, source.spec, source.spec.get("claimRef") or {}
    required = (spec.get("nodeAffinity") or {}).get("required")
    terms = _reaches.get(
        json.encode(required),
        lambda: ANYWHERE if required is None else read_node_terms(required.get("nodeSelectorTerms") or ()),
    )
    # The scheduler matches a volume's affinity on labels alone.
    reach = tuple(NodeTerm(term.labels) for term in terms) if any(term.names for term in terms) else terms
    csi, legacy = spec.get("csi"), in_tree_disk(spec)
    return Volume(
        name=meta.name,
        offer=_demand(source, spec.get("capacity")),
        phase=shared(source.status.get("phase", "")),
        deleting=meta.deletion_timestamp is not None,
        claim=f"{claim.get('namespace')}/{claim.get('name')}" if claim else "",
        claim_uid=claim.get("uid", ""),
        disk=Disk(shared(csi["driver"]), csi["volumeHandle"]) if csi else legacy,
        in_tree=legacy is not None,
        reach=migrated_reach(legacy.driver, reach, meta.labels or {}) if legacy and claim else reach,
        hosts=_hosts(terms),
        labels=meta.labels or _NOTHING,
        annotations=_ours(meta),
    )


def read_storage_class(source: wire.StorageClass) -> StorageClass:
    terms = (term.get("matchLabelExpressions") or () for term in source.allowed_topologies or ())
    reach = tuple(NodeTerm(tuple(Requirement(e["key"], "In", frozenset(e["values"])) for e in t)) for t in terms if t)
    return StorageClass(
        source.provisioner,
        SUCCESSORS.get(source.provisioner, source.provisioner),
        source.volume_binding_mode == "WaitForFirstConsumer",
        reach if source.allowed_topologies else ANYWHERE,
    )


def read_attach_limits(source: wire.Loose) -> dict[str, int] | None:
    counts = ((d["name"], (d.get("allocatable") or {}).get("count")) for d in source.spec.get("drivers") or ())
    return {shared(driver): count for driver, count in counts if count is not None} or None


def read_tracks_capacity(source: wire.Loose) -> bool | None:
    return source.spec.get("storageCapacity") or None


def read_capacity(source: wire.StorageCapacity) -> StorageCapacity | None:
    selector = read_selector(source.node_topology)
    largest = source.capacity if source.maximum_volume_size is None else source.maximum_volume_size
    if selector is None or largest is None:
        return None
    return StorageCapacity(shared(source.storage_class_name), (NodeTerm(selector),), _size(largest))


def read_attachment(source: wire.Loose) -> Attachment:
    spec = source.spec
    volume = spec["source"].get("persistentVolumeName") or ""
    return Attachment(shared(spec["nodeName"]), shared(spec["attacher"]), volume)
