"""A NodeGroup's status, but for the fields that the operator reads back."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from nodescaler.api import quantity
from nodescaler.api.base import Condition, timestamp
from nodescaler.api.nodegroup import Delivered, NodeGroupStatus, TaintSpec, TemplateSpec
from nodescaler.cluster import membership
from nodescaler.cluster.group import ARRIVING, Group, State, Why
from nodescaler.cluster.inventory import Template
from nodescaler.reporting.conditions import Verdict, activity, stamp, verdict
from nodescaler.reporting.passes import Pass

_digest = lru_cache(maxsize=1024)(membership.digest)


def group_status(group: Group, pass_: Pass, before: Sequence[Condition]) -> NodeGroupStatus:
    generation, known = group.resource.metadata.generation, group.inventory is not None
    conditions = stamp(_verdicts(group, pass_), before, generation, pass_.situation.now)
    nodes = tuple(member.node.name for member in group.members if member.node)
    return NodeGroupStatus(
        observed_generation=generation,
        state=_state(group, pass_),
        min_size=group.min_size if known else group.resource.spec.min_size,
        max_size=group.max_size if known else group.resource.spec.max_size,
        target=group.target if known else None,
        nodes=group.counts if known else None,
        price_per_hour=float(f"{group.price:.6g}") if _has_price(group) else None,
        price_source=group.price_source if _has_price(group) else None,
        template=_template(group.template) if group.template else None,
        # The command line must still know the group's nodes while its provider cannot be read.
        members=_digest(nodes) if known or nodes else group.resource.status.members,
        conditions=conditions,
    )


def _has_price(group: Group) -> bool:
    return group.price_source != "Estimated" or group.template is not None


def _state(group: Group, pass_: Pass) -> str:
    if trouble := group.problem or group.held:
        return trouble.reason
    if group.name in pass_.health.failing_groups:
        return "Unhealthy"
    if group.is_backed_off(pass_.situation.now):
        return "BackedOff"
    if group.having(*ARRIVING):
        return "ScalingUp"
    if group.having(State.DRAINING, State.DELETING):
        return "ScalingDown"
    if group.template is None:
        return "NoTemplate"
    return "AtMaxSize" if group.target >= group.max_size else "Ready"


def _verdicts(group: Group, pass_: Pass) -> list[Verdict]:
    notes = "; ".join(group.inventory.notes) if group.inventory else ""
    verdicts = [verdict("Ready", group.problem, "ProviderRead", notes), activity(pass_.settings, group.name)]
    if group.problem:
        return verdicts
    verdicts += [
        verdict("Healthy", pass_.health.failing_groups.get(group.name), "NodesReady"),
        verdict("CanGrow", _why_no_growth(group, pass_), "BelowMaxSize"),
        verdict("CanShrink", _why_no_removal(group, pass_), "RemovalsAllowed"),
        verdict("PriceKnown", _ESTIMATED if group.price_source == "Estimated" else None, group.price_source),
    ]
    delivered = group.memory.learned and group.memory.learned.delivered
    return [*verdicts, verdict("MatchesTemplate", _difference(delivered) if delivered else None, "NoDifferenceSeen")]


_ESTIMATED = Why(
    "Estimated", "the price is a guess from the machine's size, so no replacement rests on it: set spec.pricePerHour"
)


def _why_no_growth(group: Group, pass_: Pass) -> Why | None:
    if (backoff := group.memory.backoff) and group.is_backed_off(pass_.situation.now):
        return Why(
            "BackedOff", f"not tried before {timestamp(backoff.until)}, after {backoff.reason}: {backoff.message}"
        )
    if group.inventory and group.inventory.cannot_grow:
        return Why("ProviderRefuses", group.inventory.cannot_grow)
    if group.template is None:
        return Why("NoTemplate", "nothing is known of its next node: set spec.template, or start one node")
    if group.target >= group.max_size:
        return Why("MaxSize", f"it is at its maximum of {group.max_size}")
    return pass_.health.failing_groups.get(group.name)


def _why_no_removal(group: Group, pass_: Pass) -> Why | None:
    if group.inventory and group.inventory.cannot_shrink:
        return Why("ProviderRefuses", group.inventory.cannot_shrink)
    if trouble := group.unmatched or pass_.health.brake or pass_.health.failing_groups.get(group.name):
        return trouble
    if group.policy.scale_down.mode == "Never":
        return Why("ScaleDownDisabled", "scaleDown.mode is Never in its policy")
    return None


def _difference(delivered: Delivered) -> Why:
    parts = [
        *(f"only {amount} of {resource}" for resource, amount in delivered.allocatable.items()),
        *(f"the label {key}={value}" for key, value in delivered.labels.items()),
        *(f"no label {key}" for key in delivered.missing_labels),
        *(f"the taint {taint.key}:{taint.effect}" for taint in delivered.taints),
    ]
    advice = "correct spec.template or the provider's template"
    return Why("NodeDiffers", f"unlike the template, node {delivered.node} has {', '.join(parts)}: {advice}")


def _template(template: Template) -> TemplateSpec:
    # Not validated: what a provider says is shown as it is.
    taints = [TaintSpec.model_construct(**taint._asdict()) for taint in template.taints]
    return TemplateSpec.model_construct(
        capacity=_spelled(template.capacity),
        allocatable=_spelled(template.allocatable),
        labels=dict(template.labels),
        taints=taints,
        startup_taints=[],  # pydantic is slow to look up a default factory here
        volume_limits=dict(template.volume_limits),
        local_storage={name: quantity.spell("memory", size) for name, size in template.local_storage.items()},
    )


def _spelled(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: quantity.spell(resource, units) for resource, units in amounts.items()}
