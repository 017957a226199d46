"""Finds the nodes whose pods fit on the nodes that stay."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from nodescaler.cluster.group import Why
from nodescaler.cluster.node import Node, Taint, gpus
from nodescaler.planning.results import Stay
from nodescaler.planning.scale_down.candidates import Candidate
from nodescaler.planning.scale_down.rehearsal import NO_PLACE
from nodescaler.planning.scale_down.scoring import SCORED, Floats
from nodescaler.planning.scale_down.search import QUEUED, Finding, Search
from nodescaler.planning.scale_down.steps import Steps

Pool = tuple[Taint, ...]
_SHARE_PER_POD = 0.02
"""In ranking nodes, one more pod to evict weighs as much as this share of the node being in use."""
_LOPSIDED = 0.7
_FRUITLESS_WORK = 200_000
_ALWAYS_REHEARSED = 100
"""With no more nodes than this, even a hopeless one is rehearsed, to name the pod that has no place."""
_NOT_EXAMINED = Stay(Why("NotExamined", "the search has not reached it yet"))
_NO_ROOM = Stay(Why(NO_PLACE, "its pods ask for more than is free on all the ready nodes that stay"))


def why_not_drained(search: Search, candidate: Candidate) -> Why | None:
    """The policy's objection to draining the node for the sake of cost."""
    settings = candidate.group.policy.scale_down
    if settings.mode == "Never":
        return Why("ScaleDownDisabled", "the policy's scaleDown.mode is Never")
    if candidate.is_empty:
        return None
    if settings.mode == "Empty":
        return Why("NotEmpty", "it runs pods, and the policy's scaleDown.mode is Empty")
    has_gpus = gpus(candidate.node.allocatable)
    limit = settings.gpu_utilization_threshold if has_gpus else settings.utilization_threshold
    if limit < 1 and (used := candidate.utilization()) > limit:
        return Why("NotUnderutilized", f"{used:.0%} of it is requested, above the threshold of {limit:.0%}")
    return None


def at_minimum(candidate: Candidate) -> Why:
    group = candidate.group
    return Why("NodeGroupMinSizeReached", f"the group {group.name} would fall below its minimum of {group.min_size}")


def ranked(search: Search, candidates: Iterable[Candidate]) -> list[Candidate]:
    """Those first that save the most for the least trouble."""

    def rank(each: Candidate) -> tuple[bool, bool, int, float, float, str]:
        in_use = search.worth(each) / (each.group.price or 1) + _SHARE_PER_POD * search.disturbance(each)
        in_use -= _LOPSIDED * _imbalance(search, each)
        return not each.is_empty, each.waits_for is not None, each.group.priority, in_use, -each.group.price, each.name

    return sorted(candidates, key=rank)


def _imbalance(search: Search, candidate: Candidate) -> float:
    """A node that is full of one resource and empty of another will never be used well."""
    has, free = candidate.node.allocatable, search.snapshot.free
    shares = [free[name].item(candidate.row) / has[name] for name in SCORED if has.get(name)]
    return max(shares, default=0.0) - min(shares, default=0.0)


def pool_of(node: Node) -> Pool:
    """Nodes with the same taints can be expected to take each other's pods."""
    return tuple(taint for taint in node.taints if taint.effect != "PreferNoSchedule")


def free_by_pool(search: Search) -> dict[Pool, Floats]:
    """One line for each open node."""
    rows = defaultdict(list)
    for row in search.rehearsal.open.nonzero()[0].tolist():
        node = search.snapshot.nodes[row]
        rows[pool_of(node) if node.taints else ()].append(row)
    search.snapshot.work += search.snapshot.size // 4
    return defaultdict(lambda: search.free([]), {pool: search.free(each) for pool, each in rows.items()})


def spare_room(search: Search) -> dict[Pool, Floats]:
    totals = {pool: free.sum(axis=0) for pool, free in free_by_pool(search).items()}
    return defaultdict(lambda: np.zeros(len(search.resources)), totals)


def room_of(search: Search, candidate: Candidate) -> Floats:
    """What its pool loses with it: all but what its DaemonSet pods take."""
    has = candidate.node.allocatable
    search.snapshot.work += 8
    room: Floats = np.array([has.get(name, 0) for name in search.resources], float) - search.amounts(candidate.staying)
    return room


def shortlist(search: Search, candidates: Sequence[Candidate]) -> Steps[list[Candidate]]:
    """As many as could go if free room had no edges, in the order in which to drain them.

    They are closed all at once, as their soft taints will close them to the scheduler.
    """
    spare, above_minimum, chosen = spare_room(search), search.above_minimum.copy(), []
    pods_left = search.pods_left
    for candidate in candidates:
        if pods_left < 0:
            break
        pool = pool_of(candidate.node)
        left = spare[pool] - room_of(search, candidate)
        if above_minimum[candidate.group.name] > 0 and (not candidate.movers or (left >= 0).all()):
            spare[pool], pods_left = left, pods_left - len(candidate.movers)
            above_minimum[candidate.group.name] -= 1
            chosen.append((-search.hardest(candidate), candidate))
        yield
    return [candidate for _, candidate in sorted(chosen, key=lambda entry: entry[0])]


def confirm_removals(search: Search) -> Steps[None]:
    """Nodes that were unneeded before have the first claim on the free room, or their timers would never run out."""
    by_uid = {each.node.uid: each for each in search.undecided.values()}
    timers = search.memory.timers.items()
    known = [by_uid[uid] for uid, timer in timers if uid in by_uid and timer.reason in ("Empty", "Underutilized")]
    yield from _remove_together(search, known)


def remove_empty(search: Search) -> Steps[None]:
    empty = (each for each in search.undecided.values() if not each.movers and not search.has_guests(each))
    yield from _remove_together(search, ranked(search, empty))


def find_removals(search: Search) -> Steps[None]:
    for candidate in search.undecided.values():
        search.worth(candidate)
        yield
    candidates = ranked(search, search.undecided.values())
    yield from _remove_together(search, (yield from shortlist(search, candidates)))
    yield from _remove_singly(search, [each for each in candidates if each.name in search.undecided])


def _remove_together(search: Search, candidates: Sequence[Candidate]) -> Steps[None]:
    search.rehearsal.set_open((each.row for each in candidates), False)
    for candidate in candidates:
        if not (yield from _remove(search, candidate)):
            search.rehearsal.set_open([candidate.row], True)
        yield


def _remove_singly(search: Search, candidates: Sequence[Candidate]) -> Steps[None]:
    sweep, snapshot = search.memory.removals, search.snapshot
    spare = sum(spare_room(search).values(), np.zeros(len(search.resources)))
    fruitless, finished = 0, True
    for candidate in candidates:
        left, before = spare - room_of(search, candidate), snapshot.work
        if search.above_minimum[candidate.group.name] <= 0:
            search.stays[candidate.name] = Stay(at_minimum(candidate))
        elif (left < 0).any() and len(candidates) > _ALWAYS_REHEARSED:
            search.stays[candidate.name] = _NO_ROOM
        elif search.pods_left < 0 and candidate.movers:
            search.stays.setdefault(candidate.name, QUEUED)
        elif candidate.name in sweep.seen or fruitless > _FRUITLESS_WORK:
            search.stays.setdefault(candidate.name, search.memory.stays.get(candidate.name, _NOT_EXAMINED))
            finished &= candidate.name in sweep.seen
        elif (yield from _remove(search, candidate)):
            spare = left
        else:
            sweep.seen.add(candidate.name)
            fruitless += snapshot.work - before
        yield
    sweep.end(finished)


def _remove(search: Search, candidate: Candidate) -> Steps[bool]:
    if search.above_minimum[candidate.group.name] <= 0:
        search.stays[candidate.name] = Stay(at_minimum(candidate))
        return False
    played = yield from search.vacate(candidate, attempts=2)
    search.rehearsal.commit()
    if played.why:
        search.stays[candidate.name] = Stay(played.why)
    else:
        search.accept(Finding("Empty" if candidate.is_empty else "Underutilized", [candidate], {}, played.landings))
    return played.why is None
