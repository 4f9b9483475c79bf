"""What an update means, given the updates and the plan that came before it."""

import math
from datetime import datetime

import numpy as np

from mlmc_stream.apps.dispatch import fleet
from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Case
from mlmc_stream.apps.dispatch.factor import Seen
from mlmc_stream.apps.dispatch.grid import listed
from mlmc_stream.apps.dispatch.situation import Measured, Memory, NewForecasts, Situation
from mlmc_stream.apps.dispatch.system import System
from mlmc_stream.apps.dispatch.telemetry import left_out, measured_factors, measured_state, too_fast
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError

STALE_MINUTES = 15
MAX_YEARS = 50
_BLOCK_HOURS = 24
# The share of its minimum output by which a unit may differ from its commitment unremarked.
_ASTRAY = 0.5


def remembered(
    system: System, before: Situation, case: Case, x: Floats, after: Situation, named: set[str]
) -> Memory:
    """The memory once an update has named some keys. `x` is the newest plan, for `case`."""
    old = before.memory or system.first_memory
    if before.time and after.time is None:
        raise InputError("The time cannot be unset once it has been given.")
    now = old.now
    if after.time and "time" in named:
        now = math.floor(_hours(system, after.time, old.now) * 12 + 1e-6) / 12
        _require_order(system, "time", now, old.now)
    memory = old.model_copy(update={"now": now, "warnings": []}, deep=True)
    elapsed = now - old.now
    if elapsed:
        memory.values.update(dict.fromkeys(case.idle_units, 0.0) | case.values_at(x, elapsed))
    is_in_force = after.time is not None and elapsed < case.knot_hours[-1]
    is_still_free = before.time is not None and not elapsed and old.held is None
    is_frozen = is_in_force and not (is_still_free or _forces_a_change(system, before, after))
    changes: dict[str, object] = {
        "held": case.values_at(x, elapsed + INSTANT_HOURS) if is_frozen else None
    }
    if "commitment" in named:
        changes["commitment_from"] = int(now)
    if after.forecasts and "forecasts" in named:
        changes["forecasts_from"] = _forecasts_from(system, before, old, after.forecasts, now)
    memory = memory.model_copy(update=changes)
    if after.measured and "measured" in named:
        memory = _with_measured(system, before, after, after.measured, memory)
    if after.time is None:
        return memory
    memory = _with_commitment(system, after, memory)
    memory.warnings.extend(_standing_warnings(system, after, memory))
    return memory


def _hours(system: System, time: datetime, now: float) -> float:
    if time.tzinfo and system.first.start.tzinfo is None:
        raise InputError(
            f"The time {time.isoformat()} has an offset from UTC: leave that out, "
            "or give the problem a timezone."
        )
    if abs(time.year - system.first.start.year) > MAX_YEARS:
        raise InputError(f"The time {time.isoformat()} is over {MAX_YEARS} years from the start.")
    # When the clocks go back, a local time that comes twice is the one nearer to the present.
    both = (system.first.hours_until(time.replace(fold=fold)) for fold in (0, 1))
    return min(both, key=lambda hours: abs(hours - now))


def _require_order(system: System, what: str, hours: float, latest: float) -> None:
    if hours < latest - 1e-9:
        raise InputError(
            f"The {what} {system.shown(hours)} is out of order: "
            f"the last one was {system.shown(latest)}."
        )


def _forces_a_change(system: System, before: Situation, after: Situation) -> bool:
    """Whether the update takes away any capacity, of a plant or a line."""
    had, has = (fleet.available_shares(system.grid, each) for each in (before, after))
    normal = {line.id: line.normal_rating for line in system.grid.lines if line.in_service}
    rated, rates = normal | before.ratings, normal | after.ratings
    return (
        any(share < had.get(name, 1.0) for name, share in has.items())
        or any(rates[name] < rated[name] for name in normal)
        or any(name in normal and name not in before.line_outages for name in after.line_outages)
    )


def _forecasts_from(
    system: System, before: Situation, old: Memory, given: NewForecasts, now: float
) -> float:
    begin = _hours(system, given.start, now) if given.start else now
    loads = {f"area {area}": values for area, values in given.load.items()}
    for name, values in (*given.mw.items(), *loads.items()):
        if (end := begin + len(values) * given.minutes / 60) <= now:
            raise InputError(
                f"The forecast of {name} is stale: it ends at {system.shown(end)}, "
                f"and the time is {system.shown(now)}."
            )
    if before.forecasts:
        _require_order(system, "start of the forecasts", begin, min(old.forecasts_from, now - 1))
    return begin


def _with_measured(
    system: System, before: Situation, after: Situation, measured: Measured, memory: Memory
) -> Memory:
    grid, now = system.grid, memory.now
    at = _hours(system, measured.time, now) if measured.time else now
    if not -INSTANT_HOURS < now - at <= STALE_MINUTES / 60 + 1e-9:
        fault = f"stale, over {STALE_MINUTES} minutes before" if at < now else "later than"
        raise InputError(
            f"The measurements of {system.shown(at)} are {fault} the time {system.shown(now)}."
        )
    at = min(at, now)
    if memory.measured_at is not None:
        _require_order(system, "time of the measurements", at, memory.measured_at)
    memory.values.update(measured_state(grid, measured))
    available = fleet.available_shares(grid, after)
    memory.warnings.extend(left_out(grid, measured, available))
    if before.measured and memory.measured_at is not None:
        hours = max(at - memory.measured_at, INSTANT_HOURS)
        memory.warnings.extend(too_fast(grid, before.measured, measured, hours))
    # Wind, sun and load are averages over the five minutes before.
    middle = at - INSTANT_HOURS / 2
    found = measured_factors(
        grid,
        [each.factor for each in system.history.fits],
        measured,
        available,
        system.forecasts(after, memory),
        system.first.clock(np.array([middle])),
    )
    memory.seen.update({name: Seen(mw, middle) for name, mw in found.items()})
    return memory.model_copy(update={"measured_at": at})


def _with_commitment(system: System, situation: Situation, memory: Memory) -> Memory:
    """The priority list commits a day more whenever the horizon passes its end."""
    roster, now = system.roster, memory.now
    forecasts = system.forecasts(situation, memory)
    needed = math.ceil(now + system.periods_ahead(forecasts, now, system.hours) / 12 - 1e-9)
    begin = max(roster.derived_until(memory), int(now))
    if not roster.is_derived or needed <= begin:
        return memory
    covered = math.ceil(system.periods_ahead(forecasts, begin, _BLOCK_HOURS) / 12)
    hours = np.arange(max(needed - begin, covered) + 1.0)
    outlook = system.outlook(situation, memory, begin, hours)
    available = fleet.available_shares(system.grid, situation)
    demand = fleet.expected_demand(system.grid, hours, *outlook, available)
    stopped = [name for name, given in situation.commitment.items() if given is False]
    return roster.extended(memory, begin, demand, available | dict.fromkeys(stopped, 0.0))


def _standing_warnings(system: System, situation: Situation, memory: Memory) -> list[str]:
    warnings, now = [], memory.now
    if now - (memory.measured_at or 0.0) > INSTANT_HOURS / 2:
        warnings.append(
            f"Nothing has been measured since {system.shown(memory.measured_at or 0.0)}, "
            "so the plants are taken to have followed the plan."
        )
    available = fleet.available_shares(system.grid, situation)
    stale = [
        factor.name
        for factor in (each.factor for each in system.history.fits)
        if factor.kind == "load" or any(available.get(plant.id, 1) for plant in factor.plants)
        if not (seen := memory.seen.get(factor.name)) or 60 * (now - seen.hours) > STALE_MINUTES
    ]
    if names := listed(stale):
        warnings.append(
            f"There is no measurement from the last {STALE_MINUTES} minutes of: {names}."
        )
    on = system.roster.shares(situation, memory, np.array([now]))[0]
    astray = [
        unit.id
        for unit, share in zip(system.roster.units, on, strict=True)
        if available.get(unit.id, 1)
        and unit.minimum > 0
        and abs(min(memory.values.get(unit.id, 0) / unit.minimum, 1) - share) > _ASTRAY
        and share in (0, 1)
    ]
    if astray:
        warnings.append(
            f"These are not on or off as committed, and are taken to be getting there: "
            f"{listed(astray)}. List a unit that has tripped in outages."
        )
    periods = system.periods_ahead(system.forecasts(situation, memory), now, system.hours)
    if periods < 12 * system.hours:
        warnings.append(
            f"The plan ends early, as forecasts do: at {system.shown(now + periods / 12)}."
        )
    is_replaced = all(unit.id in situation.commitment for unit in system.roster.units)
    if now + periods / 12 > system.roster.last_hour and not is_replaced:
        warnings.append(
            f"The commitment ends at {system.shown(system.roster.last_hour)}, "
            "and is taken to stay as it is then."
        )
    return warnings
