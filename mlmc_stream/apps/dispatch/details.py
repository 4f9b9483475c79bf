"""What an operator reads from a plan."""

import math
from typing import Any

import numpy as np

from mlmc_stream import CVaR, Mean, Plan
from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Case
from mlmc_stream.apps.dispatch.horizon import Horizon
from mlmc_stream.apps.dispatch.model import DispatchModel
from mlmc_stream.apps.dispatch.outcomes import Outcomes, cvar_of, mean_of, outcomes_of
from mlmc_stream.apps.dispatch.parameters import DEFAULT_CVAR_LEVEL
from mlmc_stream.apps.dispatch.recourse import BINDING_HOURS, OUTPUTS, SHADOW_COST
from mlmc_stream.apps.dispatch.rows import name_row
from mlmc_stream.apps.dispatch.schedule import DOWN, UP, schedule_of
from mlmc_stream.apps.dispatch.situation import Situation
from mlmc_stream.core.arrays import Floats

_MOST_LINES = 20
# The paths take this share of the plan's work, within limits. Once time moves there are enough for
# the CVaR, unless the grid is large.
_SHARE, _FEWEST_PATHS, _MOST_PATHS, _ROLLING_PATHS, _ROLLING_WORK = 0.03, 48, 2400, 240, 3000
_NOTABLE_MW = 0.5


def describe(
    case: Case, model: DispatchModel, risk: Mean | CVaR, situation: Situation, plan: Plan
) -> dict[str, Any]:
    schedule = schedule_of(model.plant, plan.x)
    units, batteries = case.units.ids, case.batteries.ids
    stored = plan.x.reshape(len(case.knot_hours), -1)[:, len(units) :]
    rates = _to_the_end(schedule.battery_rates)
    power = np.minimum(rates * model.plant.efficiency, rates / model.plant.efficiency)
    power = np.clip(power, -case.batteries.power, case.batteries.power) + 0.0
    idle = np.zeros((len(stored), len(case.idle_units)))
    megawatts = _by_name(
        units + case.idle_units + batteries, np.hstack([schedule.outputs, idle, power])
    )
    horizon = Horizon(case.start, case.knot_hours)
    times = [horizon.time_at(hours).isoformat() for hours in case.knot_hours]
    outcomes = outcomes_of(case, model, plan.x, _paths(model, situation, plan), plan.seed)
    by_interval = dict(zip(OUTPUTS, _to_the_end(outcomes.rates).T.tolist(), strict=True))
    is_scored = math.isfinite(plan.fun)
    # A multilevel estimate of an amount near zero can fall just below it.
    expected = (
        np.maximum(plan.outputs, 0) if is_scored else np.diff(case.knot_hours) @ outcomes.rates
    )
    shortfall = by_interval["unserved_mwh"], _to_the_end(outcomes.chance_unserved).tolist()
    soon = case.values_at(plan.x, INSTANT_HOURS)
    return {
        "schedule": {"times": times, "mw": megawatts},
        "set_points": {
            "time": horizon.time_at(INSTANT_HOURS).isoformat(),
            "mw": {
                name: mw[0] if name in batteries else soon.get(name, 0.0)
                for name, mw in megawatts.items()
            },
            "frozen": case.held is not None,
        },
        "storage_mwh": _by_name(batteries, stored),
        "reserve": _by_name(("up_mw", "down_mw"), schedule.reserve[:, [UP, DOWN]]),
        "shortfall": dict(zip(("mw", "probability"), shortfall, strict=True)),
        "curtailed_mw": by_interval["curtailed_mwh"],
        "peaker_mw": by_interval["peaker_mwh"],
        "marginal_price": _prices(horizon, situation, outcomes),
        "cost": _cost(risk, plan, schedule.cost + outcomes.costs),
        "fuel_cost": schedule.cost,
        "expected": dict(zip(OUTPUTS[1:], expected[1:].tolist(), strict=True)),
        "binding_lines": _binding_lines(case, outcomes),
        "warnings": [
            *_shortfall_warning(times, *shortfall),
            *(situation.memory.warnings if situation.memory else ()),
        ],
        "assumed": list(case.assumed),
        "credit": case.credit,
    }


def _paths(model: DispatchModel, situation: Situation, plan: Plan) -> int:
    work = model.screened_path_cost
    least = min(_ROLLING_PATHS, _ROLLING_WORK / work) if situation.time else 0
    return int(np.clip(max(_SHARE * plan.work / work, least), _FEWEST_PATHS, _MOST_PATHS))


def _to_the_end(by_interval: Floats) -> Floats:
    """A figure holds from its time to the next; the last time repeats it."""
    return np.concatenate([by_interval, by_interval[-1:]])


def _by_name(names: tuple[str, ...], columns: Floats) -> dict[str, list[float]]:
    return dict(zip(names, columns.T.tolist(), strict=True))


def _prices(horizon: Horizon, situation: Situation, outcomes: Outcomes) -> dict[str, Any]:
    """By the hours of the first start, so the first and last may be parts of one."""
    knots = horizon.knot_hours
    hours = np.floor(knots[:-1] + (situation.memory.now if situation.memory else 0) + 1e-9)
    firsts = np.flatnonzero(np.diff(hours, prepend=-1))
    sums = (np.add.reduceat(np.diff(knots) * each, firsts) for each in (outcomes.prices, 1.0))
    return {
        "times": [horizon.time_at(hours).isoformat() for hours in knots[firsts]],
        "per_mwh": np.divide(*sums).tolist(),
    }


def _cost(risk: Mean | CVaR, plan: Plan, costs: Floats) -> dict[str, float | None]:
    is_objective = isinstance(risk, Mean) and math.isfinite(plan.fun)
    mean = (plan.fun, plan.fun_error) if is_objective else mean_of(costs)
    level = risk.level if isinstance(risk, CVaR) else DEFAULT_CVAR_LEVEL
    names = "mean", "mean_error", "cvar", "cvar_low", "cvar_high", "cvar_level"
    return dict(zip(names, (*mean, *(cvar_of(costs, level) or [None] * 3), level), strict=True))


def _shortfall_warning(times: list[str], mw: list[float], chances: list[float]) -> list[str]:
    worst = int(np.argmax(mw))
    if mw[worst] < _NOTABLE_MW:
        return []
    return [
        f"Load may go unserved: {mw[worst]:,.1f} MW on average at {times[worst]}, "
        f"where the chance of a shortfall is {chances[worst]:.0%}."
    ]


def _binding_lines(case: Case, outcomes: Outcomes) -> list[dict[str, Any]]:
    usage = outcomes.usage
    binds = usage[SHADOW_COST] > 1e-6
    limits, places = np.unique(outcomes.screened[binds] // 2, return_inverse=True)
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
