"""Cluster Autoscaler's tags that describe a group's nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodescaler.cluster.node import Taint, offered
from nodescaler.providers.tags import TAINT_EFFECTS, prefixed

PREFIX = "k8s.io/cluster-autoscaler/node-template/"


@dataclass(slots=True)
class NodeTags:
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    resources: dict[str, int] = field(default_factory=dict)
    mistakes: list[str] = field(default_factory=list)


def under(tags: Mapping[str, str], kind: str) -> dict[str, str]:
    return {key: value for key, value in sorted(prefixed(f"{PREFIX}{kind}/", tags).items()) if key}


def node_tags(tags: Mapping[str, str]) -> NodeTags:
    found = NodeTags(labels=under(tags, "label"))
    for key, text in under(tags, "taint").items():
        value, _, effect = text.rpartition(":")
        if effect in TAINT_EFFECTS:
            found.taints.append(Taint(key, value, effect))
        else:
            found.mistakes.append(f"the tag {PREFIX}taint/{key} is ignored: {text!r} is not like value:NoSchedule")
    for name, text in under(tags, "resources").items():
        try:
            found.resources |= offered({name: text.strip()})
        except ValueError as error:
            found.mistakes.append(f"the tag {PREFIX}resources/{name} is ignored: {error}")
    return found
