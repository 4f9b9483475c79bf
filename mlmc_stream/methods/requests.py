"""Turns a method's wish for samples at a point into a batch, charged to its ledger."""

import math
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Binding, Source
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import TALLY_SIZE, Moments
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.protocols import Model

# The cube root of the machine epsilon balances truncation against rounding in a central difference.
SMALLEST_STEP = 6e-6
_WIDE_STEP = 1e-3
# A cap of this many samples of level 0 or fewer marks a model whose every call counts.
_FEW_SAMPLES = 10_000
# The steps of differences are chosen again each time that the work has grown by this factor.
_STEP_LIFE = 30
# Or by this one, once x has moved by a quarter of a size, while pilots keep within their share.
_MOVED_STEP_LIFE, _PILOTS_SHARE = 1.5, 0.2
# The bookkeeping of a round takes about as long as this many of a quick model's least batches.
_ROUND_BATCHES = 4


class _Pilot(NamedTuple):
    """Where the steps were last chosen, the work until then, and the work that it took."""

    x: Floats
    sizes: Floats
    spent: float
    work: float


class Requests:
    """What all the batches of one data version share."""

    def __init__(self, problem: Problem, ledger: Ledger, seed: int) -> None:
        self.problem = problem
        self.ledger = ledger
        self.seed = seed
        self.source = Source(problem.model, problem.data)
        self.typical = np.minimum(problem.upper - problem.lower, 1.0)
        """The size of each variable when it is near zero: a guess, until a pilot measures it."""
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
        self._pilot: _Pilot | None = None
        self._pilots_work = 0.0
        self._has_moved = False
        self._travel = np.zeros(problem.x0.size)
        self._newest: Binding | None = None

    @property
    def gradient_calls(self) -> int:
        """Calls of the model that one sample of the gradient takes."""
        return 1 + 2 * self.problem.x0.size if self.by_differences else 1

    @property
    def needs_steps(self) -> bool:
        last, ledger = self._pilot, self.ledger
        if not self.by_differences or last is None:
            return self.by_differences
        has_room = self._pilots_work + last.work <= _PILOTS_SHARE * ledger.cap
        life = _MOVED_STEP_LIFE if self._has_moved and last.work and has_room else _STEP_LIFE
        return ledger.spent >= life * last.spent

    @property
    def pilot_work(self) -> float | None:
        """What it took to choose the steps, once they have been chosen."""
        return self._pilot.work if self._pilot else None

    def set_steps(self, x: Floats, sizes: Floats, shares: Floats, work: float) -> None:
        """At x the steps are these shares of these sizes. Elsewhere they grow with |x|."""
        shrunk = np.where(np.abs(x) >= 1, 1.0, np.abs(x) / 3)
        self.typical = np.where(sizes > np.abs(x), sizes, shrunk)
        self._travel, self._has_moved = np.zeros(x.size), False
        own = self._sizes(x)
        self._steps = shares * sizes / np.where(own > 0, own, 1.0)
        self._pilot = _Pilot(x, sizes, self.ledger.spent, work)
        self._pilots_work += work

    def sized(self, reach: Floats) -> Floats:
        """A guess at how far variables must move, brought near the sizes that a pilot found."""
        if self._pilot is None:
            return reach
        x, sizes = self._pilot.x, self._pilot.sizes
        is_small = sizes < np.minimum(self.problem.upper - self.problem.lower, 1.0)
        most = np.where(is_small, 3 * np.maximum(sizes, np.abs(x)), np.inf)
        return np.clip(reach, sizes / 100, most)

    def bind(self, x: Floats, previous: Binding | None = None) -> Binding:
        """Freeze the levels for the neighbourhood of x, from `previous` or else the newest."""
        if last := self._pilot:
            self._has_moved = bool((np.abs(x - last.x) > last.sizes / 4).any())
            self._travel = np.maximum(self._travel, np.abs(x - last.x))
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

    def _sizes(self, x: Floats) -> Floats:
        """A variable that has come a long way is not small just because it started so."""
        least = np.maximum(self.typical, np.minimum(self._travel / 10, 1.0))
        spans = self.problem.upper - self.problem.lower
        sizes: Floats = np.minimum(np.maximum(np.abs(x), least), spans)
        return sizes

    def _probes(self, points: Floats) -> Floats:
        """Two moves for each variable, the lower first, that keep all the points within bounds."""
        lower, upper = self.problem.lower, self.problem.upper
        step = self._steps * self._sizes(points[0])
        down, up = (lower - points).max(axis=0), (upper - points).min(axis=0)
        probes = np.array([np.clip(down, -step, 0), np.clip(up, 0, step)])
        # A wide one-sided difference is biased. Two probes on the side with room cancel that.
        is_cut = (self._steps > _WIDE_STEP) & (np.minimum(-down, up) < step)
        probes = np.where(is_cut & (up >= step), [step / 2, step], probes)
        return np.where(is_cut & (-down >= step), [-step, -step / 2], probes)
