"""How the last error that was seen bears on later ones, fitted for each lead time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS
from mlmc_stream.apps.dispatch.error_model import DEFAULTS, FactorKind, regress
from mlmc_stream.apps.dispatch.tails import fit_heaviness
from mlmc_stream.core.arrays import Floats, Ints

_PERIODS = np.array([1, 2, 3, 6, 12, 24, 48, 72, 144, 288])
# Errors change slowly, so every period would tell little more than every seventh, which also
# visits every minute of the hour.
_STRIDE = 7
# Factors move together more over hours than over minutes, and the model has one correlation.
_CORRELATED_LEADS = slice(7, None)
_LEAST_PAIRS = 48
# Periods by which a forecast change may come late. Over a day there is no change to fit on.
_LONGEST_DELAY = 48
# The defaults weigh as much as this many pairs that do not overlap.
_DEFAULTS_WEIGHT = 12.0
_LARGEST_SCORE = 4.0


class Usual(NamedTuple):
    """A factor's mean and deviation when nothing has been seen, in shares of its scale."""

    mean: Floats
    deviation: Floats

    def take(self, times: Ints | slice) -> "Usual":
        return Usual(self.mean[times], self.deviation[times])


@dataclass(frozen=True, eq=False)
class Leads:
    kind: FactorKind
    correlation_hours: float
    fitted: Floats | None = None
    """By lead: the coefficients of `_mean_terms` and of `_variance_terms`, then the heaviness."""

    def given(self, seen: Floats, then: Usual, later: Usual, hours: Floats) -> tuple[Usual, Floats]:
        """The mean, deviation and heaviness so many hours after a value was seen."""
        coefficients = _defaults(self.kind, hours, self.correlation_hours)
        if self.fitted is not None:
            # A day past the longest lead that is fitted, the defaults hold.
            leads = np.append(_PERIODS, 2 * _PERIODS[-1]) * INSTANT_HOURS
            last = _defaults(self.kind, leads[-1:], self.correlation_hours)
            table = np.vstack([self.fitted, last])
            within = np.column_stack([np.interp(hours, leads, column) for column in table.T])
            coefficients = np.where(hours[:, None] < leads[-1], within, coefficients)
        terms = _mean_terms(self.kind, seen, then, later)
        mean = later.mean + (terms * coefficients[:, :2]).sum(axis=1)
        variance = (_variance_terms(self.kind, later, mean) * coefficients[:, 2:4]).sum(axis=1)
        return Usual(mean, np.sqrt(variance)), coefficients[:, 4]


def fit_leads(
    kind: FactorKind, values: Floats, usual: Usual, correlation_hours: float
) -> tuple[Leads, Floats]:
    """The leads, and the scores of their misses: NaN where there is none."""
    rows = _defaults(kind, _PERIODS * INSTANT_HOURS, correlation_hours)
    # Counted from the end, so that all factors share their times.
    origins = np.arange(len(values) - 1, -1, -_STRIDE)
    scores = np.full((len(_PERIODS), len(origins)), np.nan)
    is_known = np.isfinite(values) & (usual.deviation > 0)
    # Later days are missed by more than those of the fit: each term of the bias uses up one
    # independent stretch, of about a day at most.
    stretch = min(4 * correlation_hours, 24) / INSTANT_HOURS
    uncertainty = len(DEFAULTS[kind].bias) * stretch / max(np.isfinite(values).sum(), 1)
    for row, lead, own_scores in zip(rows, _PERIODS, scores, strict=True):
        pairs = np.flatnonzero((origins >= lead) & is_known[origins])
        pairs = pairs[is_known[origins[pairs] - lead]]
        if len(pairs) < _LEAST_PAIRS:
            continue
        ends, starts = origins[pairs], origins[pairs] - lead
        later = usual.take(ends)
        terms = _mean_terms(kind, values[starts], usual.take(starts), later)
        terms[:, 1] *= lead <= _LONGEST_DELAY
        sizes = np.sqrt(np.mean(terms**2, axis=0)) + 1e-12
        weight = _DEFAULTS_WEIGHT * max(lead / _STRIDE, 1)
        row[:2] = regress(terms / sizes, values[ends] - later.mean, row[:2] * sizes, weight) / sizes
        mean = later.mean + terms @ row[:2]
        misses, terms = values[ends] - mean, _variance_terms(kind, later, mean)
        variance = nnls(terms, misses**2)[0]
        own_scores[pairs] = misses / np.sqrt(terms @ variance + 1e-300)
        row[2:4] = variance * (1 + row[2] * uncertainty)
        row[4] = fit_heaviness(own_scores[pairs])
    return Leads(kind, correlation_hours, rows), scores[_CORRELATED_LEADS].ravel()


def _defaults(kind: FactorKind, hours: Floats, correlation_hours: float) -> Floats:
    """Those of an Ornstein-Uhlenbeck process."""
    memory = np.exp(-hours / correlation_hours)
    return np.column_stack(
        np.broadcast_arrays(memory, 0, 1 - memory**2, 0, DEFAULTS[kind].heaviness)
    )


def _mean_terms(kind: FactorKind, seen: Floats, then: Usual, later: Usual) -> Floats:
    """The error that was seen, and the change that is forecast, which may not come as soon."""
    error = seen - then.mean
    if kind == "solar":  # A cloud takes a share of the sun, however high that stands.
        score = np.clip(error / (then.deviation + 1e-300), -_LARGEST_SCORE, _LARGEST_SCORE)
        return np.column_stack([score * later.deviation, 0 * later.mean])
    return np.column_stack(np.broadcast_arrays(error, later.mean - then.mean))


def _variance_terms(kind: FactorKind, later: Usual, mean: Floats) -> Floats:
    """Wind is steadier when it is expected to be near none or full."""
    level = np.clip(mean, 0, 1)
    swing = (kind == "wind") * (0.01 + level * (1 - level))
    return np.column_stack([later.deviation**2, swing])
