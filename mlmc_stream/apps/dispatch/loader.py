"""Turns checked parameters into cases."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mlmc_stream.apps.dispatch import fleet
from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.commitment import priority_list
from mlmc_stream.apps.dispatch.factors import Factors
from mlmc_stream.apps.dispatch.given_commitment import given_commitment
from mlmc_stream.apps.dispatch.horizon import make_horizon
from mlmc_stream.apps.dispatch.network import build_network
from mlmc_stream.apps.dispatch.parameters import ErrorModel, Parameters, Prices
from mlmc_stream.apps.dispatch.sources import read_grid
from mlmc_stream.apps.dispatch.tariff import build_tariff, with_capacities
from mlmc_stream.core.errors import unknown_name


def load_cases(
    parameters: Parameters, notes: Sequence[str] = ()
) -> Callable[[tuple[str, ...]], Case]:
    """Reads and fits once, and returns the case as a function of the units that are out."""
    grid = read_grid(parameters)
    assumed = [*grid.assumed, *notes]
    horizon = make_horizon(grid, parameters.start, parameters.timezone, parameters.hours, assumed)
    network = build_network(grid, _lost_lines(parameters), assumed)
    initial = parameters.initial or {}
    fleet.check_initial(grid, initial)
    factors = Factors(grid, horizon, parameters.error_model or ErrorModel(), assumed)
    noise, injections = factors.without(())
    demand = fleet.expected_demand(grid, horizon, noise, injections)

    slow, peakers = grid.of_kind("slow"), grid.of_kind("peaker")
    if parameters.commitment is None and grid.always_on:
        on = np.ones((len(horizon.knot_hours), len(slow)), dtype=bool)
        assumed.append("No commitment was given, so every slow unit that is in service stays on.")
    elif parameters.commitment is None:
        on = priority_list(slow, demand, initial)
        assumed.append("No commitment was given, so a priority list chose it from the forecast.")
    else:
        on = given_commitment(parameters.commitment, grid, horizon, assumed)
    outputs = fleet.initial_outputs(slow, on, demand, initial)
    if any(running and unit.id not in initial for unit, running in zip(slow, on[0], strict=True)):
        assumed.append("Initial outputs that were not given follow the merit order.")
    used = on.sum(axis=0) > 0
    committed = [unit for unit, flag in zip(slow, used, strict=True) if flag]
    tariff = build_tariff(committed, peakers, parameters.prices or Prices(), assumed)
    whole = Case(
        start=horizon.start,
        knot_hours=horizon.knot_hours,
        injections=injections,
        units=fleet.build_units(committed, on[:, used], outputs[used]),
        batteries=fleet.build_batteries(grid.of_kind("battery"), initial),
        uncertainty=noise,
        network=network,
        tariff=tariff,
        idle_units=tuple(unit.id for unit, flag in zip(slow, used, strict=True) if not flag),
        assumed=tuple(assumed),
        credit=grid.credit,
    )

    def case_for(outages: tuple[str, ...]) -> Case:
        ids = {generator.id for generator in grid.generators}
        for name in outages:
            if name not in ids:
                raise unknown_name("unit", name, ids)
        units, batteries = whole.units, whole.batteries
        running = np.array([name not in outages for name in units.ids], dtype=bool)
        working = np.array([name not in outages for name in batteries.ids], dtype=bool)
        noise, injections = factors.without(set(outages))
        return replace(
            whole,
            injections=injections,
            units=replace(units, on=units.on * running, initial=units.initial * running),
            batteries=replace(batteries, power=batteries.power * working),
            uncertainty=noise,
            tariff=with_capacities(tariff, peakers, outages),
        )

    return case_for


def _lost_lines(parameters: Parameters) -> list[str] | None:
    if isinstance(parameters.contingencies, list):
        return parameters.contingencies
    return None if parameters.contingencies in ("all", True) else []
