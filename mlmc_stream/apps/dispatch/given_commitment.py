"""Reads the commitment that a user gives, as a file or as a table by unit."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from mlmc_stream.apps.dispatch.grid import Grid, listed
from mlmc_stream.apps.dispatch.horizon import Horizon
from mlmc_stream.apps.dispatch.series_times import in_zone
from mlmc_stream.apps.tables import Table, name_key, read_table
from mlmc_stream.core.arrays import Bools, Floats, Ints
from mlmc_stream.core.errors import InputError, unknown_name

_MOST_HOURS = 24 * 366
_WORDS = {"on": 1, "true": 1, "yes": 1, "off": 0, "false": 0, "no": 0}


def given_commitment(
    source: Path | Mapping[str, bool | Sequence[bool]],
    grid: Grid,
    horizon: Horizon,
    assumed: list[str],
) -> Bools:
    """Which slow units are on, as (hours, units). Those that are not listed are off.

    A file gives all the hours that it has from the start on, also those after the horizon.
    """
    ids = [generator.id for generator in grid.generators]
    knots = len(horizon.knot_hours)
    if isinstance(source, Path):
        states = _read_file(source, ids, horizon)
    else:
        states = {name: _from_list(name, values, ids, knots) for name, values in source.items()}
    slow = [unit.id for unit in grid.of_kind("slow")]
    if unlisted := len(set(slow) - set(states)):
        assumed.append(f"The commitment leaves out {unlisted} of the slow units, which stay off.")
    if others := sorted(set(states) - set(slow)):
        names = listed(others)
        assumed.append(f"Only slow units are committed, so the commitment of {names} is ignored.")
    hours = np.arange(max(map(len, states.values()), default=knots))
    on = np.zeros((len(hours), len(slow)), dtype=bool)
    for j, name in enumerate(slow):
        if name in states:
            on[:, j] = states[name].take(hours, mode="clip")
    return on


def _from_list(name: str, values: bool | Sequence[bool], ids: list[str], knots: int) -> Bools:
    if name not in ids:
        raise unknown_name("unit in the commitment", name, ids)
    if isinstance(values, bool):
        return np.full(knots, values)
    if len(values) not in (knots - 1, knots):
        raise InputError(
            f"The commitment of {name} has {len(values)} values, but it needs one for each of "
            f"the {knots - 1} hours, and may have one more for the end."
        )
    return np.array([*values, values[-1]][:knots])


def _read_file(path: Path, ids: list[str], horizon: Horizon) -> dict[str, Bools]:
    """Columns `time` or `hour`, and then either `unit` and `on`, or one for each unit."""
    table = read_table(path, ("time", "hour", "unit", "on"))
    by_key = {name_key(name): name for name in ids}

    def unit(name: str, row: int) -> str:
        if name not in ids and name_key(name) not in by_key:
            raise InputError(f"{path}, row {row}: {unknown_name('unit', name, ids)}")
        return name if name in ids else by_key[name_key(name)]

    is_dated = "time" in table or "hour" not in table
    times = _times(table, horizon) if is_dated else []

    def rows_at_knots(own: Ints, whose: str) -> list[int]:
        part = table.take(own)
        hours = _hours(part, [times[i] for i in own], horizon) if is_dated else part.numbers("hour")
        return _rows_at_knots(part, hours, horizon, whose)

    if "unit" in table:
        states = _states(table, "on")
        names = np.array(list(map(unit, table.labels("unit"), table.rows.tolist())))
        rows = {str(name): np.flatnonzero(names == name) for name in dict.fromkeys(names)}
        if rows:
            return {name: states[own][rows_at_knots(own, name)] for name, own in rows.items()}
    at_knots = rows_at_knots(np.arange(len(table)), "the units")
    columns = [name for name in table.header if name_key(name) not in ("", "time", "hour")]
    return {unit(name, table.header_row): _states(table, name)[at_knots] for name in columns}


def _times(table: Table, horizon: Horizon) -> list[datetime]:
    times = table.times("time")
    if horizon.start.tzinfo is None:
        naive = np.array([time.tzinfo is None for time in times], dtype=bool)
        table.require(naive, "time", "have no offset from UTC unless a timezone is given")
    return times


def _hours(table: Table, times: list[datetime], horizon: Horizon) -> Floats:
    if times and isinstance(zone := horizon.start.tzinfo, ZoneInfo):
        times = in_zone(table, "time", times, zone)
    return np.array([horizon.hours_until(time) for time in times])


def _states(table: Table, column: str) -> Bools:
    words = [_WORDS.get(cell.casefold()) for cell in table.text(column)]
    digits = [index for index, word in enumerate(words) if word is None]
    values = np.array([word or 0 for word in words], dtype=float)
    values[digits] = table.take(digits).numbers(column)
    table.require(np.isin(values, (0, 1)), column, "be 0 or 1")
    return values > 0


def _rows_at_knots(table: Table, hours: Floats, horizon: Horizon, whose: str) -> list[int]:
    """A row holds for the hour that it begins; the last knot may take the row before it."""
    order = np.argsort(hours, kind="stable")
    for index in np.flatnonzero(np.diff(hours[order]) == 0)[:1]:
        raise table.error(order[index + 1], f"this hour is also in row {table.rows[order[index]]}")
    rows = []
    for knot in horizon.knot_hours:
        latest = int(np.searchsorted(hours[order], knot + 1e-6)) - 1
        slack = 1e-6 if knot == horizon.knot_hours[-1] else -1e-6
        if latest < 0 or knot - hours[order[latest]] > 1 + slack:
            raise InputError(
                f"{table.path} has no row for {whose} at hour {knot:g} of the plan, "
                f"where hour 0 is {horizon.start:%Y-%m-%dT%H:%M}."
            )
        rows.append(int(order[latest]))
    later = np.arange(len(rows), min(hours.max(), _MOST_HOURS) + 1e-6)
    return [*rows, *order[np.searchsorted(hours[order], later + 1e-6) - 1].tolist()]
