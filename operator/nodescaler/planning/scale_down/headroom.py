"""The spare room that policies ask for. The scheduler knows nothing of it, so it is counted after pods have landed."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.headroom import headroom
from nodescaler.planning.prices import size
from nodescaler.planning.situation import Situation
from nodescaler.scheduling import fit


class _Wish(NamedTuple):
    pod: Pod
    pods: int
    policy: str | None
    """Whose groups must hold it; None for anywhere."""


class Headroom:
    def __init__(self, situation: Situation) -> None:
        self._wishes: list[_Wish] = []
        self._rows: dict[str, list[int]] = {}
        self._names: set[str] = set()
        for pods, groups in headroom(situation):
            policy, samples = groups[0].policy_name if groups else None, {pod.shape: pod for pod in pods}
            self._wishes += (_Wish(samples[shape], n, policy) for shape, n in Counter(p.shape for p in pods).items())
            self._names.update(pod.key for pod in pods)
        self._wishes.sort(key=lambda wish: (wish.policy is None, -size(wish.pod)))

    def is_placeholder(self, pod: Pod) -> bool:
        return not pod.uid and pod.key in self._names

    def note(self, row: int, policy: str) -> None:
        self._rows.setdefault(policy, []).append(row)

    def forget(self, policy: str) -> None:
        """Undoes the last `note` for this policy."""
        self._rows[policy].pop()

    def missing(self, snapshot: Snapshot, usable: Mask) -> int:
        """How many of the pods would find no room on these nodes."""
        free, missing = dict(snapshot.free), 0
        for pod, wanted, policy in self._wishes:
            among = usable & fit.welcoming(snapshot, pod)
            if policy:
                among &= snapshot.mask(self._rows.get(policy, ()))
            room = [free.get(name, 0 * among) // amount for name, amount in pod.shape.requests]
            copies = np.minimum.reduce(room).clip(0) * among
            taken = np.diff(np.minimum(copies.cumsum(), wanted), prepend=0)
            free |= {name: free[name] - taken * amount for name, amount in pod.shape.requests if name in free}
            missing += wanted - int(taken.sum())
            snapshot.work += 40 + snapshot.size // 20
        return missing
