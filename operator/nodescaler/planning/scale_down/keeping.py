"""What keeps a node, or holds it back, whatever its pods are."""

from collections.abc import Iterator

from nodescaler.cluster.group import Group, Member, State, Why
from nodescaler.cluster.node import ZONE, Node
from nodescaler.cluster.pod import AUTOSCALER
from nodescaler.cluster.read_pod import DO_NOT_DISRUPT
from nodescaler.cluster.tables import Tables
from nodescaler.planning.results import Health, Stay

DISABLED = AUTOSCALER + "scale-down-disabled"
DISPOSABLE = "nodescaler.dev/disposable"


def why_stopped(group: Group, node: Node, health: Health, tables: Tables, has_pods: bool) -> Stay | None:
    """What keeps a node whatever its pods are, even if its drain has begun."""
    zone = next(iter(health.failing_zones), "") if has_pods else node.labels.get(ZONE, "")
    brake = health.brake or health.failing_groups.get(group.name) or health.failing_zones.get(zone)
    why = brake or _why_group_is_fixed(group)
    return Stay(why) if why else _why_kept(node, tables)


def _why_group_is_fixed(group: Group) -> Why | None:
    if group.inventory is None:
        return group.problem or Why("SizeUnknown", f"the provider of {group.name} has not been read yet")
    refusal = group.inventory.cannot_shrink
    return group.problem or (Why("CannotShrink", refusal) if refusal else None)


def _why_kept(node: Node, tables: Tables) -> Stay | None:
    """What on the node itself, or on its disks, keeps it."""
    for key in (DISABLED, DO_NOT_DISRUPT):
        if node.annotations.get(key) == "true":
            return Stay(Why("ScaleDownDisabledAnnotation", f"the node is annotated {key}=true"))
    for volume in tables.local_volumes(node) if tables.volumes else ():
        claim = tables.claims.get(volume.claim)
        marked = (volume.annotations.get(DISPOSABLE), claim.annotations.get(DISPOSABLE) if claim else None)
        if volume.phase == "Bound" and "true" not in marked:
            advice = f"annotate either {DISPOSABLE}=true if it may be lost"
            message = f"the local volume {volume.name} holds the data of the claim {volume.claim}; {advice}"
            return Stay(Why("LocalVolume", message), f"pv/{volume.name}")
    return None


def why_not_running(member: Member) -> Why | None:
    if member.state is State.DRAINING:
        return Why("CurrentlyBeingDeleted", "another autoscaler has tainted it for deletion")
    if member.machine is None:
        return Why("NoMachine", "the provider lists no machine for it")
    return None if member.state in (State.READY, State.UNREADY) else Why("NotStarted", "it is still starting")


def cool_downs(group: Group, started: float) -> Iterator[tuple[float, str]]:
    """When each ends, and its setting. With no saved state, they run from start-up."""
    settings, past = group.policy.scale_down, group.memory
    yield (past.last_scale_up or started) + settings.delay_after_add, "delayAfterAdd"
    yield (past.last_scale_down or started) + settings.delay_after_delete, "delayAfterDelete"
    if past.last_scale_down_failure:
        yield past.last_scale_down_failure + settings.delay_after_failure, "delayAfterFailure"
