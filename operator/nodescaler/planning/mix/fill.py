"""Fill many nodes at once, each in its own way: a randomised greedy knapsack, one lane for each node."""

import numpy as np

from nodescaler.planning.mix.market import Market
from nodescaler.planning.mix.problem import Floats, Ints

T = dict(alpha=0.6, noise=0.5, share=0.2, w=0.1)
STEP_WORK = 4_000  # NumPy's overhead for one step, as the number of cells that would take as long


class Filler:
    """Holds the one stream of chance, and counts the work done, so that every run repeats exactly."""

    def __init__(self) -> None:
        self.chance = np.random.default_rng(0)
        self.work = 0

    def fill(self, market: Market, worth: Floats, groups: Ints, left: Ints, first: Ints | None = None) -> Ints:
        """[lanes, K]: the pods for a node of each of `groups`, out of `left`, starting with a kind of `first`."""
        lanes, needs = np.arange(len(groups)), market.needs
        spare = np.minimum(left, market.most.T[groups])
        pods = np.zeros_like(spare)
        free = market.room[groups]
        appeal = self._appeal(worth, len(groups)) * (spare > 0)
        weights = T["w"] + self.chance.random(free.shape)
        gulp = self.chance.uniform(T["share"], 1.2, len(groups)).clip(max=1)
        divisors, columns = np.maximum(needs, 1e-30), np.ascontiguousarray(needs.T)
        while True:
            self.work += STEP_WORK + appeal.size
            # Worth for each share of the room that is left: as a resource runs short, pods that spare it win.
            kind = (appeal / ((weights / free) @ columns + 1e-30)).argmax(axis=1) if first is None else first
            first = None
            fitting = np.floor((free / divisors[kind]).min(axis=1, initial=2**40))
            unused = spare[lanes, kind] - pods[lanes, kind]
            taken = np.minimum(np.ceil(fitting * gulp), unused).astype(np.int64) * (appeal[lanes, kind] > 0)
            pods[lanes, kind] += taken
            free -= taken[:, None] * needs[kind]
            appeal[lanes, kind] *= taken < unused
            fits = (columns[:, None, :] < free.T[:, :, None]).all(axis=0)
            if market.compatible is not None:
                fits &= market.compatible[kind]
            appeal *= fits
            if not appeal.any():
                return pods

    def _appeal(self, worth: Floats, lanes: int) -> Floats:
        """Lanes differ in how much they favour large pods, and in how much they leave to chance."""
        favour, noise = self.chance.random((2, lanes, 1))
        luck = self.chance.random((lanes, len(worth))) * (4 * T["noise"] * noise**2)
        return np.exp((1 + T["alpha"] * favour) * np.log(worth + 1e-15) + luck)
