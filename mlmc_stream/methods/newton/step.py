"""The step: the minimum of a quadratic model, under the constraints and within reach."""

from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.methods.newton.curvature import Curvature, flat_floor, made_positive, natural_units
from mlmc_stream.methods.newton.programme import Limits, least_quadratic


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
    return (weights[:, None, None] * np.eye(1 + variables, variables, -1)).reshape(-1, variables)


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
    weights = np.concatenate([[1.0], weights[1:] * weights[0]])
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
    units = natural_units((halves[0] + halves[1]) / 2, np.abs(gradient) + noise, reach)
    values, vectors = made_positive(halves, local.gradient_covariance(weights), reach, units)
    # Without some curvature against the gradient, the solver loses all its digits.
    pull = flat_floor(vectors / units[:, None], gradient[:, None] * gradient, reach)
    values = np.maximum(values, 1e-4 * pull)
    hessian = (vectors * values) @ vectors.T
    scaled = gradient / units
    lowest = vectors[:, 0]
    if local.is_saddle:
        # Exactly on a saddle the gradient gives no reason to leave it.
        scaled = scaled + lowest * np.copysign(values[0] * (reach * units).max(), scaled @ lowest)

    cuts = (gradients[1:], -excess) if excess is not None and excess.size else None
    found = least_quadratic(hessian, scaled, values.min(), units, x, limits, reach, cuts)
    if found is None:
        return None
    move, forces = found
    linear = x.size + len(limits.rows.matrix)
    slope = gradient @ move
    if excess is not None and excess.size:
        weights = np.r_[1.0, np.maximum(forces[linear:], 0)]
        slope -= weights[1:] @ (excess + np.maximum(excess, 0))
    return Step(move, weights, hessian * np.outer(units, units), float(slope), forces[:linear])
