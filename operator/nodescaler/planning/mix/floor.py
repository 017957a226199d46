"""The floor: what the pods would cost if pods and nodes could be cut into fractions.

The linear program puts a rate on each resource of each group. A pod is worth what it needs at the rates of its
cheapest group. Any rates at which no node is worth more than its price give a true lower bound, so the program may
run on buckets of alike kinds.
"""

from dataclasses import dataclass

import numpy as np

from nodescaler.planning.mix.linear import LinearProgram
from nodescaler.planning.mix.problem import Floats, Ints, Mask, Problem

MOST_SHARES = 8_000  # pairs of a bucket and a group: the size of the program
FEWEST_BUCKETS = 16


@dataclass(frozen=True)
class Fractional:
    cost: float
    worth: Floats  # [S], what one more pod of a kind adds to the cost


def fractional(problem: Problem) -> Fractional:
    """Kinds that fit nowhere are left out. The limits count only if they leave room for all the other pods."""
    homes = problem.homes()
    wanted = homes.any(axis=1) & (problem.counts > 0)
    if not wanted.any():
        return Fractional(0.0, np.zeros(len(wanted)))
    unit = np.maximum(problem.room.max(axis=0), 1)
    needs, room = problem.needs / unit, np.maximum(problem.room, 0) / unit
    loads, places = _buckets(needs[wanted] * problem.counts[wanted, None], homes[wanted])
    use = np.vstack([np.eye(len(room)), problem.limit_use])
    left = np.maximum(np.concatenate([problem.available, problem.limit_left]), 0)
    tight = left < use.max(axis=1) * problem.counts[wanted].sum()
    for limits in (tight, np.zeros_like(tight)):
        if found := _rates(loads, places, room, problem.prices, use[limits], left[limits]):
            rates, rent = found
            worth = np.where(homes, needs @ rates.T, np.inf).min(axis=1)
            worth[~homes.any(axis=1)] = 0
            return Fractional(max(float(worth @ problem.counts) - rent, 0.0), worth)
    return Fractional(0.0, np.zeros(len(wanted)))


def _buckets(loads: Floats, homes: Mask) -> tuple[Floats, Mask]:
    """Sum the kinds that have the same homes and nearly the same proportions, as coarsely as size demands."""
    shares = loads / np.maximum(loads.sum(axis=0), 1e-300)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    home = _numbered(np.packbits(homes, axis=1).astype(np.int64))
    choices = [(home, steps) for steps in (2**30, 256, 128, 64, 32, 16, 8)]
    choices += [(np.zeros_like(home), steps) for steps in (64, 16, 4, 1)]
    for apart, steps in choices:
        bucket = _numbered(np.column_stack([apart, (shares * steps).astype(np.int64)]))
        order = np.argsort(bucket, kind="stable")
        starts = np.flatnonzero(np.diff(bucket[order], prepend=-1))
        places = np.logical_or.reduceat(homes[order], starts)
        if places.sum() <= MOST_SHARES or len(starts) <= FEWEST_BUCKETS:
            break
    return np.add.reduceat(loads[order], starts), places


def _numbered(rows: Ints) -> Ints:
    """The same number for equal rows."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])


def _rates(
    loads: Floats, places: Mask, room: Floats, prices: Floats, use: Floats, left: Floats
) -> tuple[Floats, float] | None:
    """The rate of each resource in each group, and how much of the pods' worth is only rent on the limits."""
    resource_rows = len(loads) + np.arange(room.size).reshape(room.shape)
    limit_rows = len(loads) + room.size + np.arange(len(left))
    sizes = np.maximum(loads.max(axis=1), 1e-300)
    program = LinearProgram(np.concatenate([sizes, np.zeros(room.size), -left]))
    bucket, group = np.nonzero(places)
    entries = np.column_stack([np.ones(len(bucket)), -(loads / sizes[:, None])[bucket]])
    program.add(np.zeros(len(bucket)), entries, np.column_stack([bucket, resource_rows[group]]))
    program.add(prices, np.hstack([room, -use.T]), np.hstack([resource_rows, np.tile(limit_rows, (len(room), 1))]))
    if not (optimum := program.minimise()):
        return None
    rates, tolls = optimum.duals[resource_rows], optimum.duals[limit_rows]
    # Rates that leave part of a node's price unspent are raised, which can only tighten the bound.
    rates += 1e-12 * (room > 0)
    rates *= ((prices + tolls @ use) / np.maximum((rates * room).sum(axis=1), 1e-300))[:, None]
    return rates, float(tolls @ left)
