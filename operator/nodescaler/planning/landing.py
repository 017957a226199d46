"""The scheduler does not keep to a plan exactly. These spare the pods that it displaces a second purchase."""

from collections.abc import Collection

from nodescaler.cluster.group import ARRIVING
from nodescaler.cluster.pod import Pod
from nodescaler.planning.draft import Draft
from nodescaler.planning.kinds import by_kind
from nodescaler.planning.obstacles import Showroom
from nodescaler.planning.prices import size
from nodescaler.planning.seating import Seating, identity

_QUIET_SECONDS = 0.7
_LONGEST_SECONDS = 10.0
_LEFTOVER_SHARE = 0.25
_FEW_PODS = 20
_FIRST_MARGIN, _SECOND_MARGIN = 0.03, 0.16


def is_burst(kinds: Collection[list[Pod]]) -> bool:
    """Whether these pods need a margin: a share of each new node that is left free.

    The scheduler takes pods that spread in its own order, so some leave their seats, and the last find no room in their
    zone. A margin saves those a second wait for a node.
    """
    return sum(map(len, kinds)) >= _FEW_PODS and any(kind[0].shape.spread for kind in kinds)


def let_down(draft: Draft, kinds: Collection[list[Pod]]) -> dict[Pod, None]:
    """Pods whose order has failed. Seats on the other orders would use up the margin of those."""
    seating, snapshot = draft.seating, draft.snapshot
    ordered = (pod for kind in kinds for pod in kind if seating.was_ordered_for(pod))
    return dict.fromkeys(pod for pod in ordered if seating.row_of(snapshot, pod) is None)


def margin_for(pods: list[Pod], seating: Seating) -> float:
    """It is wider for pods that have waited for a node already."""
    waited = sum(identity(pod) in seating.displaced or seating.was_ordered_for(pod) for pod in pods)
    return _SECOND_MARGIN if 2 * waited > len(pods) else _FIRST_MARGIN


def too_early_to_tell(draft: Draft, left: list[Pod]) -> dict[Pod, None]:
    """Pods with no seat for which buying now would probably be waste."""
    return dict.fromkeys((*_displaced(draft, left), *_in_a_lost_plan(draft, left)))


def _displaced(draft: Draft, left: list[Pod]) -> list[Pod]:
    """While new nodes fill, the scheduler puts some pods in others' seats. One purchase for all of those is cheaper."""
    situation, seating, now = draft.situation, draft.seating, draft.situation.now
    pending = {identity(pod) for pod in situation.pending}
    if any(pod not in pending and "/" not in pod for pod in seating.seats):
        seating.landed_at = now
    unseated = (identity(pod) for pod in left if seating.had_a_seat(draft.snapshot, pod))
    seating.displaced = {pod: seating.displaced.get(pod, now) for pod in unseated}
    is_arriving = any(group.having(*ARRIVING) for group in situation.groups.values())
    is_landing = bool(draft.seats) and (is_arriving or now < seating.landed_at + _QUIET_SECONDS)
    is_patient = is_landing and now < min(seating.displaced.values(), default=now) + _LONGEST_SECONDS
    return [pod for pod in left if is_patient and identity(pod) in seating.displaced]


def _in_a_lost_plan(draft: Draft, left: list[Pod]) -> list[Pod]:
    """The plan behind an order from before a restart is lost. A few pods left over are likely to have been in it."""
    situation = draft.situation
    arriving = (group for group in situation.groups.values() if group.having(*ARRIVING))
    inherited = {g.name: at for g in arriving if (at := g.memory.last_scale_up) and at < situation.started}
    if not (inherited and left):
        return []
    showroom, covered = Showroom(draft.snapshot, situation.groups, {}), list[Pod]()
    for kind in by_kind(draft.snapshot, left):
        ordered_at = max((inherited.get(name, 0) for name in showroom.groups_that_fit(kind[0])), default=0)
        covered += (pod for pod in kind if pod.created <= ordered_at)
    return covered if sum(map(size, covered)) <= _LEFTOVER_SHARE * sum(map(size, draft.seats)) else []
