"""A first plan for a case, and how a plan passes from one case to the next."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np

from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.ramps import RampChains
from mlmc_stream.apps.dispatch.schedule import limits_of
from mlmc_stream.apps.dispatch.tails import point_forecast
from mlmc_stream.core.arrays import Floats


class Planned(NamedTuple):
    """A case with its limits, and a first plan that is made without samples."""

    case: Case
    limits: RampChains
    merit_order: Floats

    @classmethod
    def of(cls, case: Case) -> "Planned":
        limits, guess = limits_of(case), _merit_order(case)
        return cls(case, limits, limits.project(guess, np.ones_like(guess)))

    def nearest(self, x: Floats) -> Floats:
        return self.limits.project(x, np.ones_like(x))


def _merit_order(case: Case) -> Floats:
    """The cheapest segments cover the expected net load, and batteries rest."""
    units, uncertainty = case.units, case.uncertainty
    nearest = np.minimum(np.rint(12 * case.knot_hours).astype(int), case.instants - 1)
    expected = point_forecast(uncertainty)[nearest]
    departures = (expected - uncertainty.at_knots) @ uncertainty.bus_shares
    outputs = units.on * units.minimum
    unmet = -(case.injections + departures).sum(axis=1) - outputs.sum(axis=1)
    widths = np.diff(np.column_stack([units.segment_starts, units.maximum]))
    for segment in np.argsort(units.marginal_costs, axis=None, kind="stable"):
        unit = segment // widths.shape[1]
        added = np.minimum(np.maximum(unmet, 0), widths.flat[segment] * units.on[:, unit])
        outputs[:, unit] += added
        unmet -= added
    return np.hstack([outputs, np.tile(case.batteries.initial, (len(outputs), 1))]).ravel()


def shift(old: Case, new: Case, values: Floats) -> Floats:
    """Figures by variable at the new case's knots. A unit that is new to it gets 0."""
    columns = dict(zip(old.chains, values.reshape(len(old.knot_hours), -1).T, strict=True))
    hours = new.knot_hours + _elapsed(old, new)
    shifted = np.zeros((len(hours), len(new.chains)))
    for place, name in enumerate(new.chains):
        if name in columns:
            shifted[:, place] = np.interp(hours, old.knot_hours, columns[name])
    return shifted.ravel()


def carry_plan(old: Planned, new: Planned, x: Floats) -> Floats:
    """The plan as it stands. Where the units that run have changed, or at times that it did not
    cover, it moves as the merit order does: others take up the output of a unit that has tripped.
    """
    before, after = old.case, new.case
    knots = len(after.knot_hours)
    has_changed = ~np.isclose(shift(before, after, _capacities(before)), _capacities(after))
    is_new = after.knot_hours + _elapsed(before, after) > before.knot_hours[-1] + 1e-9
    moves = is_new | has_changed.reshape(knots, -1).any(axis=1)
    change = (new.merit_order - shift(before, after, old.merit_order)).reshape(knots, -1)
    return new.nearest(shift(before, after, x) + (moves[:, None] * change).ravel())


def _capacities(case: Case) -> Floats:
    energy = np.tile(case.batteries.energy, (len(case.knot_hours), 1))
    return np.hstack([case.units.on * case.units.maximum, energy]).ravel()


def _elapsed(old: Case, new: Case) -> float:
    if old.start.tzinfo is None:
        return (new.start - old.start) / timedelta(hours=1)
    return (new.start.timestamp() - old.start.timestamp()) / 3600
