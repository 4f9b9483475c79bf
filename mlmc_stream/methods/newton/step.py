"""The step: the minimum of a quadratic model, under the constraints and within reach."""

from typing import NamedTuple

import daqp
import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.limits import Rows
from mlmc_stream.methods.newton.curvature import Curvature, flat_floor, made_positive, natural_units

_EQUALITY = 5


class Local(NamedTuple):
    """What is known around x. Row 0 of `sums` is the objective; risk constraints follow."""

    x: Floats
    sums: Floats
    """(measures, 1 + variables): value, then gradient."""
    errors: Floats
    """The standard error of each entry of `sums`."""
    covariance: Floats
    margins: Floats
    """How far below its limit each risk must be estimated to lie, to be safely within it."""
    curvature: Curvature
    is_saddle: bool

    def gradient_covariance(self, weights: Floats) -> Floats:
        mix = gradient_mix(weights, self.x.size)
        covariance: Floats = mix.T @ self.covariance @ mix
        return covariance


def gradient_mix(weights: Floats, variables: int) -> Floats:
    """Maps a round's columns to the gradient of a weighted sum of the measures."""
    return np.kron(weights[:, None], np.eye(1 + variables)[:, 1:]).astype(float)


class Limits(NamedTuple):
    lower: Floats
    upper: Floats
    rows: Rows
    risks: Floats
    """The upper limit of each risk constraint."""


class Step(NamedTuple):
    move: Floats
    weights: Floats
    """Of the measures in the Lagrangian. The objective's is 0 while feasibility is restored."""
    hessian: Floats
    """Of the Lagrangian, made positive."""
    slope: float
    """The first-order change of the objective and of the priced violations."""
    forces: Floats
    """Signed multipliers of the bounds or reach, then of the rows."""


def best_step(local: Local, limits: Limits, reach: Floats, weights: Floats) -> Step | None:
    """Solved again with its own multipliers when there are risk constraints. None if it fails."""
    excess = local.sums[1:, 0] + local.margins - limits.risks
    weights = np.r_[1.0, weights[1:] * weights[0]]
    step = _solve(local, limits, reach, weights, excess)
    for _ in range(2 if excess.size else 0):
        if step is None:
            break
        bends = local.curvature.hessians[1:] @ step.move @ step.move / 2
        again = _solve(local, limits, reach, step.weights, excess + bends)
        step = again or _solve(local, limits, reach, step.weights, excess)
    if step is None and (excess > 0).any():
        sizes = ((local.sums[1:, 1:] * reach) ** 2).sum(axis=1) + excess**2 + 1e-300
        return _solve(local, limits, reach, np.r_[0.0, np.maximum(excess, 0) / sizes], None)
    return step


def _solve(
    local: Local, limits: Limits, reach: Floats, weights: Floats, excess: Floats | None
) -> Step | None:
    """Without `excess`, minimise the weighted violations instead of the objective."""
    x, gradients = local.x, local.sums[:, 1:]
    gradient = weights @ gradients if excess is None else gradients[0]
    noise, halves = weights @ local.errors[:, 1:], local.curvature.of(weights)
    units = natural_units(halves.mean(axis=0), np.abs(gradient) + noise, reach)
    values, vectors = made_positive(halves, local.gradient_covariance(weights), reach, units)
    # Without some curvature against the gradient, the solver loses all its digits.
    pull = flat_floor(vectors / units[:, None], np.outer(gradient, gradient), reach)
    values = np.maximum(values, 1e-4 * pull)
    hessian = (vectors * values) @ vectors.T
    scaled = gradient / units
    lowest = vectors[:, 0]
    if local.is_saddle:
        # Exactly on a saddle the gradient gives no reason to leave it.
        scaled = scaled + lowest * np.copysign(values[0] * (reach * units).max(), scaled @ lowest)

    matrix, low, high = limits.rows
    low, high = low - matrix @ x, high - matrix @ x
    if excess is not None:
        matrix = np.vstack([matrix, gradients[1:]])
        low, high = np.r_[low, np.full(excess.size, -np.inf)], np.r_[high, -excess]
    matrix = matrix / units
    norms = np.linalg.norm(matrix, axis=1) + 1e-300
    low = np.r_[np.maximum(limits.lower - x, -reach) * units, low / norms]
    high = np.r_[np.minimum(limits.upper - x, reach) * units, high / norms]
    # The solver's tolerances are absolute.
    size = min(np.linalg.norm(scaled) / values.min(), np.linalg.norm(reach * units))
    size = max(size, -high.min(), low.max(), 1e-150)
    for tolerance in (1e-9, 1e-6):
        move, _, flag, info = daqp.solve(
            hessian,
            scaled / size,
            np.ascontiguousarray(matrix / norms[:, None]),
            np.minimum(high / size, 1e30),
            np.maximum(low / size, -1e30),
            np.where(low == high, _EQUALITY, 0).astype(np.intc),
            primal_tol=tolerance,
        )
        if flag > 0:
            break
    else:
        return None
    move = move * size / units
    forces = info["lam"] * size * np.r_[units, 1 / norms]
    linear = x.size + len(limits.rows.matrix)
    slope = gradient @ move
    if excess is not None:
        weights = np.r_[1.0, np.maximum(forces[linear:], 0)]
        slope -= weights[1:] @ (excess + np.maximum(excess, 0))
    return Step(move, weights, hessian * np.outer(units, units), float(slope), forces[:linear])
