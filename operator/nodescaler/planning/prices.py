"""What machines and pods cost where nobody says."""

from collections.abc import Iterable

from nodescaler.cluster.node import GPUS
from nodescaler.cluster.pod import Pod

# Dollars per hour and unit, near the large clouds' on-demand lists. Only their proportions steer a choice.
RATES = {"cpu": 0.033 / 1000, "memory": 0.0044 / 2**30} | dict.fromkeys(GPUS, 0.9)


def estimate(amounts: Iterable[tuple[str, int]]) -> float:
    return sum(RATES.get(name, 0.0) * amount for name, amount in amounts)


def size(pod: Pod) -> float:
    """One number by which pods are compared."""
    return estimate(pod.shape.requests)
