"""The minimum of a positive quadratic, within the limits and a trust region."""

import math
from typing import NamedTuple

import daqp
import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.limits import Rows

_EQUALITY = 5


class Limits(NamedTuple):
    lower: Floats
    upper: Floats
    rows: Rows
    risks: Floats
    """The upper limit of each risk constraint."""


def least_quadratic(
    hessian: Floats,
    gradient: Floats,
    least_eigenvalue: float,
    units: Floats,
    x: Floats,
    limits: Limits,
    reach: Floats,
    cuts: tuple[Floats, Floats] | None = None,
) -> tuple[Floats, Floats] | None:
    """The move from x, and the signed multipliers of the bounds or reach, the rows and the cuts.

    The Hessian and gradient are for the variables times `units`. `cuts` are further rows on the
    move, with their upper limits. None if the solver fails.
    """
    matrix, low, high = limits.rows
    levels = matrix @ x
    low, high = low - levels, high - levels
    if cuts is not None:
        matrix, high = np.concatenate([matrix, cuts[0]]), np.concatenate([high, cuts[1]])
        low = np.concatenate([low, np.full(cuts[1].size, -np.inf)])
    matrix = matrix / units
    norms = np.sqrt((matrix * matrix).sum(axis=1)) + 1e-300
    low = np.concatenate([np.maximum(limits.lower - x, -reach) * units, low / norms])
    high = np.concatenate([np.minimum(limits.upper - x, reach) * units, high / norms])
    # The solver's tolerances are absolute.
    size = min(math.hypot(*gradient) / least_eigenvalue, math.hypot(*(reach * units)))
    size = max(size, -high.min(), low.max(), 1e-150)
    for tolerance in (1e-9, 1e-6):
        move, _, flag, info = daqp.solve(
            hessian,
            gradient / size,
            np.ascontiguousarray(matrix / norms[:, None]),
            np.minimum(high / size, 1e30),
            np.maximum(low / size, -1e30),
            (low == high) * np.intc(_EQUALITY),
            primal_tol=tolerance,
        )
        if flag > 0:
            return move * size / units, info["lam"] * size * np.concatenate([units, 1 / norms])
    return None
