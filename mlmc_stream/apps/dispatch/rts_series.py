"""Reads the day-ahead and real-time series of the RTS-GMLC layout."""

from bisect import bisect_left
from collections.abc import Sequence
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
    clock_text,
    within_capacity,
)
from mlmc_stream.apps.dispatch.rts_files import Folder
from mlmc_stream.apps.dispatch.rts_units import read_storage
from mlmc_stream.apps.tables import Table, name_key, read_table
from mlmc_stream.core.arrays import Floats, Ints

_STAMP = ("Year", "Month", "Day", "Period")
_DAY_MINUTES = 24 * 60
_USUAL_FILES = {
    "area": "Load/{}_regional_Load.csv",
    "WIND": "WIND/{}_wind.csv",
    "PV": "PV/{}_pv.csv",
    "RTPV": "RTPV/{}_rtpv.csv",
    "HYDRO": "Hydro/{}_hydro.csv",
    "ROR": "Hydro/{}_hydro.csv",
    "CSP": "CSP/{}_Natural_Inflow.csv",
}


class SeriesFiles:
    """Each series is in the file that timeseries_pointers.csv names, or else in the usual one."""

    def __init__(self, folder: Folder, plants: Sequence[Generator], areas: Sequence[str]) -> None:
        self._folder = folder
        self._pointers = _read_pointers(folder)
        self._plants = {p.id: p for p in plants if p.kind in KINDS_WITH_SERIES}
        self._keys: list[SeriesKey] = [("area", area) for area in areas]
        self._keys += [("unit", name) for name in self._plants]

    def forecasts(self) -> dict[SeriesKey, Forecast]:
        forecasts = {}
        for path, keys in self._files("DAY_AHEAD", self._keys).items():
            table, minutes = _in_order(read_table(path, _STAMP), 60)
            _require_consecutive(table, minutes, 60)
            for key, values in self._values(table, keys).items():
                forecasts[key] = Forecast(int(minutes[0]), values)
        return forecasts

    def observe(self, periods: Ints) -> dict[SeriesKey, Floats]:
        scheduled = {("unit", p.id) for p in self._plants.values() if p.kind == "scheduled"}
        uncertain = [key for key in self._keys if key not in scheduled]
        observed = {}
        for path, keys in self._files("REAL_TIME", uncertain).items():
            table, minutes = _window(read_table(path, _STAMP), int(periods[0]), int(periods[-1]))
            for key, values in self._values(table, keys).items():
                observed[key] = np.full(len(periods), np.nan)
                observed[key][np.searchsorted(periods, minutes)] = values
        return observed

    def _files(self, simulation: str, keys: list[SeriesKey]) -> dict[Path, list[SeriesKey]]:
        keys_by_name: dict[str, list[SeriesKey]] = {}
        for key in keys:
            usual = _USUAL_FILES["area" if key[0] == "area" else self._plants[key[1]].fuel]
            pointer = self._pointers.get((name_key(simulation), key[0], key[1]))
            name = pointer or f"../timeseries_data_files/{usual.format(simulation)}"
            if pointer or simulation == "DAY_AHEAD" or self._folder.has(name):
                keys_by_name.setdefault(name, []).append(key)
        return {self._folder.find(name): keys for name, keys in keys_by_name.items()}

    def _values(self, table: Table, keys: list[SeriesKey]) -> dict[SeriesKey, Floats]:
        series = {}
        for key, values in zip(keys, table.matrix([name for _, name in keys]).T, strict=True):
            capacity = None if key[0] == "area" else self._plants[key[1]].maximum
            series[key] = within_capacity(table, key[1], values, capacity)
        return series


def _read_pointers(folder: Folder) -> dict[tuple[str, str, str], str]:
    if not folder.has("timeseries_pointers.csv"):
        return {}
    columns = ("Simulation", "Category", "Object", "Parameter", "Data File")
    table = folder.table("timeseries_pointers.csv", columns, 100_000)
    inside = np.array([folder.holds(name) for name in table.labels("Data File")], dtype=bool)
    table.require(inside, "Data File", "be a relative path inside the grid's folder")
    owners = {
        ("area", "mwload"): "area",
        ("generator", "pmaxmw"): "unit",
        ("generator", "naturalinflow"): "unit",
    }
    # The inflow of a solar field is listed under the name of its storage.
    units = {}
    if folder.has("storage.csv") and "Storage" in (storage := read_storage(folder)):
        units = dict(zip(storage.text("Storage"), storage.text("GEN UID"), strict=True))
    rows = zip(*(table.labels(column) for column in columns), strict=True)
    return {
        (name_key(simulation), owner, units.get(name, name)): file
        for simulation, category, name, parameter, file in rows
        if (owner := owners.get((name_key(category), name_key(parameter))))
    }


def _minutes(table: Table, step: int) -> Ints:
    """The clock minute at which each row's period begins."""
    stamps = table.matrix(_STAMP)
    limits = ((FIRST_YEAR, LAST_YEAR), (1, 12), (1, 31), (1, _DAY_MINUTES // step))
    for column, values, (low, high) in zip(_STAMP, stamps.T, limits, strict=True):
        whole = (values == np.round(values)) & (values >= low) & (values <= high)
        table.require(whole, column, f"be a whole number from {low} to {high}")
    year, month, day, period = stamps.T.astype(np.int64)
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    table.require(days.astype("datetime64[M]") == months, "Day", "be a day of that month")
    minutes: Ints = days.astype(np.int64) * _DAY_MINUTES + (period - 1) * step
    return minutes


def _in_order(table: Table, step: int) -> tuple[Table, Ints]:
    minutes = _minutes(table, step)
    order = np.argsort(minutes, kind="stable")
    return table.take(order.tolist()), minutes[order]


def _require_consecutive(table: Table, minutes: Ints, step: int) -> None:
    def period(minute: int) -> str:
        return f"period {minute % _DAY_MINUTES // step + 1} of {clock_text(minute)[:10]}"

    table.require_rows()
    for before in np.flatnonzero(np.diff(minutes) != step)[:1].tolist():
        if minutes[before] == minutes[before + 1]:
            reason = f"{period(minutes[before])} is also in row {table.rows[before]}"
        else:
            reason = f"{period(minutes[before] + step)} is missing before this row"
        raise table.error(before + 1, reason)


def _window(table: Table, first: int, last: int) -> tuple[Table, Ints]:
    """The rows of the five-minute periods from `first` to `last`, as far as the file has them."""
    if not len(table):
        return table, np.zeros(0, dtype=np.int64)

    def minute(index: int) -> int:
        return int(_minutes(table.take([index]), PERIOD_MINUTES)[0])

    # In a file that is in order, bisection finds the window, and the other rows are never parsed.
    begin, end = minute(0), minute(len(table) - 1)
    expected = np.arange(max(first, begin), min(last, end) + 1, PERIOD_MINUTES)
    rows = [bisect_left(range(len(table)), at, key=minute) for at in (first, last + 1)]
    window = table.take(range(*rows))
    minutes = _minutes(window, PERIOD_MINUTES)
    if end - begin == PERIOD_MINUTES * (len(table) - 1) and np.array_equal(minutes, expected):
        return window, minutes
    table, minutes = _in_order(table, PERIOD_MINUTES)
    low, high = np.searchsorted(minutes, [first, last + 1]).tolist()
    # A neighbour on the far side of an edge shows whether the window lacks its outer periods.
    before = low - (low > 0 and (low == len(table) or minutes[low] > first))
    after = high + (0 < high < len(table) and minutes[high - 1] < last)
    if low < len(table) and high > 0:
        _require_consecutive(
            table.take(range(before, after)), minutes[before:after], PERIOD_MINUTES
        )
    return table.take(range(low, high)), minutes[low:high]
