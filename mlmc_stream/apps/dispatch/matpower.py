"""Reads the buses and branches of a MATPOWER case, and joins them to its units and series."""

from collections import Counter
from pathlib import Path

import numpy as np

from mlmc_stream.apps.dispatch.grid import MAX_GENERATORS, Grid, Line, listed
from mlmc_stream.apps.dispatch.matpower_text import CaseFile, Matrix
from mlmc_stream.apps.dispatch.matpower_units import read_fleet
from mlmc_stream.apps.dispatch.network import MAX_BUSES, MAX_LINES, mainland
from mlmc_stream.apps.dispatch.own_series import OwnSeries
from mlmc_stream.apps.dispatch.own_units import change_units, read_batteries
from mlmc_stream.apps.dispatch.parameters import Parameters
from mlmc_stream.core.arrays import Bools, Floats, Ints
from mlmc_stream.core.errors import InputError

EMERGENCY_MARGIN = 1.2
_ISOLATED = 4


def read_matpower(path: Path, parameters: Parameters) -> Grid:
    case, assumed = CaseFile(path), list[str]()
    buses = _Buses(case, assumed)
    lines = _read_lines(case, buses, assumed)
    fleet = read_fleet(case, buses.places(buses.generators, "GEN_BUS"))
    places = {label: place for place, label in enumerate(buses.labels)}
    if parameters.units:
        change_units(parameters.units, fleet, places)
    generators = fleet.generators(assumed)
    if parameters.storage:
        generators += read_batteries(parameters.storage, generators, places, assumed)

    load = buses.table.column("PD")
    if not load.sum() > 0:
        raise InputError(f"{path} has no load: the PD of its buses add up to {load.sum():g} MW.")
    areas = _labels(buses.table.column("BUS_AREA"))
    series = OwnSeries(parameters, areas, load, generators, fleet.outputs, assumed)
    # An area that takes nothing on balance has no load to scale, so its buses stay as they are.
    scaled = np.array([("area", area) in series.forecasts for area in series.areas])
    cycles = any(
        unit.kind == "slow" and unit.minimum_up_hours + unit.minimum_down_hours
        for unit in generators
    )
    return Grid(
        buses=tuple(buses.labels),
        areas=tuple(series.areas),
        load=load * scaled,
        transfers=_dc_transfers(case, buses, assumed) - buses.table.column("GS") - load * ~scaled,
        lines=lines,
        generators=generators,
        forecasts=series.forecasts,
        observe=series.observe,
        ends_step=series.ends_step,
        default_start=series.default_start,
        measured_until=min(series.measured_ends, default=None),
        steady_zone=series.steady_zone,
        assumed=tuple(assumed),
        always_on=not cycles,
    )


class _Buses:
    """The buses that are in service and joined to the grid, and where the others refer to."""

    def __init__(self, case: CaseFile, assumed: list[str]) -> None:
        table = case.matrix("bus", MAX_BUSES)
        if not len(table):
            raise InputError(f"{case.path} has no rows in mpc.bus.")
        self.branches, self.generators = (
            case.matrix("branch", MAX_LINES),
            case.matrix("gen", MAX_GENERATORS),
        )
        self._numbers = numbers = table.column("BUS_I")
        table.require(numbers == np.round(numbers), "BUS_I", "be a whole number")
        first = np.isin(np.arange(len(table)), np.unique(numbers, return_index=True)[1])
        table.require(first, "BUS_I", "differ from those of the rows before")
        kept = self._in_service(table)
        if dropped := listed(_labels(numbers[~kept])):
            assumed.append(f"Isolated buses are left out, with all that is at them: {dropped}.")
        self.table, self.labels = table.take(kept), _labels(numbers[kept])
        self._places = np.where(kept, np.cumsum(kept) - 1, -1)

    def places(self, matrix: Matrix, column: str) -> Ints:
        """The place in the grid of the bus that each row names, or −1 if it is left out."""
        return self._places[self._rows(matrix, column)]

    def _rows(self, matrix: Matrix, column: str) -> Ints:
        numbers, order = matrix.column(column), np.argsort(self._numbers)
        matrix.require(np.isin(numbers, self._numbers), column, "be a BUS_I of mpc.bus")
        return order[np.searchsorted(self._numbers[order], numbers)]

    def _in_service(self, table: Matrix) -> Bools:
        live = table.column("BUS_TYPE") != _ISOLATED
        from_bus, to_bus = (self._rows(self.branches, end) for end in ("F_BUS", "T_BUS"))
        closed = (self.branches.column("BR_STATUS") > 0) & live[from_bus] & live[to_bus]
        connected: Bools = mainland(len(table), from_bus[closed], to_bus[closed]) & live
        used = (table.column("PD") != 0) | (table.column("GS") != 0)
        running = self.generators.column("GEN_STATUS") > 0
        used[self._rows(self.generators, "GEN_BUS")[running]] = True
        rule = "be joined to the rest of the grid by a branch in service, or have BUS_TYPE 4"
        table.require(connected | ~live | ~used, "BUS_I", rule)
        return connected


def _labels(numbers: Floats) -> list[str]:
    return [f"{number:.15g}" for number in numbers]


def _read_lines(case: CaseFile, buses: _Buses, assumed: list[str]) -> tuple[Line, ...]:
    table, seen, ids = buses.branches, Counter[str](), []
    for ends in zip(_labels(table.column("F_BUS")), _labels(table.column("T_BUS")), strict=True):
        seen[name := "-".join(ends)] += 1
        ids.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    from_bus, to_bus = buses.places(table, "F_BUS"), buses.places(table, "T_BUS")
    present = (from_bus >= 0) & (to_bus >= 0)
    closed = present & (table.column("BR_STATUS") > 0)
    table.require((from_bus != to_bus) | ~closed, "T_BUS", "differ from F_BUS")
    reactance, tap = table.column("BR_X"), table.column("TAP")
    table.require((np.abs(reactance) > 1e-9) | ~closed, "BR_X", "be a reactance other than zero")
    table.require(tap >= 0, "TAP", "not be negative")
    reactance = np.where(closed, reactance * np.where(tap > 0, tap, 1), 1)
    shift = -case.base_mva() * np.radians(table.column("SHIFT")) / reactance
    normal, emergency = _ratings(table, closed, assumed)
    columns = (from_bus, to_bus, reactance, normal, emergency, shift, closed)
    rows = zip(ids, *(column.tolist() for column in columns), strict=True)
    return tuple(Line(*row) for row, kept in zip(rows, present, strict=True) if kept)


def _ratings(table: Matrix, closed: Bools, assumed: list[str]) -> tuple[Floats, Floats]:
    ratings = {name: table.column(name, unlimited=True) for name in ("RATE_A", "RATE_B", "RATE_C")}
    for name, values in ratings.items():
        table.require(values >= 0, name, "be positive, or 0 for no limit")
    normal, emergency = ratings["RATE_A"], np.maximum(ratings["RATE_B"], ratings["RATE_C"])
    lacking = (normal > 0) & (emergency <= normal)
    if count := (lacking & closed).sum():
        assumed.append(
            f"After a line outage, {count} of the lines may carry {EMERGENCY_MARGIN} × RATE_A, "
            "as neither RATE_B nor RATE_C is higher than that rating."
        )
    emergency = np.where(lacking, EMERGENCY_MARGIN * normal, emergency)
    return np.where(normal > 0, normal, np.inf), np.where(emergency > 0, emergency, np.inf)


def _dc_transfers(case: CaseFile, buses: _Buses, assumed: list[str]) -> Floats:
    transfers = np.zeros(len(buses.labels))
    if "dcline" in case:
        table = case.matrix("dcline", MAX_LINES)
        from_bus, to_bus = buses.places(table, "F_BUS"), buses.places(table, "T_BUS")
        closed = (table.column("BR_STATUS") > 0) & (from_bus >= 0) & (to_bus >= 0)
        sent = table.column("PF")
        lost = table.column("LOSS0", optional=True) + sent * table.column("LOSS1", optional=True)
        np.subtract.at(transfers, from_bus[closed], sent[closed])
        np.add.at(transfers, to_bus[closed], (sent - lost)[closed])
        if closed.any():
            assumed.append("Each DC line carries its PF all through the plan.")
    return transfers
