"""Samples on every level at one point, in growing rounds."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Tail, Term
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.moments import (
    CERTAIN,
    CORRECTION,
    FINE,
    FOURTHS,
    MEAN,
    SQUARES,
    VALUE,
    Moments,
)
from mlmc_stream.core.protocols import Stream
from mlmc_stream.core.results import Level
from mlmc_stream.core.risk import CVaR
from mlmc_stream.core.threshold import first_tail, locate
from mlmc_stream.methods.diagnosis.allowance import Allowance, Steps
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.requests import Requests

GROWTH = 3
# The pilot stops at the usual level, unless the model's last one is nearly there.
_USUAL_TOP, _HIGHEST_TOP = 6, 8
_NEW_LEVEL_SAMPLES = 24
_ROUNDING = 1e-12


class Pilot:
    """N_l ∝ 1/√C_l, which suits comparing each level with the next."""

    def __init__(
        self, requests: Requests, allowance: Allowance, terms: tuple[Term, ...], step: int = 0
    ) -> None:
        self.ladder = Ladder(requests.problem.model)
        self.tail: Tail | None = None
        self._requests, self._allowance = requests, allowance
        self._terms, self._step = terms, step
        self._drawn: Counter[int] = Counter()
        self._seconds: dict[int, float] = {}

    @property
    def counts(self) -> Floats:
        return self.ladder.counts(self.ladder.top + 1)

    @property
    def seconds(self) -> Floats:
        """The least time of a sample on each level: a busy machine can only add to it."""
        return np.array([self._seconds[level] for level in range(self.ladder.top + 1)])

    def draw(self, extra: Floats) -> Steps[None]:
        batches = []
        for level in np.flatnonzero(extra).tolist():
            seed, offset, n = self._requests.seed, self._drawn[level], int(extra[level])
            stream = Stream(seed, Purpose.DIAGNOSIS, self._step, level, offset=offset)
            batches.append(Batch(self._terms, stream, n, len(self._terms) == 1, self.tail))
            self._drawn[level] += n
        for batch, moments in zip(batches, (yield batches), strict=True):
            level, seconds = batch.stream.level, max(moments.seconds, 1e-9) / batch.n
            self._seconds[level] = min(self._seconds.get(level, math.inf), seconds)
            self.ladder.add(level, moments)

    def start(self) -> Steps[None]:
        """Two samples on each of the first levels, one level at a time in case they are dear."""
        ledger, risk = self._requests.ledger, self._requests.problem.outer_risk
        has_tail = isinstance(risk, CVaR) and risk.weight > 0
        if (3 + 2 * has_tail) * ledger.price(0) > ledger.cap:
            raise InputError(f"work={ledger.cap:g} is too little for even a first sample.")
        # The first call may compile, and the second shows what a sample really takes.
        yield from self.draw(np.array([1]))
        yield from self.draw(np.array([2]))
        if isinstance(risk, CVaR) and has_tail:
            first = self.ladder.levels.pop()
            mean = float(first.table[FINE, MEAN, VALUE] - first.tally[CERTAIN])
            centre = np.zeros(self._terms[0].x.size if first.has_gradient else 0)
            self.tail = first_tail(risk, mean, math.sqrt(first.variance(FINE)[VALUE]), centre)
            yield from self.draw(np.array([2]))
        while self.ladder.top < self.ladder.least_top:
            extra = np.append(0 * self.counts, 2)
            if not self._allowance.affords_counts(extra):
                return
            yield from self.draw(extra)

    def grow(self) -> Steps[bool]:
        """One more round. False if the allowance had no room for all of it."""
        allowance, have = self._allowance, self.counts
        shape = self.shape(len(have) + self._may_deepen)
        wanted = np.maximum(GROWTH * np.median(have / shape[: len(have)]) * shape, 2)
        is_worth_it = wanted[-1] >= _NEW_LEVEL_SAMPLES or len(have) <= self.ladder.least_top
        if not (is_worth_it and allowance.affords_counts(wanted)):
            wanted = wanted[: len(have)]
        have = self.ladder.counts(len(wanted))
        if allowance.affords_counts(np.ceil(wanted)) and self._move_threshold():
            yield from self.draw(np.ceil(wanted))
            return True
        extra = allowance.extra(wanted, have)
        if extra.any():
            yield from self.draw(extra)
        return bool(extra.any() and (have + extra >= wanted).all())

    def shape(self, count: int) -> Floats:
        """The samples of each level for one on level 0."""
        costs = np.maximum.accumulate([self._requests.ledger.cost(at) for at in range(count)])
        shape: Floats = np.sqrt(costs[0] / costs)
        return shape

    def levels(self, columns: slice) -> tuple[Level, ...]:
        """The table of some columns. Costs that are not declared are the measured ones."""
        rows = self.ladder.summary(self._requests.ledger, np.zeros(0))
        if self._requests.problem.model.cost(0) is None:
            costs = (self.seconds / self.seconds[0]).tolist()
            rows = tuple(replace(row, cost=cost) for row, cost in zip(rows, costs, strict=True))
        pairs = zip(rows, self.ladder.levels, strict=True)
        return tuple(_of_columns(row, moments, columns) for row, moments in pairs)

    @property
    def _may_deepen(self) -> bool:
        last = self.ladder.last_level
        usual = last if last <= _HIGHEST_TOP else _USUAL_TOP
        return self.ladder.can_grow and self.ladder.top < usual

    def _move_threshold(self) -> bool:
        """Discard the samples so far, if they show that the CVaR threshold is well off."""
        if self.tail is None:
            return False
        located = locate(self.tail, self.ladder.histogram())
        variances = self.ladder.telescope().seen_variances
        if located.value_excess**2 < (variances / self.counts).sum() and abs(located.slope) < 0.3:
            return False
        self.tail = located.tail
        self.ladder.clear()
        return True


def _of_columns(row: Level, moments: Moments, columns: slice) -> Level:
    """Norms of means and sums of variances, with what is only rounding set to zero."""
    table = moments.table[CORRECTION, :, columns]
    fine_means, fine_variances = moments.table[FINE, MEAN, columns], moments.variance(FINE)[columns]
    rounding = _ROUNDING**2 * (fine_means**2 + fine_variances)
    means = table[MEAN] * (table[MEAN] ** 2 > rounding)
    variances = moments.variance()[columns]
    varies = variances > rounding
    squares = table[SQUARES, varies]
    kurtosis = math.nan
    if varies.any():
        kurtosis = moments.samples * (table[FOURTHS, varies] / squares).sum() / squares.sum()

    def size(vector: Floats) -> float:
        return float(vector[0] if len(vector) == 1 else np.linalg.norm(vector))

    return replace(
        row,
        mean=size(means),
        variance=float(variances[varies].sum()),
        kurtosis=float(kurtosis),
        fine_mean=size(fine_means),
        fine_variance=float(fine_variances.sum()),
    )
