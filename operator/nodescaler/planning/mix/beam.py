"""Buy nodes one after another, keeping the few most promising purchases so far. A width of 1 is plain greed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nodescaler.planning.mix.fill import STEP_WORK, Filler
from nodescaler.planning.mix.market import Guide, Market
from nodescaler.planning.mix.problem import Bin, Floats, Ints, Mask

T = dict(rate=1.0, anchor=1, sup=0.0, top=0.7)
Trail = tuple["Trail", int, Ints, int] | None  # what came before, then the group, pods and repeats of a bin


@dataclass(frozen=True)
class Beam:
    """Plans under way, one to a row."""

    left: Ints
    available: Ints
    limit_left: Floats
    spent: Floats  # at the guide's prices
    trails: list[Trail]

    @classmethod
    def start(cls, market: Market) -> Self:
        return cls(market.counts[None], market.available[None], market.limit_left[None], np.zeros(1), [None])


@dataclass(frozen=True)
class Offers:
    """Bins that could be bought next, one to a row."""

    plans: Ints
    groups: Ints
    pods: Ints
    repeats: Ints


def pack(market: Market, guide: Guide, filler: Filler, width: int, lanes: int, ceiling: float = np.inf) -> list[Bin]:
    """The best plan found. Plans that look dearer than `ceiling` are given up, so with one there may be none."""
    worth, beam = guide.worth[market.kinds], Beam.start(market)
    record = np.zeros(len(market.room))  # each group's latest price for a unit of worth
    best: tuple[int, float] = (int(market.counts.sum()), 0.0)
    best_trail: Trail = None
    homes = (market.most > 0).astype(np.float32)
    while beam.trails:
        filler.work += 5 * STEP_WORK
        buyable = market.buyable(beam.available, beam.limit_left)
        placeable = (beam.left > 0) & ((buyable > 0).astype(np.float32) @ homes.T > 0)
        if not placeable.any():
            break
        hardest = (placeable * worth).argmax(axis=1)
        wanted = placeable.astype(np.float32) @ homes if guide.scarce or not T["anchor"] else homes[hardest]
        plans, groups = _lanes((wanted > 0) & (buyable > 0) & placeable.any(axis=1)[:, None], record, filler, lanes)
        pods = filler.fill(
            market, worth, groups, beam.left[plans], None if guide.scarce or not T["anchor"] else hardest[plans]
        )
        value = pods @ worth
        record[groups] = np.inf
        np.minimum.at(record, groups, guide.prices[groups] / value)
        groups = _cheapest(market, guide, pods, 1 - homes, buyable[plans] > 0)
        repeats = np.where(pods > 0, beam.left[plans] // np.maximum(pods, 1), 2**40).min(axis=1)
        repeats = np.minimum(np.maximum(repeats - (width > 1), 1), buyable[plans, groups])
        offers = Offers(plans, groups, pods, repeats)

        left = beam.left[plans] - pods * repeats[:, None]
        spent = beam.spent[plans] + guide.prices[groups] * repeats
        unplaced, ahead = left.sum(axis=1), left @ worth
        lane = np.lexsort((spent, unplaced))[0]
        if (outcome := (int(unplaced[lane]), float(spent[lane]))) < best:
            best, best_trail = outcome, (beam.trails[plans[lane]], groups[lane], pods[lane], repeats[lane])
            ceiling = min(ceiling, best[1]) if not best[0] else ceiling
        ratio = guide.prices[groups] / value
        rate = ratio[plans == plans[0]].min()
        promise = spent + ahead * (rate if width == 1 or guide.scarce else 1 + T["rate"] * (rate - 1))
        hopeful = np.flatnonzero((unplaced > 0) & (spent + ahead * (not guide.scarce) < ceiling))
        kept = _distinct(hopeful[np.argsort(promise[hopeful], kind="stable")], left, width)
        beam = _advance(market, beam, offers, kept, left, spent)
    return _bins(market, best_trail)


def _lanes(open_groups: Mask, record: Floats, filler: Filler, lanes: int) -> tuple[Ints, Ints]:
    """A plan and a group for each lane. Where not all can be tried, the groups that did well get most lanes."""
    plans, groups = np.nonzero(open_groups)
    if record[groups].all() or len(plans) < lanes:
        order = np.argsort(record[groups], kind="stable")
        tried = np.arange(len(plans)) if len(plans) < lanes else order[:1]
        picks = filler.chance.random(lanes - len(tried)) ** (1 if len(plans) * 3 < lanes else 3)
        chosen = np.sort(np.concatenate([tried, order[(picks * len(plans)).astype(np.int64)]]))
        return plans[chosen], groups[chosen]
    return plans, groups


def _cheapest(market: Market, guide: Guide, pods: Ints, barred: Floats, buyable: Mask) -> Ints:
    """The cheapest group that holds each lane's pods."""
    used = pods @ market.needs
    holds = buyable & (pods.astype(np.float32) @ barred == 0)
    holds &= (used.T[:, :, None] < market.room.T[:, None, :]).all(axis=0)
    return np.where(holds, guide.prices, np.inf).argmin(axis=1)


def _distinct(order: Ints, left: Ints, width: int) -> Ints:
    """The first lanes of `order` that leave different pods."""
    seen: dict[bytes, int] = {}
    for lane in order.tolist():
        seen.setdefault(left[lane].tobytes(), lane)
        if len(seen) == width:
            break
    return np.array(list(seen.values()), np.int64)


def _advance(market: Market, beam: Beam, offers: Offers, kept: Ints, left: Ints, spent: Floats) -> Beam:
    plans, groups, repeats = offers.plans[kept], offers.groups[kept], offers.repeats[kept]
    available = beam.available[plans]
    available[np.arange(len(kept)), groups] -= repeats
    limit_left = beam.limit_left[plans] - market.limit_use[groups] * repeats[:, None]
    steps = zip(plans.tolist(), groups.tolist(), offers.pods[kept], repeats.tolist(), strict=True)
    trails: list[Trail] = [(beam.trails[plan], group, pods, times) for plan, group, pods, times in steps]
    return Beam(left[kept], available, limit_left, spent[kept], trails)


def _bins(market: Market, trail: Trail) -> list[Bin]:
    bins = []
    while trail:
        trail, group, pods, repeats = trail
        bins.append(market.bin(group, pods, repeats))
    return bins[::-1]
