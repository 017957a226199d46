"""What a pod asks of its node, added up exactly and rounded once, as the scheduler does."""

from collections import Counter
from collections.abc import Mapping

from nodescaler.api.quantity import thousandths, to_units
from nodescaler.cluster import wire
from nodescaler.cluster.shape import Requests

_Exact = Counter[str]


def _exact(quantities: wire.Quantities | None) -> _Exact:
    return Counter({name: thousandths(str(text)) for name, text in (quantities or {}).items()})


def _asked(container: wire.Container) -> _Exact:
    """A limit stands in for a missing request. The API server does that for pods, but not for templates."""
    resources = container.resources or wire.Requirements()
    return _exact((resources.limits or {}) | (resources.requests or {}))


def _is_checked(name: str) -> bool:
    plain = name in ("cpu", "memory", "ephemeral-storage") or name.startswith(("hugepages-", "attachable-volumes-"))
    return plain or "/" in name


def _pod_level(spec: wire.PodSpec, containers: _Exact) -> _Exact:
    resources = spec.resources or wire.Requirements()
    stand_ins = {
        n: text for n, text in (resources.limits or {}).items() if n.startswith("hugepages-") or not containers[n]
    }
    return _exact(stand_ins | (resources.requests or {}))


def _total(spec: wire.PodSpec, resized: Mapping[str, _Exact]) -> Requests:
    sidecars, peak = Counter[str](), Counter[str]()
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            sidecars += resized.get(container.name, _asked(container))
        else:
            peak |= sidecars + _asked(container)
    total = sum((resized.get(c.name, _asked(c)) for c in spec.containers), sidecars) | peak
    for name, exact in _pod_level(spec, total).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = exact
    total += _exact(spec.overhead)
    return tuple(sorted([("pods", 1), *((name, to_units(name, n)) for name, n in total.items() if _is_checked(name))]))


def requested(spec: wire.PodSpec) -> Requests:
    return _total(spec, {})


def held(spec: wire.PodSpec, statuses: list[wire.ContainerStatus], resize_is_infeasible: bool) -> Requests:
    """What a resident pod holds: during a resize, the larger of what it asks and what it was given."""
    asked = {container.name: _asked(container) for container in (*spec.containers, *(spec.init_containers or ()))}
    resized = {}
    for status in statuses:
        if status.resources is not None and status.name in asked:
            given = _exact(status.resources.requests) | _exact(status.allocated_resources)
            resized[status.name] = given if resize_is_infeasible else given | asked[status.name]
    return _total(spec, resized)
