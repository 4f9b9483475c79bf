"""What an operator reads from a plan."""

from datetime import UTC, timedelta
from typing import Any

import numpy as np

from mlmc_stream import Plan
from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.model import DispatchModel
from mlmc_stream.apps.dispatch.recourse import BINDING_HOURS, OUTPUTS, SHADOW_COST
from mlmc_stream.apps.dispatch.rows import form_rows, name_row
from mlmc_stream.apps.dispatch.schedule import DOWN, UP, schedule_of
from mlmc_stream.core.arrays import Floats

_PATHS = 64
_MOST_LINES = 20


def describe(case: Case, model: DispatchModel, plan: Plan) -> dict[str, Any]:
    schedule = schedule_of(model.plant, plan.x)
    units, batteries = case.units.ids, case.batteries.ids
    stored = plan.x.reshape(len(case.knot_hours), -1)[:, len(units) :]
    # A battery's power at the grid holds from its time to the next; the last time repeats it.
    rates = np.vstack([schedule.battery_rates, schedule.battery_rates[-1:]])
    power = np.minimum(rates * model.plant.efficiency, rates / model.plant.efficiency)
    power = np.clip(power, -case.batteries.power, case.batteries.power) + 0.0
    idle = np.zeros((len(stored), len(case.idle_units)))
    megawatts = np.hstack([schedule.outputs, idle, power])
    return {
        "schedule": {
            "times": _times(case),
            "mw": _by_name(units + case.idle_units + batteries, megawatts),
        },
        "storage_mwh": _by_name(batteries, stored),
        "reserve": _by_name(("up_mw", "down_mw"), schedule.reserve[:, [UP, DOWN]]),
        "fuel_cost": schedule.cost,
        # A multilevel estimate of an amount near zero can fall just below it.
        "expected": dict(zip(OUTPUTS[1:], np.maximum(plan.outputs[1:], 0).tolist(), strict=True)),
        "binding_lines": _binding_lines(case, model, plan.x),
        "assumed": list(case.assumed),
        "credit": case.credit,
    }


def _times(case: Case) -> list[str]:
    """Hours elapse in UTC, so that a change of the clocks is not lost."""
    zone = case.start.tzinfo
    start = case.start.astimezone(UTC) if zone else case.start
    times = [start + timedelta(minutes=round(60 * hours)) for hours in case.knot_hours]
    return [(time.astimezone(zone) if zone else time).isoformat() for time in times]


def _by_name(names: tuple[str, ...], columns: Floats) -> dict[str, list[float]]:
    return dict(zip(names, columns.T.tolist(), strict=True))


def _binding_lines(case: Case, model: DispatchModel, x: Floats) -> list[dict[str, Any]]:
    screened = model.screen(x)
    usage = model.usage(x, form_rows(model.flows, screened), _PATHS)
    binds = usage[SHADOW_COST] > 1e-6
    limits, places = np.unique(screened[binds] // 2, return_inverse=True)
    shadow_costs = np.bincount(places, usage[SHADOW_COST][binds])
    hours = np.bincount(places, usage[BINDING_HOURS][binds])
    lines = []
    for place in np.argsort(-shadow_costs)[:_MOST_LINES]:
        line, contingency, limit = name_row(case, 2 * int(limits[place]))
        lines.append(
            {
                "line": line,
                "contingency": contingency,
                "limit_mw": limit,
                "probability": float(hours[place] / case.knot_hours[-1]),
                "shadow_cost": float(shadow_costs[place]),
            }
        )
    return lines
