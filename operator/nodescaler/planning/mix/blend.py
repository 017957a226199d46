"""Buy by the cheapest blend of nodes that hold whole pods, found by column generation.

Unlike the floor, the blend sees what large pods strand, what one pod to a host costs and what a limit is worth.
"""

from typing import NamedTuple

import numpy as np

from nodescaler.planning.mix.fill import STEP_WORK, Filler
from nodescaler.planning.mix.linear import LinearProgram, Optimum, limit_rows
from nodescaler.planning.mix.market import Guide, Market
from nodescaler.planning.mix.problem import Bin, Floats, Ints

LANES = 200
NEW_PATTERNS = 60  # in one round
KEPT_PATTERNS = 3  # for each kind, from one blend to the next
LATER_ROUNDS = 3
INERTIA = 0.7  # Duals swing from round to round, and their moving average finds better patterns.
LEAST_STEP = 0.25  # the share of a blend that is bought at once
FEWEST_NODES = 6  # A smaller blend says little about whole nodes.
PENALTY = 1000  # for a pod left out, in prices of the dearest node
ROUNDING = 1e-6


class Patterns(NamedTuple):
    """Ways to fill a node, one to a row."""

    groups: Ints
    pods: Ints


class Blend(NamedTuple):
    patterns: Patterns
    amounts: Floats  # of nodes, for each pattern
    duals: Guide


def dive(market: Market, guide: Guide, filler: Filler, rounds: int) -> tuple[list[Bin], list[Guide]]:
    """Buy the surest nodes of the blend and blend again, until few are left, the budget ends or HiGHS fails.

    Also gives the duals of each blend.
    """
    plan, duals = list[Bin](), list[Guide]()
    known = Patterns(np.zeros(0, np.int64), np.zeros((0, len(market.kinds)), np.int64))
    while market.counts.any() and filler.budget > 0 and (blend := _blend(market, guide, known, filler, rounds)):
        duals.append(guide := blend.duals)
        if blend.amounts.sum() < FEWEST_NODES or not (bins := _surest(market, blend)):
            break
        plan += bins
        market, rounds = market.after(bins), min(rounds, LATER_ROUNDS)
        (groups, pods), waiting = blend.patterns, np.flatnonzero(market.counts)
        merit = pods @ guide.worth[market.kinds] / guide.prices[groups] + (blend.amounts > 0)
        kept = np.argsort(-merit, kind="stable")[: KEPT_PATTERNS * len(waiting)]
        market = market.only(waiting)
        known = Patterns(groups[kept], np.minimum(pods[kept][:, waiting], market.counts))
    return plan, duals


def _blend(market: Market, guide: Guide, known: Patterns, filler: Filler, rounds: int) -> Blend | None:
    kinds, prices, steady = len(market.kinds), market.ranked_prices, guide.worth[market.kinds]
    use, left = limit_rows(market.available, market.limit_use, market.limit_left, market.counts.sum())
    program = LinearProgram(np.concatenate([market.counts, -left]))
    program.add(np.full(kinds, PENALTY * prices.max()), np.eye(kinds))
    found, added = [known, _pure(market), _sample(market, guide, steady, filler, least_gain=0)], 0
    for rounds_left in reversed(range(rounds)):
        for groups, pods in found[added:]:
            program.add(prices[groups], np.hstack([pods, -use[groups]]))
        added = len(found)
        filler.budget -= 5 * STEP_WORK + 1000 * kinds
        if not (optimum := program.minimise(primal=True)):
            return None
        amounts, duals = optimum.values[kinds:], _duals(market, guide, optimum, use)
        if not rounds_left:
            break
        worth, inertia = duals.worth[market.kinds], INERTIA if len(found[-1].groups) else 0
        steady = inertia * steady * (worth @ market.counts) / (steady @ market.counts) + (1 - inertia) * worth
        found.append(_sample(market, duals, steady, filler, least_gain=1.001))
        if not inertia and not len(found[-1].groups):
            break
    return Blend(Patterns(*map(np.concatenate, zip(*found, strict=True))), amounts, duals)


def _duals(market: Market, guide: Guide, optimum: Optimum, use: Floats) -> Guide:
    """A trace of the old worth stays, since a pod that is worth nothing would never be packed."""
    kinds, worth = len(market.kinds), guide.worth.copy()
    new, old = optimum.duals[:kinds], worth[market.kinds]
    shrink = min(1, float((new @ market.counts) / (old @ market.counts)))
    worth[market.kinds] = 0.999 * new + 0.001 * old * shrink + 1e-15
    prices = market.ranked_prices + use @ optimum.duals[kinds:]
    return Guide(worth, prices, scarce=bool(optimum.values[:kinds].sum() > ROUNDING))


def _pure(market: Market) -> Patterns:
    """For each kind, the cheapest way to run it alone."""
    most = np.minimum(market.most, market.counts[:, None])
    groups = np.where(most > 0, market.ranked_prices / np.maximum(most, 1), np.inf).argmin(axis=1)
    return Patterns(groups, np.diag(most[np.arange(len(most)), groups]))


def _sample(market: Market, duals: Guide, worth: Floats, filler: Filler, least_gain: float) -> Patterns:
    """Nodes filled by `worth` around random pods: those whose pods the duals value most above their price."""
    homes = np.argwhere(market.most)
    first, groups = homes[filler.chance.integers(len(homes), size=LANES)].T
    pods = filler.fill(market, worth, groups, market.counts, first)
    gain = pods @ duals.worth[market.kinds] / duals.prices[groups]
    best = np.argsort(-gain, kind="stable")[: min(NEW_PATTERNS, (gain > least_gain).sum())]
    return Patterns(groups[best], pods[best])


def _surest(market: Market, blend: Blend) -> list[Bin]:
    """The whole nodes of the blend, and if they are few, its largest fractions."""
    bins, (groups, pods), missing = list[Bin](), blend.patterns, LEAST_STEP * blend.amounts.sum()
    for row in np.argsort(-blend.amounts, kind="stable")[: (blend.amounts > ROUNDING).sum()]:
        if not (wanted := max(int(blend.amounts[row] + ROUNDING), missing > 0)):
            break
        held, buyable = pods[row] > 0, market.buyable(market.available, market.limit_left)[groups[row]]
        if repeats := (market.counts[held] // pods[row, held]).min(initial=min(wanted, buyable)):
            bins.append(market.bin(groups[row], pods[row], repeats))
            market, missing = market.after(bins[-1:]), missing - repeats
    return bins
