"""Which pending pods to nominate to which new nodes, so that the scheduler keeps to the plan."""

from collections.abc import Iterator

import numpy as np

from nodescaler.cluster.group import State
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.selectors import PodSelector
from nodescaler.cluster.shape import AffinityTerm, Preferences
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.results import ScaleUp, Seat
from nodescaler.planning.seating import NEW_NODE_SECONDS, Seating
from nodescaler.planning.situation import Situation
from nodescaler.scheduling import node_affinity
from nodescaler.scheduling.pod_topology_spread import tally

STALL_SECONDS = 2.0
"""If no pod lands for this long on nodes that are ready, our nominations may be in the way, and are withdrawn."""


def plan_steering(situation: Situation, scale_up: ScaleUp, after: Snapshot, seating: Seating) -> dict[Pod, Seat]:
    """In the plan's order, the largest pods first: they are the ones that a stray pod strands."""
    steered, spreading = {}, set[tuple[str, PodSelector]]()
    # The scheduler counts a node's nominees in its skew, so two that spread together block each other. That keeps
    # their room while other pods could take it. After that, one at a time is nominated.
    is_contested = any(not pod.shape.spread or seat.state != "ready" for pod, seat in scale_up.seats.items())
    for pod, seat in (*_daemon_seats(situation), *scale_up.seats.items()):
        group, member = situation.managed.get(seat.node, (None, None))
        if group is None or member is None or group.held or not group.policy.scale_up.steering:
            continue
        is_filling = situation.now < max(member.since + 1, seating.landed_at) + STALL_SECONDS
        if seat.state != "starting" and not (is_filling and situation.now < member.since + NEW_NODE_SECONDS):
            continue
        skews = {(seat.node, spread.selector) for spread in pod.shape.spread if not is_contested}
        wishes = pod.shape.preferences
        if spreading.isdisjoint(skews) and (wishes is None or _are_met(after, pod, wishes, after.rows[seat.node])):
            steered[pod] = seat
            spreading |= skews
    return steered


def _daemon_seats(situation: Situation) -> Iterator[tuple[Pod, Seat]]:
    """A DaemonSet's pod queues behind all the others, which would take the room that was left for it."""
    for pod in situation.pending:
        terms = pod.shape.placement.node_terms
        if terms and terms[0].names and pod.is_daemon and pod.deadline is None:
            name = min(terms[0].names[0].values)
            if managed := situation.managed.get(name):
                yield pod, Seat(name, managed[0].name, "starting" if managed[1].state == State.REGISTERED else "ready")


def _are_met(after: Snapshot, pod: Pod, wishes: Preferences, row: int) -> bool:
    """A nomination skips the scheduler's scoring, so it must not cost the pod a preference."""

    def has_company(term: AffinityTerm) -> bool:
        column = after.label(term.topology_key)
        if column.values[column.codes[row]] is None:
            return False
        near = int(np.sum(after.count((term.selector,))[column.codes == column.codes[row]]))
        return near > after.selects(term.selector, pod)

    for spread in wishes.spread:
        column, (pods, _, floor) = after.label(spread.topology_key), tally(after, pod, spread, wishes.spread)
        if column.values[column.codes[row]] is None or pods[column.codes[row]] - floor > spread.max_skew:
            return False
    return (
        all(node_affinity.matching_any(after, [term])[row] for _, term in wishes.nodes)
        and all(has_company(term) for _, term in wishes.affinity)
        and not any(has_company(term) for _, term in wishes.anti_affinity)
    )
