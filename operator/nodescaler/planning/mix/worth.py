"""A quick estimate of what each pod adds to the bill, with no solver."""

import numpy as np

from nodescaler.planning.mix.market import Market
from nodescaler.planning.mix.problem import Floats

T = dict(it=40, step=1.0, sharp=60)
MOST_PAIRS = 20_000  # of a kind and a group, to learn the rates from


def estimate_worth(market: Market) -> Floats:
    """Each group splits its price over its resources, and a pod is worth what it needs in its cheapest group.

    Pods flock to the groups where they are cheap, and each group shifts its price to the resource that they use
    most. That climbs towards the duals of the fractional problem, and is a lower bound at every step.
    """
    prices = market.ranked_prices
    if len(market.kinds) == 1:
        return (prices / np.maximum(market.most, 1e-9)).min(axis=1)  # type: ignore[no-any-return]
    sample = market.only(np.arange(0, len(market.kinds), 1 + market.most.size // MOST_PAIRS))
    barred = np.where(sample.most > 0, 1e-30, 1e30)
    full_rates = prices[:, None] / market.room
    split = np.where(market.room > 1, 1.0, 1e-9)
    split /= split.sum(axis=1, keepdims=True)
    for step in range(T["it"]):
        costs = sample.needs @ (split * full_rates).T + barred
        sharpness = 4 + T["sharp"] * step / T["it"]
        flock = np.exp(np.maximum(sharpness * (1 - costs / costs.min(axis=1, keepdims=True)), -60)) * (sample.most > 0)
        flock *= (sample.counts / (flock.sum(axis=1) + 1e-30))[:, None]
        load = flock.T @ sample.needs / market.room + 1e-60
        load /= (load * split).sum(axis=1, keepdims=True)
        split *= load.clip(0.2, 5) ** (T["step"] * 8 / (4 + sharpness))
        split /= split.sum(axis=1, keepdims=True)
    costs = market.needs @ (split * full_rates).T
    worth: Floats = np.where(market.most > 0, costs, np.inf).min(axis=1)
    return worth + 1e-12
