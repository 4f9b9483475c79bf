"""Reads users' forecasts and measurements: a column of times, and one of MW for each series."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from mlmc_stream.apps.dispatch.grid import (
    FIRST_YEAR,
    KINDS_WITH_SERIES,
    LAST_YEAR,
    PERIOD_MINUTES,
    Forecast,
    Generator,
    SeriesKey,
    clock_minutes,
    clock_time,
    listed,
    within_capacity,
)
from mlmc_stream.apps.dispatch.horizon import named_zone
from mlmc_stream.apps.dispatch.parameters import Parameters
from mlmc_stream.apps.dispatch.series_times import read_times, steady_minutes, steady_zone
from mlmc_stream.apps.tables import Table, name_key, read_dated_table
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import InputError, unknown_name

TOTAL = "total"
UNDATED_START = datetime(2020, 1, 1)
_LONGEST_STEP = 60
_HEADING = re.compile(r"(.*?)(?:[(\[]?(forecast|actual)s?[)\]]?)?(?:[(\[]?mw[)\]]?)?")


@dataclass(frozen=True, eq=False)
class _Column:
    """The cells that are not blank, in the order of time."""

    table: Table
    name: str
    rows: Ints
    minutes: Ints
    values: Floats

    @property
    def step(self) -> int:
        return int(np.diff(self.minutes).min(initial=_LONGEST_STEP))


class OwnSeries:
    """The forecasts and measurements of a grid whose `load` and `outputs` stand in for the rest."""

    def __init__(
        self,
        parameters: Parameters,
        areas: Sequence[str],
        load: Floats,
        generators: Sequence[Generator],
        outputs: Mapping[str, float],
        assumed: list[str],
    ) -> None:
        self._plants = {plant.id: plant for plant in generators}
        self._zone = named_zone(parameters.timezone)
        self._keys: dict[str, SeriesKey] = {name: ("unit", name) for name in self._plants}
        self._keys |= {f"load_{area}": ("area", area) for area in areas} | {"load": ("area", TOTAL)}
        given = [parameters.series] if isinstance(parameters.series, Path) else parameters.series
        predicted, self._measured = self._read(given or [], parameters.start)
        self.forecasts = {key: self._forecast(column) for key, column in predicted.items()}
        self.measured_ends = [int(c.minutes[-1]) + c.step for c in self._measured.values()]
        self.default_start = self._default_start(parameters.hours)

        self.areas = [TOTAL] * len(areas) if ("area", TOTAL) in predicted else list(areas)
        usual: dict[SeriesKey, float] = {
            ("area", area): total
            for area in dict.fromkeys(self.areas)
            if (total := float(load[np.array(self.areas) == area].sum())) > 0
        }
        for plant in generators:
            if plant.kind in KINDS_WITH_SERIES:
                usual["unit", plant.id] = np.clip(outputs.get(plant.id, np.nan), 0, plant.maximum)
        for key, column in (*predicted.items(), *self._measured.items()):
            if key not in usual or key not in predicted:
                why = "has no load in the grid, or is part of 'load'"
                why = why if key in predicted else "has no forecast"
                raise _heading_error(column.table, f"{column.name!r} {why}.")
        self._hold_steady({k: mw for k, mw in usual.items() if k not in predicted}, assumed)

    def observe(self, periods: Ints) -> dict[SeriesKey, Floats]:
        return {key: self._actual(key, column, periods) for key, column in self._measured.items()}

    def ends_step(self, key: SeriesKey, minute: int) -> bool:
        column = self._measured[key]
        return column.step <= PERIOD_MINUTES or minute - column.step in column.minutes

    def _read(
        self, paths: Sequence[Path], start: datetime | None
    ) -> tuple[dict[SeriesKey, _Column], dict[SeriesKey, _Column]]:
        files = [(*dated, read_times(*dated, self._zone)) for dated in map(read_dated_table, paths)]
        self.steady_zone = steady_zone(files[0][2] if files else [], self._zone, start)
        found: tuple[dict[SeriesKey, _Column], dict[SeriesKey, _Column]] = {}, {}
        for table, time_column, times in files:
            minutes = steady_minutes(table, time_column, times, self.steady_zone)
            order = np.argsort(minutes, kind="stable")
            for place in np.flatnonzero(np.diff(minutes[order]) == 0)[:1]:
                reason = f"as in row {table.rows[order[place]]}{self._hint}"
                raise table.cell_error(order[place + 1], time_column, reason)
            for name, key, is_actual in self._headings(table, time_column):
                capacity = self._plants[key[1]].maximum if key[0] == "unit" else None
                values = within_capacity(table, name, table.numbers(name, np.nan), capacity)
                rows = order[np.isfinite(values[order])]
                if (other := found[is_actual].get(key)) and len(rows):
                    repeat = f"{name!r} repeats {other.name!r} of {other.table.path}."
                    raise _heading_error(table, repeat)
                if len(rows):
                    found[is_actual][key] = _Column(table, name, rows, minutes[rows], values[rows])
        return found

    def _headings(self, table: Table, time_column: str) -> Iterator[tuple[str, SeriesKey, bool]]:
        keys = {name_key(name): key for name, key in self._keys.items()}
        for name in table.header:
            if name in ("", time_column):
                continue
            parts = _HEADING.fullmatch(name_key(name))
            stem, role = parts.groups() if parts and name_key(name) not in keys else (name, None)
            if (key := keys.get(name_key(stem))) is None:
                if not table.has_numbers(name):
                    continue
                names = [f"{known}{end}" for known in self._keys for end in ("", "_actual")]
                raise _heading_error(table, str(unknown_name("unit or load", name, names)))
            kind = self._plants[key[1]].kind if key[0] == "unit" else None
            if kind in ("slow", "peaker", "battery"):
                advice = "in the units file, give it the kind wind, solar, rooftop or scheduled"
                raise _heading_error(table, f"{key[1]} has no use for a series: {advice}.")
            if kind != "passive":
                yield name, key, role == "actual"

    @property
    def _hint(self) -> str:
        return "" if self.steady_zone else " (if the clocks change here, give the timezone)"

    def _shown(self, minute: int) -> str:
        time = clock_time(minute, self.steady_zone)
        return (time.astimezone(self._zone) if self._zone else time).isoformat(timespec="minutes")

    def _forecast(self, column: _Column) -> Forecast:
        step = column.step
        for place in np.flatnonzero(np.diff(column.minutes) != step)[:1]:
            missing = self._shown(column.minutes[place] + step)
            reason = f"{column.name!r} has no value for {missing}, before this row{self._hint}"
            raise column.table.error(column.rows[place + 1], reason)
        return Forecast(int(column.minutes[0]), column.values, step)

    def _default_start(self, hours: int) -> datetime:
        """Where the measurements end, if the plan fits after them, or else the first time."""
        if not self.forecasts:
            return UNDATED_START
        start = max(forecast.begin for forecast in self.forecasts.values())
        latest = min(forecast.end for forecast in self.forecasts.values()) - 60 * hours
        now = max(self.measured_ends, default=start)
        start = now if start < now <= latest else start
        return clock_time(start + -start % PERIOD_MINUTES, self.steady_zone)

    def _hold_steady(self, megawatts: Mapping[SeriesKey, float], assumed: list[str]) -> None:
        begin, end = (clock_minutes(datetime(year, 1, 1)) for year in (FIRST_YEAR, LAST_YEAR))
        for key, value in megawatts.items():
            if np.isnan(value):
                raise InputError(f"The new unit {key[1]} needs a forecast: add it to the series.")
            self.forecasts[key] = Forecast(begin, np.array([value]), end - begin)
        for owner, what in (("area", "areas keep the PD"), ("unit", "units keep the PG")):
            if names := listed([name for kind, name in megawatts if kind == owner]):
                assumed.append(f"With no series, these {what} of the grid file: {names}.")

    def _actual(self, key: SeriesKey, column: _Column, periods: Ints) -> Floats:
        minutes, step = column.minutes, column.step
        if step < PERIOD_MINUTES:
            first, last = np.searchsorted(minutes, [periods, periods + PERIOD_MINUTES])
            sums = np.concatenate([[0], np.cumsum(column.values)])
            means: Floats = (sums[last] - sums[first]) / np.where(
                last > first, last - first, np.nan
            )
            return means
        middles = periods.astype(float) + PERIOD_MINUTES / 2
        rows = np.searchsorted(minutes, middles, side="right") - 1
        ends = minutes[rows] + step
        is_known = (rows >= 0) & (middles < ends) & (ends <= periods[-1] + PERIOD_MINUTES)
        values = np.where(is_known, column.values[rows], np.nan)
        # Within a longer step the forecast lends its shape, or every ramp would pass for an error.
        plant = self._plants[key[1]] if key[0] == "unit" else None
        sunlit = plant is not None and plant.kind in ("solar", "rooftop")
        forecast, inside = self.forecasts[key], np.arange(PERIOD_MINUTES / 2, step, PERIOD_MINUTES)
        level = forecast.at((minutes[rows, None] + inside).ravel(), sunlit).reshape(len(rows), -1)
        values += forecast.at(middles, sunlit) - level.mean(axis=1)
        return np.clip(values, 0, plant.maximum if plant else np.inf)


def _heading_error(table: Table, sentence: str) -> InputError:
    return InputError(f"{table.path}, row {table.header_row}: {sentence}")
