"""Claims, volumes and what CSI drivers publish, cut down to what the volume filters and the drain rules read."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from nodescaler.cluster.selectors import NodeTerm, Selector

NODE_NAME = "metadata.name"
ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
"""The labels that place a volume, each with its stable spelling."""
ANYWHERE = (NodeTerm(()),)


class Disk(NamedTuple):
    """What takes up one of a node's attachments."""

    driver: str
    handle: str


class InlineDisk(NamedTuple):
    """A disk that a pod names in its own spec."""

    kind: str
    name: str
    shareable: bool
    monitors: frozenset[str]
    disk: Disk | None


class Demand(Struct, frozen=True, cache_hash=True):
    """What a claim asks of its volume. Alike claims share one."""

    storage_class: str = ""
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    attributes_class: str = ""
    selector: Selector = ()


class Claim(Struct, frozen=True, kw_only=True, gc=False):
    key: str
    demand: Demand
    uid: str = ""
    volume: str = ""
    bound: bool = False
    selected_node: str = ""
    owner_uid: str = ""
    lost: bool = False
    deleting: bool = False
    annotations: Mapping[str, str] = {}
    """Only ours."""


class Volume(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    offer: Demand
    phase: str = "Available"
    deleting: bool = False
    claim: str = ""
    """The `namespace/name` of the claim that it is bound to or reserved for."""
    claim_uid: str = ""
    disk: Disk | None = None
    in_tree: bool = False
    reach: tuple[NodeTerm, ...] = ANYWHERE
    hosts: tuple[tuple[str, str], ...] = ()
    """For a volume that lives on a node's own disks, the label (or `NODE_NAME`) and value that name that node."""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    """Only ours."""

    @property
    def is_spare(self) -> bool:
        return self.phase == "Available" and not self.claim and not self.deleting


class StorageClass(NamedTuple):
    provisioner: str
    driver: str
    """The CSI driver that attaches its volumes: the provisioner, or the successor of an in-tree one."""
    waits_for_pod: bool
    reach: tuple[NodeTerm, ...] = ANYWHERE


class StorageCapacity(NamedTuple):
    storage_class: str
    reach: tuple[NodeTerm, ...]
    largest: int
    """The largest volume that can be made there."""


class Attachment(NamedTuple):
    node: str
    driver: str
    volume: str
    """Empty for an inline volume."""
