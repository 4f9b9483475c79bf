"""Reads the generators of a MATPOWER case, and supplies what the format lacks."""

from dataclasses import dataclass, field, replace

import numpy as np

from mlmc_stream.apps.dispatch.costs import (
    POLYNOMIAL_SEGMENTS,
    Cost,
    Polynomial,
    flat_cost,
    read_costs,
    with_cost,
)
from mlmc_stream.apps.dispatch.grid import MAX_GENERATORS, Generator, Kind, listed
from mlmc_stream.apps.dispatch.matpower_text import CaseFile, Matrix
from mlmc_stream.apps.tables import name_key
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import InputError

DEFAULT_RAMP_SHARE = 0.6
DEFAULT_MARGINAL_COST = 30.0
THERMAL = ("slow", "peaker")
_KINDS_BY_FUEL: dict[str, Kind] = {"wind": "wind", "solar": "solar"}


@dataclass
class Fleet:
    """The generators by id, while the user's table may still change them."""

    plants: dict[str, Generator] = field(default_factory=dict)
    costs: dict[str, Cost] = field(default_factory=dict)
    outputs: dict[str, float] = field(default_factory=dict)
    """The PG of those in the case."""
    out_of_service: set[str] = field(default_factory=set)

    def generators(self, assumed: list[str]) -> tuple[Generator, ...]:
        plants = {name: self._idle_if_useless(plant) for name, plant in self.plants.items()}
        notes: dict[str, list[str]] = {}

        def note(unit: Generator, applies: object, sentence: str) -> None:
            if applies:
                notes.setdefault(sentence, []).append(unit.id)

        for unit in [plant for plant in plants.values() if plant.kind in THERMAL]:
            cost = self.costs.get(unit.id, flat_cost(DEFAULT_MARGINAL_COST))
            ramp = unit.ramp or DEFAULT_RAMP_SHARE * (unit.maximum - min(unit.minimum, 0))
            plants[unit.id], is_convex = with_cost(replace(unit, ramp=ramp), cost)
            note(
                unit,
                not unit.ramp and unit.kind == "slow",
                f"With no ramp rate, these units move {DEFAULT_RAMP_SHARE:.0%} of capacity an hour",
            )
            note(
                unit,
                unit.id not in self.costs,
                f"With no cost, these units cost {DEFAULT_MARGINAL_COST:g} $/MWh",
            )
            note(
                unit,
                isinstance(cost, Polynomial) and cost.coefficients[:-2].any(),
                f"Polynomial costs are cut into {POLYNOMIAL_SEGMENTS} linear segments",
            )
            note(unit, not is_convex, "Costs that are not convex give way to their convex hull")
        assumed += [f"{sentence}: {listed(names)}." for sentence, names in notes.items()]
        return tuple(plants.values())

    def _idle_if_useless(self, plant: Generator) -> Generator:
        has_range = plant.maximum > 0 or (plant.kind == "slow" and plant.minimum < 0)
        if has_range and plant.id not in self.out_of_service:
            return plant
        return Generator(plant.id, "passive", max(plant.bus, 0), 0.0)


def read_fleet(case: CaseFile, buses: Ints) -> Fleet:
    """`buses` holds the place of each generator's bus, or −1 for one that is left out."""
    table, fleet = case.matrix("gen", MAX_GENERATORS), Fleet()
    count = len(table)
    running = (table.column("GEN_STATUS") > 0) & (buses >= 0)
    low, high, outputs = table.column("PMIN"), table.column("PMAX"), table.column("PG")
    table.require((low <= high) | ~running, "PMIN", "not exceed PMAX")
    ids = case.names("gen_name", count) or []
    if len({name_key(name) for name in ids} - {""}) < count:
        ids = [f"gen_{row}" for row in range(1, count + 1)]
    start_costs = np.zeros(count)
    if "gencost" in case and len(gencost := case.matrix("gencost", 2 * MAX_GENERATORS)):
        if len(gencost) not in (count, 2 * count):
            raise InputError(
                f"{case.path} has {len(gencost)} rows in mpc.gencost, but {count} in mpc.gen."
            )
        # A second half prices reactive power.
        gencost = gencost.take(np.arange(len(gencost)) < count)
        fleet.costs = dict(zip(ids, read_costs(gencost), strict=True))
        start_costs = gencost.column("STARTUP")
    fuels, ramps = case.names("genfuel", count) or ["unknown"] * count, _ramps(table)
    for row, name in enumerate(ids):
        fleet.plants[name] = Generator(
            name,
            _KINDS_BY_FUEL.get(fuels[row].casefold(), "slow"),
            int(buses[row]),
            maximum=float(high[row]),
            minimum=float(low[row]),
            ramp=float(ramps[row]),
            fuel=fuels[row],
            start_cost=float(start_costs[row]),
        )
        fleet.outputs[name] = float(outputs[row])
    fleet.out_of_service = {ids[row] for row in np.flatnonzero(~running)}
    return fleet


def _ramps(table: Matrix) -> Floats:
    """MW an hour by the longest period that has a limit, or 0."""
    ramps = np.zeros(len(table))
    for column, minutes in (("RAMP_AGC", 1), ("RAMP_10", 10), ("RAMP_30", 30)):
        limits = table.column(column, optional=True, unlimited=True)
        ramps = np.where(limits > 0, limits * 60 / minutes, ramps)
    return ramps
