"""Fits forecast errors as correlated Ornstein-Uhlenbeck processes with a bias and a spread."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Uncertainty
from mlmc_stream.core.arrays import Floats

FactorKind = Literal["wind", "solar", "load"]
MINIMUM_HISTORY_DAYS = 3
RANGE_IN_DEVIATIONS = 4.5
_DAY_PERIODS = 288
# The defaults weigh as much as this many periods, which keeps a fit sane at unseen forecasts.
_DEFAULTS_WEIGHT = 12.0
_LAGS = np.array([1, 3, 6, 12, 24, 36, 48, 72])


@dataclass(frozen=True)
class Defaults:
    """Coefficients of the terms in `error_terms`, and what else history would tell."""

    bias: tuple[float, ...]
    variance: tuple[float, ...]
    correlation_hours: float
    correlation: float
    """With other factors of the same kind."""


DEFAULTS: dict[FactorKind, Defaults] = {
    "wind": Defaults((0.05, -0.2), (0.02, 0.3), 6.0, 0.5),
    "solar": Defaults((0, 0, 0), (0.001, 0.04), 2.0, 0.3),
    "load": Defaults((0,) * 7, (0.03**2, 0.1**2), 6.0, 0.3),
}


def error_terms(
    kind: FactorKind, level: Floats, rooftop: Floats, minutes: Floats
) -> tuple[Floats, Floats]:
    """The terms in which bias and variance are linear, as (times, terms).

    `level` is the forecast and `rooftop` that of rooftop solar, as shares of the factor's scale.
    """
    one, middle = np.ones_like(level), level * (1 - level)
    angle = 2 * np.pi * minutes / (24 * 60)
    if kind == "wind":
        return np.column_stack([one, level]), np.column_stack([one, middle])
    if kind == "solar":
        lit = level > 0
        bias = [level, middle, np.sqrt(level) * np.sin(angle)]
        return np.column_stack(bias), np.column_stack([lit, middle])
    daily = [wave(n * angle) * level for n in (1, 2) for wave in (np.sin, np.cos)]
    return np.column_stack([one, level, rooftop, *daily]), np.column_stack([level**2, rooftop**2])


@dataclass(frozen=True, eq=False)
class Fit:
    """One factor's error at every time of history and horizon, in shares of its scale."""

    bias: Floats
    deviation: Floats
    scores: Floats
    """Standardised errors of the history; NaN where none was seen."""
    correlation_hours: float
    from_history: bool


def fit_error(kind: FactorKind, terms: tuple[Floats, Floats], errors: Floats, fitted: bool) -> Fit:
    """`errors` covers the first rows of `terms`, and is NaN where there is no record."""
    defaults, (bias_terms, variance_terms) = DEFAULTS[kind], terms
    fitted &= np.isfinite(errors).sum() >= MINIMUM_HISTORY_DAYS * _DAY_PERIODS
    varies = variance_terms.sum(axis=1) > 0
    seen = np.flatnonzero(np.isfinite(errors) & varies[: len(errors)])
    fitted &= len(seen) > 0
    bias, variance = bias_terms @ defaults.bias, variance_terms @ defaults.variance
    if fitted:
        bias = bias_terms @ _regress(bias_terms[seen], errors[seen], defaults.bias)
        squares = (errors[seen] - bias[seen]) ** 2
        variance = variance_terms @ _regress(variance_terms[seen], squares, defaults.variance)
        variance = np.where(varies, np.maximum(variance, squares.mean() / 20 + 1e-10), 0.0)
    deviation = np.sqrt(variance)
    scores = np.full(len(errors), np.nan)
    scores[seen] = (errors[seen] - bias[seen]) / deviation[seen]
    hours = _correlation_hours(scores) if fitted else defaults.correlation_hours
    return Fit(bias, deviation, scores, hours, bool(fitted))


def _regress(terms: Floats, target: Floats, default: tuple[float, ...]) -> Floats:
    ridge = _DEFAULTS_WEIGHT * np.eye(terms.shape[1]) * max(float(np.mean(terms**2)), 1e-12)
    normal_matrix, moments = terms.T @ terms + ridge, terms.T @ target + ridge @ default
    return np.asarray(np.linalg.solve(normal_matrix, moments), dtype=float)


def _correlation_hours(scores: Floats) -> float:
    """The τ for which exp(−lag/τ) is nearest to the autocorrelation over the first six hours."""
    correlations = np.array([_correlation(scores[lag:], scores[:-lag]) for lag in _LAGS])
    candidates = np.geomspace(INSTANT_HOURS, 48, 200)
    misfit = (np.exp(-_LAGS * INSTANT_HOURS / candidates[:, None]) - correlations) ** 2
    return float(candidates[misfit.sum(axis=1).argmin()])


def _correlation(first: Floats, second: Floats) -> float:
    both = np.isfinite(first + second)
    first, second = first[both], second[both]
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-300))


def innovation_covariance(kinds: list[FactorKind], fits: list[Fit], decay: Floats) -> Floats:
    """The step covariance that gives unit variances and, as nearly as it can, the correlations."""
    scores = np.array([fit.scores for fit in fits])
    seen, scores = np.isfinite(scores).astype(float), np.nan_to_num(scores)
    squares = scores**2 @ seen.T
    measured = scores @ scores.T / np.maximum(np.sqrt(squares * squares.T), 1e-300)
    default = np.equal.outer(kinds, kinds) * np.array([DEFAULTS[k].correlation for k in kinds])
    fitted = np.array([fit.from_history for fit in fits])
    correlation = np.where(np.outer(fitted, fitted), measured, default)
    np.fill_diagonal(correlation, 1)
    step = np.sqrt(1 - decay**2)
    of_steps = correlation * (1 - np.outer(decay, decay)) / np.outer(step, step)
    values, vectors = np.linalg.eigh(of_steps)
    root = vectors * np.sqrt(np.maximum(values, 1e-3))
    root *= (step / np.linalg.norm(root, axis=1))[:, None]
    covariance: Floats = root @ root.T
    return covariance


def clipped_mean(centre: Floats, deviation: Floats, low: Floats, high: Floats) -> Floats:
    """E clip(N(centre, deviation²), low, high)."""
    deviation = np.maximum(deviation, 1e-9)

    def excess(bound: Floats) -> Floats:
        z = (centre - bound) / deviation
        value: Floats = deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        return value

    return low + excess(low) - excess(high)


def centre_for_mean(mean: Floats, deviation: Floats, capacity: Floats) -> Floats:
    """The centre of a normal that has this mean once it is clipped to [0, capacity].

    Clipping a normal about the mean itself would add wind that is not there on calm days.
    """
    low, high = mean - 2 * deviation, mean + 2 * deviation
    for _ in range(30):
        middle = (low + high) / 2
        above = clipped_mean(middle, deviation, np.zeros_like(mean), capacity) > mean
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2


def conditional_moments(
    mean: Floats, spread: Floats, decay: Floats, initial: Floats
) -> tuple[Floats, Floats]:
    """The centre and deviation at each instant before clipping, given the initial state."""
    memory = decay ** np.arange(1, len(mean) + 1)[:, None]
    return mean + spread * memory * initial, spread * np.sqrt(1 - memory**2)


def point_forecast(noise: Uncertainty) -> tuple[Floats, Floats]:
    """The expected MW of each factor at each instant, and its deviation before clipping."""
    centre, deviation = conditional_moments(noise.mean, noise.spread, noise.decay, noise.initial)
    return clipped_mean(centre, deviation, noise.low, noise.high), deviation
