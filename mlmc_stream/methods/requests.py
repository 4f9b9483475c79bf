"""Turns a method's wish for samples at a point into a batch, charged to its ledger."""

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Binding, Source
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.problem import Problem

# The cube root of the machine epsilon balances truncation against rounding in a central difference.
_RELATIVE_STEP = 6e-6


class Requests:
    """What all the batches of one data version share."""

    def __init__(self, problem: Problem, ledger: Ledger, seed: int) -> None:
        self.problem = problem
        self.ledger = ledger
        self.seed = seed
        self.source = Source(problem.model, problem.data)
        self.typical = np.minimum(problem.upper - problem.lower, 1.0)
        """The size of each variable when it is near zero."""
        self.by_differences = False
        """Set once the model has turned out to give no gradients."""

    @property
    def gradient_calls(self) -> int:
        """Calls of the model that one sample of the gradient takes."""
        return 1 + 2 * self.problem.x0.size if self.by_differences else 1

    def bind(self, x: Floats, previous: Binding | None = None) -> Binding:
        """Freeze the model's levels for the neighbourhood of x."""
        before = {} if previous is None else previous.frozen
        frozen = self.problem.model.freeze(x, self.problem.data, before)
        return previous if previous and frozen is before else Binding(self.source, frozen)

    def ask(self, batch: Batch) -> None:
        if batch.gradient and self.by_differences:
            batch = batch._replace(probes=self._probes(np.array([term.x for term in batch.terms])))
        self.ledger.ask(batch)

    def _probes(self, points: Floats) -> Floats:
        """Steps down and up for each variable, which leave the bounds at none of the points."""
        lower, upper = self.problem.lower, self.problem.upper
        step = _RELATIVE_STEP * np.maximum(np.abs(points[0]), self.typical)
        down, up = (lower - points).max(axis=0), (upper - points).min(axis=0)
        return np.array([np.clip(down, -step, 0), np.clip(up, 0, step)])
