"""Fits the limits of a plan to the state that it starts from, so that they can always be met."""

from dataclasses import replace

import numpy as np

from mlmc_stream.apps.dispatch.case import Batteries, Case, Units
from mlmc_stream.apps.dispatch.schedule import largest_moves, limits_of
from mlmc_stream.core.arrays import Floats

_ROUNDING = 1e-13


def anchored_units(units: Units, knot_hours: Floats) -> Units:
    """A unit that cannot be where its commitment wants it gets there as fast as it can."""
    on = units.on.copy()
    low = high = units.initial
    for knot in range(len(on)):
        if knot:
            hours = knot_hours[knot] - knot_hours[knot - 1]
            move = largest_moves(units, hours, on[knot] != on[knot - 1])
            low, high = low - move, high + move
        on[knot] = _nearest_share(units, on[knot], low, high)
        low, high = np.clip([low, high], on[knot] * units.minimum, on[knot] * units.maximum)
    return replace(units, on=on)


def _nearest_share(units: Units, wanted: Floats, low: Floats, high: Floats) -> Floats:
    """The share of each unit for which some output between `low` and `high` is within limits."""
    minimum, maximum = units.minimum, units.maximum
    with np.errstate(divide="ignore", invalid="ignore"):
        by_low, by_high = low / maximum, high / minimum
    least = np.maximum(np.where(maximum > 0, by_low, 0), np.where(minimum < 0, by_high, 0))
    most = np.minimum(np.where(minimum > 0, by_high, 1), np.where(maximum < 0, by_low, 1))
    share = np.clip(wanted, least, most)
    return np.where(np.abs(share - wanted) < _ROUNDING, wanted, share)


def anchored_batteries(batteries: Batteries, hours: float) -> Batteries:
    fullest = batteries.initial + hours * batteries.power * np.sqrt(batteries.round_trip)
    return replace(batteries, final=np.minimum(batteries.final, fullest))


def holding(case: Case, set_points: Floats) -> Case:
    """The case with its second knot frozen, as near to these as it can get."""
    low, high = limits_of(case).attainable_bounds()
    return replace(case, held=np.clip(set_points, low[1], high[1]))
