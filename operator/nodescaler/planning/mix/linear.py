"""A linear program that grows by columns, on HiGHS."""

from typing import NamedTuple

import numpy as np

from nodescaler.planning.mix.problem import Floats, Ints


class Optimum(NamedTuple):
    cost: float
    values: Floats
    duals: Floats


def limit_rows(available: Ints, limit_use: Floats, limit_left: Floats, pods: int) -> tuple[Floats, Floats]:
    """[G, rows] and [rows]: the groups' and the shared limits that these pods could reach, scaled for HiGHS."""
    use, left = np.hstack([np.eye(len(available)), limit_use]), np.concatenate([available, limit_left]).clip(0)
    unit = use.max(axis=0, initial=0)
    near = left < unit * pods
    return use[:, near] / unit[near], left[near] / unit[near]


class LinearProgram:
    """Minimise the cost of non-negative columns, with each row at or above its bound."""

    def __init__(self, bounds: Floats) -> None:
        import highspy  # Costs memory and start-up time that a lone pod should not pay.

        self._optimal = highspy.HighsModelStatus.kOptimal
        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        self._highs.setOptionValue("output_flag", False)
        self._highs.setOptionValue("threads", 1)
        self._highs.setOptionValue("presolve", "off")
        self._highs.setOptionValue("simplex_iteration_limit", 50_000)
        none = np.zeros(0, np.int32)
        self._highs.addRows(len(bounds), bounds, np.full(len(bounds), np.inf), 0, none, none, np.zeros(0))

    def add(self, costs: Floats, entries: Floats, rows: Ints | None = None) -> None:
        """Add a column for each line of `entries`, which holds all its rows or else those that `rows` names."""
        count = len(costs)
        column, place = np.nonzero(entries)
        starts = np.searchsorted(column, np.arange(count)).astype(np.int32)
        index = (place if rows is None else rows[column, place]).astype(np.int32)
        lower, upper = np.zeros(count), np.full(count, np.inf)
        self._highs.addCols(count, costs, lower, upper, len(index), starts, index, entries[column, place])

    def minimise(self, *, primal: bool = False) -> Optimum | None:
        """The primal simplex resumes best after columns were added."""
        self._highs.setOptionValue("simplex_strategy", 4 if primal else 1)
        self._highs.run()
        if self._highs.getModelStatus() != self._optimal:
            return None
        solution = self._highs.getSolution()
        duals = np.maximum(solution.row_dual, 0)
        return Optimum(self._highs.getObjectiveValue(), np.array(solution.col_value), duals)
