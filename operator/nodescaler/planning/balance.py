"""Keeps groups that are alike but for their zone at the same size."""

from collections.abc import Sequence

import numpy as np

from nodescaler.cluster.group import Group
from nodescaler.cluster.node import INSTANCE_TYPE, ZONE
from nodescaler.planning.allowance import Allowance
from nodescaler.planning.mix import Bin, Problem
from nodescaler.planning.well_known import ARCH, OS

_MEMORY_JITTER = 0.02


def _is_twin(group: Group, other: Group) -> bool:
    """Whether `other` may stand in for `group`. Its other labels matter only to pods, whose filters see to them."""
    a, b = group.template, other.template
    if a is None or b is None or a.capacity.get("cpu") != b.capacity.get("cpu"):
        return False
    memory = a.capacity.get("memory", 0)
    return (
        a.labels.get(ZONE) != b.labels.get(ZONE)
        and other.price <= group.price * (1 + group.policy.scale_up.zone_balance_percent / 100) + 1e-9
        and abs(memory - b.capacity.get("memory", 0)) <= _MEMORY_JITTER * memory
        and {name for name in a.capacity if "/" in name} == {name for name in b.capacity if "/" in name}
        and all(a.labels[key] == b.labels[key] for key in a.labels.keys() & b.labels.keys() & {INSTANCE_TYPE, OS, ARCH})
        and (set(a.taints), group.spot) == (set(b.taints), other.spot)
    )


def balanced(bins: list[Bin], problem: Problem, groups: Sequence[Group], allowance: Allowance) -> list[Bin]:
    """One bin for each node, moved to the smallest of the twin groups that hold it. Takes them from the allowance."""
    twins = {g: [t for t, other in enumerate(groups) if _is_twin(groups[g], other)] for g in {b.group for b in bins}}

    def choices(each: Bin) -> list[int]:
        if not twins[each.group]:
            return [each.group]
        kinds, counts = map(list, zip(*each.pods, strict=True))
        holds = (problem.room >= np.array(counts) @ problem.needs[kinds]).all(axis=1) & problem.allowed[kinds].all(
            axis=0
        )
        return [each.group, *(twin for twin in twins[each.group] if holds[twin])]

    # The solver's own choice is taken first, so that a dearer twin can only use what the limits leave over.
    sizes = {index: allowance.sizes[group.name] for index, group in enumerate(groups)}
    for each in bins:
        allowance.take(groups[each.group], each.repeats)
    nodes = []
    for each, options in sorted(((each, choices(each)) for each in bins), key=lambda pair: len(pair[1])):
        for _ in range(each.repeats):
            allowance.take(groups[each.group], -1)
            affordable = [index for index in options if index == each.group or allowance.room_for(groups[index])]
            chosen = min(affordable, key=lambda index: (sizes[index], groups[index].price))
            allowance.take(groups[chosen])
            sizes[chosen] += 1
            nodes.append(Bin(chosen, each.pods, 1))
    return nodes
