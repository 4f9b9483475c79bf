"""Turns a method's wish for samples at a point into a batch, charged to its ledger."""

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Binding, Source, Tail, Term
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.protocols import Stream

# The cube root of the machine epsilon balances truncation against rounding in a central difference.
_RELATIVE_STEP = 6e-6


class Requests:
    """What all the batches of one data version share."""

    def __init__(self, problem: Problem, ledger: Ledger, seed: int) -> None:
        self.problem = problem
        self.ledger = ledger
        self.seed = seed
        self.source = Source(problem.model, problem.data)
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

    def ask(self, term: Term, stream: Stream, n: int, gradient: bool, tail: Tail | None) -> None:
        probes = self._probes(term.x) if gradient and self.by_differences else None
        self.ledger.ask(Batch((term,), stream, n, gradient, tail, probes))

    def _probes(self, x: Floats) -> Floats:
        """Steps down and up for each variable, which never leave the bounds."""
        lower, upper = np.minimum(self.problem.lower, x), np.maximum(self.problem.upper, x)
        step = _RELATIVE_STEP * np.maximum(np.abs(x), np.minimum(upper - lower, 1.0))
        return np.array([np.maximum(-step, lower - x), np.minimum(step, upper - x)])
