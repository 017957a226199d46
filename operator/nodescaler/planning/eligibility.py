"""Which groups may grow, and which should be tried last."""

from collections.abc import Collection

from nodescaler.api.base import timestamp
from nodescaler.cluster.group import Group
from nodescaler.cluster.node import gpus
from nodescaler.planning.results import Health, Obstacle
from nodescaler.planning.situation import Situation

ANSWER_SECONDS = 10.0
"""An order that the provider's target does not show after this long is in doubt."""
_SAME_FAMILY = 0.2


def why_halted(group: Group, situation: Situation, health: Health) -> Obstacle | None:
    """Why no order at all may be placed."""
    backoff, order = group.memory.backoff, group.memory.order
    if group.problem:
        return Obstacle("skipped", *group.problem)
    if group.inventory and group.inventory.cannot_grow:
        return Obstacle("skipped", "CannotGrow", group.inventory.cannot_grow)
    if backoff and group.is_backed_off(situation.now):
        cause = f"{backoff.reason}: {backoff.message}"
        return Obstacle("skipped", "BackedOff", f"backed off until {timestamp(backoff.until)} after {cause}")
    if group.name in health.failing_groups:
        return Obstacle("skipped", "Unhealthy", health.failing_groups[group.name].message)
    if order and situation.now > order.time + ANSWER_SECONDS:
        return Obstacle("skipped", "OrderInDoubt", f"the provider does not show the order for {order.to_size} yet")
    return None


def why_closed(group: Group, situation: Situation, health: Health) -> Obstacle | None:
    """Why no node may be bought here for a pod."""
    halted = why_halted(group, situation, health)
    if halted is None and group.template is None:
        return Obstacle("skipped", "NoTemplate", "nothing tells the size of its next node: set spec.template.capacity")
    return halted


def _are_siblings(one: Group, other: Group) -> bool:
    """Machines of one family and market, in any size and zone, tend to run out together."""
    if one.template is None or other.template is None or one.spot != other.spot or one.priority != other.priority:
        return False
    a, b = one.template.capacity, other.template.capacity
    left, right = a.get("memory", 0) * b.get("cpu", 0), b.get("memory", 0) * a.get("cpu", 0)
    return bool(gpus(a)) == bool(gpus(b)) and abs(left - right) <= _SAME_FAMILY * max(left, right)


def doubted(groups: Collection[Group], now: float) -> frozenset[str]:
    """Groups that are probably sold out too. One quick refusal is not enough; two are, and so is one timeout."""
    weights = {"StockOut": 1, "Quota": 1, "Timeout": 2}
    failed = [(g, weights.get(b.reason, 0)) for g in groups if (b := g.memory.backoff) and g.is_backed_off(now)]
    return frozenset(g.name for g in groups if sum(weight for other, weight in failed if _are_siblings(g, other)) >= 2)
