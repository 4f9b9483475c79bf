"""Read points, bounds and constraints in the forms that SciPy's optimisers take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.core.arrays import Bools, Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.risk import RiskConstraint

MAX_VARIABLES = 1_000_000


class Rows(NamedTuple):
    """lower ≤ matrix·x ≤ upper."""

    matrix: Floats
    lower: Floats
    upper: Floats


class Constraints(NamedTuple):
    """`is_risk` has an entry for each row and risk constraint, in the order they were given."""

    rows: Rows
    risks: tuple[RiskConstraint, ...]
    is_risk: Bools


def read_point(name: str, given: ArrayLike, dimension: int | None = None) -> Floats:
    try:
        point = np.array(given, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a sequence of numbers, not {given!r}.") from None
    if point.ndim != 1 or dimension not in (None, point.size):
        wanted = "a flat sequence" if dimension is None else f"{dimension} numbers"
        raise InputError(f"{name} must be {wanted}, but its shape is {point.shape}.")
    if point.size > MAX_VARIABLES:
        raise InputError(f"{name} has {point.size:,} variables; the limit is {MAX_VARIABLES:,}.")
    if not np.isfinite(point).all():
        raise InputError(f"{name} must be finite, but it holds {point[~np.isfinite(point)][0]}.")
    return point


def read_bounds(bounds: Any, dimension: int, names: Sequence[str] | None) -> tuple[Floats, Floats]:
    if bounds is None:
        return np.full(dimension, -np.inf), np.full(dimension, np.inf)
    try:
        # Duck typing spares every run the import of scipy.optimize.
        if hasattr(bounds, "lb"):
            sides = [np.broadcast_to(side, dimension) for side in (bounds.lb, bounds.ub)]
            lower, upper = np.array(sides, dtype=np.float64)
        else:
            pairs = [
                (-np.inf if low is None else low, np.inf if high is None else high)
                for low, high in bounds
            ]
            lower, upper = np.array(pairs, dtype=np.float64).reshape(dimension, 2).T.copy()
    except (TypeError, ValueError):
        raise InputError(
            "bounds must be a scipy.optimize.Bounds, or one (low, high) pair "
            f"for each of the {dimension} variables."
        ) from None
    for i in np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)).tolist():
        name = names[i] if names else f"x[{i}]"
        raise InputError(
            f"The bounds of {name} are infeasible: nothing lies from {lower[i]:g} to {upper[i]:g}."
        )
    return lower, upper


def read_constraints(constraints: Any, dimension: int) -> Constraints:
    risks: list[RiskConstraint] = []
    is_risk: list[bool] = []
    blocks = [Rows(np.zeros((0, dimension)), np.zeros(0), np.zeros(0))]
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    for index, constraint in enumerate(() if constraints is None else listed):
        if isinstance(constraint, RiskConstraint):
            risks.append(constraint)
            is_risk.append(True)
            continue
        if not hasattr(constraint, "A"):
            raise InputError(
                f"Constraint {index} must be a scipy.optimize.LinearConstraint or an "
                "ms.RiskConstraint, "
                f"not {type(constraint).__name__}."
            )
        dense = constraint.A.toarray() if hasattr(constraint.A, "toarray") else constraint.A
        rows = Rows(*(np.array(part, float) for part in (dense, constraint.lb, constraint.ub)))
        if rows.matrix.shape[1] != dimension:
            raise InputError(
                f"Constraint {index} has {rows.matrix.shape[1]} columns, "
                f"but x0 has {dimension} variables."
            )
        if not np.isfinite(rows.matrix).all() or np.isnan([rows.lower, rows.upper]).any():
            raise InputError(f"Constraint {index} holds NaN or an infinite coefficient.")
        blocks.append(rows)
        is_risk += [False] * len(rows.matrix)
    rows = Rows(*map(np.concatenate, zip(*blocks, strict=True)))
    return Constraints(rows, tuple(risks), np.array(is_risk, dtype=bool))
