"""A group's next node, from what it declares, what its nodes have shown, and what its provider says."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from nodescaler.api.nodegroup import Learned, NodeGroup, TaintSpec, TemplateSpec
from nodescaler.api.quantity import amount
from nodescaler.cluster.inventory import Inventory, Template
from nodescaler.cluster.node import HOSTNAME, ZONE, Taint, offered
from nodescaler.cluster.pod import MIRROR, Pod, Traits
from nodescaler.cluster.shape import Shape
from nodescaler.planning.well_known import ZONE_LABELS, implied_labels, lasting

_DEFAULT_PODS = 110
_SAME_SIZE = 0.1  # a machine sold as 16Gi shows a little less


def startup_keys(group: NodeGroup) -> set[str]:
    return {taint.key for taint in group.spec.template.startup_taints}


def _taints(specs: Iterable[TaintSpec] | None) -> tuple[Taint, ...]:
    return tuple(Taint(spec.key, spec.value, spec.effect) for spec in specs or ())


def from_spec(spec: TemplateSpec) -> Template:
    storage = {name: amount("storage", size) for name, size in spec.local_storage.items()}
    sizes = offered(spec.capacity), offered(spec.allocatable)
    return Template(*sizes, spec.labels, _taints(spec.taints), spec.volume_limits, storage)


def is_same_size(one: Mapping[str, int], other: Mapping[str, int], name: str) -> bool:
    return abs(one.get(name, 0) - other.get(name, 0)) <= _SAME_SIZE * one.get(name, 0)


def _sizes(*layers: Template) -> tuple[dict[str, int], dict[str, int]]:
    """Later layers win. A capacity stands in for allocatable only where no layer knows better for that size."""
    capacity: dict[str, int] = {}
    allocatable = {"pods": _DEFAULT_PODS}
    for layer in layers:
        for name, size in layer.capacity.items():
            known = allocatable.get(name, size) if is_same_size(layer.capacity, capacity, name) else size
            allocatable[name] = min(size, known)
        capacity |= layer.capacity
        allocatable |= layer.allocatable
    return {name: max(size, capacity.get(name, 0)) for name, size in (capacity | allocatable).items()}, allocatable


def promised(group: NodeGroup, inventory: Inventory, learned: Learned | None) -> Template | None:
    """None while nothing tells the machine's size."""
    declared = from_spec(group.spec.template)
    shown = from_spec(learned.template) if learned and learned.template else Template()
    capacity, allocatable = _sizes(inventory.template or Template(), shown, declared)
    if "cpu" not in allocatable and "memory" not in allocatable:
        return None
    source = inventory.template or shown
    unpromised = {HOSTNAME, *(ZONE_LABELS if len(inventory.zones) > 1 else ())}
    labels = {ZONE: inventory.zones[0]} if len(inventory.zones) == 1 else {}
    labels |= {key: value for key, value in source.labels.items() if key not in unpromised}
    taints = source.taints if group.spec.template.taints is None else declared.taints
    return Template(
        capacity,
        allocatable,
        labels | dict(declared.labels),
        lasting(taints, startup_keys(group)),
        {**source.volume_limits, **shown.volume_limits, **declared.volume_limits},
        {**source.local_storage, **declared.local_storage},
    )


def expected(template: Template, learned: Learned) -> Template:
    """The promise, less what the last node that was bought on it did not keep, and with the labels that it implies."""
    if gap := learned.delivered:
        labels = {key: value for key, value in template.labels.items() if key not in gap.missing_labels}
        template = replace(
            template,
            allocatable={**template.allocatable, **offered(gap.allocatable)},
            labels=labels | gap.labels,
            taints=template.taints + _taints(gap.taints),
        )
    absent = {*learned.absent_labels, *(gap.missing_labels if gap else ())}
    implied = {key: value for key, value in implied_labels(template.labels).items() if key not in absent}
    return replace(template, labels={**template.labels, **implied})


def static_pods(learned: Learned) -> tuple[Pod, ...]:
    return tuple(
        Pod(name="static", namespace="kube-system", shape=Shape(requests=requests), traits=Traits({MIRROR: ""}))
        for requests in (tuple(sorted(offered(each).items())) for each in learned.static_pods)
    )
