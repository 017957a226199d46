"""A quick estimate of what each pod adds to the bill, with no solver."""

import numpy as np

from nodescaler.planning.mix.market import Guide, Market
from nodescaler.planning.mix.problem import Floats

MOST_PAIRS = 20_000  # of a kind and a group, to learn the rates from
STEPS = 30


def guide_at(market: Market, prices: Floats, *, scarce: bool = False) -> Guide:
    """A pod is worth what it needs at the rates of its cheapest group, so no node is worth more than its price."""
    if len(market.kinds) == 1:
        costs = prices / np.maximum(market.most, 1)
    else:
        sample = market.only(np.arange(0, len(market.kinds), 1 + market.most.size // MOST_PAIRS))
        costs = market.needs @ _rates(sample, prices).T
    worth = np.zeros(market.kinds[-1] + 1)
    worth[market.kinds] = np.where(market.most > 0, costs, np.inf).min(axis=1) + 1e-15
    return Guide(worth, prices, scarce)


def _rates(market: Market, prices: Floats) -> Floats:
    """[G, R]: what each group charges for a unit of each resource.

    Pods flock to the groups where they are cheap, and each group shifts its price to the resource that they use
    most. That climbs towards the duals of the fractional problem.
    """
    room, homes = np.floor(market.room).clip(1), market.most > 0
    barred, full_rates = np.where(homes, 1e-30, 1e30), prices[:, None] / room
    split = np.where(market.room > 1, 1.0, 1e-9)
    split /= split.sum(axis=1, keepdims=True)
    stride, last_push = np.ones_like(split), np.zeros_like(split)
    for sharpness in np.linspace(4, 100, STEPS):
        costs = market.needs @ (split * full_rates).T + barred
        flock = np.exp(np.maximum(sharpness * (1 - costs / costs.min(axis=1, keepdims=True)), -60)) * homes
        flock *= (market.counts / flock.sum(axis=1))[:, None]
        load = flock.T @ market.needs / room + 1e-60
        push = np.log((load / (load * split).sum(axis=1, keepdims=True)).clip(0.2, 5))
        stride = np.where(push * last_push > 0, np.minimum(stride * 1.3, 10), stride * 0.6)
        split, last_push = split * np.exp(push * stride), push
        split /= split.sum(axis=1, keepdims=True)
    return np.asarray(split * full_rates)
