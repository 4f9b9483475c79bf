"""Checks measurements and forecasts against what the grid can physically do."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.apps.dispatch.factor import Factor, Forecasts, output_of
from mlmc_stream.apps.dispatch.grid import Generator, Grid, SeriesKey, listed
from mlmc_stream.apps.dispatch.situation import Measured, require_known
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError

# Meters err by up to this share of a plant's capacity.
_METER = 0.05
_LEAST_MW = 1.0
_LOAD_FACTOR = 3


def checked_series(
    grid: Grid, what: str, mw: Mapping[str, ArrayLike], load: Mapping[str, ArrayLike]
) -> dict[SeriesKey, Floats]:
    """The MW of plants that have a forecast, and of areas."""
    plants = {p.id: p for p in grid.generators if ("unit", p.id) in grid.forecasts}
    require_known(f"plant with a {what}", mw, plants)
    require_known("area", load, [name for kind, name in grid.forecasts if kind == "area"])
    series: dict[SeriesKey, Floats] = {}
    for name, values in mw.items():
        series["unit", name] = _within(f"{what} output of {name}", values, 0, plants[name].maximum)
    for area, values in load.items():
        most = _LOAD_FACTOR * float(grid.forecasts["area", area].values.max())
        series["area", area] = _within(f"{what} load of area {area}", values, 0, most, slack=0)
    return series


def measured_state(grid: Grid, measured: Measured) -> dict[str, float]:
    """The MW of the slow units and the MWh of the batteries that were measured."""
    batteries = {plant.id: plant for plant in grid.of_kind("battery")}
    require_known("unit", measured.mw, {plant.id for plant in grid.generators})
    require_known("battery", measured.mwh, batteries)
    state = {}
    for plant in grid.of_kind("slow", "peaker", "battery"):
        if (mw := measured.mw.get(plant.id)) is not None:
            low = -plant.maximum if plant.kind == "battery" else min(plant.minimum, 0)
            output = _within(f"measured output of {plant.id}", mw, low, max(plant.maximum, 0))
            if plant.kind == "slow":
                state[plant.id] = float(output[0])
    for name, mwh in measured.mwh.items():
        stored = _within(f"measured energy of {name}", mwh, 0, batteries[name].energy, "MWh")
        state[name] = float(stored[0])
    return state


def measured_factors(
    grid: Grid,
    factors: list[Factor],
    measured: Measured,
    available: Mapping[str, float],
    forecasts: Forecasts,
    minute: Floats,
) -> dict[str, float]:
    """The MW of each factor that was measured, as if all its plants were in service.

    The forecast stands in for those of its plants that were not.
    """
    plants = {name: mw for name, mw in measured.mw.items() if ("unit", name) in grid.forecasts}
    series = checked_series(grid, "measured", plants, measured.load)
    found = {}
    for factor in factors:
        working = [p for p in factor.plants if p.id in plants and available.get(p.id, 1)]
        if factor.area in measured.load if factor.kind == "load" else working:
            for plant in factor.plants:
                key: SeriesKey = "unit", plant.id
                if plant in working:
                    series[key] = np.minimum(
                        series[key] / available.get(plant.id, 1), plant.maximum
                    )
                else:
                    series[key] = output_of([plant], forecasts, minute)
            found[factor.name] = float(factor.actual(series, 1)[0])
    return found


def too_fast(grid: Grid, before: Measured, after: Measured, hours: float) -> list[str]:
    """A warning of plants whose meters moved faster than they can. A unit may always trip."""

    def is_too_fast(plant: Generator) -> bool:
        if plant.kind == "battery":
            change = after.mwh.get(plant.id, np.nan) - before.mwh.get(plant.id, np.nan)
            return abs(change) > 2 * plant.maximum * hours + _METER * plant.energy
        change = after.mw.get(plant.id, np.nan) - before.mw.get(plant.id, np.nan)
        return change > max(2 * plant.ramp * hours, plant.minimum) + _METER * abs(plant.maximum)

    names = listed([plant.id for plant in grid.of_kind("slow", "battery") if is_too_fast(plant)])
    return [f"These moved faster than they can since the last measurement: {names}."] * bool(names)


def left_out(grid: Grid, measured: Measured, available: Mapping[str, float]) -> list[str]:
    """A warning of plants that give power which the plan cannot count on."""

    def is_left_out(plant: Generator) -> bool:
        share = 0.0 if plant.kind == "passive" else available.get(plant.id, 1.0)
        most = max((share + _METER) * plant.maximum, _LEAST_MW)
        return share < 1 and measured.mw.get(plant.id, 0) > most

    names = listed([plant.id for plant in grid.generators if is_left_out(plant)])
    return [
        "These are out of service or derated, but were measured giving more, "
        f"which the plan leaves out: {names}."
    ] * bool(names)


def _within(
    what: str, given: ArrayLike, low: float, high: float, unit: str = "MW", slack: float = _METER
) -> Floats:
    values = np.atleast_1d(np.asarray(given, dtype=float))
    clipped: Floats = np.clip(values, low, high)
    for value in values[np.abs(values - clipped) > slack * (high - low)][:1]:
        raise InputError(
            f"The {what} is {value:g} {unit}, which is impossible: "
            f"it must lie between {low:g} and {high:g} {unit}."
        )
    return clipped
