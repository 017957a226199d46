"""The search for the cheapest mix, within a budget of work."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nodescaler.planning.mix.beam import pack
from nodescaler.planning.mix.fill import Filler
from nodescaler.planning.mix.market import Guide, Market
from nodescaler.planning.mix.patterns import blend
from nodescaler.planning.mix.problem import Bin, Problem
from nodescaler.planning.mix.worth import estimate_worth

T = dict(rounds=20, ppn=10, lanes=32, width=6, rl=128, take=6, work=25e6, bias=1.0)
MOST_KINDS = 200


def solve(problem: Problem, effort: float = 1.0) -> list[Bin]:
    """Place as many pods as the limits allow, at the least cost. `effort` scales the work spent on improving."""
    if not problem.allowed.size:
        return []
    market = Market.of(problem)
    market = market.only(np.flatnonzero(market.counts))
    if not len(market.kinds):
        return []
    filler, worth = Filler(), np.zeros(len(problem.counts))
    worth[market.kinds] = estimate_worth(market)
    guides = [Guide(worth, market.ranked_prices)]
    if len(market.kinds) == 1:
        plan = pack(market, guides[0], filler, 8, 1)
        return _merged(plan)
    plan = []
    nodes = (market.counts / market.most.max(axis=1)).sum()
    if (
        len(market.kinds) <= MOST_KINDS
        and effort >= 0.5
        and (market.counts @ market.needs / market.room.max(axis=0)).max() * T["ppn"] * 2 > market.counts.sum()
    ):
        plan, guide = blend(market, guides[0], filler, T["rounds"])
        guides.append(guide)
    plan += _greedy(market.after(plan), guides[-1], filler)
    T["first"] = filler.work
    budget = effort * T["work"] * min(1, (market.counts.sum() / 300) ** 0.7)
    rest = market.after(plan)
    while filler.work < budget:
        plan, rest = _repack(plan, rest, guides, filler)
    return _merged(plan)


def _greedy(market: Market, guide: Guide, filler: Filler) -> list[Bin]:
    waiting = np.flatnonzero(market.counts)
    chunks = -(-len(waiting) // MOST_KINDS)
    plan: list[Bin] = []
    for chunk in range(chunks):
        bins = pack(market.only(waiting[chunk::chunks]), guide, filler, 1, T["lanes"])
        market = market.after(bins)
        plan += bins
    return plan


def _repack(plan: list[Bin], rest: Market, guides: list[Guide], filler: Filler) -> tuple[list[Bin], Market]:
    chance = filler.chance
    filler.work += 20_000 + 200 * len(plan)
    guide = guides[chance.integers(len(guides))]
    waste = np.array([guides[-1].prices[b.group] - sum(guides[-1].worth[k] * n for k, n in b.pods) for b in plan]).clip(
        0
    )
    odds = (waste + 0.2 * waste.mean() + 1e-12) ** T["bias"] if plan else waste
    chosen = np.argsort(chance.exponential(size=len(plan)) / odds)[: chance.integers(2, T["take"] + 1)].tolist()
    freed = [replace(plan[i], repeats=min(plan[i].repeats, int(chance.integers(1, 4)))) for i in chosen]
    opened = rest.after(freed, -1)
    short = rest.counts.any()
    if short and chance.random() < 0.5:
        scarcity = rest.limit_use @ (1 / (opened.limit_left + 1e-9)) + 1e-3 * guide.prices
        guide = Guide(guides[0].worth ** chance.choice([0, 0.5]), scarcity, True)
    ceiling = np.inf if short else sum(guide.prices[b.group] * b.repeats for b in freed) * (1 + 1e-9)
    bins = pack(opened.only(np.flatnonzero(opened.counts)[:MOST_KINDS]), guide, filler, T["width"], T["rl"], ceiling)
    if rest.grade(bins) > rest.grade(freed):
        return plan, rest
    kept = list(plan)
    for i, bin in zip(chosen, freed, strict=True):
        kept[i] = replace(bin, repeats=plan[i].repeats - bin.repeats)
    return [bin for bin in kept if bin.repeats] + bins, opened.after(bins)


def _merged(plan: list[Bin]) -> list[Bin]:
    repeats = Counter[tuple[int, tuple[tuple[int, int], ...]]]()
    for bin in plan:
        repeats[bin.group, bin.pods] += bin.repeats
    return [Bin(group, pods, count) for (group, pods), count in repeats.items()]
