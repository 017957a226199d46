"""Buy nodes one after another, keeping the few most promising plans so far. A width of 1 is plain greed."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nodescaler.planning.mix.fill import STEP_WORK, Filler
from nodescaler.planning.mix.market import Guide, Market
from nodescaler.planning.mix.problem import Bin, Floats, Ints, Mask

FEW_KINDS = 20
BATCH_KINDS = 100  # and up to twice as many
CARRIED_BINS = 2

Trail = tuple["Trail", int, Ints, int] | None  # what came before, then the group, pods and repeats of a bin


class Offers(NamedTuple):
    """Bins that a plan could buy next, one to a row, and how the plan would then stand."""

    plans: Ints
    groups: Ints
    pods: Ints
    repeats: Ints
    left: Ints
    spent: Floats


@dataclass(frozen=True)
class Beam:
    """Plans under way, one to a row."""

    left: Ints
    spent: Floats  # at the guide's prices
    available: Ints
    limit_left: Floats
    trails: list[Trail]

    def trail(self, offers: Offers, row: int) -> Trail:
        return self.trails[offers.plans[row]], offers.groups[row], offers.pods[row].copy(), offers.repeats[row]

    def after(self, offers: Offers, rows: Ints, limit_use: Floats) -> Self:
        plans, groups, repeats = offers.plans[rows], offers.groups[rows], offers.repeats[rows]
        available = self.available[plans]
        available[np.arange(len(rows)), groups] -= repeats
        limit_left = self.limit_left[plans] - limit_use[groups] * repeats[:, None]
        trails = [self.trail(offers, row) for row in rows.tolist()]
        return type(self)(offers.left[rows], offers.spent[rows], available, limit_left, trails)


def pack_all(market: Market, guide: Guide, filler: Filler) -> list[Bin]:
    """A quick plan for any number of kinds. Many go in batches, each an even sample, so that time stays linear."""
    waiting = np.flatnonzero(market.counts)
    # With few kinds the time goes to NumPy's overhead, so a wider search is nearly free.
    width, lanes = (4, 64) if len(waiting) <= FEW_KINDS else (1, 32)
    batches = len(waiting) // BATCH_KINDS or min(len(waiting), 1)
    plan, carried = list[Bin](), np.zeros(0, np.int64)
    for batch in range(batches):
        part = market.only(np.union1d(waiting[batch::batches], carried))
        bins = pack(part, guide, filler, width, lanes)
        if batch < batches - 1:  # The last nodes had few pods to choose from, so theirs join the next batch.
            bins, last = bins[:-CARRIED_BINS], bins[-CARRIED_BINS:]
            carried = np.searchsorted(market.kinds, [kind for bin in last for kind, _ in bin.pods])
        market = market.after(bins)
        plan += bins
    return plan


def pack(market: Market, guide: Guide, filler: Filler, width: int, lanes: int, ceiling: float = np.inf) -> list[Bin]:
    """The best plan found. Plans that look dearer than `ceiling` are given up, so with one, pods may be left."""
    beam = Beam(market.counts[None], np.zeros(1), market.available[None], market.limit_left[None], [None])
    worth, record = guide.worth[market.kinds], np.zeros(len(market.room))
    best: tuple[int, float] = (market.counts.sum(), 0.0)
    best_trail: Trail = None
    while beam.trails and (offers := _offers(market, guide, beam, record, filler, lanes, hold_back=width > 1)):
        unplaced, ahead = offers.left.sum(axis=1), offers.left @ worth
        row = np.lexsort((offers.spent, unplaced))[0]
        if (outcome := (unplaced[row], offers.spent[row])) < best:
            best, best_trail = outcome, beam.trail(offers, row)
            ceiling = ceiling if unplaced[row] else min(ceiling, offers.spent[row])
        # What is left is priced at the best rate on offer, which lets large and small purchases be compared.
        rate = (guide.prices[offers.groups] / (offers.pods @ worth))[offers.plans == offers.plans[0]].min()
        hopeful = np.flatnonzero((unplaced > 0) & (offers.spent + ahead * (not guide.scarce) < ceiling))
        ranked = hopeful[np.argsort((offers.spent + ahead * rate)[hopeful], kind="stable")]
        beam = beam.after(offers, _distinct(ranked, offers.left, width), market.limit_use)
    bins = []
    while best_trail:
        best_trail, group, pods, repeats = best_trail
        bins.append(market.bin(group, pods, repeats))
    return bins[::-1]


def _offers(
    market: Market, guide: Guide, beam: Beam, record: Floats, filler: Filler, lanes: int, *, hold_back: bool
) -> Offers | None:
    """Nodes filled around each plan's dearest pod. `record` keeps each group's latest price for a unit of worth.

    `hold_back` buys one node fewer than a pattern repeats, which leaves more ways to place the remainder.
    """
    filler.budget -= 5 * STEP_WORK
    worth, buyable = guide.worth[market.kinds], market.buyable(beam.available, beam.limit_left)
    placeable = (beam.left > 0) & ((buyable > 0) @ market.homes.T > 0)
    if not placeable.any():
        return None
    dearest = (placeable * worth).argmax(axis=1)
    wanted = placeable @ market.homes if guide.scarce else market.homes[dearest] * placeable.max(axis=1, keepdims=True)
    plans, groups = _lanes((wanted > 0) & (buyable > 0), record, filler, lanes)
    left = beam.left[plans]
    pods = filler.fill(market, worth, groups, left, None if guide.scarce else dearest[plans])
    record[groups] = np.inf
    np.minimum.at(record, groups, guide.prices[groups] / (pods @ worth))
    groups = np.where(market.holds(pods) & (buyable[plans] > 0), guide.prices, np.inf).argmin(axis=1)
    repeats = np.where(pods > 0, left // np.maximum(pods, 1), left.max()).min(axis=1)
    repeats = np.minimum(np.maximum(repeats - hold_back, 1), buyable[plans, groups])
    spent = beam.spent[plans] + guide.prices[groups] * repeats
    return Offers(plans, groups, pods, repeats, left - pods * repeats[:, None], spent)


def _lanes(choices: Mask, record: Floats, filler: Filler, lanes: int) -> tuple[Ints, Ints]:
    """A plan and a group for each lane. Where not every choice can be tried, groups that did well get most lanes."""
    plans, groups = np.nonzero(choices)
    if len(plans) >= lanes and not record[groups].all():
        return plans, groups
    order = np.argsort(record[groups], kind="stable")
    sure = order if len(plans) < lanes else order[:1]
    draws = filler.chance.random(lanes - len(sure)) ** (1 if 3 * len(plans) < lanes else 3)
    chosen = np.sort(np.concatenate([sure, order[(draws * len(plans)).astype(np.int64)]]))
    return plans[chosen], groups[chosen]


def _distinct(ranked: Ints, left: Ints, width: int) -> Ints:
    """The first rows of `ranked` that leave different pods."""
    seen: dict[bytes, int] = {}
    for row in ranked.tolist():
        seen.setdefault(left[row].tobytes(), row)
        if len(seen) == width:
            break
    return np.array(list(seen.values()), np.int64)
