"""A grid that is read and fitted once, and gives the case of any situation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mlmc_stream.apps.dispatch import fleet
from mlmc_stream.apps.dispatch.anchoring import anchored_batteries, anchored_units, holding
from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Case, Network, Uncertainty
from mlmc_stream.apps.dispatch.factor import Forecasts, Seen
from mlmc_stream.apps.dispatch.grid import PERIOD_MINUTES, Grid, clock_time
from mlmc_stream.apps.dispatch.history import fit_history
from mlmc_stream.apps.dispatch.horizon import Horizon, make_horizon
from mlmc_stream.apps.dispatch.network import build_network
from mlmc_stream.apps.dispatch.new_forecasts import with_forecasts
from mlmc_stream.apps.dispatch.outlook import outlook
from mlmc_stream.apps.dispatch.parameters import ErrorModel, Parameters, Prices
from mlmc_stream.apps.dispatch.roster import Roster
from mlmc_stream.apps.dispatch.situation import Memory, Situation
from mlmc_stream.apps.dispatch.sources import read_grid
from mlmc_stream.apps.dispatch.tariff import build_tariff, with_capacities
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import InputError

_HOUR, _QUARTER = 12, 3


class System:
    def __init__(
        self, parameters: Parameters, notes: Sequence[str] = (), replayed: int = 0
    ) -> None:
        self.grid = grid = _for_replay(read_grid(parameters), replayed, parameters.hours)
        assumed = [*grid.assumed, *notes]
        self.hours = parameters.hours
        self.first = first = make_horizon(
            grid, parameters.start, parameters.timezone, self.hours, assumed
        )
        """The horizon before any update. All hours count from its start."""
        self._contingencies = _lost_lines(parameters)
        self._network = build_network(grid, self._contingencies, assumed)
        self._changed_network: tuple[object, Network] = (None, self._network)
        initial = parameters.initial or {}
        fleet.check_initial(grid, initial)
        model = parameters.error_model or ErrorModel()
        self.history = fit_history(grid, self.minute(0), model, assumed)
        self._first_outlook = outlook(
            grid, self.history, grid.forecasts, first, self.history.seen, {}
        )
        demand = fleet.expected_demand(grid, first.knot_hours, *self._first_outlook, {})
        self.roster = Roster(grid, first, parameters.commitment, demand, initial, assumed)
        slow, on = self.roster.units, self.roster.first
        outputs = fleet.initial_outputs(slow, on, demand, initial)
        if any(running and u.id not in initial for u, running in zip(slow, on[0], strict=True)):
            assumed.append("Initial outputs that were not given follow the merit order.")
        committed = [unit for unit, flag in zip(slow, on.sum(axis=0), strict=True) if flag]
        prices = parameters.prices or Prices()
        self.tariff = build_tariff(committed, grid.of_kind("peaker"), prices, assumed)
        values = {unit.id: float(mw) for unit, mw in zip(slow, outputs, strict=True)}
        values |= {
            plant.id: initial.get(plant.id, plant.stored) for plant in grid.of_kind("battery")
        }
        self.first_memory = Memory(
            values=values, seen=self.history.seen, derived=self.roster.first_derived
        )
        self.assumed = tuple(assumed)

    def minute(self, hours: float) -> int:
        return round(self.first.clock(np.array([hours], dtype=float)).item())

    def shown(self, hours: float) -> str:
        return self.first.time_at(hours).isoformat(timespec="minutes")

    def horizon(self, begin: float, knot_hours: Floats) -> Horizon:
        return replace(self.first, start=self.first.time_at(begin), knot_hours=knot_hours)

    def forecasts(self, situation: Situation, memory: Memory) -> Forecasts:
        if situation.forecasts is None:
            return self.grid.forecasts
        # The priority list looks over a day past the horizon.
        ahead = self.horizon(memory.now, np.array([0.0, self.hours + 48]))
        begin = memory.forecasts_from - memory.now
        return with_forecasts(self.grid, situation.forecasts, ahead, begin)

    def periods_ahead(self, forecasts: Forecasts, now: float, hours: float) -> int:
        """How many five-minute periods of so many hours the forecasts cover."""
        horizon = self.horizon(now, np.array([0.0, hours]))
        end = min(series.end for series in forecasts.values())
        return int((horizon.clock(horizon.instant_hours) < end).sum())

    def outlook(
        self, situation: Situation, memory: Memory, begin: float, knot_hours: Floats
    ) -> tuple[Uncertainty, Floats]:
        seen = {name: Seen(mw, hours - begin) for name, (mw, hours) in memory.seen.items()}
        available = fleet.available_shares(self.grid, situation)
        forecasts, horizon = self.forecasts(situation, memory), self.horizon(begin, knot_hours)
        return outlook(self.grid, self.history, forecasts, horizon, seen, available)

    def case(self, situation: Situation, knots: Ints | None = None) -> Case:
        """`knots`, in five-minute periods from the present, replace the usual ones."""
        grid, memory = self.grid, situation.memory or self.first_memory
        hours = (self._knots(situation, memory) if knots is None else knots) / _HOUR
        if knots is None and situation == Situation():
            noise, injections = self._first_outlook
        else:
            noise, injections = self.outlook(situation, memory, memory.now, hours)
        available = fleet.available_shares(grid, situation)
        slow, on = self.roster.units, self.roster.shares(situation, memory, memory.now + hours)
        outputs = np.array([memory.values.get(unit.id, 0.0) for unit in slow])
        used = on.any(axis=0) | (outputs != 0)
        if not (used.any() or grid.of_kind("battery")):
            used[:1] = True  # A problem needs a variable, if only one that is held at 0.
        planned = [unit for unit, flag in zip(slow, used, strict=True) if flag]
        units = fleet.build_units(planned, on[:, used], outputs[used], available)
        batteries = fleet.build_batteries(
            grid.of_kind("battery"), memory.values, self.first_memory.values, available
        )
        case = Case(
            start=self.first.time_at(memory.now),
            knot_hours=hours,
            injections=injections,
            units=anchored_units(units, hours),
            batteries=anchored_batteries(batteries, hours[-1]),
            uncertainty=noise,
            network=self._network_with(situation.line_outages, situation.ratings),
            tariff=with_capacities(self.tariff, grid.of_kind("peaker"), available),
            idle_units=tuple(unit.id for unit, flag in zip(slow, used, strict=True) if not flag),
            assumed=self.assumed,
            credit=grid.credit,
        )
        if (held := memory.held) is None:
            return case
        return holding(case, np.array([held.get(name, 0.0) for name in case.chains]))

    def _knots(self, situation: Situation, memory: Memory) -> Ints:
        """Once time moves: the next two periods, each quarter for an hour, and then each hour.

        All but the last are knots of the next plan too, so that a plan carries over unchanged.
        """
        if situation.time is None:
            return _HOUR * np.arange(self.hours + 1)
        last = self.periods_ahead(self.forecasts(situation, memory), memory.now, self.hours)
        if last < _HOUR:
            raise InputError(
                f"The forecasts end less than an hour after {self.shown(memory.now)}: "
                "send forecasts for every plant and area."
            )
        ahead = np.arange(last + 1)
        periods = round(memory.now / INSTANT_HOURS) + ahead
        is_near = (ahead <= 2) | ((ahead <= _HOUR) & (periods % _QUARTER == 0))
        return np.flatnonzero(is_near | (periods % _HOUR == 0) | (ahead == last))

    def _network_with(self, outages: Sequence[str], ratings: Mapping[str, float]) -> Network:
        if not (outages or ratings):
            return self._network
        key, (known, network) = (set(outages), ratings), self._changed_network
        if key != known:
            network = build_network(self.grid, self._contingencies, [], outages, ratings)
            self._changed_network = key, network
        return network


def _for_replay(grid: Grid, periods: int, hours: int) -> Grid:
    """By default a replay takes the last periods that were measured, not those after them."""
    if not periods or grid.measured_until is None:
        return grid
    begin, end = grid.span
    start = min(min(grid.measured_until, end - 60) - PERIOD_MINUTES * periods, end - 60 * hours)
    start = max(start - start % PERIOD_MINUTES, begin + -begin % PERIOD_MINUTES)
    return replace(grid, default_start=clock_time(start, grid.steady_zone))


def _lost_lines(parameters: Parameters) -> list[str] | None:
    if isinstance(parameters.contingencies, list):
        return parameters.contingencies
    return None if parameters.contingencies in ("all", True) else []
