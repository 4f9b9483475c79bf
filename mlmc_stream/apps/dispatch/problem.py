"""The dispatch problem for a case, built from the library's public hooks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlmc_stream import CVaR, InputError, Mean, Problem
from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.details import describe
from mlmc_stream.apps.dispatch.model import CVAR_LEVELS, MEAN_LEVELS, DispatchModel, Resolution
from mlmc_stream.apps.dispatch.ramps import RampChains
from mlmc_stream.apps.dispatch.schedule import limits_of
from mlmc_stream.core.arrays import Floats


def plan_problem(
    case_for: Callable[[tuple[str, ...]], Case],
    risk: Mean | CVaR,
    outages: tuple[str, ...] = (),
    levels: Sequence[Resolution] | None = None,
) -> Problem:
    """`case_for` gives the case with some units out of service. `levels` replaces the usual."""
    case = case_for(outages)
    limits = limits_of(case)
    start = merit_order(case, limits)
    usual = CVAR_LEVELS if isinstance(risk, CVaR) else MEAN_LEVELS
    model = DispatchModel(case, levels or usual, start)

    def on_update(outages: Any) -> Problem:
        if not isinstance(outages, list | tuple) or not all(isinstance(id, str) for id in outages):
            raise InputError(f"outages must be a list of unit ids, not {outages!r}.")
        return plan_problem(case_for, risk, tuple(outages), levels)

    return Problem(
        model,
        start,
        bounds=np.column_stack([limits.lower.ravel(), limits.upper.ravel()]),
        risk=risk,
        data={"outages": list(outages)},
        names=[f"{name}@{hours:g}h" for hours in case.knot_hours for name in limits.names],
        convex=True,
        feasible_set=limits,
        on_update=on_update,
        details=lambda plan, **data: describe(case, model, plan),
    )


def merit_order(case: Case, limits: RampChains) -> Floats:
    """A first plan: the cheapest segments cover the expected net load, and batteries rest."""
    units, uncertainty = case.units, case.uncertainty
    nearest = np.minimum(np.rint(12 * case.knot_hours).astype(int), case.instants - 1)
    expected = np.clip(uncertainty.mean, uncertainty.low, uncertainty.high)[nearest]
    departures = (expected - uncertainty.at_knots) @ uncertainty.bus_shares
    outputs = units.on * units.minimum
    unmet = -(case.injections + departures).sum(axis=1) - outputs.sum(axis=1)
    widths = np.diff(np.column_stack([units.segment_starts, units.maximum]))
    for segment in np.argsort(units.marginal_costs, axis=None, kind="stable"):
        unit = segment // widths.shape[1]
        added = np.clip(unmet, 0, widths.flat[segment] * units.on[:, unit])
        outputs[:, unit] += added
        unmet -= added
    guess = np.hstack([outputs, np.tile(case.batteries.initial, (len(outputs), 1))]).ravel()
    return limits.project(guess, np.ones_like(guess))
