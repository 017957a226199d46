"""Turns a pod's spec into its shape."""

from collections.abc import Iterable

from nodescaler.cluster import wire
from nodescaler.cluster.requests import requested
from nodescaler.cluster.selectors import (
    Json,
    Labels,
    PodSelector,
    Requirement,
    equal_to,
    read_node_terms,
    read_selector,
)
from nodescaler.cluster.shape import AffinityTerm, HostPort, Placement, Preferences, Shape, Spread, Toleration

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_DRA = "it claims devices through dynamic resource allocation, which is not supported"


def read_shape(spec: wire.PodSpec, namespace: str, labels: Labels, is_template: bool) -> Shape:
    affinity = spec.affinity or {}
    nodes, near, apart = (affinity.get(key) or {} for key in ("nodeAffinity", "podAffinity", "podAntiAffinity"))
    # The API server folds label keys into a pod's affinity once, at creation. Its labels may have changed since.
    own = labels if is_template else {}

    def required(block: Json) -> tuple[AffinityTerm, ...]:
        return tuple(_term(term, namespace, own) for term in block.get(_REQUIRED) or ())

    def preferred(block: Json) -> tuple[tuple[int, AffinityTerm], ...]:
        return tuple((p["weight"], _term(p["podAffinityTerm"], namespace, own)) for p in block.get(_PREFERRED) or ())

    def spread(when: str) -> tuple[Spread, ...]:
        constraints = spec.topology_spread_constraints or ()
        return tuple(_spread(c, namespace, labels) for c in constraints if c.get("whenUnsatisfiable") == when)

    liked = ((p["weight"], term) for p in nodes.get(_PREFERRED) or () for term in read_node_terms([p["preference"]]))
    preferences = Preferences(tuple(liked), preferred(near), preferred(apart), spread("ScheduleAnyway"))
    return Shape(
        requests=requested(spec),
        placement=_placement(spec, nodes.get(_REQUIRED)),
        ports=tuple(sorted(set(_ports(spec)))),
        affinity=required(near),
        anti_affinity=required(apart),
        spread=spread("DoNotSchedule"),
        preferences=None if preferences == Preferences() else preferences,
        priority=spec.priority or 0,
        scheduler=spec.scheduler_name or "default-scheduler",
        unsupported=_DRA if spec.resource_claims else None,
    )


def _placement(spec: wire.PodSpec, required: Json | None) -> Placement:
    tolerations = (
        Toleration(t.get("key") or "", t.get("operator") or "Equal", t.get("value") or "", t.get("effect") or "")
        for t in spec.tolerations or ()
    )
    terms = None if required is None else read_node_terms(required.get("nodeSelectorTerms") or ())
    return Placement(tuple(sorted(set(tolerations))), equal_to(spec.node_selector or {}), terms)


def _ports(spec: wire.PodSpec) -> Iterable[HostPort]:
    sidecars = [container for container in spec.init_containers or () if container.restart_policy == "Always"]
    for container in (*spec.containers, *sidecars):
        for port in container.ports or ():
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield HostPort(port.protocol or "TCP", number, port.hostIP or "0.0.0.0")


def _with_label_keys(source: Json, labels: Labels) -> tuple[Requirement, ...] | None:
    selector = read_selector(source.get("labelSelector"))
    if selector is None:
        return None
    added = (
        Requirement(key, operator, frozenset((labels[key],)))
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in source.get(field) or ()
        if key in labels
    )
    return tuple(dict.fromkeys((*selector, *added)))


def _term(source: Json, namespace: str, labels: Labels) -> AffinityTerm:
    named, selected = frozenset(source.get("namespaces") or ()), read_selector(source.get("namespaceSelector"))
    namespaces = named if named or selected is not None else frozenset((namespace,))
    return AffinityTerm(PodSelector(_with_label_keys(source, labels), namespaces, selected), source["topologyKey"])


def _spread(source: Json, namespace: str, labels: Labels) -> Spread:
    return Spread(
        PodSelector(_with_label_keys(source, labels), frozenset((namespace,))),
        source["topologyKey"],
        source["maxSkew"],
        source.get("minDomains") or 1,
        honors_affinity=source.get("nodeAffinityPolicy") != "Ignore",
        honors_taints=source.get("nodeTaintsPolicy") == "Honor",
    )
