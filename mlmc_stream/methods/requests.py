"""Turns a method's wish for samples at a point into a batch, charged to its ledger."""

import math

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Binding, Source
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import TALLY_SIZE, Moments
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.protocols import Model

# The cube root of the machine epsilon balances truncation against rounding in a central difference.
SMALLEST_STEP = 6e-6
# A cap of this many samples of level 0 or fewer marks a model whose every call counts.
_FEW_SAMPLES = 10_000
# The steps of differences are chosen again each time that the work has grown by this factor.
_STEP_LIFE = 30
# The bookkeeping of a round takes about as long as this many of a quick model's least batches.
_ROUND_BATCHES = 4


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
        model = problem.model
        is_quick = model.least_batch > 4 * Model.least_batch and not model.has_trees
        self.spare_work = is_quick * _ROUND_BATCHES * model.least_batch * ledger.price(0)
        """Work that takes less time than the bookkeeping of a round does."""
        self.counts_repeats = model.failure_loss is not None and math.isfinite(ledger.cap)
        """Whether a call that fails is repeated only if the repeat was paid for."""
        is_dear = ledger.cap <= _FEW_SAMPLES * ledger.price(0)
        self._singly = self.counts_repeats and is_dear and model.batch_size(0) is None
        self._steps = np.full(problem.x0.size, SMALLEST_STEP)
        self._steps_expire = 0.0
        self._newest: Binding | None = None

    @property
    def gradient_calls(self) -> int:
        """Calls of the model that one sample of the gradient takes."""
        return 1 + 2 * self.problem.x0.size if self.by_differences else 1

    @property
    def needs_steps(self) -> bool:
        return self.by_differences and self.ledger.spent >= self._steps_expire

    def set_steps(self, steps: Floats) -> None:
        """The steps of differences, as shares of `sizes`."""
        self._steps, self._steps_expire = steps, _STEP_LIFE * self.ledger.spent

    def sizes(self, x: Floats) -> Floats:
        spans = self.problem.upper - self.problem.lower
        sizes: Floats = np.minimum(np.maximum(np.abs(x), self.typical), spans)
        return sizes

    def bind(self, x: Floats, previous: Binding | None = None) -> Binding:
        """Freeze the levels for the neighbourhood of x, from `previous` or else the newest."""
        previous = previous or self._newest
        before = {} if previous is None else previous.frozen
        frozen = self.problem.model.freeze(x, self.problem.data, before)
        self._newest = previous if previous and frozen is before else Binding(self.source, frozen)
        return self._newest

    def ask(self, batch: Batch) -> None:
        if batch.gradient and self.by_differences:
            batch = batch._replace(probes=self._probes(np.array([term.x for term in batch.terms])))
        if self.counts_repeats:
            handling = batch.handling._replace(once=not batch.handling.metered, singly=self._singly)
            batch = batch._replace(handling=handling)
        self.ledger.ask(batch)
        if batch.handling.metered:
            self.ledger.spent += batch.n * batch.calls * self.ledger.price(batch.stream.level)

    def settle(self, batch: Batch, moments: Moments) -> Moments:
        """A metered batch was charged for a repeat of every call: refund those not made."""
        unused = 2 * batch.n * batch.calls - float(moments.tally[TALLY_SIZE])
        self.ledger.spent -= unused * self.ledger.price(batch.stream.level)
        return moments._replace(tally=moments.tally[:TALLY_SIZE])

    def _probes(self, points: Floats) -> Floats:
        """Steps down and up for each variable, which leave the bounds at none of the points."""
        lower, upper = self.problem.lower, self.problem.upper
        step = self._steps * self.sizes(points[0])
        down, up = (lower - points).max(axis=0), (upper - points).min(axis=0)
        return np.array([np.clip(down, -step, 0), np.clip(up, 0, step)])
