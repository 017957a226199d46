"""An AutoscalerPolicy's status."""

from collections.abc import Sequence

from nodescaler.api.base import PAUSED, Condition
from nodescaler.api.policy import AutoscalerPolicy, PolicyStatus
from nodescaler.cluster.group import Why
from nodescaler.reporting.conditions import stamp, verdict
from nodescaler.reporting.passes import Pass


def policy_status(policy: AutoscalerPolicy, pass_: Pass, before: Sequence[Condition]) -> PolicyStatus:
    name, generation = policy.metadata.name, policy.metadata.generation
    held = pass_.held or _held(policy)
    state = held or (_DISRUPTION_PAUSED if policy.metadata.pause else Why("InForce", ""))
    verdicts = [verdict("Ready", None, *state), verdict("Active", held, "Active")]
    if policy.spec.discovery:
        failure = pass_.discovery_problems.get(name)
        verdicts.append(verdict("Discovered", Why("DiscoveryFailed", failure) if failure else None, "SourcesRead"))
    return PolicyStatus(
        observed_generation=generation,
        groups=sum(group.spec.policy == name for group in pass_.settings.groups.values()),
        effective=pass_.settings.policy(name).to_json(),
        conditions=stamp(verdicts, before, generation, pass_.situation.now),
    )


_DISRUPTION_PAUSED = Why("DisruptionPaused", f"it has the annotation {PAUSED}: its groups only grow")


def _held(policy: AutoscalerPolicy) -> Why | None:
    if policy.spec.mode == "DryRun":
        return Why("DryRun", "its groups are planned, and not changed")
    if policy.metadata.pause == "all":
        return Why("Paused", f"it has the annotation {PAUSED}: remove it to go on")
    return None
