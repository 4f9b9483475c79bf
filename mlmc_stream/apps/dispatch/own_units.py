"""Reads the `units` and `storage` tables, which hold what a MATPOWER case cannot."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from mlmc_stream.apps.dispatch.costs import flat_cost
from mlmc_stream.apps.dispatch.grid import MAX_GENERATORS, Generator, Kind, listed
from mlmc_stream.apps.dispatch.matpower_units import THERMAL, Fleet
from mlmc_stream.apps.tables import Table, name_key, read_table
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError, unknown_name

_KINDS: dict[str, Kind] = {
    "slow": "slow",
    "peaker": "peaker",
    "wind": "wind",
    "solar": "solar",
    "rooftop": "rooftop",
    "scheduled": "scheduled",
    "off": "passive",
}
_FIELDS = {
    "min_mw": "minimum",
    "max_mw": "maximum",
    "ramp_mw_per_hour": "ramp",
    "start_cost": "start_cost",
    "min_up_hours": "minimum_up_hours",
    "min_down_hours": "minimum_down_hours",
}
UNIT_COLUMNS = ("id", "kind", "bus", *_FIELDS, "marginal_cost", "fuel")
STORAGE_COLUMNS = ("id", "bus", "power_mw", "energy_mwh", "initial_mwh", "round_trip_percent")
DEFAULT_ROUND_TRIP_PERCENT = 85.0
_TOTALS = set(map(name_key, ("total", "totals", "grand total", "sum")))


def change_units(path: Path, fleet: Fleet, buses: Mapping[str, int]) -> None:
    """A row changes the unit with its id, where its cells are not blank, or else adds one."""
    table = _read(path, UNIT_COLUMNS)
    known = {name_key(name): name for name in fleet.plants}
    numbers = {name: _amounts(table, name, np.nan) for name in (*_FIELDS, "marginal_cost")}
    table.require(numbers["ramp_mw_per_hour"] != 0, "ramp_mw_per_hour", "be positive, or blank")
    kinds, fuels = _optional_text(table, "kind"), _optional_text(table, "fuel")
    has_bus = [bool(cell) for cell in _optional_text(table, "bus")]
    for row, label in enumerate(table.labels("id")):
        name = known.get(name_key(label), label)
        given = {column: float(mw[row]) for column, mw in numbers.items() if not np.isnan(mw[row])}
        changes: dict[str, Any] = {_FIELDS[c]: value for c, value in given.items() if c in _FIELDS}
        if kinds[row]:
            if (kind := kinds[row].casefold()) not in _KINDS:
                raise table.cell_error(row, "kind", f"but it must be one of {', '.join(_KINDS)}")
            changes["kind"] = _KINDS[kind]
        if has_bus[row] and name not in fleet.out_of_service:
            changes["bus"] = _buses(table.take([row]), buses)[0]
        if fuels[row]:
            changes["fuel"] = fuels[row]
        if "marginal_cost" in given:
            fleet.costs[name] = flat_cost(given["marginal_cost"])
        if name not in fleet.plants and not {"kind", "bus", "maximum"} <= changes.keys():
            reason = f"the grid has no unit {name!r}, and a new one needs a kind, a bus and max_mw"
            raise table.error(row, reason)
        blank = Generator(name, "passive", 0, 0.0, fuel="unknown")
        plant = fleet.plants[name] = replace(fleet.plants.get(name, blank), **changes)
        if plant.kind in THERMAL and plant.minimum > plant.maximum:
            limits = f"{plant.minimum:g} MW, above its maximum of {plant.maximum:g} MW"
            raise table.error(row, f"the minimum output of {name} is {limits}")


def read_batteries(
    path: Path, others: Collection[Generator], buses: Mapping[str, int], assumed: list[str]
) -> tuple[Generator, ...]:
    table = _read(path, STORAGE_COLUMNS)
    ids, taken = table.labels("id"), {name_key(plant.id) for plant in others}
    is_new = np.array([name_key(name) not in taken for name in ids], dtype=bool)
    table.require(is_new, "id", "differ from the id of every generator")
    is_battery = np.array([name_key(name) not in _TOTALS for name in ids], dtype=bool)
    table.require(is_battery, "id", "name one battery, not a total")
    power, energy = _amounts(table, "power_mw"), _amounts(table, "energy_mwh")
    stored = _amounts(table, "initial_mwh", np.nan)
    table.require(~(stored > energy), "initial_mwh", "not exceed 'energy_mwh'")
    percent = _amounts(table, "round_trip_percent", np.nan)
    table.require(~((percent <= 1) | (percent > 100)), "round_trip_percent", "be like 85")
    for values, default, sentence in (
        (stored, energy / 2, "start half full"),
        (
            percent,
            DEFAULT_ROUND_TRIP_PERCENT,
            f"return {DEFAULT_ROUND_TRIP_PERCENT:g}% of a charge",
        ),
    ):
        if names := listed([ids[row] for row in np.flatnonzero(np.isnan(values))]):
            assumed.append(f"For want of a figure, these batteries {sentence}: {names}.")
        np.copyto(values, default, where=np.isnan(values))
    return tuple(
        Generator(name, "battery", bus, mw, energy=mwh, stored=first, round_trip=share)
        for name, bus, mw, mwh, first, share in zip(
            ids, _buses(table, buses), power, energy, stored, percent / 100, strict=True
        )
    )


def _read(path: Path, columns: Sequence[str]) -> Table:
    table = read_table(path, columns, MAX_GENERATORS)
    # Most columns are optional, so one that is misspelt would pass for absent. Remarks are let be.
    allowed = list(map(name_key, columns))
    for name in table.header:
        if (
            name
            and name_key(name) not in allowed
            and (get_close_matches(name_key(name), allowed) or table.has_numbers(name))
        ):
            error = unknown_name("column", name, columns)
            raise InputError(f"{path}, row {table.header_row}: {error}")
    keys = [name_key(name) for name in table.labels("id")]
    first = np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1])
    table.require(first, "id", "differ from those of the rows before")
    return table


def _optional_text(table: Table, column: str) -> list[str]:
    return table.text(column) if column in table else [""] * len(table)


def _amounts(table: Table, column: str, default: float | None = None) -> Floats:
    return table.amounts(column, default, signed=column in ("min_mw", "marginal_cost"))


def _buses(table: Table, buses: Mapping[str, int]) -> list[int]:
    return list(map(int, table.places("bus", buses, "be the number of a bus that is in service")))
