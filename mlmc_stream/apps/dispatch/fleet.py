"""The slow units and batteries of a case: which run, and the state that they start from."""

from collections.abc import Mapping, Sequence

import numpy as np

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Batteries, Uncertainty, Units
from mlmc_stream.apps.dispatch.commitment import Demand, merit_order, reachable_output
from mlmc_stream.apps.dispatch.grid import Generator, Grid
from mlmc_stream.apps.dispatch.situation import Situation, require_known
from mlmc_stream.apps.dispatch.tails import deviation_of, point_forecast
from mlmc_stream.core.arrays import Bools, Floats
from mlmc_stream.core.errors import InputError, unknown_name

RESERVE_SHARE_OF_LOAD = 0.03
RESERVE_DEVIATIONS = 1.0


def at_knots(knot_hours: Floats, by_instant: Floats) -> Floats:
    return np.interp(knot_hours, (np.arange(len(by_instant)) + 0.5) * INSTANT_HOURS, by_instant)


def expected_net_load(knot_hours: Floats, noise: Uncertainty, injections: Floats) -> Floats:
    """At each knot, by the bias-corrected forecast, which begins at the last observed values."""
    signs = noise.bus_shares.sum(axis=1)
    certain = injections.sum(axis=1) - noise.at_knots @ signs
    net_load: Floats = -certain - at_knots(knot_hours, point_forecast(noise) @ signs)
    return net_load


def expected_demand(
    grid: Grid,
    hours: Floats,
    noise: Uncertainty,
    injections: Floats,
    available: Mapping[str, float],
) -> Demand:
    step = np.sqrt(np.diag(noise.innovation))
    correlation = noise.innovation / np.outer(step, step)
    signed = deviation_of(noise) * noise.bus_shares.sum(axis=1)
    net_deviation = np.sqrt(np.maximum(((signed @ correlation) * signed).sum(axis=1), 0))
    load = np.maximum(noise.mean[:, noise.farms :].sum(axis=1), 0)
    return Demand(
        knot_hours=hours,
        net_load=expected_net_load(hours, noise, injections),
        reserve=at_knots(hours, RESERVE_SHARE_OF_LOAD * load + RESERVE_DEVIATIONS * net_deviation),
        peaker_capacity=sum(available.get(u.id, 1) * u.maximum for u in grid.of_kind("peaker")),
    )


def check_initial(grid: Grid, initial: Mapping[str, float]) -> None:
    plants = {plant.id: plant for plant in grid.generators}
    for name, value in initial.items():
        if (plant := plants.get(name)) is None:
            raise unknown_name("unit in initial", name, plants)
        if plant.kind not in ("slow", "battery"):
            raise InputError(
                f"{name} is not a slow unit or a battery, so it takes no initial value."
            )
        if plant.kind == "battery" and not 0 <= value <= plant.energy:
            raise InputError(
                f"The initial energy of {name} is {value:g} MWh, but it holds {plant.energy:g} MWh."
            )
        if plant.kind == "slow" and value and not plant.minimum <= value <= plant.maximum:
            raise InputError(
                f"The initial output of {name} is {value:g} MW, but it must be 0 or lie "
                f"between {plant.minimum:g} and {plant.maximum:g} MW."
            )


def initial_outputs(
    units: Sequence[Generator], on: Bools, demand: Demand, initial: Mapping[str, float]
) -> Floats:
    """The given outputs, with the rest of the present net load shared out in merit order."""
    low = on[0] * np.array([unit.minimum for unit in units])
    high = np.array(
        [reachable_output(u, on[:, j], demand.knot_hours)[0] for j, u in enumerate(units)]
    )
    for j, unit in enumerate(units):
        if (value := initial.get(unit.id)) is None:
            continue
        if not low[j] <= value <= high[j]:
            conflict = "has it on" if value < low[j] else "has it off"
            if value > high[j] and on[0, j]:
                conflict = f"stops it too soon to ramp down from more than {high[j]:g} MW"
            raise InputError(
                f"The initial output of {unit.id} is {value:g} MW, but the commitment {conflict}."
            )
        low[j] = high[j] = value
    return merit_order(units, low, high, float(demand.net_load[0]))


def available_shares(grid: Grid, situation: Situation) -> dict[str, float]:
    """The share of its capacity that is left to each plant that is out or derated."""
    plants = {plant.id: plant for plant in grid.generators}
    require_known("unit", [*situation.outages, *situation.derates], plants)
    shares = {}
    for name, mw in situation.derates.items():
        plant = plants[name]
        least = max(plant.minimum, 0) if plant.kind == "slow" and mw else 0
        if not least <= mw <= plant.maximum:
            raise InputError(
                f"{name} cannot be derated to {mw:g} MW: that must be 0, or lie between "
                f"{least:g} and {plant.maximum:g} MW."
            )
        shares[name] = mw / plant.maximum if mw else 0.0
    return shares | dict.fromkeys(situation.outages, 0.0)


def build_units(
    units: Sequence[Generator], on: Floats, initial: Floats, available: Mapping[str, float]
) -> Units:
    """An outage or a derate takes effect at once."""
    segments = max((len(unit.marginal_costs) for unit in units), default=1)
    starts, costs = np.zeros((2, len(units), segments))
    for j, unit in enumerate(units):
        # Units with fewer segments are padded with empty ones at full output.
        starts[j], costs[j] = unit.maximum, unit.marginal_costs[-1]
        starts[j, : len(unit.segment_starts)] = unit.segment_starts
        costs[j, : len(unit.marginal_costs)] = unit.marginal_costs
    shares = np.array([available.get(unit.id, 1.0) for unit in units])
    minimum = np.array([unit.minimum for unit in units], dtype=float)
    maximum = np.maximum(np.where(shares, shares, 1) * [unit.maximum for unit in units], minimum)
    return Units(
        ids=tuple(unit.id for unit in units),
        bus=np.array([unit.bus for unit in units], dtype=np.int64),
        minimum=minimum,
        maximum=maximum,
        ramp=np.array([unit.ramp for unit in units], dtype=float),
        minimum_cost=np.array([unit.minimum_cost for unit in units], dtype=float),
        segment_starts=np.minimum(starts, maximum[:, None]),
        marginal_costs=costs,
        on=np.array(on * (shares > 0), order="C"),
        initial=np.minimum(initial, np.maximum(maximum, 0)) * (shares > 0),
    )


def build_batteries(
    plants: Sequence[Generator],
    stored: Mapping[str, float],
    final: Mapping[str, float],
    available: Mapping[str, float],
) -> Batteries:
    return Batteries(
        ids=tuple(plant.id for plant in plants),
        bus=np.array([plant.bus for plant in plants], dtype=np.int64),
        power=np.array([plant.maximum * available.get(plant.id, 1.0) for plant in plants]),
        energy=np.array([plant.energy for plant in plants], dtype=float),
        round_trip=np.array([plant.round_trip for plant in plants], dtype=float),
        initial=np.array([stored.get(plant.id, plant.stored) for plant in plants], dtype=float),
        final=np.array([final[plant.id] for plant in plants], dtype=float),
    )
