"""Each bound claim's volume must reach the node. Each delayed one needs a spare volume there, or a new one."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nodescaler.api.quantity import spell
from nodescaler.cluster.indexes import Counts, Mask
from nodescaler.cluster.mounts import UNLIMITED, Promise
from nodescaler.cluster.pod import ClaimRef, Pod
from nodescaler.cluster.selectors import NodeTerm
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.cluster.storage import Claim, Volume
from nodescaler.scheduling.node_affinity import matching_any
from nodescaler.scheduling.volume_supply import is_of_the_kind, supply


class _Match(NamedTuple):
    """Per row, the existing volume that a delayed claim would take: a position in `volumes`, or the one past them."""

    claim: Claim
    volumes: list[Volume]
    chosen: Counts


def _fault(snapshot: Snapshot, pod: Pod, reference: ClaimRef) -> str | None:
    claim = snapshot.mounts.claim(pod, reference)
    if claim is None:
        return "has not been created yet" if reference.ephemeral else "does not exist"
    if claim.deleting:
        return "is being deleted"
    if reference.ephemeral and claim.owner_uid != pod.uid:
        return "was not created for this pod"
    if claim.lost or (claim.bound and claim.volume not in snapshot.tables.volumes):
        return f"is bound to the volume {claim.volume}, which does not exist"
    if not claim.bound and (claim.volume or not snapshot.tables.waits_for_pod(claim)):
        return "is not bound yet, and does not wait for a node"
    return None


def unusable_claim(snapshot: Snapshot, pod: Pod) -> str | None:
    """What the scheduler refuses before it looks at any node."""
    return next((f"its claim {ref.name} {fault}" for ref in pod.claims if (fault := _fault(snapshot, pod, ref))), None)


def reserved_volume(snapshot: Snapshot, claim: Claim) -> Volume | None:
    if promise := snapshot.mounts.promises.get(claim.key):
        return promise.volume
    reserved = snapshot.tables.volumes_reserved_for(claim)
    return next((each for each in reserved if is_of_the_kind(each.offer, claim.demand) and not each.deleting), None)


def _reached(snapshot: Snapshot, terms: tuple[NodeTerm, ...]) -> Mask:
    return snapshot.cached(("reach", terms), lambda: matching_any(snapshot, terms))


def _matches(snapshot: Snapshot, claims: list[Claim]) -> Iterator[_Match]:
    spent = defaultdict[str, list[Counts]](list)
    for claim in sorted((claim for claim in claims if not claim.bound), key=lambda claim: claim.demand.size):
        name = claim.demand.storage_class
        if claim.selected_node:
            yield _Match(claim, [], np.zeros(snapshot.size, np.int64))
        elif volume := reserved_volume(snapshot, claim):
            yield _Match(claim, [volume], np.where(_reached(snapshot, volume.reach), 0, 1))
        else:
            offers = supply(snapshot, name)
            spent[name].append(offers.smallest_spare(snapshot, claim.demand, spent[name]))
            yield _Match(claim, offers.spares, spent[name][-1])


def _provisioning(snapshot: Snapshot, claim: Claim, owed: Counts | int) -> Iterator[tuple[Mask, str]]:
    """`owed` is what the pod's new volumes of this class take on each node, this one included."""
    name = claim.demand.storage_class
    storage_class = snapshot.tables.classes[name]
    if claim.selected_node:
        yield snapshot.named([claim.selected_node]), f"is being provisioned for the node {claim.selected_node}"
    if storage_class.provisioner == "kubernetes.io/no-provisioner":
        yield snapshot.mask(), f"finds no free volume of the class {name} on the node"
    yield _reached(snapshot, storage_class.reach), f"is of the class {name}, whose allowedTopologies exclude the node"
    # The scheduler tests each claim alone against what is published. A planned node must hold them all.
    has_room = snapshot.present
    if storage_class.provisioner in snapshot.tables.tracks_capacity:
        has_room = supply(snapshot, name).has_room(snapshot, claim.demand.size)
    if (space := snapshot.mounts.space.get(name)) is not None:
        has_room = np.where(space == UNLIMITED, has_room, space >= owed)
    yield has_room, "needs {size} " + f"of the class {name}, and the node does not have that much storage free"


def _checks(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[Mask, Claim, str]]:
    snapshot.settle_mounts()
    claims, owed = snapshot.mounts.claims(pod), defaultdict[str, Counts | int](int)
    snapshot.work += 20 * len(claims)
    for claim in claims:
        if claim.bound:
            reached = _reached(snapshot, snapshot.tables.volumes[claim.volume].reach)
            yield reached, claim, "is bound to a volume that reaches only nodes with {reach}"
    for claim, volumes, chosen in _matches(snapshot, claims):
        is_matched, name = chosen < len(volumes), claim.demand.storage_class
        if claim.key not in snapshot.mounts.users:
            owed[name] = owed[name] + ~is_matched * claim.demand.size
        for passes, text in _provisioning(snapshot, claim, owed[name]):
            yield is_matched | passes, claim, text


def admits(snapshot: Snapshot, pod: Pod) -> Mask | None:
    if not pod.claims:
        return None
    if unusable_claim(snapshot, pod):
        return snapshot.mask()
    mask = snapshot.present
    for passes, _, _ in _checks(snapshot, pod):
        mask = mask & passes
    return mask


def why_not(snapshot: Snapshot, pod: Pod, row: int) -> str:
    if fault := unusable_claim(snapshot, pod):
        return fault
    claim, text = next((claim, text) for passes, claim, text in _checks(snapshot, pod) if not passes[row])
    terms = snapshot.tables.volumes[claim.volume].reach if claim.bound else ()
    reach = " or ".join(" and ".join(map(str, term.labels)) for term in terms[:3]) or "an affinity that is not valid"
    said = text.replace("{reach}", reach).replace("{size}", spell("memory", claim.demand.size))
    return f"its claim {claim.key} {said}"


def reserve(snapshot: Snapshot, pod: Pod, row: int) -> None:
    """Keeps, for each delayed claim of a pod that was just placed, what it takes on that node."""
    for claim, volumes, chosen in list(_matches(snapshot, snapshot.mounts.claims(pod))):
        volume = volumes[chosen[row]] if chosen[row] < len(volumes) else None
        snapshot.mounts.promise(pod, claim, Promise(claim.selected_node or snapshot.nodes[row].name, volume))
