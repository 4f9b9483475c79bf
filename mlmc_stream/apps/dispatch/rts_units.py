"""Reads gen.csv and storage.csv of the RTS-GMLC layout."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile

import numpy as np

from mlmc_stream.apps.dispatch.grid import MAX_GENERATORS, Generator, Kind
from mlmc_stream.apps.dispatch.rts_files import Folder, bus_indices
from mlmc_stream.apps.tables import Table
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError

_KINDS: dict[str, Kind] = {
    "STEAM": "slow",
    "CC": "slow",
    "NUCLEAR": "slow",
    "CT": "peaker",
    "WIND": "wind",
    "PV": "solar",
    "RTPV": "rooftop",
    "HYDRO": "scheduled",
    "ROR": "scheduled",
    "CSP": "scheduled",
    "STORAGE": "battery",
    "SYNC_COND": "passive",
}


def read_generators(
    folder: Folder, buses: dict[str, int], assumed: list[str]
) -> tuple[Generator, ...]:
    table = folder.table("gen.csv", ("GEN UID", "Bus ID", "Unit Type", "PMax MW"), MAX_GENERATORS)
    table.require_rows()
    types = [cell.upper() for cell in table.text("Unit Type")]
    table.require(np.isin(types, list(_KINDS)), "Unit Type", f"be one of {', '.join(_KINDS)}")
    bus, maximum = bus_indices(table, "Bus ID", buses), table.amounts("PMax MW")
    plants = [
        Generator(name, _KINDS[types[i]] if maximum[i] else "passive", int(bus[i]), maximum[i])
        for i, name in enumerate(table.labels("GEN UID", unique=True))
    ]
    plants = [replace(p, fuel=kind) for p, kind in zip(plants, types, strict=True)]
    read: dict[str, Generator] = {}
    if rows := [i for i, plant in enumerate(plants) if plant.kind in ("slow", "peaker")]:
        read |= {p.id: p for p in _thermal(table.take(rows), [plants[i] for i in rows], assumed)}
    if rows := [i for i, plant in enumerate(plants) if plant.kind == "battery"]:
        read |= {p.id: p for p in _batteries(table.take(rows), [plants[i] for i in rows], folder)}
    return tuple(read.get(plant.id, plant) for plant in plants)


def read_storage(folder: Folder) -> Table:
    return folder.table("storage.csv", ("GEN UID", "Max Volume GWh"), 2 * MAX_GENERATORS)


def _thermal(table: Table, plants: list[Generator], assumed: list[str]) -> Iterator[Generator]:
    def optional(column: str) -> Floats:
        if column not in table:
            assumed.append(f"gen.csv has no column {column!r}, so it is taken as 0.")
        return table.amounts(column, default=0.0)

    minimum, ramp = table.amounts("PMin MW"), 60 * table.amounts("Ramp Rate MW/Min")
    table.require(minimum <= table.numbers("PMax MW"), "PMin MW", "not exceed 'PMax MW'")
    table.require(ramp > 0, "Ramp Rate MW/Min", "be positive")
    fuel, fuel_price = table.labels("Fuel"), table.amounts("Fuel Price $/MMBTU")
    start_cost = optional("Start Heat Cold MBTU") * fuel_price + optional("Non Fuel Start Cost $")
    up, down, upkeep = optional("Min Up Time Hr"), optional("Min Down Time Hr"), optional("VOM")
    shares, heat_rates = _heat_rate_curves(table)
    for i, plant in enumerate(plants):
        given = ~np.isnan(shares[i])
        points = shares[i, given] * plant.maximum
        average, *slopes = heat_rates[i, given] * fuel_price[i] / 1000 + upkeep[i]
        marginal = np.maximum.accumulate(slopes or [average])
        if slopes and (marginal > slopes).any():
            assumed.append(f"The marginal cost of {plant.id} is held level where it would fall.")
        starts = points[: len(marginal)]
        # The curve's first point need not be the unit's minimum output.
        beyond = np.maximum(minimum[i] - starts[1:], 0) @ np.diff(marginal)
        minimum_cost = average * points[0] + marginal[0] * (minimum[i] - points[0]) + beyond
        yield replace(
            plant,
            minimum=minimum[i],
            ramp=ramp[i],
            fuel=fuel[i],
            minimum_cost=minimum_cost,
            segment_starts=(minimum[i], *np.clip(starts[1:], minimum[i], plant.maximum)),
            marginal_costs=tuple(marginal),
            start_cost=start_cost[i],
            minimum_up_hours=up[i],
            minimum_down_hours=down[i],
        )


def _heat_rate_curves(table: Table) -> tuple[Floats, Floats]:
    """Shares of full output and BTU/kWh, as (units, points), with NaN for an unused point."""
    shares, rates = [table.amounts("Output_pct_0")], [table.amounts("HR_avg_0")]
    table.require(shares[0] <= 1, "Output_pct_0", "be a share between 0 and 1")
    for point in takewhile(
        lambda n: f"Output_pct_{n}" in table or f"HR_incr_{n}" in table, count(1)
    ):
        share_column, rate_column = f"Output_pct_{point}", f"HR_incr_{point}"
        share, rate = (table.amounts(c, default=np.nan) for c in (share_column, rate_column))
        unused = np.isnan(share) & np.isnan(rate)
        rising = (share >= shares[-1]) & (share <= 1 + 1e-6)
        table.require(unused | rising, share_column, f"lie between 'Output_pct_{point - 1}' and 1")
        table.require(unused | ~np.isnan(rate), rate_column, "be a number")
        shares.append(share)
        rates.append(rate)
    return np.column_stack(shares), np.column_stack(rates)


def _batteries(table: Table, plants: list[Generator], folder: Folder) -> Iterator[Generator]:
    column = "Storage Roundtrip Efficiency"
    percent = table.numbers(column)
    table.require((percent > 1) & (percent <= 100), column, "be a percentage, like 85")
    storage = read_storage(folder)
    if "position" in storage:
        positions = enumerate(storage.text("position"))
        storage = storage.take(i for i, position in positions if position.casefold() != "tail")
    ids = storage.labels("GEN UID", unique=True)
    for plant, efficiency in zip(plants, percent / 100, strict=True):
        if plant.id not in ids:
            raise InputError(f"{storage.path} has no head row for the battery {plant.id!r}.")
        head = storage.take([ids.index(plant.id)])
        energy, stored = head.amounts("Max Volume GWh"), head.amounts("Initial Volume GWh")
        head.require(stored <= energy, "Initial Volume GWh", "not exceed 'Max Volume GWh'")
        yield replace(
            plant, energy=1000 * energy[0], stored=1000 * stored[0], round_trip=efficiency
        )
