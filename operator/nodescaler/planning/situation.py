"""All that a plan is made from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nodescaler.api.policy import PolicySpec
from nodescaler.cluster.group import Group, Member
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot


@dataclass(frozen=True)
class Situation:
    snapshot: Snapshot
    """The real nodes and their bound pods. Fork it before changing it."""
    pending: tuple[Pod, ...]
    groups: Mapping[str, Group]
    policy: PolicySpec
    """The policy `default`."""
    now: float
    started: float = 0.0
    """When this operator took charge."""

    @cached_property
    def managed(self) -> Mapping[str, tuple[Group, Member]]:
        """By node name."""
        return {m.node.name: (group, m) for group in self.groups.values() for m in group.members if m.node}
