"""How large a pod may be and still be simulated. Any tenant can create one, so all that is kept of it is bounded."""

from msgspec.structs import replace

from nodescaler.cluster.node import HOSTNAME
from nodescaler.cluster.selectors import PodSelector
from nodescaler.cluster.shape import AffinityTerm, Shape

RULE_BYTES = 16 * 1024
"""Its affinity, spread constraints, node selector and tolerations together, as JSON."""
POD_TERMS = 16
POD_REQUIREMENTS = 48
RESOURCES = 64
HOST_PORTS = 1024
CLAIMS = 64
VOLUMES = 256
LABELS = 128
ANNOTATIONS = 32
TEXT = 1024
CROWD = 1024
"""Distinct anti-affinity terms of placed pods that one label, or none, leads to. Each is tried on every pod."""

CLOSING = AffinityTerm(PodSelector((), frozenset(), ()), HOSTNAME)
"""Keeps every pod off a node. It stands in for whatever could not be kept of one of that node's pods."""


def refused(shape: Shape, excess: str, is_cut: bool) -> Shape:
    """`is_cut` says that something was left out which may matter to the pod's neighbours."""
    closing = (CLOSING,) if is_cut and CLOSING not in shape.anti_affinity else ()
    reason = shape.unsupported or f"it is too large to simulate: it has more than {excess}"
    return replace(shape, unsupported=reason, anti_affinity=shape.anti_affinity + closing)
