"""The volume types that were built into Kubernetes, and the CSI drivers that now serve them."""

from typing import NamedTuple

from nodescaler.cluster.selectors import Labels, NodeTerm, Requirement
from nodescaler.cluster.storage import ZONE_LABELS, Disk
from nodescaler.cluster.wire import Json


class _Plugin(NamedTuple):
    provisioner: str
    driver: str
    id_field: str
    zone_label: str = ""


_PLUGINS = {
    "awsElasticBlockStore": _Plugin("aws-ebs", "ebs.csi.aws.com", "volumeID", "topology.ebs.csi.aws.com/zone"),
    "gcePersistentDisk": _Plugin("gce-pd", "pd.csi.storage.gke.io", "pdName", "topology.gke.io/zone"),
    "azureDisk": _Plugin("azure-disk", "disk.csi.azure.com", "diskURI"),
    "cinder": _Plugin("cinder", "cinder.csi.openstack.org", "volumeID", "topology.cinder.csi.openstack.org/zone"),
    "portworxVolume": _Plugin("portworx-volume", "pxd.portworx.com", "volumeID"),
}
SUCCESSORS = {f"kubernetes.io/{plugin.provisioner}": plugin.driver for plugin in _PLUGINS.values()}
_ZONE_LABEL_OF = {plugin.driver: plugin.zone_label for plugin in _PLUGINS.values()}
_ZONES = [label for label in ZONE_LABELS if label.endswith("/zone")]


def in_tree_disk(source: Json) -> Disk | None:
    """`source` is a persistent volume's spec, or one of a pod's volumes."""
    for field, plugin in _PLUGINS.items():
        if found := source.get(field):
            handle = found[plugin.id_field]
            return Disk(plugin.driver, handle.rpartition("/")[2] if handle.startswith("aws://") else handle)
    return None


def migrated_reach(driver: str, reach: tuple[NodeTerm, ...], labels: Labels) -> tuple[NodeTerm, ...]:
    """A bound volume's zone, from its affinity or else its labels, is looked for under the driver's own label."""
    own = _ZONE_LABEL_OF[driver]
    if not own:
        return reach
    if old := next((key for key in _ZONES if any(r.key == key for term in reach for r in term.labels)), None):
        return tuple(NodeTerm(tuple(r._replace(key=own) if r.key == old else r for r in t.labels)) for t in reach)
    if zones := next((labels[key] for key in _ZONES if key in labels), None):
        return tuple(NodeTerm((*t.labels, Requirement(own, "In", frozenset(zones.split("__"))))) for t in reach)
    return reach
