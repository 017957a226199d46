"""The metrics that are read off the latest pass at each scrape, so that a deleted group leaves no series behind."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from nodescaler.api import quantity
from nodescaler.cluster.group import Group
from nodescaler.reporting.passes import Pass, bill

_GROUP = "node_group"


def gauge(name: str, help_: str, values: float | Mapping[str, float], label: str = _GROUP) -> GaugeMetricFamily:
    if not isinstance(values, Mapping):
        return GaugeMetricFamily(name, help_, values)
    return _table(name, help_, (label,), {(key,): value for key, value in values.items()})


def _table(
    name: str, help_: str, labels: tuple[str, ...], values: Mapping[tuple[str, ...], float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, help_, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def own_gauges(pass_: Pass) -> Iterator[GaugeMetricFamily]:
    problems = Counter(why.reason for why in pass_.problems)
    yield gauge("nodescaler_problems", "What ails the whole operator, such as a lack of rights.", problems, "reason")
    if pass_.is_blind:
        return
    yield from _own_state(pass_)
    yield from _own_groups(pass_)
    yield from _own_cost(pass_)


def _own_state(pass_: Pass) -> Iterator[GaugeMetricFamily]:
    plan = pass_.scale_down
    mode = pass_.held.reason if pass_.held else "Active"
    yield gauge("nodescaler_mode", "1 for Active, or for the reason that no group is acted on.", {mode: 1}, "mode")
    yield gauge("nodescaler_healthy", "0 while too many nodes are unready for removals.", not pass_.health.brake)
    yield gauge("nodescaler_invalid_objects", "Groups and policies that cannot be read.", len(pass_.settings.invalid))
    yield gauge("nodescaler_last_pass_timestamp_seconds", "When the last pass was planned.", pass_.situation.now)
    yield gauge("nodescaler_pending_pods", "Pods that have no node.", pass_.pending, "state")
    yield gauge("nodescaler_unneeded_nodes", "Nodes that the planned moves would remove.", pass_.unneeded.total())
    staying = Counter(stay.why.reason for stay in plan.stays.values())
    yield gauge("nodescaler_staying_nodes", "Managed nodes, by the reason that they stay.", staying, "reason")


def _own_groups(pass_: Pass) -> Iterator[GaugeMetricFamily]:
    groups, now = pass_.situation.groups, pass_.situation.now
    known = {name: group for name, group in groups.items() if group.inventory}
    nodes = {(name, state): n for name, group in known.items() for state, n in group.counts.to_json().items()}
    yield _table("nodescaler_nodes", "Managed nodes and machines.", (_GROUP, "state"), dict(nodes.items()))
    yield gauge("nodescaler_group_target_nodes", "The provider's target.", {n: g.target for n, g in known.items()})
    yield gauge("nodescaler_group_min_nodes", "The minimum in force.", {n: g.min_size for n, g in known.items()})
    yield gauge("nodescaler_group_max_nodes", "The maximum in force.", {n: g.max_size for n, g in known.items()})
    healthy = {name: pass_.is_healthy(group) for name, group in groups.items()}
    yield gauge("nodescaler_group_healthy", "0 while it cannot be read or has too many unready nodes.", healthy)
    backed_off = {name: group.is_backed_off(now) for name, group in groups.items()}
    yield gauge("nodescaler_group_backed_off", "1 while it is left alone after a failure to grow.", backed_off)


def _own_cost(pass_: Pass) -> Iterator[GaugeMetricFamily]:
    plan = pass_.scale_down
    bills = {name: bill(group) for name, group in pass_.situation.groups.items()}
    yield gauge("nodescaler_cost_per_hour", "The price of a group's machines, those on order included.", bills)
    if plan.floor is not None:
        yield gauge("nodescaler_floor_per_hour", "The cost if pods and nodes could be cut into fractions.", plan.floor)
    saving = sum(move.saving for move in plan.moves)
    yield gauge("nodescaler_planned_saving_per_hour", "What the planned moves would save, in DryRun too.", saving)
    blocked: dict[str, float] = {}
    for stay in plan.stays.values():
        if stay.blocked_per_hour:
            blocked[stay.why.reason] = blocked.get(stay.why.reason, 0.0) + stay.blocked_per_hour
    yield gauge("nodescaler_blocked_per_hour", "What could be saved but for pods and budgets.", blocked, "reason")


def inherited_gauges(pass_: Pass) -> Iterator[GaugeMetricFamily]:
    """Under Cluster Autoscaler's names and labels."""
    yield from _inherited_state(pass_)
    yield from _inherited_limits(pass_)
    yield from _inherited_groups(pass_)


def _inherited(name: str, help_: str, values: float | Mapping[str, float], label: str = _GROUP) -> GaugeMetricFamily:
    return gauge(f"cluster_autoscaler_{name}", help_, values, label)


def _inherited_state(pass_: Pass) -> Iterator[GaugeMetricFamily]:
    plan, pending, groups = pass_.scale_down, pass_.pending, pass_.situation.groups
    nodes = {state: n for state, n in pass_.cluster_counts.to_json().items() if state not in ("draining", "failed")}
    yield _inherited("cluster_safe_to_autoscale", "0 while too many nodes are unready.", not pass_.health.brake)
    yield _inherited("nodes_count", "The cluster's nodes.", nodes, "state")
    yield _inherited("node_groups_count", "NodeGroups.", {"autoscaled": len(groups)}, "node_group_type")
    unjudged = sum(1 for pod in pass_.situation.pending if pod.waiting and pod.waiting.verdict == "unjudged")
    pods = {"unschedulable": pending["unschedulable"] + pending["expected"], "scheduler_unprocessed": unjudged}
    yield _inherited("unschedulable_pods_count", "Pods that the scheduler has not placed.", pods, "type")
    yield _inherited("unneeded_nodes_count", "Nodes that the planned moves would remove.", pass_.unneeded.total())
    staying = Counter(stay.why.reason for stay in plan.stays.values())
    yield _inherited("unremovable_nodes_count", "Managed nodes, by the reason that they stay.", staying, "reason")
    yield _inherited("pending_node_deletions", "Nodes whose removal is in flight.", len(plan.leaving))
    cooling = any(_is_cooling_down(group, pass_.situation.now) for group in groups.values())
    yield _inherited("scale_down_in_cooldown", "1 while some group keeps its nodes after a change.", cooling)
    active = dict.fromkeys(("main", "autoscaling"), pass_.situation.now)
    yield _inherited("last_activity", "When the last pass was planned, in Unix seconds.", active, "activity")


def _is_cooling_down(group: Group, now: float) -> bool:
    memory, rules = group.memory, group.policy.scale_down
    delays = (
        (memory.last_scale_up, rules.delay_after_add),
        (memory.last_scale_down, rules.delay_after_delete),
        (memory.last_scale_down_failure, rules.delay_after_failure),
    )
    return any(time is not None and now < time + delay for time, delay in delays)


def _inherited_limits(pass_: Pass) -> Iterator[GaugeMetricFamily]:
    limits, nodes = pass_.situation.policy.limits, list(pass_.situation.snapshot.each_node())
    most = limits.nodes if limits.nodes is not None else sum(g.max_size for g in pass_.situation.groups.values())
    yield _inherited("max_nodes_count", "The limit on nodes, or else the sum of the groups' maxima.", most)
    for resource, unit, scale in (("cpu", "cores", 1000), ("memory", "bytes", 1)):
        total = sum(node.capacity.get(resource, 0) for node in nodes) / scale
        yield _inherited(f"cluster_{resource}_current_{unit}", f"The {resource} capacity of all nodes.", total)
        bounds = {"minimum": 0.0}
        if resource in limits.resources:
            bounds["maximum"] = quantity.amount(resource, limits.resources[resource]) / scale
        yield _inherited(f"{resource}_limits_{unit}", f"The limit on {resource}, if there is one.", bounds, "direction")


def _inherited_groups(pass_: Pass) -> Iterator[GaugeMetricFamily]:
    groups = {n: g for n, g in pass_.situation.groups.items() if g.inventory and g.policy.mode != "DryRun"}
    yield _inherited("node_group_min_count", "The minimum in force.", {n: g.min_size for n, g in groups.items()})
    yield _inherited("node_group_max_count", "The maximum in force.", {n: g.max_size for n, g in groups.items()})
    yield _inherited("node_group_target_count", "The provider's target.", {n: g.target for n, g in groups.items()})
    healthy = {name: pass_.is_healthy(group) for name, group in groups.items()}
    yield _inherited("node_group_healthiness", "0 while it has too many unready nodes.", healthy)
    backoffs: dict[tuple[str, ...], float] = {
        (name, group.memory.backoff.reason if group.memory.backoff else ""): group.is_backed_off(pass_.situation.now)
        for name, group in groups.items()
    }
    name = "cluster_autoscaler_node_group_backoff_status"
    yield _table(name, "1 while it is left alone after a failure to grow.", (_GROUP, "reason"), backoffs)
