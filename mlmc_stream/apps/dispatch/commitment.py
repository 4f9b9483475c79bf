"""Chooses which slow units run, and their first outputs, where the user does not say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np

from mlmc_stream.apps.dispatch.grid import Generator
from mlmc_stream.core.arrays import Bools, Floats

# Units that must rest this long do not cycle within a plan.
_BASELOAD_DOWN_HOURS = 24


@dataclass(frozen=True, eq=False)
class Demand:
    """What the slow units must cover at each knot, in MW."""

    knot_hours: Floats
    net_load: Floats
    reserve: Floats
    peaker_capacity: float


def reachable_output(unit: Generator, on: Bools, knot_hours: Floats) -> Floats:
    """The most that a unit can give at each knot, as it ramps after a start and before a stop."""
    most = np.where(on, unit.maximum, 0.0)
    steps = unit.ramp * np.diff(knot_hours)
    steps = np.where(on[1:] != on[:-1], np.maximum(steps, unit.minimum), steps)
    for k, step in enumerate(steps):
        most[k + 1] = min(most[k + 1], most[k] + step)
    for k in reversed(range(len(steps))):
        most[k] = min(most[k], most[k + 1] + steps[k])
    return most


def priority_list(
    units: Sequence[Generator],
    demand: Demand,
    initial: Mapping[str, float],
    past: Bools | None = None,
    available: Mapping[str, float] = MappingProxyType({}),
) -> Bools:
    """Commits units from the cheapest on, until net load and reserve are covered; (knots, units).

    The first pass leaves out a run that adds more surplus, by its minimum output, than it covers
    shortfall, so that a more flexible unit gets the chance. The second pass adds any unit, oil
    included, where even the peakers would not be enough. `past` has the hours up to the first knot,
    which it fixes. `available` has the share of its capacity that is left to a unit that is out
    or derated.
    """
    hours = demand.knot_hours
    on = np.zeros((len(hours), len(units)), dtype=bool)
    minimum = np.array([unit.minimum for unit in units])
    order = sorted(range(len(units)), key=lambda j: (units[j].burns_oil, units[j].full_load_cost))
    barred = np.zeros_like(on)
    for j, unit in enumerate(units):
        if past is not None and len(past):
            (on if past[-1, j] else barred)[:, j] = _must_last(unit, past[:, j], hours)
        elif initial.get(unit.id):
            on[:, j] = _while_ramping_down(unit, initial[unit.id], hours)
        barred[0, j] |= initial.get(unit.id) == 0
    order = [j for j in order if available.get(units[j].id, 1)]
    units = [replace(unit, maximum=available.get(unit.id, 1) * unit.maximum) for unit in units]
    # The grid is never left without a synchronous machine.
    for j in [j for j in order if not barred[0, j]][:1]:
        on[:, j] = True
    most = np.zeros(on.shape)
    for j in order:
        most[:, j] = reachable_output(units[j], on[:, j], hours)

    for last_resort in (False, True):
        target = demand.net_load + demand.reserve - last_resort * demand.peaker_capacity
        for j in order:
            unit, shortfall = units[j], np.maximum(target - most.sum(axis=1), 0)
            if not shortfall.any() or (unit.burns_oil and not last_resort):
                continue
            room = np.maximum(demand.net_load - on @ minimum, 0)
            surplus = np.maximum(unit.minimum - room, 0) * ~on[:, j]
            covered = np.minimum(shortfall, unit.maximum - most[:, j])
            wanted = _legal(unit, on[:, j] | (shortfall > 0), hours, barred[:, j])
            for first, end in _runs(wanted):
                if last_resort or _pays(unit, covered[first:end], surplus[first:end]):
                    on[first:end, j] = True
            most[:, j] = reachable_output(unit, on[:, j], hours)
    return on


def _pays(unit: Generator, covered: Floats, surplus: Floats) -> bool:
    """Whether a run is of use for more than a sliver of it, and covers more than it spills."""
    return bool(covered.sum() > max(surplus.sum(), 0.1 * unit.minimum * len(covered)))


def _must_last(unit: Generator, past: Bools, knot_hours: Floats) -> Bools:
    """The knots at which a unit must still be as it is at the end of its past."""
    changes = np.flatnonzero(past != past[-1])
    lasted = len(past) - 2 - changes[-1] if len(changes) else np.inf
    least = unit.minimum_up_hours if past[-1] else unit.minimum_down_hours
    is_baseload = past[-1] and unit.minimum_down_hours >= _BASELOAD_DOWN_HOURS
    return np.asarray((knot_hours == 0) | (lasted + knot_hours < least) | is_baseload)


def _while_ramping_down(unit: Generator, output: float, knot_hours: Floats) -> Bools:
    on = np.zeros(len(knot_hours), dtype=bool)
    for knot in range(len(on)):
        on[knot] = True
        if reachable_output(unit, on, knot_hours)[0] >= output:
            break
    return on


def _runs(flags: Bools) -> list[tuple[int, int]]:
    """The first index of each run of True, and the one after its last."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _legal(unit: Generator, wanted: Bools, hours: Floats, barred: Bools) -> Bools:
    """`wanted`, lengthened to meet the minimum up and down times.

    The state at the first knot is taken to have lasted long enough.
    """
    on = wanted | (unit.minimum_down_hours >= _BASELOAD_DOWN_HOURS)
    on &= ~barred
    for first, _ in _runs(on):
        if first > 0 and not on[first - 1]:
            on[first:] |= hours[first:] < hours[first] + unit.minimum_up_hours
    for first, end in _runs(~on):
        if first > 0 and end < len(on) and hours[end] - hours[first] < unit.minimum_down_hours:
            on[first:end] = True
    return on


def merit_order(units: Sequence[Generator], low: Floats, high: Floats, total: float) -> Floats:
    """The cheapest outputs within the bounds that add up to `total`, or come nearest to it."""
    output = low.copy()
    segments = [
        (cost, j, end)
        for j, unit in enumerate(units)
        for cost, end in zip(unit.marginal_costs, (*unit.segment_starts[1:], np.inf), strict=True)
    ]
    for _, j, end in sorted(segments):
        output[j] = max(output[j], min(end, high[j], output[j] + total - output.sum()))
    return output
