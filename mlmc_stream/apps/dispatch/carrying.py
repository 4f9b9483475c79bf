"""A first plan for a case, and how a plan passes from one case to the next."""

from datetime import timedelta
from functools import partial
from typing import NamedTuple

import numpy as np

from mlmc_stream import Problem, Revision
from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.fleet import expected_net_load
from mlmc_stream.apps.dispatch.ramps import RampChains
from mlmc_stream.apps.dispatch.schedule import limits_of
from mlmc_stream.core.arrays import Floats

# Of a change in the expected net load. Curtailment and peakers take the rest.
_FOLLOWED = 0.6
# Of the running capacity. Less than this changes whenever a meter reads outside a unit's limits.
_NOTABLE_SHARE = 0.005


class Planned(NamedTuple):
    """A case with its limits, and a first plan that is made without samples."""

    case: Case
    limits: RampChains
    merit_order: Floats
    net_load: Floats

    @classmethod
    def of(cls, case: Case) -> "Planned":
        limits, net_load = (
            limits_of(case),
            expected_net_load(case.knot_hours, case.uncertainty, case.injections),
        )
        guess = _merit_order(case, net_load)
        return cls(case, limits, limits.project(guess, np.ones_like(guess)), net_load)

    def nearest(self, x: Floats) -> Floats:
        return self.limits.project(x, np.ones_like(x))


def _merit_order(case: Case, net_load: Floats) -> Floats:
    """The cheapest segments cover the expected net load, and batteries rest."""
    units = case.units
    outputs = units.on * units.minimum
    unmet = net_load - outputs.sum(axis=1)
    widths = np.diff(np.column_stack([units.segment_starts, units.maximum]))
    for segment in np.argsort(units.marginal_costs, axis=None, kind="stable"):
        unit = segment // widths.shape[1]
        added = np.minimum(np.maximum(unmet, 0), widths.flat[segment] * units.on[:, unit])
        outputs[:, unit] += added
        unmet -= added
    return np.hstack([outputs, np.tile(case.batteries.initial, (len(outputs), 1))]).ravel()


def shift(old: Case, new: Case, values: Floats) -> Floats:
    """Figures by variable at the new case's knots. A unit that is new to it gets 0."""
    knots = len(old.knot_hours)
    places = np.interp(new.knot_hours + _elapsed(old, new), old.knot_hours, np.arange(knots))
    before = np.minimum(places.astype(int), knots - 2)
    later, table = (places - before)[:, None], values.reshape(knots, -1)
    # As a weighted mean, which rounding cannot turn negative as it can a slope and an intercept.
    moved = (1 - later) * table[before] + later * table[before + 1]
    columns = {name: place for place, name in enumerate(old.chains)}
    own = [columns.get(name, len(columns)) for name in new.chains]
    shifted: Floats = np.pad(moved, ((0, 0), (0, 1)))[:, own].ravel()
    return shifted


def revision(old: Planned, new: Planned, problem: Problem) -> Revision:
    """The plan is carried over as it stands, except where other units run or it had no knots."""
    before, after = old.case, new.case
    knots, hours = len(after.knot_hours), after.knot_hours + _elapsed(before, after)
    had, has = shift(before, after, _capacities(before)), _capacities(after)
    changed, whole = (np.abs(mw).reshape(knots, -1).sum(axis=1) for mw in (has - had, has))
    is_upset = (changed > _NOTABLE_SHARE * whole) & (hours <= before.knot_hours[-1])
    # There it moves as the merit order does, so that others take up the output of a tripped unit.
    follows = is_upset | (hours > before.knot_hours[-1] + 0.5)
    change = (new.merit_order - shift(before, after, old.merit_order)).reshape(knots, -1)

    def carry(x: Floats) -> Floats:
        return new.nearest(shift(before, after, x) + (follows[:, None] * change).ravel())

    def guess(x: Floats, scale: Floats) -> Floats:
        """Units that were free to move share a part of the change in the net load."""
        rise = new.net_load - np.interp(hours, before.knot_hours, old.net_load)
        weights = (scale * (new.limits.upper > new.limits.lower).ravel()).reshape(knots, -1)
        weights[:, len(after.units.ids) :] = 0
        weights *= (_FOLLOWED * ~follows * rise / (weights.sum(axis=1) + 1e-300))[:, None]
        return x + weights.ravel()

    # The guess cannot tell how far these move the plan.
    peakers = before.tariff.peaker_capacities, after.tariff.peaker_capacities
    if before.network is not after.network or not np.array_equal(*peakers):
        return Revision(problem, carry)
    return Revision(problem, carry, partial(shift, before, after), guess)


def _capacities(case: Case) -> Floats:
    energy = np.tile(case.batteries.energy, (len(case.knot_hours), 1))
    return np.hstack([case.units.on * case.units.maximum, energy]).ravel()


def _elapsed(old: Case, new: Case) -> float:
    if old.start.tzinfo is None:
        return (new.start - old.start) / timedelta(hours=1)
    return (new.start.timestamp() - old.start.timestamp()) / 3600
