"""Seats pods that spread over zones ahead of their skew, so that nodes are bought only in the zones that are full.

Once one zone has no room, the skew closes all the others too. A node in that zone opens them again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import chain

import numpy as np
from msgspec.structs import replace

from nodescaler.cluster.group import Group
from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import HOSTNAME
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.shape import Spread
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.placing import Placed, tightest_first
from nodescaler.scheduling import fit
from nodescaler.scheduling.pod_topology_spread import tally


def own_spreads(snapshot: Snapshot, pod: Pod) -> list[Spread]:
    """The constraints in which the pod counts itself."""
    return [each for each in pod.shape.spread if each.selector.labels and snapshot.selects(each.selector, pod)]


def seat_ahead(
    snapshot: Snapshot, kind: list[Pod], among: Mask, growing: Collection[Group], old_row: Callable[[Pod], int | None]
) -> Placed:
    """Places the pods that would fit if the others got new nodes in the emptiest zones. `confirm` has the last word."""
    sample, placed = kind[0], dict[Pod, int]()
    spread = next((each for each in own_spreads(snapshot, sample) if each.topology_key != HOSTNAME), None)
    if spread is None:
        return placed
    column, (counts, is_domain, _) = (
        snapshot.label(spread.topology_key),
        tally(snapshot, sample, spread, sample.shape.spread),
    )
    for_sale = {group.template.labels.get(spread.topology_key) for group in growing if group.template}
    unskewed = replace(sample.shape, spread=tuple(each for each in sample.shape.spread if each is not spread))
    among, old_seats = among & is_domain[column.codes], defaultdict[int | None, list[Pod]](list)
    for pod in kind:
        old_seats[None if pod.claims else old_row(pod)].append(pod)
    for _ in kind:
        spare = next(pods for pods in old_seats.values() if pods)
        if not (fits := fit.fitting(snapshot, replace(spare[-1], shape=unskewed), among)).any():
            break
        emptiest = int(np.where(is_domain, counts, np.inf).argmin())
        fits = fits & (counts < counts[emptiest] + spread.max_skew)[column.codes]
        if fits.any():
            kept = (row for row, pods in old_seats.items() if pods and row is not None and fits[row])
            row = next(chain(kept, tightest_first(snapshot, fits)))
            pod = (old_seats.get(row) or spare).pop()
            fit.assume(snapshot, pod, row)
            placed[pod] = row
            counts[column.codes[row]] += 1
        elif column.values[emptiest] in for_sale:
            counts[emptiest] += 1
        else:
            break
    return placed


def confirm(snapshot: Snapshot, placed: Mapping[Pod, int]) -> list[Pod]:
    """Takes back, and gives, the pods for which the purchase has not made way."""
    refused = []
    for pod, row in reversed(list(placed.items())):
        fit.forget(snapshot, pod, row)
        if fit.fitting(snapshot, pod)[row]:
            fit.assume(snapshot, pod, row)
        else:
            refused.append(pod)
    return refused
