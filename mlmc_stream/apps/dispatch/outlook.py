"""What wind, sun and load may do over one horizon, given the forecasts and what was last seen."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mlmc_stream.apps.dispatch.case import Uncertainty
from mlmc_stream.apps.dispatch.factor import Factor, Forecasts, Seen, output_of
from mlmc_stream.apps.dispatch.grid import Grid
from mlmc_stream.apps.dispatch.history import Fitted, History
from mlmc_stream.apps.dispatch.horizon import Horizon
from mlmc_stream.apps.dispatch.tails import before_clipping, regime_scales, warmth
from mlmc_stream.core.arrays import Floats

RANGE_IN_DEVIATIONS = 6.0


def outlook(
    grid: Grid,
    history: History,
    forecasts: Forecasts,
    horizon: Horizon,
    seen: Mapping[str, Seen],
    available: Mapping[str, float],
) -> tuple[Uncertainty, Floats]:
    """The uncertainty, and the forecast injections as (knots, buses).

    The hours in `seen` count from the start of the horizon. `available` has the share of its
    capacity that is left to each plant that is out or derated.
    """
    factors = [each.factor for each in history.fits]
    knots, instants = horizon.clock(horizon.knot_hours), horizon.clock(horizon.instant_hours)
    whole = _whole(grid, history, forecasts, horizon, seen)
    shares, kept = whole.bus_shares.copy(), np.ones(len(factors))
    added, added_at_knots = np.zeros_like(whole.mean), np.zeros_like(whole.at_knots)
    for i, factor in enumerate(factors):
        left = [available.get(plant.id, 1.0) for plant in factor.plants]
        if factor.kind == "load":
            for plant, share in zip(factor.plants, left, strict=True):
                if share < 1:
                    added[:, i] += (1 - share) * output_of([plant], forecasts, instants)
                    added_at_knots[:, i] += (1 - share) * output_of([plant], forecasts, knots)
        elif min(left) < 1:
            by_bus = _capacity_by_bus(grid, factor, left)
            kept[i] = by_bus.sum() / factor.capacity
            shares[i] = by_bus / by_bus.sum() if kept[i] else shares[i]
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
    for factor, share in zip(factors[farms:], shares[farms:], strict=True):
        injections += np.outer(forecasts["area", factor.area].at(knots), share)
    for plant in grid.of_kind("scheduled", "rooftop"):
        output = output_of([plant], forecasts, knots)
        injections[:, plant.bus] += available.get(plant.id, 1.0) * output
    return noise, injections


def _whole(
    grid: Grid, history: History, forecasts: Forecasts, horizon: Horizon, seen: Mapping[str, Seen]
) -> Uncertainty:
    """With every plant in service."""
    factors = [each.factor for each in history.fits]
    farms = sum(factor.kind != "load" for factor in factors)
    knots, instants = horizon.clock(horizon.knot_hours), horizon.clock(horizon.instant_hours)
    each = [
        _conditioned(fit, forecasts, horizon, instants, seen.get(fit.factor.name))
        for fit in history.fits
    ]
    mean, deviation, heaviness = map(np.column_stack, zip(*each, strict=True))
    deviation *= history.model.spread
    scales = regime_scales(heaviness * history.model.heavy_tails)
    capacity = np.array([factor.capacity for factor in factors[:farms]])
    mean[:, :farms], deviation[:, :farms] = before_clipping(
        np.clip(mean[:, :farms], 0, capacity), deviation[:, :farms], scales[..., :farms], capacity
    )
    loads = np.full(len(factors) - farms, np.inf)
    floor, ceiling = np.append(0 * capacity, -loads), np.append(capacity, loads)
    return Uncertainty(
        names=tuple(factor.name for factor in factors),
        farms=farms,
        bus_shares=np.array([_bus_shares(grid, factor) for factor in factors]),
        at_knots=np.column_stack([factor.forecast(forecasts, knots)[0] for factor in factors]),
        mean=mean,
        spread=deviation / warmth(history.decay, len(mean)),
        low=np.clip(mean - RANGE_IN_DEVIATIONS * deviation, floor, ceiling),
        high=np.clip(mean + RANGE_IN_DEVIATIONS * deviation, floor, ceiling),
        decay=history.decay,
        innovation=history.innovation,
        scales=scales,
    )


def _conditioned(
    fitted: Fitted, forecasts: Forecasts, horizon: Horizon, instants: Floats, seen: Seen | None
) -> tuple[Floats, Floats, Floats]:
    """The mean and deviation in MW, and the heaviness."""
    mw, hours = seen or (0.0, 0.0)
    usual = fitted.usual(forecasts, np.append(horizon.clock(np.array([hours])), instants))
    then, later = usual.take(slice(1)), usual.take(slice(1, None))
    # The sun at night tells nothing.
    leads = horizon.instant_hours - (hours if seen and then.deviation[0] else -np.inf)
    shares, heaviness = fitted.leads.given(np.array([mw / fitted.scale]), then, later, leads)
    return fitted.scale * shares.mean, fitted.scale * shares.deviation, heaviness


def _bus_shares(grid: Grid, factor: Factor) -> Floats:
    if factor.kind == "load":
        load: Floats = grid.load * (np.array(grid.areas) == factor.area)
        return -load / float(load.sum())
    return _capacity_by_bus(grid, factor, [1.0] * len(factor.plants)) / factor.capacity


def _capacity_by_bus(grid: Grid, factor: Factor, left: list[float]) -> Floats:
    sizes = [share * plant.maximum for plant, share in zip(factor.plants, left, strict=True)]
    buses = [plant.bus for plant in factor.plants]
    return np.bincount(buses, sizes, len(grid.buses)).astype(float)
