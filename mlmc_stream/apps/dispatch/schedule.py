"""The decisions: their limits, and the cost, reserve and injections that follow from them alone.

x is knot-major. A knot holds each slow unit's output, then each battery's stored energy.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.apps.dispatch.case import Case, Units
from mlmc_stream.apps.dispatch.ramps import RampChains
from mlmc_stream.core.arrays import Bools, Floats
from mlmc_stream.kernels.jit import kernel

RESERVE_HOURS = 1 / 6
UP, DOWN = 0, 1


class Plant(NamedTuple):
    """The units and batteries, as the kernel reads them."""

    knot_hours: Floats
    on: Floats
    """(knots, units): the share of each unit that is on."""
    minimum: Floats
    maximum: Floats
    reserve_ramp: Floats
    minimum_cost: Floats
    segment_starts: Floats
    """(segments, units)."""
    cost_steps: Floats
    """(segments, units): the rise of the marginal cost at the start of each segment."""
    efficiency: Floats
    """Of each battery, one way."""
    loss_price: float


class Schedule(NamedTuple):
    """What the recourse needs to know of one x."""

    cost: float
    """Fuel, and the batteries' conversion losses."""
    cost_gradient: Floats
    outputs: Floats
    """(knots, units)."""
    battery_rates: Floats
    """(intervals, batteries): the fall of stored energy an hour."""
    reserve: Floats
    """(knots, 2): UP and DOWN."""
    reserve_slopes: Floats
    """(knots, 2, units): their derivatives by each unit's output."""


def plant_of(case: Case) -> Plant:
    units = case.units
    return Plant(
        knot_hours=_packed(case.knot_hours),
        on=_packed(units.on),
        minimum=_packed(units.minimum),
        maximum=_packed(units.maximum),
        reserve_ramp=_packed(units.ramp * RESERVE_HOURS),
        minimum_cost=_packed(units.minimum_cost),
        segment_starts=_packed(units.segment_starts.T),
        cost_steps=_packed(np.diff(units.marginal_costs, prepend=0.0).T),
        efficiency=_packed(np.sqrt(case.batteries.round_trip)),
        loss_price=float(case.tariff.up_regulation),
    )


def _packed(array: ArrayLike) -> Floats:
    """One array type for every grid, so that the kernels compile once."""
    return np.array(array, dtype=float, order="C")


def largest_moves(units: Units, hours: Floats | float, switches: Bools) -> Floats:
    """A unit that starts or stops may move by its minimum output in an hour, whatever its ramp."""
    moves: Floats = np.maximum(
        hours * units.ramp, switches * np.abs(units.minimum) * np.minimum(hours, 1)
    )
    return moves


def limits_of(case: Case) -> RampChains:
    units, batteries = case.units, case.batteries
    hours = np.diff(case.knot_hours)[:, None]
    full = np.tile(batteries.energy, (len(case.knot_hours), 1))
    lower = np.hstack([units.on * units.minimum, 0 * full])
    upper = np.hstack([units.on * units.maximum, full])
    lower[-1, len(units.ids) :] = batteries.final
    lower[0] = upper[0] = np.concatenate([units.initial, batteries.initial])
    if case.held is not None:
        lower[1] = upper[1] = case.held
    ramp = largest_moves(units, hours, units.on[1:] != units.on[:-1])
    efficiency = np.sqrt(batteries.round_trip)
    fall = np.hstack([ramp, hours * batteries.power / efficiency])
    rise = np.hstack([ramp, hours * batteries.power * efficiency])
    return RampChains(lower, upper, fall, rise, case.chains)


@kernel
def schedule_of(plant: Plant, x: Floats) -> Schedule:
    knots, units = plant.on.shape
    chains = x.size // knots
    decisions, hours = x.reshape(knots, chains), plant.knot_hours
    cost, gradient = 0.0, np.zeros((knots, chains))
    outputs, rates = np.empty((knots, units)), np.empty((knots - 1, chains - units))
    reserve, slopes = np.zeros((knots, 2)), np.empty((knots, 2, units))
    unit_costs = np.zeros(units)
    for knot in range(knots):
        # The trapezoid rule.
        weight = (hours[min(knot + 1, knots - 1)] - hours[max(knot - 1, 0)]) / 2
        up = down = 0.0
        for unit in range(units):
            on = plant.on[knot, unit]
            ramp = on * plant.reserve_ramp[unit]
            output = outputs[knot, unit] = decisions[knot, unit]
            headroom = on * plant.maximum[unit] - output if on else 0.0
            footroom = output - on * plant.minimum[unit] if on else 0.0
            up += min(headroom, ramp)
            down += min(footroom, ramp)
            slopes[knot, UP, unit] = -1.0 if headroom < ramp else 0.0
            slopes[knot, DOWN, unit] = 1.0 if footroom < ramp else 0.0
            unit_costs[unit] += weight * on * plant.minimum_cost[unit]
        reserve[knot, UP], reserve[knot, DOWN] = up, down
        for segment in range(len(plant.cost_steps)):
            for unit in range(units):
                on = plant.on[knot, unit]
                above = outputs[knot, unit] - on * plant.segment_starts[segment, unit]
                slope = weight * plant.cost_steps[segment, unit] if on else 0.0
                slope = slope if above > 0 or segment == 0 else 0.0
                unit_costs[unit] += slope * above
                gradient[knot, unit] += slope
    for interval in range(knots - 1):
        for battery, efficiency in enumerate(plant.efficiency):
            chain = units + battery
            released = decisions[interval, chain] - decisions[interval + 1, chain]
            rates[interval, battery] = released / (hours[interval + 1] - hours[interval])
            slope = plant.loss_price * (1 - (efficiency if released > 0 else 1 / efficiency))
            cost += slope * released
            gradient[interval, chain] += slope
            gradient[interval + 1, chain] -= slope
    cost += unit_costs.sum()
    return Schedule(cost, gradient.reshape(x.size), outputs, rates, reserve, slopes)
