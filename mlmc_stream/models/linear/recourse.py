"""The best recourse on scenario trees, under the problem's risk measures and constraints."""

import math
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.limits import Rows
from mlmc_stream.core.risk import Risk, RiskConstraint
from mlmc_stream.models.linear.affine import Affine, Variable
from mlmc_stream.models.linear.highs import NoOptimum, solve
from mlmc_stream.models.linear.programme import Programme
from mlmc_stream.models.linear.stage import Step, walk
from mlmc_stream.models.linear.tree import Trees
from mlmc_stream.models.samples import Unusable

# CVaR leaves the recourse outside the tail undecided. This weight on the mean makes it sensible.
_TIE_BREAK = 1e-6
_FEASIBLE = 1e-7


class Choice(NamedTuple):
    """What x may be."""

    lower: Floats
    upper: Floats
    rows: Rows | None = None


class Optima(NamedTuple):
    """Each has an axis for the tree first."""

    x: Floats
    figures: Floats
    """The objective, the outputs' means, the threshold, and the risk constraints' multipliers."""
    gradient: Floats
    row_duals: Floats
    spreads: Floats
    """The standard deviation of each output over the leaves, if x was free."""


class Written(NamedTuple):
    """A whole programme. `limits` has the row of each risk constraint.

    Each output is in its own one of `units`, and the objective and threshold are in the first.
    """

    programme: Programme
    outputs: list[Affine]
    objective: Affine
    threshold: Affine
    limits: list[int]
    units: Floats


class Recourse(NamedTuple):
    """`inner` has a measure for each stage after the first, or is empty if risk is not nested."""

    step: Step
    is_scalar: bool
    risk: Risk
    inner: tuple[Risk, ...]
    constraints: tuple[RiskConstraint, ...]

    def solve(self, trees: Trees, choice: Choice, penalties: Floats | None = None) -> Optima:
        """With `penalties`, a tree may exceed each risk constraint at that price."""
        written = self.with_risk(trees, choice, penalties)
        programme, outputs, objective, threshold, limits, units = written
        if not all(np.isfinite(output.constant).all() for output in outputs):
            raise Unusable("pays an amount that is NaN or infinite")
        stages, size = len(trees.chances), choice.lower.size
        means = [programme.mean(output, 0, stages) for output in outputs]
        # The solver's tolerances are absolute, so a leaf's costs keep their size in any tree.
        scale = math.prod(trees.branches)
        tie_break = _TIE_BREAK if self._has_tail else 0.0
        try:
            found = solve(programme.arrays(objective.plus(means[0].times(tie_break)).times(scale)))
        except NoOptimum as failure:
            reason = self._explain(trees.pick(failure.programme), choice, failure.status)
            raise Unusable(reason) from None
        figures = programme.values([objective, *means, threshold], found.columns)
        figures *= np.r_[units[0], units, units[0]]
        rows, scale = len(choice.rows.lower) if choice.rows else 0, scale / units[0]
        limited = units[[constraint.output for constraint in self.constraints]]
        spreads = programme.spreads(outputs if choice.rows else [], found.columns)
        return Optima(
            found.columns[:, :size],
            np.hstack([figures, np.abs(found.row_duals[:, limits]) / (scale * limited)]),
            # x is held by its bounds, so their duals are the gradient (envelope theorem).
            found.column_duals[:, :size] / scale,
            found.row_duals[:, :rows] / scale,
            spreads * units[: spreads.shape[1]],
        )

    def with_risk(self, trees: Trees, choice: Choice, penalties: Floats | None) -> Written:
        programme, outputs = self.write(trees, choice)
        units = [output.unit() for output in outputs]
        outputs = list(map(Affine.over, outputs, units))
        stages, loss = len(trees.chances), outputs[0]
        for depth, risk in reversed(list(enumerate(self.inner, 1))):
            loss, _ = programme.risk(risk, loss, depth, depth + 1)
        objective, threshold = programme.risk(self.risk, loss, 0, 1 if self.inner else stages)
        limits = []
        for index, constraint in enumerate(self.constraints):
            value, _ = programme.risk(constraint.risk, outputs[constraint.output], 0, stages)
            unit = units[constraint.output]
            if penalties is not None:
                excess, price = programme.variable(0), penalties[index] * unit / units[0]
                objective, value = objective + price * excess, value - excess
            limits.append(programme.require(0, value, -np.inf, constraint.upper / unit))
        return Written(programme, outputs, objective, threshold, limits, np.array(units))

    def write(self, trees: Trees, choice: Choice) -> tuple[Programme, list[Affine]]:
        """The stages without their risk. x has the first columns, and its rows come first."""
        programme = Programme(trees)
        x = [programme.variable(0, *pair) for pair in zip(choice.lower, choice.upper, strict=True)]
        for row, lower, upper in zip(*choice.rows, strict=True) if choice.rows else ():
            terms = {Variable(0, int(column)): row[column] for column in np.flatnonzero(row)}
            programme.require(0, Affine(0.0, terms), lower, upper)
        outputs = walk(programme, self.step, x, self.is_scalar)
        for constraint in self.constraints:
            if constraint.output >= len(outputs):
                raise InputError(f"A RiskConstraint is on output {constraint.output}, never paid.")
        return programme, outputs

    @property
    def _has_tail(self) -> bool:
        return any(getattr(risk, "weight", 0) == 1 for risk in (self.risk, *self.inner))

    def _explain(self, tree: Trees, choice: Choice, status: str) -> str:
        """Find the first stage whose rows cannot hold, and the node that misses them most."""
        for depth in range(1, len(tree.chances) + 1):
            misses = self._misses(tree, choice, depth)
            if misses.max() > _FEASIBLE:
                node = np.unravel_index(misses.argmax(), tree.shape(depth))
                path = [
                    noise[(*node[: stage + 2], *(0,) * (len(node) - stage - 2))]
                    for stage, noise in enumerate(tree.noise[:depth])
                ]
                shown = " then ".join(", ".join(f"{value:.4g}" for value in z) for z in path)
                return (
                    f"has no feasible recourse at stage t = {depth - 1} in the scenario z = {shown}"
                )
        if status == "Infeasible" and self.constraints:
            leaves = math.prod(tree.branches)
            return f"cannot meet its risk constraints on a tree of {leaves:,} scenarios"
        return f"has no optimum (the solver's status is {status!r})"

    def _misses(self, tree: Trees, choice: Choice, depth: int) -> Floats:
        """By how much each node at that depth must break its rows and bounds."""
        programme, _ = self.write(tree, choice)
        miss = programme.variable(depth)
        relations, programme.relations, programme.rows = programme.relations, [], 0
        loose = [
            (row.expression, row.lower, row.upper) for at, row in relations if at.depth == depth
        ]
        for variable, (lower, upper) in list(programme.bounds.items())[:-1]:
            if variable.depth >= depth:
                programme.bounds[variable] = -np.inf, np.inf
            if variable.depth == depth:
                loose.append((Affine(-lower, {variable: 1.0}), 0.0, np.inf))
                loose.append((Affine(-upper, {variable: 1.0}), -np.inf, 0.0))
        for at, row in relations:
            if at.depth < depth:
                programme.require(at.depth, row.expression, row.lower, row.upper)
        for expression, lower, upper in loose:
            if lower == 0 and np.isfinite(expression.constant).all():
                programme.require(depth, expression + miss, 0.0, np.inf)
            if upper == 0 and np.isfinite(expression.constant).all():
                programme.require(depth, expression - miss, -np.inf, 0.0)
        (variable,) = miss.terms
        misses: Floats = solve(programme.arrays(miss)).columns[0, programme.numbers(variable)]
        return misses
