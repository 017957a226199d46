"""Decides which groups grow, and says of every pending pod what becomes of it."""

from msgspec import structs

from nodescaler.cluster.group import ARRIVING, Why
from nodescaler.cluster.pod import Pod
from nodescaler.cluster.snapshot import Snapshot
from nodescaler.planning.demand import headroom, interrupted, sort_pending
from nodescaler.planning.draft import Draft
from nodescaler.planning.kinds import by_kind, keyed_by_kind
from nodescaler.planning.obstacles import AT_NODE_LIMIT, BACKED_OFF, Showroom
from nodescaler.planning.prices import size
from nodescaler.planning.results import Health, Increase, Result, ScaleUp, Stuck
from nodescaler.planning.seating import Seating, identity
from nodescaler.planning.situation import Situation
from nodescaler.planning.turns import Kinds, take_turns
from nodescaler.scheduling import fit

_HOPELESS_SECONDS = 15.0
_LANDING_QUIET_SECONDS = 0.7
_LONGEST_LANDING_SECONDS = 10.0
_SHOW_REFUSAL_SECONDS = 30.0
_LEFTOVER_SHARE = 0.25
_FEW_PODS = 20
_FIRST_MARGIN, _SECOND_MARGIN = 0.03, 0.16


def plan_scale_up(situation: Situation, health: Health, seating: Seating | None = None) -> tuple[ScaleUp, Snapshot]:
    """The snapshot shows the cluster as it will be. `seating` is brought up to date."""
    seating = seating or Seating()
    demand = sort_pending(situation, seating.nominations)
    seating.nominations = demand.nominations
    draft = Draft(situation, health, seating)
    for pod in demand.nominated:
        draft.snapshot.place(pod, draft.snapshot.rows[pod.waiting.nominated if pod.waiting else ""])
    draft.raise_to_minimums()

    kinds, hopeless, postponed = take_turns(draft, keyed_by_kind(draft.snapshot, demand.counted))
    left, waiting = _serve(draft, kinds)
    refused = _believe_the_scheduler(draft, kinds)
    _replace_interrupted(draft)
    for spare, groups in headroom(situation):
        draft.buy(draft.seat(by_kind(draft.snapshot, spare), groups), "Headroom", groups)
    draft.remember()

    increases, stuck = draft.increases(), (*hopeless, *_explained(draft, kinds, set(left)), *refused)
    result = ScaleUp(
        _result(increases, stuck, bool(demand.awaiting or postponed or waiting)),
        considered=tuple(name for name in situation.groups if name not in draft.closed) if increases or stuck else (),
        increases=increases,
        unschedulable=stuck,
        ignored=tuple(demand.ignored),
        awaiting=(*demand.awaiting, *postponed, *waiting),
        seats={pod: draft.seat_of(node) for pod, node in draft.seats.items() if pod.waiting},
        revisit_at=situation.now if postponed or waiting else demand.next_due,
    )
    return result, draft.snapshot


def _serve(draft: Draft, kinds: Kinds) -> tuple[list[Pod], dict[Pod, None]]:
    """Seats the pods and buys for the rest. Gives those that nothing helps, and those that wait for a later pass."""
    left = draft.seat(list(kinds.values()))
    ahead = draft.seat_ahead(left)
    left = [pod for pod in left if pod not in ahead]
    waiting = _too_early_to_tell(draft, left)
    left = [pod for pod in left if pod not in waiting]
    left = draft.buy(left, "PendingPods", margin=_margin(left, draft.seating))
    undecided = {pod.shape for pod in waiting}
    refused = draft.confirm({pod: row for pod, row in ahead.items() if pod.shape not in undecided})
    return left + draft.buy(refused, "PendingPods"), waiting


def _result(increases: tuple[Increase, ...], stuck: tuple[Stuck, ...], some_await: bool) -> Result:
    reasons = {each.why.reason for each in stuck}
    if increases:
        return Result.NOT_TRIED if all(each.held for each in increases) else Result.SUCCESSFUL
    if AT_NODE_LIMIT in reasons:
        return Result.LIMITED_BY_MAX_NODES_TOTAL
    if BACKED_OFF in reasons:
        return Result.IN_COOLDOWN
    return Result.NO_OPTIONS_AVAILABLE if stuck else Result.NOT_TRIED if some_await else Result.NOT_NEEDED


def _margin(pods: list[Pod], seating: Seating) -> float:
    """The share of each new node to leave free.

    The scheduler takes pods that spread in its own order, so some leave their seats, and the last find no room in their
    zone. A margin saves those a second wait for a node. It is wider for pods that have waited for one already.
    """
    if len(pods) < _FEW_PODS or not any(pod.shape.spread for pod in pods):
        return 0.0
    let_down = sum(identity(pod) in seating.displaced or seating.was_ordered_for(pod) for pod in pods)
    return _SECOND_MARGIN if 2 * let_down > len(pods) else _FIRST_MARGIN


def _explained(draft: Draft, kinds: Kinds, left: set[Pod]) -> list[Stuck]:
    if not left:
        return []
    skipped = draft.seating.skipped = draft.skipped()  # this very plan may have filled a group
    showroom, found = Showroom(draft.snapshot, draft.situation.groups, skipped), []
    for key, kind in kinds.items():
        if pods := [pod for pod in kind if pod in left]:
            found.append(showroom.stuck(pods))
            if len(pods) == len(kind) and not (pods[0].shape.affinity or pods[0].shape.spread):
                draft.seating.hopeless[key] = (draft.situation.now + _HOPELESS_SECONDS, found[-1])
    return found


def _too_early_to_tell(draft: Draft, left: list[Pod]) -> dict[Pod, None]:
    """Pods with no seat for which buying now would probably be waste."""
    situation, seating, now = draft.situation, draft.seating, draft.situation.now
    pending = {identity(pod) for pod in situation.pending}
    if any(pod not in pending and "/" not in pod for pod in seating.seats):
        seating.landed_at = now
    arriving = [group for group in situation.groups.values() if group.having(*ARRIVING)]

    # While new nodes fill, the scheduler puts some pods in others' seats. One purchase for all of those is cheaper.
    lost_seat = (
        p for p in map(identity, left) if p in seating.displaced or seating.seats.get(p) in draft.snapshot.rows
    )
    seating.displaced = {pod: seating.displaced.get(pod, now) for pod in lost_seat}
    is_landing = bool(draft.seats) and (bool(arriving) or now < seating.landed_at + _LANDING_QUIET_SECONDS)
    is_patient = is_landing and now < min(seating.displaced.values(), default=now) + _LONGEST_LANDING_SECONDS
    waiting = [pod for pod in left if is_patient and identity(pod) in seating.displaced]

    # The plan behind an order from before a restart is lost. A few pods left over are likely to have been in it.
    inherited = {g.name: at for g in arriving if (at := g.memory.last_scale_up) and at < situation.started}
    if inherited and left:
        showroom = Showroom(draft.snapshot, situation.groups, {})
        covered = [
            pod
            for kind in by_kind(draft.snapshot, left)
            for ordered_at in [max((inherited.get(name, 0) for name in showroom.groups_that_fit(kind[0])), default=0)]
            for pod in kind
            if pod.created <= ordered_at
        ]
        if sum(map(size, covered)) <= _LEFTOVER_SHARE * sum(map(size, draft.seats)):
            waiting += covered
    return dict.fromkeys(waiting)


def _believe_the_scheduler(draft: Draft, kinds: Kinds) -> list[Stuck]:
    """It may refuse a pod by a rule that we cannot see. Then say so, and after a while try one node, once."""
    seating, now = draft.seating, draft.situation.now
    patience = draft.situation.policy.scale_up.distrust_after
    seated = {key: pods for key, kind in kinds.items() if (pods := _expected_to_land(draft, kind))}
    # The clock runs for one pod: a kind that always has some pod about to be bound is not being refused.
    watched = {key: (key, identity(min(pods, key=lambda pod: (pod.created, pod.name)))) for key, pods in seated.items()}
    seating.refused = {each: seating.refused.get(each, now) for each in watched.values()}
    seating.tried &= kinds.keys()
    waited = {key: now - seating.refused[each] for key, each in watched.items()}
    due = [key for key in seated if waited[key] >= patience and key not in seating.tried]
    if due and now >= seating.tried_at + patience:
        key = max(due, key=waited.__getitem__)
        pod = seated[key][0]
        fit.forget(draft.snapshot, pod, draft.snapshot.rows[draft.seats.pop(pod)])
        if draft.buy([pod], "PendingPods"):
            draft.seat([[pod]])
        elif not draft.planned[draft.seats[pod]].held:
            seating.tried.add(key)
            seating.tried_at = now
    return [
        Stuck(tuple(pods), Why("SchedulerDisagrees", f"it seems to fit a node, but the scheduler says: {said.message}"))
        for key, pods in seated.items()
        if waited[key] >= min(patience, _SHOW_REFUSAL_SECONDS) and (said := pods[0].waiting)
    ]


def _expected_to_land(draft: Draft, kind: list[Pod]) -> list[Pod]:
    """Those seated on ready nodes. Pods that spread may have to wait for their twins' nodes."""
    seated = [pod for pod in kind if pod in draft.seats]
    ready = [pod for pod in seated if draft.seat_of(draft.seats[pod]).state == "ready"]
    return [] if kind[0].shape.spread and len(ready) < len(seated) else ready


def _replace_interrupted(draft: Draft) -> None:
    """Room elsewhere is found or ordered at once. The pods are still where they were, so they count in both places."""
    if not (doomed := interrupted(draft.situation, draft.snapshot)):
        return
    for pod, row in doomed.items():
        fit.forget(draft.snapshot, pod, row)
    successors = [structs.replace(pod, uid="", resized=None) for pod in doomed]
    draft.buy(draft.seat(by_kind(draft.snapshot, successors)), "Interruption")
    for pod, row in doomed.items():
        draft.snapshot.place(pod, row)
