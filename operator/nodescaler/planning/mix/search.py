"""The search for the cheapest mix: draft a few plans, then improve the best until the budget of work is spent."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nodescaler.planning.mix.beam import pack_all
from nodescaler.planning.mix.blend import dive
from nodescaler.planning.mix.fill import Filler
from nodescaler.planning.mix.market import Guide, Market
from nodescaler.planning.mix.problem import Bin, Problem
from nodescaler.planning.mix.repack import improve
from nodescaler.planning.mix.worth import guide_at

FULL_WORK = 40e6  # for 1,000 pods or more at an effort of 1, in cells of arrays
FULL_ROUNDS = 20  # of the first blend
FEWEST_PODS_TO_BLEND = 6
MOST_KINDS_TO_BLEND = 200
NEAR_THE_FLOOR = 0.02  # A plan this good gains more from repacking than from a blend.
ADMITTED = 0.97  # Packing wastes the rest, and the smallest pods are packed last.


def solve(problem: Problem, effort: float = 1.0) -> list[Bin]:
    """Place as many pods as the limits allow, at the least cost. The same problem always gives the same answer.

    `effort` scales the work spent beyond a greedy plan.
    """
    market = Market.of(problem)
    pods, kinds = int(market.counts.sum()), len(market.kinds)
    if not pods:
        return []
    # One kind alone is a small puzzle, which the first plan already solves.
    filler = Filler(0 if kinds == 1 else effort * FULL_WORK * min(1, (pods + 30) / 1000) ** 0.6)
    guides = [guide_at(market, market.ranked_prices)]
    plans = [pack_all(market, guides[0], filler)]
    if (rest := market.after(plans[0])).counts.any():
        guides.append(guide_at(market, market.prices_in_limits(rest), scarce=True))
        plans.append(_smallest_first(market, guides[-1], plans[0], filler))
    blendable = filler.budget > 0 and kinds <= MOST_KINDS_TO_BLEND and pods >= FEWEST_PODS_TO_BLEND
    if blendable and (rest.counts.any() or market.excess(plans[0], guides[0]) > NEAR_THE_FLOOR):
        bins, duals = dive(market, guides[-1], filler, 1 + int(FULL_ROUNDS * effort**0.7))
        plans.append(bins + pack_all(market.after(bins), (guides + duals)[-1], filler))
        guides += duals[:1]
    return _merged(improve(market, min(plans, key=market.grade), guides, filler))


def _smallest_first(market: Market, guide: Guide, draft: list[Bin], filler: Filler) -> list[Bin]:
    """The most pods fit when the smallest are let in, as many as are worth what the draft used of the limits."""
    worth, guide = guide.worth[market.kinds], guide._replace(scarce=False)
    order = np.argsort(worth, kind="stable")
    totals = (worth * market.counts)[order]
    allowance = ADMITTED * sum(guide.prices[bin.group] * bin.repeats for bin in draft) - (totals.cumsum() - totals)
    admitted = np.zeros_like(market.counts)
    admitted[order] = (allowance / worth[order]).clip(0, market.counts[order])
    bins = pack_all(replace(market, counts=admitted), guide, filler)
    return bins + pack_all(market.after(bins), guide._replace(scarce=True), filler)


def _merged(plan: list[Bin]) -> list[Bin]:
    repeats = Counter[Bin]()
    for bin in plan:
        repeats[replace(bin, repeats=0)] += bin.repeats
    return [replace(bin, repeats=count) for bin, count in repeats.items()]
