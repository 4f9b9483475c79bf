"""Line limits, which join the programme as they are violated."""

import numpy as np

from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.lp.programme import Programme
from mlmc_stream.apps.dispatch.lp.stages import Decisions, Recourse
from mlmc_stream.core.arrays import Floats, Ints

VIOLATION_MW = 1e-6


class LineLimits:
    """Every limit is on flow[line] + share·flow[lost], where share is 0 for a normal rating."""

    def __init__(
        self, programme: Programme, case: Case, plan: Decisions, recourse: Recourse
    ) -> None:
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
        self.given_flows = recourse.injections @ shift.T + network.loop_flows
        self.added = np.zeros(0, dtype=np.int64)
        self.knot_columns = np.full((len(case.knot_hours), len(self.line)), -1)

    def combine(self, by_line: Floats, rows: Ints) -> Floats:
        lost = self.share[rows, None] * by_line[self.lost[rows]]
        flows: Floats = by_line[self.line[rows]] + lost
        return flows

    def add_worst(self, solution: Floats, count: int) -> bool:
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

    def _unit_flows(self, knots: Ints, rows: Ints) -> Ints:
        """Columns for the units' part of a flow at a knot, shared by all samples near it."""
        new = self.knot_columns[knots, rows] < 0
        at, of = np.unique([knots[new], rows[new]], axis=1)
        term = self.combine(self.by_unit, of), self.plan.output[at]
        self.knot_columns[at, of] = self.programme.defined(at.shape, 0.0, term)
        return self.knot_columns[knots, rows]

    def _violated(self, solution: Floats, count: int) -> tuple[Ints, Ints, Floats]:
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
        samples, rows = np.divmod(keys // 2, len(self.line))
        return samples, rows, 2.0 * (keys % 2) - 1
