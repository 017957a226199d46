"""The brakes that keep an outage from becoming a mass deletion."""

from collections import Counter

from nodescaler.api import policy
from nodescaler.api.base import NodeCounts
from nodescaler.cluster.group import State, Why
from nodescaler.cluster.node import ZONE
from nodescaler.planning.results import Health
from nodescaler.planning.situation import Situation

_WITH_NODES = (State.REGISTERED, State.READY, State.UNREADY, State.DRAINING)


def _brake(limits: policy.Health, unready: int, nodes: int, reason: str, where: str) -> Why | None:
    if unready > limits.ok_unready_count and unready * 100 > limits.max_unready_percent * nodes:
        return Why(reason, f"{unready} of {nodes} {where} are unready, so no node is removed until they recover")
    return None


def assess_health(situation: Situation) -> Health:
    groups, limits = situation.groups.values(), situation.policy.health
    counts = NodeCounts(**{name: sum(getattr(g.counts, name) for g in groups) for name in NodeCounts.model_fields})
    if not counts.unready:
        return Health(counts)
    nodes = {group.name: group.having(*_WITH_NODES) for group in groups}
    by_group = {
        g.name: _brake(g.policy.health, g.counts.unready, len(nodes[g.name]), "GroupUnhealthy", f"nodes of {g.name}")
        for g in groups
    }
    zoned = [(m.node.labels.get(ZONE), m.state) for members in nodes.values() for m in members if m.node]
    sizes = Counter(zone for zone, _ in zoned)
    by_zone = {
        zone: _brake(limits, unready, sizes[zone], "ZoneUnhealthy", f"managed nodes in zone {zone}")
        for zone, unready in Counter(zone for zone, state in zoned if state == State.UNREADY).items()
        if zone
    }
    return Health(
        counts,
        _brake(limits, counts.unready, len(zoned), "ClusterUnhealthy", "managed nodes"),
        {name: why for name, why in by_group.items() if why},
        {zone: why for zone, why in by_zone.items() if why},
    )
