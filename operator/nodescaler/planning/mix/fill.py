"""Fill many nodes at once, each in its own way: a randomised greedy knapsack, with one lane for each node."""

import numpy as np

from nodescaler.planning.mix.market import Market
from nodescaler.planning.mix.problem import Floats, Ints

STEP_WORK = 4_000  # NumPy's overhead for one step, as the number of cells that would take as long
FAVOUR = 0.5  # for large pods, at most, as a power of their worth
LUCK = 2.0  # at most, as a logarithm
LEAST_WEIGHT = 0.3  # of a resource; chance adds up to 1
LEAST_GULP = 0.3


class Filler:
    """Holds the one stream of chance and the budget of work, so that every run repeats exactly."""

    def __init__(self, budget: float) -> None:
        self.chance = np.random.default_rng(0)
        self.budget = budget

    def fill(self, market: Market, worth: Floats, groups: Ints, left: Ints, first: Ints | None) -> Ints:
        """[lanes, K]: the pods for a node of each of `groups`, out of `left`, starting with the kinds in `first`."""
        lanes, needs, free = np.arange(len(groups)), market.needs, market.room[groups]
        divisors, columns = np.maximum(needs, 1e-30), np.ascontiguousarray(needs.T)
        spare = np.minimum(left, market.most.T[groups])
        pods = np.zeros_like(spare)
        appeal = self._appeal(worth, len(groups)) * (spare > 0)  # 0 once a kind cannot be added
        weights = LEAST_WEIGHT + self.chance.random(free.shape)
        gulp = self.chance.uniform(LEAST_GULP, 1.2, len(groups)).clip(max=1)  # of what fits, taken in one step
        while appeal.any():
            self.budget -= STEP_WORK + appeal.size
            # Appeal for each share of the room that is left: as a resource runs short, pods that spare it win.
            kind = (appeal / ((weights / free) @ columns + 1e-30)).argmax(axis=1) if first is None else first
            first = None
            fitting = np.floor((free / divisors[kind]).min(axis=1))
            unused = spare[lanes, kind] - pods[lanes, kind]
            taken = np.minimum(np.ceil(fitting * gulp), unused).astype(np.int64) * (appeal[lanes, kind] > 0)
            pods[lanes, kind] += taken
            free -= taken[:, None] * needs[kind]
            appeal[lanes, kind] *= taken < unused
            fits = (columns[:, None, :] < free.T[:, :, None]).all(axis=0)
            appeal *= fits if market.compatible is None else fits & market.compatible[kind]
        return pods

    def _appeal(self, worth: Floats, lanes: int) -> Floats:
        """Lanes differ in how much they favour large pods, and in how much they leave to chance."""
        favour, daring = self.chance.random((2, lanes, 1))
        luck = self.chance.random((lanes, len(worth))) * (LUCK * daring**2)
        appeal: Floats = np.exp((1 + FAVOUR * favour) * np.log(worth) + luck)
        return appeal
