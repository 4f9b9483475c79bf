"""Minimise a linear function over bounds and rows."""

from functools import partial

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import Error
from mlmc_stream.core.projection import Region, project

_SCALING_PASSES = 30
_INFEASIBLE, _UNBOUNDED, _UNDECIDED = 2, 3, 4


def cheapest_corner(gradient: Floats, lower: Floats, upper: Floats) -> Floats:
    """The minimiser over a box; a variable that does not matter stays as near zero as it can."""
    return np.where(gradient > 0, lower, np.where(gradient < 0, upper, np.clip(0, lower, upper)))


def cheapest_point(region: Region, gradient: Floats) -> Floats:
    """The minimiser over a region that is not empty, or else the unbounded corner of its box."""
    if len(region.matrix) == 1 and np.isfinite(point := _fill_cheapest(region, gradient)).all():
        return point
    return _solve_linear_programme(region, gradient)


def _fill_cheapest(region: Region, gradient: Floats) -> Floats:
    """The continuous knapsack for one row. Not finite where infinite bounds leave it undecided."""
    point = cheapest_corner(gradient, region.lower, region.upper)
    used = np.flatnonzero(region.matrix[0])
    # With the row's value as one more variable, the terms must add up to zero.
    row = np.append(region.matrix[0, used], -1.0)
    lower = np.append(region.lower[used], region.row_lower)
    upper = np.append(region.upper[used], region.row_upper)
    order = np.argsort(np.append(gradient[used], 0.0) / row, kind="stable")
    row, lower, upper = row[order], lower[order], upper[order]
    full, empty = np.where(row > 0, upper, lower), np.where(row > 0, lower, upper)
    with np.errstate(invalid="ignore"):
        filled_so_far = np.cumsum(row * full)
        still_empty = np.append(np.cumsum((row * empty)[:0:-1])[::-1], 0.0)
        is_enough = filled_so_far + still_empty >= 0
        is_enough[-1] = True
        last = is_enough.argmax()
        values = np.concatenate([full[:last], [0.0], empty[last + 1 :]])
        values[last] = np.clip(-(row @ values) / row[last], lower[last], upper[last])
    if not np.isfinite(values).all():
        return values
    is_variable = order < used.size
    point[used[order[is_variable]]] = values[is_variable]
    return point


def _solve_linear_programme(region: Region, gradient: Floats) -> Floats:
    from scipy.optimize import Bounds, LinearConstraint, milp

    row_units, units = natural_units(region)
    costs = gradient * units
    solve = partial(
        milp,
        costs * (1e3 / (np.abs(costs).max() or 1.0)),
        bounds=Bounds(region.lower / units, region.upper / units),
        constraints=LinearConstraint(
            region.matrix * units / row_units[:, None],
            region.row_lower / row_units,
            region.row_upper / row_units,
        ),
    )
    # Without presolve is faster on a few dense rows, but leaves some unbounded cases undecided.
    if (result := solve(options={"presolve": False})).status == _UNDECIDED:
        result = solve()
    corner = cheapest_corner(gradient, region.lower, region.upper)
    if result.status in (_INFEASIBLE, _UNBOUNDED) and np.isinf(corner).any():
        # The region is known not to be empty, but presolve confuses the two.
        return corner
    # HiGHS meets the rows only to 1e-7.
    if result.x is None or (point := project(region, result.x * units, units**2)) is None:
        raise Error(f"The linear programme over the constraints failed: {result.message}")
    return point


def natural_units(region: Region) -> tuple[Floats, Floats]:
    """Units of rows and variables that bring coefficients and limits near 1.

    HiGHS has absolute tolerances, and drops coefficients below 1e-9 before it scales anything.
    """

    def logarithms(values: Floats) -> tuple[Floats, Floats]:
        counts = (np.isfinite(values) & (values != 0)) * 1.0
        return np.log2(np.where(counts, np.abs(values), 1.0)), counts

    entries, is_entry = logarithms(region.matrix)
    bounds, is_bound = logarithms(np.stack([region.lower, region.upper]))
    limits, is_limit = logarithms(np.stack([region.row_lower, region.row_upper]))
    row_counts = is_entry.sum(axis=1) + is_limit.sum(axis=0)
    column_counts = np.maximum(is_entry.sum(axis=0) + is_bound.sum(axis=0), 1)
    row_totals = entries.sum(axis=1) + limits.sum(axis=0)
    column_totals = bounds.sum(axis=0) - entries.sum(axis=0)
    rows = row_totals / row_counts
    # Alternating least squares on the logarithms, after Curtis and Reid.
    for _ in range(_SCALING_PASSES):
        columns = (column_totals + rows @ is_entry) / column_counts
        rows = (row_totals + is_entry @ columns) / row_counts
        misfit = (bounds - columns * is_bound).sum() + (limits - rows * is_limit).sum()
        shift = misfit / max(is_bound.sum() + is_limit.sum(), 1)
        rows, columns = rows + shift, columns + shift
    return np.exp2(np.rint(rows)), np.exp2(np.rint(columns))
