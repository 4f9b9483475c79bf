"""Groups the series of a grid into uncertain factors, and gives them their error model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Uncertainty
from mlmc_stream.apps.dispatch.error_model import (
    MINIMUM_HISTORY_DAYS,
    RANGE_IN_DEVIATIONS,
    FactorKind,
    Fit,
    centre_for_mean,
    conditional_moments,
    error_terms,
    fit_error,
    innovation_covariance,
)
from mlmc_stream.apps.dispatch.grid import PERIOD_MINUTES, Generator, Grid, SeriesKey
from mlmc_stream.apps.dispatch.horizon import Horizon
from mlmc_stream.apps.dispatch.parameters import ErrorModel
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError

MAX_FACTORS = 200
_SCORE_RANGE = (-8.0, 8.0)


@dataclass(frozen=True)
class _Factor:
    """The output of `plants`, or for a load the demand of `area` less its rooftop `plants`."""

    name: str
    kind: FactorKind
    plants: tuple[Generator, ...]
    area: str = ""

    @property
    def capacity(self) -> float:
        return sum(plant.maximum for plant in self.plants)


class Factors:
    """The forecasts and uncertainty of one horizon, fitted once for any set of outages."""

    def __init__(self, grid: Grid, horizon: Horizon, model: ErrorModel, assumed: list[str]) -> None:
        self._grid = grid
        self._factors = _group(grid)
        self._knots = horizon.clock(horizon.knot_hours)
        self._instants = horizon.clock(horizon.instant_hours)
        self._whole = self._fit(round(horizon.clock(np.zeros(1))[0]), model, assumed)

    def without(self, outages: Collection[str]) -> tuple[Uncertainty, Floats]:
        """The uncertainty, and the forecast injections as (knots, buses)."""
        whole, grid = self._whole, self._grid
        shares, kept = whole.bus_shares.copy(), np.ones(len(self._factors))
        added, added_at_knots = np.zeros_like(whole.mean), np.zeros_like(whole.at_knots)
        for i, factor in enumerate(self._factors):
            lost = [plant for plant in factor.plants if plant.id in outages]
            if factor.kind == "load":
                added[:, i] = self._output(lost, self._instants)
                added_at_knots[:, i] = self._output(lost, self._knots)
            elif lost:
                left = replace(factor, plants=tuple(p for p in factor.plants if p not in lost))
                kept[i] = left.capacity / factor.capacity
                shares[i] = self._shares(left if left.plants else factor)
        noise = replace(
            whole,
            bus_shares=shares,
            at_knots=kept * whole.at_knots + added_at_knots,
            mean=kept * whole.mean + added,
            spread=kept * whole.spread,
            low=kept * whole.low + added,
            high=kept * whole.high + added,
        )
        farms = noise.farms
        injections = grid.transfers + noise.at_knots[:, :farms] @ shares[:farms]
        for factor, share in zip(self._factors[farms:], shares[farms:], strict=True):
            injections += np.outer(grid.forecasts["area", factor.area].at(self._knots), share)
        for plant in grid.of_kind("scheduled", "rooftop"):
            if plant.id not in outages:
                injections[:, plant.bus] += self._output([plant], self._knots)
        return noise, injections

    def _output(self, plants: Collection[Generator], minutes: Floats) -> Floats:
        total = np.zeros(len(minutes))
        for plant in plants:
            sunlit = plant.kind in ("solar", "rooftop")
            total += self._grid.forecasts["unit", plant.id].at(minutes, dark_hours=sunlit)
        return total

    def _forecast(self, factor: _Factor, minutes: Floats) -> tuple[Floats, Floats]:
        """The factor's forecast, and the rooftop solar that has been taken off it."""
        output = self._output(factor.plants, minutes)
        if factor.kind == "load":
            return self._grid.forecasts["area", factor.area].at(minutes) - output, output
        return output, np.zeros_like(output)

    def _shares(self, factor: _Factor) -> Floats:
        grid = self._grid
        if factor.kind == "load":
            load: Floats = grid.load * (np.array(grid.areas) == factor.area)
            return -load / float(load.sum())
        buses, sizes = zip(*((plant.bus, plant.maximum) for plant in factor.plants), strict=True)
        return np.bincount(buses, sizes, len(grid.buses)) / np.float64(factor.capacity)

    def _fit(self, start: int, model: ErrorModel, assumed: list[str]) -> Uncertainty:
        factors, grid = self._factors, self._grid
        # Even with no fit, the last hour tells the present error.
        begin = max(start - max(model.history_days * 24 * 60, 60), grid.span[0])
        periods = np.arange(begin, start, PERIOD_MINUTES)
        observed = grid.observe(periods) if len(periods) else {}
        minutes = np.concatenate([periods + PERIOD_MINUTES / 2, self._instants], dtype=np.float64)
        actuals = [_actual(factor, observed, len(periods)) for factor in factors]
        fits, means, spreads, initial = [], [], [], []
        for factor, actual in zip(factors, actuals, strict=True):
            fit, mean, spread, score = self._fit_factor(factor, minutes, actual, model)
            fits.append(fit)
            means.append(mean)
            spreads.append(spread)
            initial.append(score)
        _note_defaults(factors, fits, actuals, model, assumed)

        mean, spread = np.column_stack(means), np.column_stack(spreads)
        decay = np.exp(-INSTANT_HOURS / np.array([fit.correlation_hours for fit in fits]))
        centre, deviation = conditional_moments(mean, spread, decay, np.array(initial))
        floor = [-np.inf if factor.kind == "load" else 0 for factor in factors]
        ceiling = [np.inf if factor.kind == "load" else factor.capacity for factor in factors]
        return Uncertainty(
            names=tuple(factor.name for factor in factors),
            farms=sum(factor.kind != "load" for factor in factors),
            bus_shares=np.array([self._shares(factor) for factor in factors]),
            at_knots=np.column_stack([self._forecast(f, self._knots)[0] for f in factors]),
            mean=mean,
            spread=spread,
            low=np.clip(centre - RANGE_IN_DEVIATIONS * deviation, floor, ceiling),
            high=np.clip(centre + RANGE_IN_DEVIATIONS * deviation, floor, ceiling),
            decay=decay,
            innovation=innovation_covariance([factor.kind for factor in factors], fits, decay),
            initial=np.array(initial),
        )

    def _fit_factor(
        self, factor: _Factor, minutes: Floats, actual: Floats, model: ErrorModel
    ) -> tuple[Fit, Floats, Floats, float]:
        """The fit, the mean and spread at each instant, and the initial state."""
        past = len(actual)
        forecast, rooftop = self._forecast(factor, minutes)
        is_load = factor.kind == "load"
        # The horizon is left out of the scale where it can be, so that its length changes no fit.
        gross = (forecast + rooftop)[: past or 1]
        scale = max(float(gross.mean()), 1.0) if is_load else factor.capacity
        level = np.clip((forecast + rooftop) / scale, 0, np.inf if is_load else 1)
        terms = error_terms(factor.kind, level, rooftop / scale, minutes)
        errors = (actual - forecast[:past]) / scale
        fit = fit_error(factor.kind, terms, errors, model.history_days > 0)
        if model.correlation_hours is not None:
            fit = replace(fit, correlation_hours=model.correlation_hours)

        # The last period with a score goes first, then the horizon.
        last = np.flatnonzero(np.isfinite(fit.scores))[-1:]
        times = np.concatenate([last, np.arange(past, len(minutes))])
        mean = (forecast + scale * fit.bias)[times]
        spread = model.spread * scale * fit.deviation[times]
        if not is_load:
            mean = centre_for_mean(np.clip(mean, 0, scale), spread, np.array(scale))
        score = 0.0
        if len(last) and spread[0] > 0:
            score = np.clip((actual[last[0]] - mean[0]) / spread[0], *_SCORE_RANGE)
            score *= np.exp(-(past - 1 - last[0]) * INSTANT_HOURS / fit.correlation_hours)
        return fit, mean[len(last) :], spread[len(last) :], float(score)


def _group(grid: Grid) -> list[_Factor]:
    def in_area(plants: list[Generator], area: str) -> tuple[Generator, ...]:
        return tuple(plant for plant in plants if grid.areas[plant.bus] == area)

    areas = list(dict.fromkeys(grid.areas))
    solar, rooftop = grid.of_kind("solar"), grid.of_kind("rooftop")
    factors = [_Factor(plant.id, "wind", (plant,)) for plant in grid.of_kind("wind")]
    factors += [_Factor(f"solar {a}", "solar", ps) for a in areas if (ps := in_area(solar, a))]
    factors += [
        _Factor(f"load {area}", "load", in_area(rooftop, area), area)
        for area in areas
        if ("area", area) in grid.forecasts
    ]
    if len(factors) > MAX_FACTORS:
        raise InputError(
            f"The grid has {len(factors)} wind farms, solar areas and load areas, "
            f"but the limit is {MAX_FACTORS}."
        )
    return factors


def _actual(factor: _Factor, observed: Mapping[SeriesKey, Floats], periods: int) -> Floats:
    unknown = np.full(periods, np.nan)
    output = sum((observed.get(("unit", p.id), unknown) for p in factor.plants), np.zeros(periods))
    return (
        observed.get(("area", factor.area), unknown) - output if factor.kind == "load" else output
    )


def _note_defaults(
    factors: list[_Factor],
    fits: list[Fit],
    actuals: list[Floats],
    model: ErrorModel,
    assumed: list[str],
) -> None:
    def listed(names: list[str]) -> str:
        return "wind, solar and load" if len(names) == len(factors) else ", ".join(names)

    if names := [f.name for f, fit in zip(factors, fits, strict=True) if not fit.from_history]:
        cause = f"there are fewer than {MINIMUM_HISTORY_DAYS} days of real-time history"
        cause = cause if model.history_days else "history_days is 0"
        assumed.append(f"The default error model stands in for {listed(names)}: {cause}.")
    unseen = [not np.isfinite(actual[-1:]).any() for actual in actuals]
    if names := [factor.name for factor, flag in zip(factors, unseen, strict=True) if flag]:
        assumed.append(
            f"There is no real-time record of {listed(names)} just before the start, "
            "so the present forecast error is taken as the usual one."
        )
