"""The usual forecast error: its bias and spread, its memory, and how the factors move together."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS
from mlmc_stream.core.arrays import Floats

FactorKind = Literal["wind", "solar", "load"]
MINIMUM_HISTORY_DAYS = 3
_DAY_PERIODS = 288
_LAGS = np.array([1, 3, 6, 12, 24, 36, 48, 72])


@dataclass(frozen=True)
class Defaults:
    """Coefficients of the terms in `error_terms`, and what else history would tell."""

    bias: tuple[float, ...]
    variance: tuple[float, ...]
    correlation_hours: float
    correlation: float
    """With other factors of the same kind."""
    heaviness: float


DEFAULTS: dict[FactorKind, Defaults] = {
    "wind": Defaults((0.05, -0.2), (0.02, 0.3), 6.0, 0.5, 0.4),
    "solar": Defaults((0, 0, 0), (0.001, 0.04), 2.0, 0.3, 0.5),
    "load": Defaults((0,) * 7, (0.03**2, 0.1**2), 6.0, 0.3, 0.3),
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
    """One factor's error when nothing has been seen, as coefficients of `error_terms`."""

    bias: Floats
    variance: Floats
    least_variance: float
    correlation_hours: float
    from_history: bool

    def at(self, terms: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """The bias and the deviation, in shares of the factor's scale."""
        bias_terms, variance_terms = terms
        variance = np.maximum(variance_terms @ self.variance, self.least_variance)
        return bias_terms @ self.bias, np.sqrt(variance * variance_terms.any(axis=1))


def fit_error(kind: FactorKind, terms: tuple[Floats, Floats], errors: Floats, fitted: bool) -> Fit:
    """`errors` is NaN where there is no record."""
    defaults, (bias_terms, variance_terms) = DEFAULTS[kind], terms
    bias, variance = np.array(defaults.bias, dtype=float), np.array(defaults.variance)
    fitted &= np.isfinite(errors).sum() >= MINIMUM_HISTORY_DAYS * _DAY_PERIODS
    seen = np.flatnonzero(np.isfinite(errors) & variance_terms.any(axis=1))
    if not (fitted and len(seen)):
        return Fit(bias, variance, 0.0, defaults.correlation_hours, False)
    bias = regress(bias_terms[seen], errors[seen], bias)
    misses = errors[seen] - bias_terms[seen] @ bias
    variance = regress(variance_terms[seen], misses**2, variance)
    fit = Fit(bias, variance, float(np.mean(misses**2)) / 20 + 1e-10, 0.0, True)
    scores = np.full(len(errors), np.nan)
    scores[seen] = misses / fit.at(terms)[1][seen]
    return replace(fit, correlation_hours=_correlation_hours(scores))


def regress(terms: Floats, target: Floats, default: Floats, weight: float = 12.0) -> Floats:
    """The default weighs as much as `weight` rows, which keeps a fit sane at unseen forecasts."""
    ridge = weight * np.eye(terms.shape[1]) * max(float(np.mean(terms**2)), 1e-12)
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


def innovation_covariance(kinds: list[FactorKind], scores: Floats, decay: Floats) -> Floats:
    """The step covariance that gives unit variances and, as nearly as it can, the correlations.

    `scores` is (factors, times), with NaN where there is none.
    """
    seen, scores = np.isfinite(scores).astype(float), np.nan_to_num(scores)
    squares = scores**2 @ seen.T
    measured = scores @ scores.T / np.maximum(np.sqrt(squares * squares.T), 1e-300)
    default = np.equal.outer(kinds, kinds) * np.array([DEFAULTS[k].correlation for k in kinds])
    correlation = np.where(squares > 0, measured, default)
    np.fill_diagonal(correlation, 1)
    step = np.sqrt(1 - decay**2)
    of_steps = correlation * (1 - np.outer(decay, decay)) / np.outer(step, step)
    values, vectors = np.linalg.eigh(of_steps)
    root = vectors * np.sqrt(np.maximum(values, 1e-3))
    root *= (step / np.linalg.norm(root, axis=1))[:, None]
    covariance: Floats = root @ root.T
    return covariance
