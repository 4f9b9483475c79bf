"""The linear programmes of a batch of trees, which share one pattern of rows and columns."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.risk import CVaR, Risk
from mlmc_stream.models.linear.affine import Affine, Relation, Variable
from mlmc_stream.models.linear.highs import Arrays
from mlmc_stream.models.linear.tree import Trees


class Programme:
    """An expression at some depth may hold deeper variables: it sums over their nodes below it."""

    def __init__(self, trees: Trees) -> None:
        self.trees = trees
        self._shapes = [trees.shape(depth) for depth in range(len(trees.chances) + 1)]
        self.columns = self.rows = 0
        self.bounds: dict[Variable, tuple[Any, Any]] = {}
        self.relations: list[tuple[Variable, Relation]] = []

    def variable(self, depth: int, lower: Any = 0.0, upper: Any = np.inf) -> Affine:
        variable = Variable(depth, self.columns)
        self.columns += math.prod(self._shapes[depth])
        self.bounds[variable] = lower, upper
        return Affine(0.0, {variable: 1.0})

    def require(self, depth: int, expression: Affine, lower: float, upper: float) -> int:
        """Add a row for each node at that depth, and return the number of the first."""
        rows = Variable(depth, self.rows)
        self.rows += math.prod(self._shapes[depth])
        self.relations.append((rows, Relation(expression, lower, upper)))
        return rows.first

    def mean(self, expression: Affine, depth: int, below: int) -> Affine:
        """The expectation at `depth` of an expression that is known at the depth `below`."""
        stages = len(self.trees.chances)
        weights = np.ones(self._shapes[0])
        for stage in range(depth, below):
            weights = weights * self.trees.chances[stage].reshape(-1, *(1,) * (stages - stage - 1))

        def summed(coefficient: Any, own: int) -> Any:
            axes = tuple(range(max(own, depth) + 1, below + 1))
            return (coefficient * weights).sum(axis=axes, keepdims=True)

        terms = {each: summed(value, each.depth) for each, value in expression.terms.items()}
        return Affine(summed(expression.constant, 0), terms)

    def risk(self, risk: Risk, loss: Affine, depth: int, below: int) -> tuple[Affine, Affine]:
        """As `mean`, by Rockafellar and Uryasev's formula; and the threshold in it."""
        mean = self.mean(loss, depth, below)
        if not isinstance(risk, CVaR) or not risk.weight:
            return mean, Affine()
        threshold, excess = self.variable(depth, -np.inf), self.variable(below)
        self.require(below, excess + threshold - loss, 0.0, np.inf)
        tail = threshold + self.mean(excess, depth, below) / (1 - risk.level)
        return (tail if risk.weight == 1 else mean + risk.weight * (tail - mean)), threshold

    @property
    def node_sizes(self) -> tuple[int, ...]:
        """By depth, the coefficients that one node adds, or its variables if those are more."""
        coefficients = Counter(
            max(rows.depth, term.depth)
            for rows, row in self.relations
            for term in row.expression.terms
        )
        sizes = coefficients | Counter(variable.depth for variable in self.bounds)
        return tuple(sizes[depth] for depth in range(len(self.trees.chances) + 1))

    def arrays(self, objective: Affine) -> Arrays:
        count = self.trees.size
        cost, lower, upper = np.zeros((3, count, self.columns))
        for variable, (low, high) in self.bounds.items():
            place = self.numbers(variable).ravel()
            cost[:, place] = self._flat(objective.terms.get(variable, 0.0), variable.depth)
            lower[:, place], upper[:, place] = (self._flat(b, variable.depth) for b in (low, high))
        row_lower, row_upper = np.zeros((2, count, self.rows))
        places, values = [np.zeros((2, 0), dtype=np.int64)], [np.zeros((count, 0))]
        for rows, row in self.relations:
            numbers, constant = self.numbers(rows), self._flat(row.expression.constant, rows.depth)
            # The constant may be infinite too, as in y <= np.inf.
            for limits, limit in ((row_lower, row.lower), (row_upper, row.upper)):
                limits[:, numbers.ravel()] = limit if math.isinf(limit) else limit - constant
            for variable, coefficient in row.expression.terms.items():
                both = np.broadcast_arrays(numbers, self.numbers(variable))
                places.append(np.reshape(both, (2, -1)))
                values.append(self._flat(coefficient, max(rows.depth, variable.depth)))
        row_of, column_of = np.hstack(places)
        order = np.argsort(column_of, kind="stable")
        starts = np.searchsorted(column_of[order], np.arange(self.columns))
        matrix = np.hstack(values)[:, order]
        return Arrays(cost, lower, upper, row_lower, row_upper, matrix, starts, row_of[order])

    def values(self, expressions: Sequence[Affine], solution: Floats) -> Floats:
        """(trees, expressions), for expressions at the root."""
        totals = np.zeros((self.trees.size, len(expressions)))
        for total, expression in zip(totals.T, expressions, strict=True):
            total += self._flat(expression.constant, 0)[:, 0]
            for variable, coefficient in expression.terms.items():
                chosen = solution[:, self.numbers(variable).ravel()]
                total += (self._flat(coefficient, variable.depth) * chosen).sum(axis=1)
        return totals

    def spreads(self, expressions: Sequence[Affine], solution: Floats) -> Floats:
        """(trees, expressions): standard deviations over the leaves."""
        stages, spreads = len(self.trees.chances), np.zeros((self.trees.size, len(expressions)))
        for spread, expression in zip(spreads.T, expressions, strict=True):
            leaves = expression.constant + sum(
                coefficient * solution[:, self.numbers(variable)[0]]
                for variable, coefficient in expression.terms.items()
            )
            spread += self._flat(leaves, stages).std(axis=1)
        return spreads

    def numbers(self, block: Variable) -> Ints:
        """The column, or row, of each node."""
        shape = self._shapes[block.depth]
        return block.first + np.arange(math.prod(shape)).reshape(shape)

    def _flat(self, values: Any, depth: int) -> Floats:
        flat = np.empty((self.trees.size, *self._shapes[depth][1:]))
        flat[...] = values
        return flat.reshape(len(flat), -1)
