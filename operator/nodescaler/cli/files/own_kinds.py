"""NodeGroups and AutoscalerPolicies from files, where an unknown field is a mistake."""

from nodescaler.api.base import API_VERSION, GROUP
from nodescaler.api.nodegroup import NodeGroup, NodeGroupSpec
from nodescaler.api.policy import AutoscalerPolicy, PolicySpec
from nodescaler.cli.files.documents import Document
from nodescaler.cli.files.fields import checked

KINDS = ("NodeGroup", "AutoscalerPolicy", "AutoscalerStatus")
_TOP_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")


def read_own(document: Document) -> NodeGroup | AutoscalerPolicy | None:
    """None for an object that is neither."""
    is_ours = document.api_group == GROUP
    if is_ours and document.kind not in KINDS:
        raise document.mistake("kind", f"must be one of {', '.join(KINDS)}")
    # Other projects have a NodeGroup too, but none with a provider.
    if document.kind not in KINDS[:2] or not (is_ours or _looks_like_ours(document)):
        return None
    if document.body["apiVersion"] != API_VERSION:
        raise document.mistake("apiVersion", f"must be {API_VERSION}")
    for field in document.body:
        if field not in _TOP_FIELDS:
            raise document.mistake(field, "unknown field (does it belong under spec?)")
    spec = document.body.get("spec") or {}
    if document.kind == "NodeGroup":
        checked(document, NodeGroupSpec, spec, "spec", extra="forbid")
        return checked(document, NodeGroup, document.body)
    checked(document, PolicySpec, spec, "spec", extra="forbid")
    return checked(document, AutoscalerPolicy, document.body)


def _looks_like_ours(document: Document) -> bool:
    spec = document.body.get("spec")
    return document.kind == "AutoscalerPolicy" or (isinstance(spec, dict) and "provider" in spec)
