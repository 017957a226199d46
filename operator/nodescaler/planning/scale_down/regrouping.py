"""Where many nodes can go, buys the right machines first, so that no pod has to move twice."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from nodescaler.cluster.indexes import Mask
from nodescaler.planning.scale_down import removal
from nodescaler.planning.scale_down.candidates import Candidate
from nodescaler.planning.scale_down.search import Search
from nodescaler.planning.scale_down.steps import Steps
from nodescaler.planning.scale_down.swaps import (
    Proposal,
    ceiling_for,
    cost_of,
    in_turns,
    is_worth_it,
    kin_sets,
    price_of,
    purchase_for,
    settle,
)

_MOST_REGROUPED_PODS = 1500
_WARY_SECONDS = 1800.0
"""After a purchase has come to nothing, removals go ahead alone for this long."""
_WORK = 1_500_000
_TRUST = (1.0, 0.9, 0.8)
"""Guesses at the share of the free room on the nodes that stay which successors will use."""
_FILL = 0.985
_TOLL = 0.001
"""Evicting one ordinary pod weighs as much as this share of a node's price."""
_MOST_MOVED_SHARE = 0.85
"""Of the pods. Nodes that are well used already are worth keeping."""
_AMENDMENTS, _AMENDED_SHARE = 2, 1.0


def regroup(search: Search) -> Steps[None]:
    if search.situation.now < search.memory.last_abandoned + _WARY_SECONDS:
        return
    for kin in kin_sets(search, search.undecided.values()):
        budgets = (*kin[0].group.policy.scale_down.budgets, *search.situation.policy.scale_down.budgets)
        would_delay = any("Replaced" in each.reasons and "Underutilized" not in each.reasons for each in budgets)
        if not would_delay and sum(len(each.movers) for each in kin) <= _MOST_REGROUPED_PODS:
            yield from _regroup(search, removal.ranked(search, kin))


def _regroup(search: Search, kin: Sequence[Candidate]) -> Steps[None]:
    rehearsal, start = search.rehearsal, search.rehearsal.checkpoint()
    if not (plain := (yield from removal.shortlist(search, kin))):
        return
    among = search.market.permitted(kin[0].group) & search.market.priced()
    removable = (yield from search.swap("Replaced", plain, {}, all_or_none=False)).nodes if among.any() else []
    rehearsal.roll_back(start)
    if not removable:
        return
    given, toll = price_of(removable), _TOLL * price_of(kin) / len(kin)
    best_gain, best = given - toll * sum(map(search.disturbance, removable)), None
    limit = search.snapshot.work + _WORK
    for promise, nodes, basket in in_turns((yield from _regroupings(search, kin, among, len(removable), given, toll))):
        if search.snapshot.work > limit:
            break
        buys = purchase_for(search, basket, among, nodes) if promise > best_gain else None
        for _ in range(_AMENDMENTS):
            if not buys:
                break
            finding = yield from search.swap("Replaced", nodes, buys, all_or_none=False)
            pays = is_worth_it(search, finding, given)
            rehearsal.roll_back(start)
            gain = price_of(finding.nodes) - cost_of(search, buys) - toll * sum(map(search.disturbance, finding.nodes))
            if pays and gain > best_gain:
                best_gain, best = gain, (nodes, buys)
            buys = _amended(search, buys, [each for each in nodes if each not in finding.nodes], among)
    if best:
        yield from settle(search, *best, given, all_or_none=False)


def _amended(
    search: Search, buys: Mapping[str, int], stuck: Sequence[Candidate], among: Mask
) -> Mapping[str, int] | None:
    """The purchase, with room for the nodes that it left stuck."""
    market, pods = search.market, [pod for each in stuck for pod in each.movers]
    for _, basket in market.covers(
        search.amounts(pods) * _AMENDED_SHARE, market.sizes(among, pods), price_of(stuck) * 0.9, most=1
    ):
        more = Counter(buys) + Counter(purchase_for(search, basket, among, stuck))
        if more != buys and market.sells(more, among):
            return more
    return None


def _regroupings(
    search: Search, kin: Sequence[Candidate], among: Mask, fewest: int, given: float, toll: float
) -> Steps[list[list[Proposal]]]:
    market, above_minimum = search.market, search.above_minimum.copy()
    spare, need = removal.spare_room(search)[removal.pool_of(kin[0].node)], np.zeros(len(search.resources))
    sizes, found = market.sizes(among, ()), [list[Proposal]() for _ in _TRUST]
    nodes: tuple[Candidate, ...] = ()
    movable = _MOST_MOVED_SHARE * sum(len(each.movers) for each in kin)
    for candidate in kin:
        above_minimum[candidate.group.name] -= 1
        if above_minimum[candidate.group.name] < 0 or (movable := movable - len(candidate.movers)) < 0:
            continue
        nodes += (candidate,)
        spare, need = spare - search.free([candidate.row])[0], need + search.amounts(candidate.movers)
        for proposals, trust in zip(found, _TRUST, strict=True) if len(nodes) > fewest else ():
            ceiling, trouble = ceiling_for(search, nodes, given), toll * sum(map(search.disturbance, nodes))
            for cost, basket in market.covers((need - trust * spare) / _FILL, sizes, ceiling, most=2):
                proposals.append(Proposal(price_of(nodes) - cost - trouble, nodes, basket))
            search.snapshot.work += 250 + len(nodes)
        yield
    return found
