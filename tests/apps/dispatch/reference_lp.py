"""The dispatch model on given scenarios as a linear programme, solved by HiGHS.

It shares no code with the kernel, so it is an exact check, and the peer in the benchmarks.
Line limits are added as they are violated, and each solve starts from the last basis.
"""

import time
from dataclasses import dataclass

import highspy
import numpy as np
from scipy.sparse import coo_array

from mlmc_stream.core.risk import CVaR, Mean

MEAN = Mean()
VIOLATION_MW = 1e-6
ROWS_A_PASS = 1
# On RTS-GMLC, Dantzig pricing takes half the time of the default, and scaling gains nothing.
OPTIONS = {
    "output_flag": False,
    "solver": "simplex",
    "simplex_dual_edge_weight_strategy": 0,
    "simplex_scale_strategy": 0,
}


class InfeasibleError(Exception):
    """The given plan breaks a limit, or no plan meets them all."""


@dataclass(frozen=True)
class Solution:
    objective: float
    x: np.ndarray
    solver_seconds: float
    """CPU time inside HiGHS, without building the model or looking for violated rows."""
    total_seconds: float
    passes: int
    line_rows: int


def solve_lp(case, instants, values, hours_each, risk=MEAN, x=None):
    """The best plan on these scenarios, or with `x` the cost of that plan.

    `instants` is (scenarios, m), `values` is (scenarios, m, factors) in MW, and each instant
    weighs `hours_each` hours.
    """
    began = time.process_time()
    programme = _Programme()
    plan = _Plan(programme, case, x)
    recourse = _Recourse(programme, case, plan, np.asarray(instants), values, hours_each, risk)
    limits = _LineLimits(programme, case, plan, recourse)
    passes = 1
    solution = programme.solve()
    while limits.add_worst(solution, ROWS_A_PASS * 2 ** max(passes - 3, 0)):
        solution, passes = programme.solve(), passes + 1
    return Solution(
        objective=programme.highs.getInfo().objective_function_value + plan.fixed_cost,
        x=np.hstack([solution[plan.output], solution[plan.stored]]).ravel(),
        solver_seconds=programme.seconds,
        total_seconds=time.process_time() - began,
        passes=passes,
        line_rows=len(limits.added),
    )


class _Programme:
    """HiGHS, with columns and rows added as arrays."""

    def __init__(self):
        self.highs = highspy.Highs()
        for name, value in OPTIONS.items():
            self.highs.setOptionValue(name, value)
        self.seconds = 0.0

    def columns(self, shape, cost=0.0, low=0.0, high=np.inf, rows=None, coefficient=0.0):
        """The indices of new columns. Each may have one entry in the existing `rows`."""
        first, count = self.highs.getNumCol(), int(np.prod(shape))
        cost, low, high = (_spread(a, shape) for a in (cost, low, high))
        entries = np.zeros(0, int) if rows is None else _spread(rows, shape, int)
        starts = np.arange(count) * (rows is not None)
        weights = _spread(coefficient, shape)[: len(entries)]
        status = self.highs.addCols(count, cost, low, high, len(entries), starts, entries, weights)
        assert status != highspy.HighsStatus.kError
        return first + np.arange(count).reshape(shape)

    def rows(self, shape, low, high, *terms):
        """Adds low ≤ Σ coefficient·column ≤ high, for terms (coefficient, column).

        Columns have the rows' shape, or one more axis that is summed over.
        """
        first, count = self.highs.getNumRow(), int(np.prod(shape))
        own = np.arange(count).reshape(shape)
        parts = [
            np.broadcast_arrays(own[..., None] if column.ndim > own.ndim else own, column, weight)
            for weight, column in terms
        ]
        row, column, weight = (np.concatenate([p[i].ravel() for p in parts]) for i in range(3))
        matrix = coo_array((weight, (row, column)), (count, self.highs.getNumCol())).tocsr()
        matrix.eliminate_zeros()
        bounds = _spread(low, shape), _spread(high, shape)
        entries = matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data
        assert self.highs.addRows(count, *bounds, *entries) != highspy.HighsStatus.kError
        return first + own

    def defined(self, shape, constant, *terms, cost=0.0):
        """Free columns that equal constant + Σ terms."""
        columns = self.columns(shape, cost, low=-np.inf)
        self.rows(shape, -constant, -constant, (-1.0, columns), *terms)
        return columns

    def solve(self):
        began = time.process_time()
        self.highs.run()
        self.seconds += time.process_time() - began
        if (status := self.highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
            raise InfeasibleError(self.highs.modelStatusToString(status))
        return np.array(self.highs.getSolution().col_value)


def _spread(array, shape, kind=float):
    return np.broadcast_to(array, shape).astype(kind).ravel()


class _Plan:
    """The decisions, their certain cost, and the reserve at each knot."""

    def __init__(self, programme, case, x):
        self.steps = np.diff(case.knot_hours)[:, None]
        self._add_units(programme, case.units)
        self._add_batteries(programme, case.batteries, case.tariff.up_regulation)
        if x is not None:
            columns = np.hstack([self.output, self.stored]).ravel()
            programme.rows(columns.shape, np.ravel(x), np.ravel(x), (1.0, columns))

    def _add_units(self, programme, units):
        on, knots = units.on, len(units.on)
        hours = (np.vstack([[0], self.steps]) + np.vstack([self.steps, [0]])) / 2
        self.fixed_cost = float((hours * on * units.minimum_cost).sum())
        widths = np.diff(np.column_stack([units.segment_starts, units.maximum]))
        costs = hours[:, :, None] * units.marginal_costs
        segments = programme.columns(costs.shape, costs, high=on[:, :, None] * widths)
        self.output = output = programme.defined(on.shape, on * units.minimum, (1.0, segments))
        programme.rows(on[0].shape, units.initial, units.initial, (1.0, output[0]))
        ramp = units.ramp * self.steps
        ramp = np.where(on[1:] != on[:-1], np.maximum(ramp, units.minimum), ramp)
        programme.rows(ramp.shape, -ramp, ramp, (1.0, output[1:]), (-1.0, output[:-1]))

        # More reserve never costs more, so upper limits on each unit's share are enough.
        up, down = (programme.columns(on.shape, high=on * units.ramp / 6) for _ in range(2))
        programme.rows(on.shape, -np.inf, on * units.maximum, (1.0, output), (1.0, up))
        programme.rows(on.shape, on * units.minimum, np.inf, (1.0, output), (-1.0, down))
        self.up, self.down, self.total = (
            programme.defined((knots,), 0.0, (1.0, parts)) for parts in (up, down, output)
        )

    def _add_batteries(self, programme, batteries, price):
        efficiency, shape = np.sqrt(batteries.round_trip), (len(self.steps), len(batteries.ids))
        low, high = np.zeros((2, shape[0] + 1, shape[1]))
        high[:] = batteries.energy
        low[-1] = np.where(batteries.power > 0, batteries.initial, 0)
        low[0] = high[0] = batteries.initial
        self.stored = stored = programme.columns(low.shape, low=low, high=high)
        losses = self.steps * price * (1 - efficiency)
        out = programme.columns(shape, losses, high=batteries.power / efficiency)
        into = programme.columns(shape, losses / efficiency, high=batteries.power * efficiency)
        self.rate = rate = programme.defined(shape, 0.0, (1.0, out), (-1.0, into))
        programme.rows(shape, 0.0, 0.0, (self.steps, rate), (1.0, stored[1:]), (-1.0, stored[:-1]))


class _Recourse:
    """The balance at every sample, which is one instant of one scenario, and the risk."""

    def __init__(self, programme, case, plan, instants, values, hours_each, risk):
        noise, tariff = case.uncertainty, case.tariff
        self.programme, self.hours_each = programme, hours_each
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

    def _add_risk(self, risk):
        """CVaR as the least value of t + E max(0, loss − t)/(1 − level)."""
        weight = risk.weight if isinstance(risk, CVaR) else 0.0
        self.mean_hours = (1 - weight) * self.hours_each / self.scenarios
        self.tail_rows = None
        if weight:
            shape = (self.scenarios,)
            threshold = self.programme.columns((1,), weight, low=-np.inf)
            excess = self.programme.columns(shape, weight / (1 - risk.level) / self.scenarios)
            rate = self.programme.columns(shape, low=-np.inf)
            terms = (1.0, threshold), (1.0, excess), (-self.hours_each, rate)
            self.programme.rows(shape, 0.0, np.inf, *terms)
            self.tail_rows = self.programme.rows(shape, 0.0, 0.0, (-1.0, rate))

    def priced(self, samples, price, high=np.inf):
        """New columns that add price·value to the cost rate of these samples."""
        shape = np.broadcast_shapes(np.shape(samples), np.shape(price), np.shape(high))
        rows = None if self.tail_rows is None else self.tail_rows[samples // self.per_scenario]
        cost = self.mean_hours * price
        return self.programme.columns(shape, cost, high=high, rows=rows, coefficient=price)

    def interpolate(self, at_knots):
        later = self.later[:, None]
        return (1 - later) * at_knots[self.knot] + later * at_knots[self.knot + 1]

    def between_knots(self, columns):
        return (1 - self.later, columns[self.knot]), (self.later, columns[self.knot + 1])


class _LineLimits:
    """Every limit is on flow[line] + share·flow[lost], where share is 0 for a normal rating."""

    def __init__(self, programme, case, plan, recourse):
        network, lines = case.network, np.arange(len(case.network.lines))
        self.programme, self.case, self.plan, self.recourse = programme, case, plan, recourse
        outage, line = np.nonzero(network.contingencies[:, None] != lines)
        self.line = np.concatenate([lines, line])
        self.lost = np.concatenate([lines, network.contingencies[outage]])
        self.share = np.concatenate([np.zeros(len(lines)), network.outage_factors[outage, line]])
        self.limit = np.concatenate([network.normal_rating, network.emergency_rating[line]])
        shift, noise = network.shift_factors, case.uncertainty
        self.by_unit, self.by_battery = shift[:, case.units.bus], shift[:, case.batteries.bus]
        self.by_farm = shift @ noise.bus_shares[: noise.farms].T
        self.given_flows = recourse.injections @ shift.T
        self.added = np.zeros(0, dtype=np.int64)
        self.knot_columns = np.full((len(case.knot_hours), len(self.line)), -1)

    def combine(self, by_line, rows):
        return by_line[self.line[rows]] + self.share[rows, None] * by_line[self.lost[rows]]

    def add_worst(self, solution, count):
        """Adds each sample's `count` most violated limits; False if there are none."""
        samples, rows, signs = self._violated(solution, count)
        if not len(samples):
            return False
        recourse, knot, later = self.recourse, self.recourse.knot[samples], self.recourse.later
        given = self.given_flows[samples, self.line[rows]]
        given = given + self.share[rows] * self.given_flows[samples, self.lost[rows]]
        self.programme.rows(
            samples.shape,
            -np.inf,
            self.limit[rows] - signs * given,
            (signs * (1 - later[samples]), self._unit_flows(knot, rows)),
            (signs * later[samples], self._unit_flows(knot + 1, rows)),
            (signs[:, None] * self.combine(self.by_battery, rows), self.plan.rate[knot]),
            (-signs[:, None] * self.combine(self.by_farm, rows), recourse.curtailed[samples]),
            (-1.0, recourse.priced(samples, self.case.tariff.overload)),
        )
        return True

    def _unit_flows(self, knots, rows):
        """Columns for the units' part of a flow at a knot, shared by all samples near it."""
        new = self.knot_columns[knots, rows] < 0
        at, of = np.unique([knots[new], rows[new]], axis=1)
        term = self.combine(self.by_unit, of), self.plan.output[at]
        self.knot_columns[at, of] = self.programme.defined(at.shape, 0.0, term)
        return self.knot_columns[knots, rows]

    def _violated(self, solution, count):
        recourse, found = self.recourse, []
        flows = self.given_flows + recourse.interpolate(solution[self.plan.output] @ self.by_unit.T)
        flows += solution[self.plan.rate][recourse.knot] @ self.by_battery.T
        flows -= solution[recourse.curtailed] @ self.by_farm.T
        for knot in np.unique(recourse.knot):
            samples = np.flatnonzero(recourse.knot == knot)
            largest = np.abs(flows[samples]).max(axis=0)
            bound = largest[self.line] + np.abs(self.share) * largest[self.lost]
            rows = np.flatnonzero(bound > self.limit)
            row_flows = self.combine(flows[samples].T, rows)
            excess = np.abs(row_flows) - self.limit[rows, None]
            row, sample = np.nonzero(excess > VIOLATION_MW)
            keys = 2 * (samples[sample] * len(self.line) + rows[row]) + (row_flows[row, sample] > 0)
            found.append((keys, excess[row, sample]))
        keys, excess = map(np.concatenate, zip(*found, strict=True))
        new = ~np.isin(keys, self.added)
        keys, excess = keys[new], excess[new]
        keys = keys[np.lexsort((-excess, keys // 2 // len(self.line)))]
        samples = keys // 2 // len(self.line)
        keys = keys[np.arange(len(keys)) - np.searchsorted(samples, samples) < count]
        self.added = np.concatenate([self.added, keys])
        return *np.divmod(keys // 2, len(self.line)), 2.0 * (keys % 2) - 1
