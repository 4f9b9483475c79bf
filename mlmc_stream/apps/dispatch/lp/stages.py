"""The plan and its recourse, as columns and rows."""

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.apps.dispatch.case import Batteries, Case, Units
from mlmc_stream.apps.dispatch.lp.programme import Programme, Term
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.risk import CVaR, Risk


class Decisions:
    """The decisions, their certain cost, and the reserve at each knot."""

    def __init__(self, programme: Programme, case: Case, x: Floats | None) -> None:
        self.steps = np.diff(case.knot_hours)[:, None]
        self._add_units(programme, case.units)
        self._add_batteries(programme, case.batteries, case.tariff.up_regulation)
        if case.held is not None:
            columns = np.concatenate([self.output[1], self.stored[1]])
            programme.rows(columns.shape, case.held, case.held, (1.0, columns))
        if x is not None:
            columns = np.hstack([self.output, self.stored]).ravel()
            programme.rows(columns.shape, np.ravel(x), np.ravel(x), (1.0, columns))

    def _add_units(self, programme: Programme, units: Units) -> None:
        on, knots = units.on, len(units.on)
        hours = (np.vstack([[0], self.steps]) + np.vstack([self.steps, [0]])) / 2
        self.knot_weights = hours[:, 0]
        self.fixed_cost = float((hours * on * units.minimum_cost).sum())
        widths = np.diff(np.column_stack([units.segment_starts, units.maximum]))
        costs = hours[:, :, None] * units.marginal_costs
        segments = programme.columns(costs.shape, costs, high=on[:, :, None] * widths)
        self.output = output = programme.defined(on.shape, on * units.minimum, (1.0, segments))
        programme.rows(on[0].shape, units.initial, units.initial, (1.0, output[0]))
        ramp = units.ramp * self.steps
        switching = np.maximum(ramp, np.abs(units.minimum) * np.minimum(self.steps, 1))
        ramp = np.where(on[1:] != on[:-1], switching, ramp)
        programme.rows(ramp.shape, -ramp, ramp, (1.0, output[1:]), (-1.0, output[:-1]))

        # More reserve never costs more, so upper limits on each unit's share are enough.
        up, down = (programme.columns(on.shape, high=on * units.ramp / 6) for _ in range(2))
        programme.rows(on.shape, -np.inf, on * units.maximum, (1.0, output), (1.0, up))
        programme.rows(on.shape, on * units.minimum, np.inf, (1.0, output), (-1.0, down))
        self.up, self.down, self.total = (
            programme.defined((knots,), 0.0, (1.0, parts)) for parts in (up, down, output)
        )

    def _add_batteries(self, programme: Programme, batteries: Batteries, price: float) -> None:
        efficiency, shape = np.sqrt(batteries.round_trip), (len(self.steps), len(batteries.ids))
        low, high = np.zeros((2, shape[0] + 1, shape[1]))
        high[:] = batteries.energy
        low[-1] = batteries.final
        low[0] = high[0] = batteries.initial
        self.stored = stored = programme.columns(low.shape, low=low, high=high)
        losses = self.steps * price * (1 - efficiency)
        out = programme.columns(shape, losses, high=batteries.power / efficiency)
        into = programme.columns(shape, losses / efficiency, high=batteries.power * efficiency)
        self.rate = rate = programme.defined(shape, 0.0, (1.0, out), (-1.0, into))
        programme.rows(shape, 0.0, 0.0, (self.steps, rate), (1.0, stored[1:]), (-1.0, stored[:-1]))


class Recourse:
    """The balance at every sample, which is one instant of one scenario, and the risk."""

    def __init__(
        self,
        programme: Programme,
        case: Case,
        plan: Decisions,
        instants: Ints,
        values: Floats,
        hours_each: Floats | float,
        risk: Risk,
    ) -> None:
        noise, tariff = case.uncertainty, case.tariff
        self.programme, self.hours = programme, np.broadcast_to(hours_each, instants.shape).ravel()
        self.scenarios, self.per_scenario = instants.shape
        values = np.asarray(values, dtype=float).reshape(instants.size, len(noise.names))
        times = (instants.ravel() + 0.5) / 12
        self.knot = np.searchsorted(case.knot_hours, times) - 1
        self.later = (times - case.knot_hours[self.knot]) / plan.steps[self.knot, 0]
        deviation = values - self.interpolate(noise.at_knots)
        self.injections = self.interpolate(case.injections) + deviation @ noise.bus_shares
        self._add_risk(risk)

        samples = np.arange(instants.size)
        farms = values[:, : noise.farms]
        self.curtailed = self.priced(samples[:, None], tariff.curtailment, farms)
        short_prices = np.array([tariff.up_regulation, *tariff.peaker_prices, tariff.lost_load])
        short_limits = np.array([np.inf, *tariff.peaker_capacities, np.inf])
        short = self.priced(samples[:, None], short_prices, short_limits)
        long = self.priced(samples[:, None], np.array([-tariff.down_regulation, tariff.surplus]))
        shortfall = -self.injections.sum(axis=1)
        programme.rows(
            samples.shape,
            shortfall,
            shortfall,
            *self.between_knots(plan.total),
            (1.0, plan.rate[self.knot]),
            (-noise.bus_shares[: noise.farms].sum(axis=1), self.curtailed),
            (1.0, short),
            (-1.0, long),
        )
        for used, reserve in ((short[:, 0], plan.up), (long[:, 0], plan.down)):
            programme.rows(samples.shape, 0.0, np.inf, (-1.0, used), *self.between_knots(reserve))

    def _add_risk(self, risk: Risk) -> None:
        """CVaR as the least value of t + E max(0, loss − t)/(1 − level)."""
        weight = risk.weight if isinstance(risk, CVaR) else 0.0
        self.mean_share = (1 - weight) / self.scenarios
        self.tail_rows: Ints | None = None
        if isinstance(risk, CVaR) and weight:
            shape = (self.scenarios,)
            threshold = self.programme.columns((1,), weight, low=-np.inf)
            excess = self.programme.columns(shape, weight / (1 - risk.level) / self.scenarios)
            loss = self.programme.columns(shape, low=-np.inf)
            terms = (1.0, threshold), (1.0, excess), (-1.0, loss)
            self.programme.rows(shape, 0.0, np.inf, *terms)
            self.tail_rows = self.programme.rows(shape, 0.0, 0.0, (-1.0, loss))

    def priced(self, samples: Ints, price: Floats | float, high: ArrayLike = np.inf) -> Ints:
        """New columns that add price·value to the cost rate of these samples."""
        shape = np.broadcast_shapes(np.shape(samples), np.shape(price), np.shape(high))
        rows = None if self.tail_rows is None else self.tail_rows[samples // self.per_scenario]
        cost = self.hours[samples] * price
        return self.programme.columns(shape, self.mean_share * cost, 0.0, high, rows, cost)

    def interpolate(self, at_knots: Floats) -> Floats:
        later = self.later[:, None]
        values: Floats = (1 - later) * at_knots[self.knot] + later * at_knots[self.knot + 1]
        return values

    def between_knots(self, columns: Ints) -> tuple[Term, Term]:
        return (1 - self.later, columns[self.knot]), (self.later, columns[self.knot + 1])
