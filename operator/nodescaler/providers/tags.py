"""What Cluster Autoscaler's AWS tags and its Cluster API annotations have in common."""

from collections.abc import Mapping

TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def prefixed(prefix: str, entries: Mapping[str, str]) -> dict[str, str]:
    """The entries under a prefix, by the rest of their keys."""
    return {key.removeprefix(prefix): value for key, value in entries.items() if key.startswith(prefix)}
