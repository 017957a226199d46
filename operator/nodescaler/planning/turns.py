"""Which kinds of pending pod a pass looks at. Neither a backlog nor intricate pods may starve the others."""

from collections.abc import Hashable
from dataclasses import replace
from heapq import nsmallest

from nodescaler.cluster.pod import Pod
from nodescaler.cluster.shape import Shape
from nodescaler.planning.draft import Draft
from nodescaler.planning.obstacles import MISFIT
from nodescaler.planning.results import Stuck
from nodescaler.planning.seating import Seating, identity

KeyedKinds = dict[Hashable, list[Pod]]
_NEW_KINDS_PER_PASS = 6000
_SECOND_LOOKS_PER_PASS = 300
_ORDINARY = 32
_INTRICACY_PER_PASS = 600
_INTRICATE_REPLICAS = 200


def take_turns(draft: Draft, kinds: KeyedKinds) -> tuple[KeyedKinds, list[Stuck], list[Pod]]:
    """The kinds to plan for, those that were just found hopeless, and the pods that wait for a later pass."""
    seating, now = draft.seating, draft.situation.now
    known = _still_hopeless(draft) if kinds else {}
    due = nsmallest(
        _SECOND_LOOKS_PER_PASS, (k for k in known if k in kinds and now >= known[k][0]), lambda k: known[k][0]
    )
    seating.hopeless = {key: found for key, found in known.items() if key in kinds}
    for key in due:
        del seating.hopeless[key]
    hopeless = [replace(stuck, pods=tuple(kinds[key])) for key, (_, stuck) in seating.hopeless.items()]
    rest = {key: pods for key, pods in kinds.items() if key not in seating.hopeless}
    postponed = _ration_the_intricate(rest, seating, now)
    seating.turns = {key: when for key, when in seating.turns.items() if key in kinds}
    new = [key for key, pods in rest.items() if identity(pods[0]) not in seating.seats]
    new.sort(key=lambda key: (key in known, -rest[key][0].shape.priority, -rest[key][-1].created))
    postponed += [pod for key in new[_NEW_KINDS_PER_PASS:] for pod in rest.pop(key)]
    return rest, hopeless, postponed


def _still_hopeless(draft: Draft) -> dict[Hashable, tuple[float, Stuck]]:
    """A new template may help any kind. A group that opens or closes changes nothing for a kind that fits none."""
    seating, known = draft.seating, draft.seating.hopeless
    templates, skipped = [(group.name, group.template) for group in draft.situation.groups.values()], draft.skipped()
    if templates != seating.templates:
        known = {}
    elif skipped != seating.skipped:
        known = {key: found for key, found in known.items() if found[1].why == MISFIT}
    seating.templates, seating.skipped = templates, skipped
    return known


def _intricacy(shape: Shape) -> int:
    """About the number of array operations that one fitting takes."""
    placement, soft = shape.placement, shape.preferences
    terms = (*(placement.node_terms or ()), *(term for _, term in (soft.nodes if soft else ())))
    on_nodes = len(placement.node_selector) + sum(1 + len(term.labels) + len(term.names) for term in terms)
    on_pods = 4 * len(shape.selectors) + on_nodes * len(shape.spread) // 4
    return on_nodes + on_pods + (len(placement.tolerations) + len(shape.ports) + len(shape.requests)) // 4


def _ration_the_intricate(kinds: KeyedKinds, seating: Seating, now: float) -> list[Pod]:
    """Takes out of `kinds` the intricate ones that do not fit this pass's budget. The longest unserved go first."""
    costs = {key: cost for key, pods in kinds.items() if (cost := _intricacy(pods[0].shape)) > _ORDINARY}
    budget, postponed = _INTRICACY_PER_PASS, []
    for key in sorted(costs, key=lambda key: seating.turns.get(key, 0.0)):
        if budget > 0:
            budget -= costs[key] * (len(kinds[key][:_INTRICATE_REPLICAS]) if kinds[key][0].shape.selectors else 1)
            seating.turns[key] = now
            postponed += kinds[key][_INTRICATE_REPLICAS:]
            kinds[key] = kinds[key][:_INTRICATE_REPLICAS]
        else:
            postponed += kinds.pop(key)
    return postponed
