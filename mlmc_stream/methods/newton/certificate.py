"""A 95% bound on the optimality gap at a point, from the noise and bias of the gradient there.

On the null space Z of the clearly active constraints the gap is ½·gᵀPg, with P = Z(ZᵀHZ)⁻¹Zᵀ and g
the true gradient of the Lagrangian: what is estimated, plus noise, plus bias.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import SCRAMBLES
from mlmc_stream.core.protocols import Model
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.methods.newton.curvature import flat_floor, natural_units
from mlmc_stream.methods.newton.programme import Limits
from mlmc_stream.methods.newton.rounds import Round
from mlmc_stream.methods.newton.step import Local, Step, gradient_mix

# Covers a Hessian that is measured on a coarse level, and variances that are estimates too.
_SAFETY = 1.35
_CLEAR_MULTIPLIER = 3.0
_FLATTEST, _NEGATIVE = 1e-8, -1e-4
# Standard errors for a risk constraint: it may be broken, or be slack and cost more of the gap.
MARGIN_ERRORS = 2.4


class Certificate(NamedTuple):
    curved: float
    """The part of the bound that falls as 1/work."""
    linear: float
    """The part that the risk constraints' margins cost, which falls as 1/√work."""
    statistical: float
    """`curved` without the allowances for a long step, which the next round will not need."""
    is_feasible: bool
    mix: Floats
    """Maps a round's columns to ones whose squared norm is in units of the gap."""
    errors: Telescope
    noise: float
    """The expected gap from the gradient's noise alone."""
    metric: Floats
    """ZᵀHZ on the variables: ½·stepᵀ·metric·step is what a step within Z gains."""
    curvature_error: float
    """The relative error of the Hessian, in the directions that matter."""
    is_flat: bool
    is_saddle: bool
    axes: Floats
    """Maps the gradient to units of √gap where curvature was measured. Column i is the direction
    that lies nearest to variable i."""

    @property
    def bound(self) -> float:
        return self.curved + self.linear if self.is_feasible else math.inf


def certify(
    local: Local,
    pool: Round,
    base: int,
    model: Model,
    limits: Limits,
    step: Step,
    reach: Floats,
    extrapolation: Floats,
) -> Certificate:
    """`extrapolation` is how far the pool's samples were moved, on average, to reach the point."""
    weights, size = step.weights, local.x.size
    to_gradient, gradient = gradient_mix(weights, size), weights @ local.sums[:, 1:]
    covariance, halves = local.gradient_covariance(weights), local.curvature.of(weights)
    slopes = np.abs(gradient) + np.sqrt(np.abs(covariance.diagonal()))
    units = natural_units((halves[0] + halves[1]) / 2, slopes, reach)
    free = _free_directions(local, limits, step, covariance, units, reach)

    reduced = free.T @ halves @ free
    measured, vectors = np.linalg.eigh((reduced[0] + reduced[1]) / 2)
    disagreement = vectors.T @ (reduced[0] - reduced[1]) @ vectors / 2
    # Between bounds, even a flat direction can cost no more than its gradient times its range.
    floor = np.maximum(
        flat_floor(free @ vectors, covariance, limits.upper - limits.lower), _FLATTEST
    )
    doubts = np.abs(disagreement.diagonal())
    is_saddle = bool((measured + doubts + floor < _NEGATIVE).any())
    values = np.maximum(np.maximum(np.abs(measured), doubts), floor)
    root = free @ vectors / np.sqrt(2 * values)
    relative = disagreement / np.sqrt(np.outer(values, values))

    gradient_errors = pool.telescope(to_gradient @ root, base, model)
    spread = root.T @ covariance @ root
    noise = gradient_errors.noise
    residual = np.linalg.norm(root.T @ gradient)
    residual += np.linalg.norm(root.T @ (halves[0] - halves[1]) @ extrapolation) / 2
    curved = _SAFETY * _quantile(spread, noise, gradient_errors.bias + float(residual))
    shares = (spread + 1e-300 * np.eye(len(spread))) / (np.trace(spread) + 1e-300 * len(spread))
    curved *= _worst_inflation(relative, shares, floor / values)
    freedom = gradient_errors.freedom
    if pool.is_sobol:
        # Half the scrambles' freedom, as a run tends to stop when their spread is low by chance.
        freedom = min(freedom, SCRAMBLES / 2 / max(float((shares * shares).sum()), 1e-9))
    curved *= (stdtrit(max(freedom, 2), 0.95) / ndtri(0.95)) ** 2
    statistical = float(curved)
    # A long extrapolation leans on the objective being quadratic.
    curved += 0.3 * max(float(extrapolation @ step.hessian @ extrapolation) / 2 - 10 * noise, 0)

    linear, is_feasible, mix, errors = 0.0, True, to_gradient @ root, gradient_errors
    if limits.risks.size:
        slacks = limits.risks - local.sums[1:, 0]
        linear = float(weights[1:] @ np.maximum(slacks + local.margins, 0))
        rounding = 1e-7 * (np.abs(limits.risks) + np.abs(local.sums[1:, 1:]) @ reach)
        is_feasible = bool(weights[0] and (slacks >= 0.85 * local.margins - rounding).all())
        mix = np.hstack([mix, _margin_mix(local, weights, noise)])
        errors = pool.telescope(mix, base, model)
    along = free @ (free.T * units**2)
    return Certificate(
        math.inf if is_saddle else float(curved),
        linear,
        statistical,
        is_feasible,
        mix,
        errors,
        noise,
        along.T @ step.hessian @ along,
        math.sqrt(abs(np.trace(relative @ shares @ relative))),
        bool(shares.diagonal() @ (measured < floor) > 0.2),
        is_saddle,
        _by_variable(root[:, values > floor], units),
    )


def _by_variable(root: Floats, units: Floats) -> Floats:
    left, _, right = np.linalg.svd(units[:, None] * root, full_matrices=False)
    axes: Floats = root @ right.T @ left.T
    return axes


def _margin_mix(local: Local, weights: Floats, noise: float) -> Floats:
    """A margin costs 2·MARGIN_ERRORS·σ, so its variance counts at about the gradient's rate."""
    # The gradient's noise sets a floor, or a risk with none would have an infinite price.
    costs = np.maximum(weights[1:] * local.errors[1:, 0], 0.1 * noise) + 1e-100
    mix = np.zeros((*local.sums.shape, len(costs)))
    mix[1:, 0] = np.diag(weights[1:] * np.sqrt(MARGIN_ERRORS / 2 / costs))
    return mix.reshape(-1, len(costs))


def _free_directions(
    local: Local, limits: Limits, step: Step, covariance: Floats, units: Floats, reach: Floats
) -> Floats:
    """A basis, orthonormal in natural units, of the moves that clearly active constraints allow."""
    x, (matrix, low, high) = local.x, limits.rows
    forces = np.concatenate([step.forces, step.weights[1:] * step.weights[0]])
    low, high = np.concatenate([limits.lower, low]), np.concatenate([limits.upper, high])
    if not forces.any() and (low < high).all():
        return np.diag(1 / units)
    normals = np.concatenate([np.eye(x.size), matrix, local.sums[1:, 1:]])
    levels, linear = normals[: len(low)] @ x, slice(len(low))
    limit = np.where(forces[linear] > 0, high, low)
    rounding = 1e-8 * (np.abs(normals[linear]) @ (np.abs(x) + reach))
    is_active, is_equality = forces != 0, np.zeros(len(forces), dtype=bool)
    is_active[linear] &= np.abs(levels - limit) <= rounding
    is_equality[linear] = low == high
    is_active |= is_equality

    scaled = normals[is_active] / units
    norms = np.linalg.norm(scaled, axis=1) + 1e-300
    scaled /= norms[:, None]
    to_forces = np.linalg.pinv(scaled.T) / units / norms[:, None]
    errors = np.sqrt(np.abs((to_forces @ covariance * to_forces).sum(axis=1)))
    is_clear = is_equality[is_active] | (np.abs(forces[is_active]) > _CLEAR_MULTIPLIER * errors)
    _, singular, directions = np.linalg.svd(np.vstack([scaled[is_clear], np.zeros(x.size)]))
    basis: Floats = directions[(singular > 1e-9).sum() :].T / units[:, None]
    return basis


def _quantile(covariance: Floats, noise: float, offset: float) -> float:
    """The 95% point of ‖e + b‖², as a gamma distribution of the same mean and variance."""
    if not 0 < noise < math.inf or math.isinf(offset):
        return noise + offset**2
    trace = np.trace(covariance)
    typical = noise * float(((covariance / trace) ** 2).sum()) if trace > 0 else noise
    mean = noise + offset**2
    scale = typical * (2 * noise + 4 * offset**2) / mean
    return float(scale * gammaincinv(mean / scale, 0.95))


def _worst_inflation(relative: Floats, shares: Floats, floors: Floats) -> float:
    """How much larger the gap would be if the worse half were the true Hessian."""
    errors, turn = np.linalg.eigh(relative)
    weights, least = np.diag(turn.T @ shares @ turn), np.maximum(floors @ turn**2, 0.05)
    return max(1.0, *(float(weights @ (1 / np.maximum(1 + e, least))) for e in (errors, -errors)))
