"""Places pods of one kind on nodes. Whatever proposes a place, the exact filters have the last word here."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import HOSTNAME
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.prices import RATES
from nodescaler.scheduling import fit, node_resources

Placed = dict[Pod, int]
"""Each pod's row."""


def place_as_proposed(snapshot: Snapshot, proposal: Mapping[Pod, int], placed: Placed) -> list[Pod]:
    """Gives the pods that their proposed rows refuse."""
    left = list(proposal)
    if left and fit.is_independent(snapshot, left[0]):
        fits = fit.fitting(snapshot, left[0])
        room = Counter(
            {row: node_resources.copies(snapshot, left[0], row) for row in set(proposal.values()) if fits[row]}
        )
        for pod, row in proposal.items():
            if room[row] > 0:
                room[row] -= 1
                _take(snapshot, pod, row, placed)
        return [pod for pod in left if pod not in placed]
    if left and fit.is_local(left[0]):
        fits, hosts = fit.fitting(snapshot, left[0]), snapshot.label(HOSTNAME).codes
        for pod in {hosts[proposal[pod]]: pod for pod in reversed(left) if fits[proposal[pod]]}.values():
            _take(snapshot, pod, proposal[pod], placed)
        left = [pod for pod in left if pod not in placed]
    while left:
        # Spread admits pods only in the right order, so take whichever fits now. Only claims tell twins apart.
        fits = fit.fitting(snapshot, left[0])
        ready = (p for p in left if (fit.fitting(snapshot, p) if p.claims and p is not left[0] else fits)[proposal[p]])
        if (chosen := next(ready, None)) is None:
            break
        left.remove(chosen)
        _take(snapshot, chosen, proposal[chosen], placed)
    return left


def place_tightly(snapshot: Snapshot, pods: list[Pod], among: Mask, placed: Placed) -> list[Pod]:
    """Each pod goes to the node with the least room that holds it. Gives those that fit nowhere."""
    done, refused = 0, []
    independent = bool(pods) and fit.is_independent(snapshot, pods[0])
    while done < len(pods):
        rows = tightest_first(
            snapshot, fit.fitting(snapshot, pods[done], among), len(pods) - done if independent else 1
        )
        if not rows:
            if not pods[done].claims:
                break
            refused.append(pods[done])
            done += 1
            continue
        for row in rows:
            for pod in pods[done : done + (node_resources.copies(snapshot, pods[0], row) if independent else 1)]:
                _take(snapshot, pod, row, placed)
                done += 1
    return refused + pods[done:]


def tightest_first(snapshot: Snapshot, among: Mask, most: int = 1) -> list[int]:
    if not len(rows := np.flatnonzero(among)):
        return []
    room = sum((snapshot.free[r][rows] * rate for r, rate in RATES.items() if r in snapshot.free), rows * 0.0)
    ordered: list[int] = rows[np.argsort(room, kind="stable")[:most]].tolist()
    return ordered


def _take(snapshot: Snapshot, pod: Pod, row: int, placed: Placed) -> None:
    fit.assume(snapshot, pod, row)
    placed[pod] = row
