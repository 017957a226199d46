"""What would remove each obstacle. A reason that is not here says so in its own message."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from nodescaler.cli.files.documents import Json
from nodescaler.cli.output import line
from nodescaler.planning.results import Obstacle
from nodescaler.reporting.words import some

_VOLUME = "add a group where the pod's volume is, or give the pod a new claim"
FOR_PODS = {
    "NodeResourcesFit": "lower the pod's requests, or add a group of machines that have enough",
    "TaintToleration": "add that toleration to the pod",
    "NodeAffinity": "change the selector; or, if the group's nodes have the label, put it in spec.template.labels",
    "NodePorts": "use another host port than the DaemonSet that holds this one",
    "PodTopologySpread": "add a group in the domain that has the fewest such pods, or relax the constraint",
    "InterPodAffinity": "add a group in a domain that the pod's affinity allows, or make the rule a preference",
    "VolumeBinding": _VOLUME,
    "VolumeZone": _VOLUME,
    "VolumeRestrictions": "stop the other pod that uses the volume",
    "NodeVolumeLimits": "use fewer volumes, or add a group whose nodes attach more",
    "NoGain": "add a group that meets the pod's spread and affinity rules",
    "MaxSize": "raise the group's spec.maxSize, and its provider's maximum",
    "NodeLimit": "raise limits.nodes in that policy",
    "Limit": "raise that limit in the policy",
    "BackedOff": "wait, or add a group of another machine type or zone",
    "Unhealthy": "repair or delete the group's unready nodes",
    "OrderInDoubt": "check the group's size at its provider",
    "Expendable": "give the pod a higher priority, or lower scaleUp.expendablePriority",
    "OtherScheduler": "add its scheduler to scaleUp.schedulers, if it filters nodes as the default one does",
}
_SEE_THE_GROUP = "see `nodescaler explain group/{}`"


def by_group(obstacles: Mapping[str, Obstacle]) -> list[Json]:
    """Groups that the pod would fit come first: theirs is the smaller change."""
    return [
        {"group": name, **each._asdict(), "fix": FOR_PODS.get(each.reason) or _SEE_THE_GROUP.format(name)}
        for name, each in sorted(obstacles.items(), key=lambda entry: (entry[1].kind != "skipped", entry[0]))
    ]


def lines(entries: list[Json], indent: int, most_names: int) -> Iterator[Text]:
    """Groups with the same obstacle share a line."""
    alike: dict[tuple[str, str], list[str]] = {}
    for entry in entries:
        alike.setdefault((entry["message"], entry["fix"]), []).append(entry["group"])
    for (message, fix), names in alike.items():
        yield line(" " * indent, (some(names, most_names), "bold"), f": {message}")
        yield line(" " * (indent + 2), ("Fix: ", "green"), fix)
