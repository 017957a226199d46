"""Improve a plan: give back a few wasteful nodes, pack their pods again with care, and keep that if it is no worse."""

from dataclasses import replace

import numpy as np

from nodescaler.planning.mix.beam import pack
from nodescaler.planning.mix.fill import STEP_WORK, Filler
from nodescaler.planning.mix.market import Guide, Market
from nodescaler.planning.mix.problem import Bin, Floats

MOST_FREED = 7  # bins at a time
MOST_WAITING = 40  # kinds of unplaced pods that compete for the room
WIDTH = 6
LANES = 128
PATIENCE = 8  # tries in vain, for each bin
BIAS = 2  # towards freeing the most wasteful bins


def improve(market: Market, plan: list[Bin], guides: list[Guide], filler: Filler) -> list[Bin]:
    chance, rest, in_vain = filler.chance, market.after(plan), 0
    waste = _waste(plan, guides[0])
    while filler.budget > 0 and in_vain < PATIENCE * len(plan):
        filler.budget -= 5 * STEP_WORK + 20 * (len(plan) + len(market.kinds))
        odds = (waste + 0.2 * waste.mean() + 1e-12) ** BIAS
        chosen = np.argsort(chance.exponential(size=len(plan)) / odds)[: chance.integers(2, MOST_FREED + 1)].tolist()
        old = [replace(plan[i], repeats=min(plan[i].repeats, int(chance.integers(1, 4)))) for i in chosen]
        opened = rest.after(old, sign=-1)
        new = _repack(opened, rest, old, guides[chance.integers(len(guides))], filler)
        before, after = market.grade(old), market.grade(new)
        in_vain = 0 if after < before else in_vain + 1
        if after <= before:
            plan = plan + new
            for i, bin in zip(chosen, old, strict=True):
                plan[i] = replace(bin, repeats=plan[i].repeats - bin.repeats)
            waste = np.concatenate([waste, _waste(new, guides[0])])[[bin.repeats > 0 for bin in plan]]
            plan, rest = [bin for bin in plan if bin.repeats], opened.after(new)
    return plan


def _waste(bins: list[Bin], guide: Guide) -> Floats:
    return np.maximum([guide.prices[bin.group] - sum(guide.worth[k] * n for k, n in bin.pods) for bin in bins], 0)


def _repack(opened: Market, rest: Market, old: list[Bin], guide: Guide, filler: Filler) -> list[Bin]:
    """New bins for the pods of the old ones, and for the smallest of those that the limits had left out."""
    waiting = np.flatnonzero(rest.counts)
    waiting = waiting[opened.most[waiting] @ opened.buyable(opened.available, opened.limit_left) > 0]
    waiting = waiting[np.argsort(guide.worth[opened.kinds[waiting]], kind="stable")[:MOST_WAITING]]
    part = opened.only(np.union1d(np.flatnonzero(opened.counts > rest.counts), waiting))
    if not len(waiting):
        ceiling = sum(guide.prices[bin.group] * bin.repeats for bin in old) * (1 + 1e-9)
        return pack(part, guide._replace(scarce=False), filler, WIDTH, LANES, ceiling)
    # With the power 0 every pod is worth the same, so that their number is what counts.
    power = filler.chance.choice([0, 0.5, 1])
    prices = guide.prices + filler.chance.random() ** 2 * opened.ranked_prices  # Money decides among equal numbers.
    return pack(part, Guide(guide.worth**power, prices, scarce=power < 1), filler, WIDTH, LANES)
