"""Fits each factor's error model on the real-time series before the start."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS
from mlmc_stream.apps.dispatch.error_model import (
    MINIMUM_HISTORY_DAYS,
    Fit,
    error_terms,
    fit_error,
    innovation_covariance,
)
from mlmc_stream.apps.dispatch.factor import Factor, Forecasts, Seen, factors_of
from mlmc_stream.apps.dispatch.grid import PERIOD_MINUTES, Grid
from mlmc_stream.apps.dispatch.leads import Leads, Usual, fit_leads
from mlmc_stream.apps.dispatch.parameters import ErrorModel
from mlmc_stream.core.arrays import Floats


@dataclass(frozen=True, eq=False)
class Fitted:
    factor: Factor
    scale: float
    """The MW of a share of 1."""
    fit: Fit
    leads: Leads

    def usual(self, forecasts: Forecasts, minutes: Floats) -> Usual:
        forecast, terms = _terms(self.factor, self.scale, forecasts, minutes)
        bias, deviation = self.fit.at(terms)
        return Usual(forecast + bias, deviation)


class History(NamedTuple):
    fits: list[Fitted]
    decay: Floats
    innovation: Floats
    model: ErrorModel
    seen: dict[str, Seen]
    """The last value of each factor that tells something."""


def fit_history(grid: Grid, start: int, model: ErrorModel, assumed: list[str]) -> History:
    """`start` is a clock minute."""
    factors = factors_of(grid)
    # Even with no fit, the last hour tells the present error.
    begin = max(start - max(model.history_days * 24 * 60, 60), grid.span[0])
    periods = np.arange(start - PERIOD_MINUTES, begin - 1, -PERIOD_MINUTES)[::-1]
    observed = grid.observe(periods) if len(periods) else {}
    minutes = periods.astype(float) + PERIOD_MINUTES / 2
    actuals = [factor.actual(observed, len(periods)) for factor in factors]
    fits, scores, seen = [], [], {}
    for factor, actual in zip(factors, actuals, strict=True):
        scale = factor.capacity
        if factor.kind == "load":
            gross = grid.forecasts["area", factor.area].at(np.append(minutes, start))
            scale = max(float(gross.mean()), 1.0)
        forecast, terms = _terms(factor, scale, grid.forecasts, minutes)
        fit = fit_error(factor.kind, terms, actual / scale - forecast, model.history_days > 0)
        bias, deviation = fit.at(terms)
        known = actual / scale if fit.from_history else np.full_like(actual, np.nan)
        usual = Usual(forecast + bias, deviation)
        leads, misses = fit_leads(factor.kind, known, usual, fit.correlation_hours)
        if model.correlation_hours or not fit.from_history:
            leads = Leads(factor.kind, model.correlation_hours or fit.correlation_hours)
        fits.append(Fitted(factor, scale, fit, leads))
        scores.append(misses)
        for last in np.flatnonzero(np.isfinite(actual) & (deviation > 0))[-1:]:
            seen[factor.name] = Seen(float(actual[last]), float(minutes[last] - start) / 60)
    _note_defaults(fits, actuals, model, assumed)
    decay = np.exp(-INSTANT_HOURS / np.array([each.leads.correlation_hours for each in fits]))
    innovation = innovation_covariance([f.kind for f in factors], np.array(scores), decay)
    return History(fits, decay, innovation, model, seen)


def _terms(
    factor: Factor, scale: float, forecasts: Forecasts, minutes: Floats
) -> tuple[Floats, tuple[Floats, Floats]]:
    """The forecast as a share of the scale, and the terms of its error."""
    forecast, rooftop = (mw / scale for mw in factor.forecast(forecasts, minutes))
    level = np.clip(forecast + rooftop, 0, np.inf if factor.kind == "load" else 1)
    return forecast, error_terms(factor.kind, level, rooftop, minutes)


def _note_defaults(
    fits: list[Fitted], actuals: list[Floats], model: ErrorModel, assumed: list[str]
) -> None:
    def listed(names: list[str]) -> str:
        return "wind, solar and load" if len(names) == len(fits) else ", ".join(names)

    if names := [each.factor.name for each in fits if not each.fit.from_history]:
        cause = f"there are fewer than {MINIMUM_HISTORY_DAYS} days of real-time history"
        cause = cause if model.history_days else "history_days is 0"
        assumed.append(f"The default error model stands in for {listed(names)}: {cause}.")
    unseen = [not np.isfinite(actual[-1:]).any() for actual in actuals]
    if names := [each.factor.name for each, flag in zip(fits, unseen, strict=True) if flag]:
        assumed.append(
            f"There is no real-time record of {listed(names)} just before the start, "
            "so the present forecast error follows from an earlier one, or else is the usual one."
        )
