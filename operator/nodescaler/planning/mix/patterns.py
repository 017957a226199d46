"""The cheapest blend of whole-pod nodes, by column generation.

Unlike the floor it sees what large pods strand, what one pod to a host costs and what a limit is worth.
"""

import numpy as np

from nodescaler.planning.mix.fill import Filler
from nodescaler.planning.mix.linear import LinearProgram
from nodescaler.planning.mix.market import Guide, Market
from nodescaler.planning.mix.problem import Bin, Floats, Ints

T = dict(lanes=200, smooth=0.3, add=60)


def blend(market: Market, guide: Guide, filler: Filler, rounds: int) -> tuple[list[Bin], Guide]:
    """The whole nodes of the blend, and its duals as a guide for the rest. If HiGHS fails, nothing is learned."""
    kinds, prices = len(market.kinds), market.ranked_prices
    use = np.hstack([np.eye(len(prices)), market.limit_use])
    left = np.concatenate([market.available, market.limit_left])
    tight = left < use.max(axis=0) * market.counts.sum()
    use, left = use[:, tight], left[tight]
    program = LinearProgram(np.concatenate([market.counts, -left]))
    program.add(np.full(kinds, 1000 * prices.max()), np.ones((kinds, 1)), np.arange(kinds)[:, None])  # left out
    first = guide.worth[market.kinds]
    groups = (prices / np.maximum(market.most, 1e-9)).argmin(axis=1)
    pods = np.diag(market.most[np.arange(kinds), groups])
    all_groups, all_pods = [], []
    homes = np.argwhere(market.most > 0)
    worth, smooth, tolled = first, first, prices
    for round in range(rounds):
        picks = homes[filler.chance.integers(len(homes), size=T["lanes"] * 4)]
        fresh = filler.fill(
            market,
            smooth + 1e-3 * np.minimum(first, smooth.max()),
            picks[: T["lanes"], 1],
            market.counts,
            picks[: T["lanes"], 0],
        )
        fresh_groups = picks[: T["lanes"], 1]
        gain = fresh @ worth / tolled[fresh_groups]
        order = np.argsort(-gain)
        order = order[gain[order] > (1 + 1e-6 if round else 0)][: T["add"]]
        if round:
            groups, pods = fresh_groups[order], fresh[order]
        else:
            groups, pods = np.concatenate([groups, fresh_groups[order]]), np.vstack([pods, fresh[order]])
        if not len(groups) and smooth is worth:
            break
        all_groups.append(groups)
        all_pods.append(pods)
        program.add(prices[groups], np.hstack([pods, -use[groups]]))
        filler.work += 20_000 + 1000 * kinds
        if not (optimum := program.minimise(primal=True)):
            return [], guide
        worth, tolled = optimum.duals[:kinds], prices + use @ optimum.duals[kinds:]
        smooth = T["smooth"] * smooth + (1 - T["smooth"]) * worth if len(groups) else worth
    T["lp"] = optimum.cost
    learned = guide.worth.copy()
    learned[market.kinds] = 0.99 * worth + 0.01 * first
    bins = _whole(market, np.concatenate(all_groups), np.vstack(all_pods), optimum.values[kinds:])
    return bins, Guide(learned, tolled, bool(optimum.values[:kinds].sum() > 1e-6))


def _whole(market: Market, groups: Ints, pods: Ints, amounts: Floats) -> list[Bin]:
    bins, left = [], market.counts.copy()
    available, limit_left = market.available.copy(), market.limit_left.copy()
    for column in np.flatnonzero(amounts > 1 - 1e-6):
        group, held = groups[column], pods[column] > 0
        most = min((left[held] // pods[column, held]).min(), market.buyable(available, limit_left)[group])
        if repeats := min(int(amounts[column] + 1e-6), most):
            bins.append(market.bin(group, pods[column], repeats))
            left -= repeats * pods[column]
            available[group] -= repeats
            limit_left -= repeats * market.limit_use[group]
    return bins
