"""Sorts a pod's volumes into claims, disks that it names itself, and data that stays behind on its node."""

from typing import NamedTuple

from msgspec import to_builtins
from msgspec.structs import astuple

from nodescaler.cluster import limits, wire
from nodescaler.cluster.in_tree import in_tree_disk
from nodescaler.cluster.pod import ClaimRef
from nodescaler.cluster.storage import InlineDisk


class PodVolumes(NamedTuple):
    claims: tuple[ClaimRef, ...] = ()
    disks: tuple[InlineDisk, ...] = ()
    local: tuple[str, ...] = ()
    is_cut: bool = False


_NONE = PodVolumes()
_NO_SOURCE = astuple(wire.Volume())[1:]


def read_volumes(pod_name: str, volumes: list[wire.Volume] | None) -> PodVolumes:
    relevant = [volume for volume in volumes if astuple(volume)[1:] != _NO_SOURCE] if volumes else None
    if not relevant:
        return _NONE
    claims, disks, local = [], [], []
    for volume in relevant[: limits.VOLUMES]:
        if volume.persistent_volume_claim:
            claims.append(ClaimRef(volume.persistent_volume_claim["claimName"][: limits.TEXT]))
        elif volume.ephemeral is not None:
            claims.append(ClaimRef(f"{pod_name}-{volume.name}", ephemeral=True))
        elif volume.host_path is None and volume.empty_dir is None:
            disks += _inline(volume)
        elif (volume.empty_dir or {}).get("medium") != "Memory":
            local.append(volume.name)
    return PodVolumes(tuple(claims), tuple(disks), tuple(local), len(relevant) > limits.VOLUMES)


def _inline(volume: wire.Volume) -> list[InlineDisk]:
    sources = {kind: source for kind, source in to_builtins(volume).items() if isinstance(source, dict) and source}
    found = []
    for kind, source in sources.items():
        disk = in_tree_disk(sources)
        name = source.get("volumeID") or source.get("pdName") or source.get("iqn") or source.get("diskURI")
        # The scheduler lets any pods share the kinds that it does not check, and none share an EBS volume.
        checked = kind in ("gcePersistentDisk", "iscsi", "rbd")
        shareable = bool(source.get("readOnly")) if checked else kind != "awsElasticBlockStore"
        monitors = frozenset(monitor[:256] for monitor in (source.get("monitors") or ())[:16])
        name = name or f"{source.get('pool') or 'rbd'}/{source.get('image')}"
        found.append(InlineDisk(kind, name[: limits.TEXT], shareable, monitors, disk))
    return found
