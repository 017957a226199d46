"""Finds nodes to replace with cheaper ones. Sums of resources propose; a rehearsal decides."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, zip_longest
from typing import NamedTuple

import numpy as np

from nodescaler.cluster.indexes import Mask
from nodescaler.cluster.node import ZONE
from nodescaler.cluster.pod import Pod
from nodescaler.planning.scale_down import removal
from nodescaler.planning.scale_down.candidates import Candidate
from nodescaler.planning.scale_down.market import Basket
from nodescaler.planning.scale_down.rehearsal import Steps
from nodescaler.planning.scale_down.scoring import Floats
from nodescaler.planning.scale_down.search import Finding, Search, T
from nodescaler.scheduling import fit

T.update(
    work=300_000,
    batch=32,
    pairs=12,
    triples=8,
    trust=(1.0, 0.5, 0.0),
    fill=0.985,
    jwork=1_500_000,
    jtrust=(1.0, 0.9, 0.8),
    lam=0.002,
    jmax=0.75,
    D=8,
    zf=1,
    amend=2,
    am=1.0,
    caut=((1, 1), (0.5, 0.99), (0, 1), (0, 0.92)),
)
_MOST_REGROUPED_PODS = 1500
_WARY_SECONDS = 1800.0
_DISTURBANCE_THAT_DOUBLES = 100.0
"""Per retired node: with this much, a move must save twice the policy's margin."""
_LOST_WISH = 20.0


class Proposal(NamedTuple):
    promise: float
    nodes: tuple[Candidate, ...]
    basket: Basket


def is_replaceable(candidate: Candidate) -> bool:
    return candidate.group.policy.scale_down.mode == "Replace" and not candidate.waits_for and bool(candidate.movers)


def confirm_replacements(search: Search) -> Steps[None]:
    """Those found before, for as long as they are still permitted, still worth it, and still need their purchase."""
    for swap in search.memory.swaps:
        nodes = [each for name in swap.nodes if (each := search.undecided.get(name)) and is_replaceable(each)]
        if not nodes:
            continue
        market, old = search.market, nodes[0].group
        is_return = all(
            getattr(search.situation.groups.get(name), "priority", old.priority) > old.priority for name in swap.buys
        )
        has_prices = all(each.group.price_source != "Estimated" for each in nodes)
        if not market.sells(swap.buys, market.permitted(old) & (is_return or (has_prices & market.priced()))):
            continue
        start = search.rehearsal.checkpoint()
        needs_nothing = (yield from search.swap("Replaced", nodes, {})).nodes and _keeps_minimum(search, nodes, {})
        search.rehearsal.roll_back(start)
        if not needs_nothing:
            yield from _settle(search, nodes, swap.buys, None if is_return else swap.given, all_or_none=False)


def regroup(search: Search) -> Steps[None]:
    """Where many nodes can go, buys the right machines first, so that no pod has to move twice."""
    if search.situation.now < search.memory.last_abandoned + _WARY_SECONDS:
        return
    for kin in _kin(search):
        if len(kin) > 1 and sum(len(each.movers) for each in kin) <= _MOST_REGROUPED_PODS:
            yield from _regroup(search, removal.ranked(search, kin))


def find_replacements(search: Search) -> Steps[None]:
    sweep, limit = search.memory.replacements, search.snapshot.work + T["work"]
    yield from _return_to_priority(search)
    for kin in _kin(search):
        waiting = sorted((each for each in kin if each.name not in sweep.seen), key=lambda each: -_waste(search, each))
        for at in range(0, len(waiting), T["batch"]):
            if search.snapshot.work > limit:
                sweep.end(finished=False)
                return
            batch = waiting[at : at + T["batch"]]
            yield from _replace_among(search, batch)
            sweep.seen.update(each.name for each in batch)
    sweep.end(finished=True)


def _kin(search: Search) -> list[list[Candidate]]:
    """The nodes that may be replaced for their price, in sets that can share their replacements."""
    sets: dict[Hashable, list[Candidate]] = defaultdict(list)
    for each in search.undecided.values():
        group = each.group
        if is_replaceable(each) and group.price_source != "Estimated" and not search.has_guests(each):
            held = bool(group.held or group.pause)
            sets[group.resource.spec.policy, group.priority, group.spot, held, removal.pool_of(each.node)].append(each)
    return list(sets.values())


def _waste(search: Search, candidate: Candidate) -> float:
    return 1 - search.worth(candidate) / (candidate.group.price or 1)


def _price(nodes: Iterable[Candidate]) -> float:
    return sum(each.group.price for each in nodes)


def _cost(search: Search, buys: Mapping[str, int]) -> float:
    return sum(search.situation.groups[name].price * count for name, count in buys.items())


def _ceiling(search: Search, nodes: Sequence[Candidate], given: float = 0.0, wishes_lost: float = 0.0) -> float:
    """The most that replacements for these nodes may cost."""
    trouble = (sum(map(search.disturbance, nodes)) + _LOST_WISH * wishes_lost) / len(nodes)
    margin = nodes[0].group.policy.scale_down.min_saving_percent / 100 * (1 + trouble / T["D"])
    return (_price(nodes) - given) * (1 - margin) - 1e-9


def _keeps_minimum(search: Search, nodes: Iterable[Candidate], buys: Mapping[str, int]) -> bool:
    leaving = Counter(each.group.name for each in nodes)
    return all(count - buys.get(name, 0) <= max(0, search.above_minimum[name]) for name, count in leaving.items())


def _is_worth_it(search: Search, finding: Finding, given: float | None) -> bool:
    """A `given` of None waives the margin."""
    if not finding.nodes or not _keeps_minimum(search, finding.nodes, finding.buys):
        return False
    return given is None or _cost(search, finding.buys) <= _ceiling(search, finding.nodes, given, finding.wishes_lost)


def _settle(
    search: Search,
    nodes: Sequence[Candidate],
    buys: Mapping[str, int],
    given: float | None = 0.0,
    all_or_none: bool = True,
) -> Steps[bool]:
    start = search.rehearsal.checkpoint()
    finding = yield from search.swap("Replaced", nodes, buys, all_or_none)
    if not _is_worth_it(search, finding, given):
        search.rehearsal.roll_back(start)
        return False
    finding.given = given or 0.0
    search.accept(finding)
    for name, count in buys.items():
        search.market.allowance.take(search.situation.groups[name], count)
    return True


def _return_to_priority(search: Search) -> Steps[None]:
    """Priority is the user's own ranking, so this move need not save anything."""
    top = max(group.priority for group in search.situation.groups.values())
    for candidate in [each for each in search.undecided.values() if each.group.priority < top and is_replaceable(each)]:
        market, old = search.market, candidate.group
        permitted, priorities = market.permitted(old), np.array([group.priority for group in market.groups])
        for priority in sorted(set(priorities[permitted & (priorities > old.priority)].tolist()), reverse=True):
            if search.has_guests(candidate):
                break
            offers = offers_for(search, candidate, permitted & (priorities == priority))
            for buys in offers:
                if (yield from _settle(search, [candidate], buys, given=None)):
                    break
            if candidate.name not in search.undecided:
                break
        yield


def offers_for(search: Search, candidate: Candidate, among: Mask) -> list[Mapping[str, int]]:
    """Purchases from these groups that have room for all of the node's pods, the cheapest first."""
    market = search.market
    need = search.amounts(map(search.rehearsal.successor, candidate.movers))
    baskets = market.covers(need, market.sizes(among, candidate.movers), np.inf, most=2)
    search.snapshot.work += 400
    return [buys for _, basket in baskets if (buys := _order(search, basket, among, [candidate]))]


def _order(search: Search, basket: Basket, among: Mask, nodes: Sequence[Candidate]) -> Mapping[str, int] | None:
    """Many pods cannot leave their zone, so new nodes go where those would be short of room."""
    shortage, snapshot = defaultdict[str | None, float](float), search.snapshot
    for each in nodes:
        for pod in each.movers:
            if pod.claims or pod.shape.spread or pod.shape.affinity or pod.shape.preferences:
                shortage[each.node.labels.get(ZONE)] += dict(pod.shape.requests).get("cpu", 0)
    if len(shortage) > 1 and "cpu" in snapshot.free and T["zf"]:
        staying, zones = search.rehearsal.open & ~snapshot.mask(each.row for each in nodes), snapshot.label(ZONE)
        free = np.bincount(zones.codes, snapshot.free["cpu"].clip(0) * staying, len(zones.values))
        for zone, cores in zip(zones.values, free.tolist(), strict=True):
            shortage[zone] -= cores * T["zf"]
    pods = [pod for each in nodes for pod in each.movers]
    snapshot.work += 100 + 3 * len(pods)
    return search.market.order(basket, among, pods, shortage)


class _Load(NamedTuple):
    """What one node's pods need."""

    total: Floats
    absorbable: Floats
    """Of those that fit on some other node."""
    homeless: list[Pod]
    """The others."""
    takers: Mask


def _load(search: Search, candidate: Candidate) -> _Load:
    others = search.rehearsal.open.copy()
    others[candidate.row] = False
    fits = {pod: fit.fitting(search.snapshot, pod, others, without="PodTopologySpread") for pod in candidate.movers}
    homeless = [pod for pod, mask in fits.items() if not mask.any()]
    total = search.amounts(candidate.movers)
    return _Load(total, total - search.amounts(homeless), homeless, np.logical_or.reduce(list(fits.values())))


def _subsets(batch: Sequence[Candidate]) -> Iterator[tuple[Candidate, ...]]:
    yield from combinations(batch, 1)
    yield from combinations(batch[: T["pairs"]], 2)
    yield from combinations(batch[: T["triples"]], 3)
    yield from (
        tuple(batch[:count]) for count in range(4, len(batch) + 1) if count < 9 or count % 4 == 0 or count == len(batch)
    )


def _replace_among(search: Search, batch: Sequence[Candidate]) -> Steps[None]:
    among = search.market.permitted(batch[0].group) & search.market.priced()
    if not among.any():
        return
    loads, by_caution = {}, defaultdict(list)
    for candidate in batch:
        loads[candidate] = _load(search, candidate)
        yield
    for nodes in _subsets(batch):
        for caution, proposal in _proposals(search, nodes, [loads[each] for each in nodes], among):
            by_caution[caution].append(proposal)
        yield
    limit = search.snapshot.work + T["work"]
    for _, nodes, basket in _in_turns(by_caution.values()):
        if search.snapshot.work > limit:
            return
        is_free = all(each.name in search.undecided and not search.has_guests(each) for each in nodes)
        if buys := _order(search, basket, among, nodes) if is_free else None:
            yield from _settle(search, nodes, buys)


def _in_turns(lists: Iterable[list[Proposal]]) -> Iterable[Proposal]:
    """The best of each list first, so that bold proposals cannot use up the whole budget."""
    ranked = (sorted(proposals, key=lambda each: -each.promise) for proposals in lists)
    return dict.fromkeys(each for turn in zip_longest(*ranked) for each in turn if each)


def _proposals(
    search: Search, nodes: tuple[Candidate, ...], loads: Sequence[_Load], among: Mask
) -> Iterator[tuple[int, Proposal]]:
    market, ceiling = search.market, _ceiling(search, nodes)
    takers = np.logical_or.reduce([load.takers for load in loads])
    takers[[each.row for each in nodes]] = False
    absorbed = np.minimum(sum(load.absorbable for load in loads), search.free(takers.nonzero()[0]).sum(axis=0))
    sizes = market.sizes(among, (pod for load in loads for pod in load.homeless))
    total, trouble = sum(load.total for load in loads), sum(map(search.disturbance, nodes))
    search.snapshot.work += 150
    for caution, (trust, fill) in enumerate(T["caut"]):
        baskets = market.covers((total - trust * absorbed) / fill, sizes, ceiling, most=2)
        search.snapshot.work += 200
        if not baskets:
            return
        for cost, basket in baskets:
            yield caution, Proposal((_price(nodes) - cost) / (trouble + 10), nodes, basket)


def _regroup(search: Search, kin: Sequence[Candidate]) -> Steps[None]:
    rehearsal, start = search.rehearsal, search.rehearsal.checkpoint()
    if not (plain := (yield from removal.shortlist(search, kin))):
        return
    among = search.market.permitted(kin[0].group) & search.market.priced()
    removable = (yield from search.swap("Replaced", plain, {}, all_or_none=False)).nodes if among.any() else []
    rehearsal.roll_back(start)
    if not removable:
        return
    given, toll = _price(removable), T["lam"] * _price(kin) / len(kin)
    best_gain, best = given - toll * sum(map(search.disturbance, removable)), None
    limit = search.snapshot.work + T["jwork"]
    for promise, nodes, basket in _in_turns((yield from _regroupings(search, kin, among, len(removable), given, toll))):
        if search.snapshot.work > limit:
            break
        buys = _order(search, basket, among, nodes) if promise > best_gain else None
        for _ in range(T["amend"]):
            if not buys:
                break
            finding = yield from search.swap("Replaced", nodes, buys, all_or_none=False)
            is_worth_it = _is_worth_it(search, finding, given)
            rehearsal.roll_back(start)
            gain = _price(finding.nodes) - _cost(search, buys) - toll * sum(map(search.disturbance, finding.nodes))
            if is_worth_it and gain > best_gain:
                best_gain, best = gain, (nodes, buys)
            buys = _amended(search, buys, [each for each in nodes if each not in finding.nodes], among)
    if best:
        yield from _settle(search, *best, given, all_or_none=False)


def _amended(
    search: Search, buys: Mapping[str, int], stuck: Sequence[Candidate], among: Mask
) -> Mapping[str, int] | None:
    """The purchase, with room for the nodes that it left stuck."""
    market, pods = search.market, [pod for each in stuck for pod in each.movers]
    for _, basket in market.covers(
        search.amounts(pods) * T["am"], market.sizes(among, pods), _price(stuck) * 0.9, most=1
    ):
        more = Counter(buys) + Counter(_order(search, basket, among, stuck))
        if more != buys and market.sells(more, among):
            return more
    return None


def _regroupings(
    search: Search, kin: Sequence[Candidate], among: Mask, fewest: int, given: float, toll: float
) -> Steps[list[list[Proposal]]]:
    market, above_minimum = search.market, search.above_minimum.copy()
    spare, need = removal.spare_room(search)[removal.pool_of(kin[0].node)], np.zeros(len(search.resources))
    sizes, found = market.sizes(among, ()), [list[Proposal]() for _ in T["jtrust"]]
    nodes: tuple[Candidate, ...] = ()
    movable = T["jmax"] * sum(len(each.movers) for each in kin)
    for candidate in kin:
        above_minimum[candidate.group.name] -= 1
        if above_minimum[candidate.group.name] < 0 or (movable := movable - len(candidate.movers)) < 0:
            continue
        nodes += (candidate,)
        spare, need = spare - search.free([candidate.row])[0], need + search.amounts(candidate.movers)
        for proposals, trust in zip(found, T["jtrust"], strict=True) if len(nodes) > fewest else ():
            ceiling, trouble = _ceiling(search, nodes, given), toll * sum(map(search.disturbance, nodes))
            for cost, basket in market.covers((need - trust * spare) / T["fill"], sizes, ceiling, most=2):
                proposals.append(Proposal(_price(nodes) - cost - trouble, nodes, basket))
            search.snapshot.work += 250 + len(nodes)
        yield
    return found
