"""The objective and the risk constraints, each with its CVaR threshold if it has one."""

import math

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Measure, Tail, Term
from mlmc_stream.core.moments import CERTAIN, FINE, FIRST_OUTPUT, IN_TAIL, MEAN, Moments
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.protocols import Stream
from mlmc_stream.core.risk import CVaR
from mlmc_stream.core.threshold import first_tail, locate
from mlmc_stream.methods.ladder import Ladder


class Measures:
    """Thresholds belong to the point `x`, and follow any other along their centres."""

    focused_share: float | None = None
    """Of the samples that fall in the objective's tail, if the model crowds them there."""

    def __init__(self, problem: Problem, x: Floats) -> None:
        constraints = problem.constraints.risks
        self.x = x
        self.tails: list[Tail | None] = [None] * (1 + len(constraints))
        self.is_at_atom = [False] * len(self.tails)
        self._outputs = [0, *(constraint.output for constraint in constraints)]
        self._risks = [
            risk if isinstance(risk, CVaR) and risk.weight else None
            for risk in (problem.outer_risk, *(constraint.risk for constraint in constraints))
        ]

    def __len__(self) -> int:
        return len(self.tails)

    @property
    def tail_share(self) -> float:
        """The smallest share of the samples that a measure rests on."""
        if self.focused_share and len(self._risks) == 1:
            return self.focused_share
        return min([1.0, *(1 - risk.level for risk in self._risks if risk)])

    def batch(self, term: Term, stream: Stream, n: int) -> Batch:
        tails = self.tails_at(term.x)
        constraints = tuple(map(Measure, self._outputs[1:], tails[1:]))
        return Batch((term,), stream, n, True, tails[0], constraints=constraints)

    def tails_at(self, x: Floats) -> list[Tail | None]:
        return [tail and tail.moved(x - self.x) for tail in self.tails]

    def guess(self, pilot: Moments) -> None:
        for measure, (output, risk) in enumerate(zip(self._outputs, self._risks, strict=True)):
            if risk:
                column = FIRST_OUTPUT + output
                mean = pilot.table[FINE, MEAN, column] - (output == 0) * pilot.tally[CERTAIN]
                deviation = math.sqrt(pilot.variance(FINE)[column])
                self.tails[measure] = first_tail(risk, float(mean), deviation, 0 * self.x)

    def normalise(self, sums: Floats, means: Floats, moments: Moments) -> None:
        """Rescale each point's gradients in place, so that the weights of their samples sum to 1.

        Far from x a threshold lets too many samples in, which would overstate the curvature.
        At an atom it does not: those samples have the centre's gradient, and so add nothing.
        """
        for measure, tail in enumerate(self.tails):
            if tail and not self.is_at_atom[measure]:
                shares = means[:, moments.columns_of(measure)[0] + IN_TAIL, None]
                totals = np.maximum(1 - tail.weight + tail.weight * shares / (1 - tail.level), 0.5)
                sums[:, measure, 1:] = tail.centre + (sums[:, measure, 1:] - tail.centre) / totals

    def relocate(self, ladder: Ladder, x: Floats) -> Floats | None:
        """Learn thresholds from samples at x. Returns the allowance for the ones that were used,
        as a round's columns, or None if they were too far off for the samples to serve.
        """
        self.tails, self.x = self.tails_at(x), x
        shifts, is_lost = np.zeros((len(self), 1 + x.size)), False
        for measure, tail in enumerate(self.tails):
            if tail:
                located = locate(tail, ladder.histogram(measure))
                self.tails[measure], self.is_at_atom[measure] = located.tail, located.is_at_atom
                shifts[measure] = np.r_[-located.value_excess, located.gradient_shift]
                if abs(located.slope) > 0.3 * tail.weight and not located.is_at_atom:
                    column = ladder.levels[-1].columns_of(measure)[0] + IN_TAIL
                    error = ladder.telescope(slice(column, column + 1)).rmse / (1 - tail.level)
                    is_lost |= abs(located.slope) > tail.weight * min(3 * error, 0.8)
        return None if is_lost else shifts.ravel()
