"""The telescoping sum E[P_L] = E[P_base] + Σ E[P_l − P_{l−1}], with its noise and bias."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.allocation import best_base
from mlmc_stream.core.arrays import Bools, Floats
from mlmc_stream.core.moments import (
    CORRECTION,
    FINE,
    FOURTHS,
    MEAN,
    SQUARES,
    VALUE,
    Moments,
    Stack,
)
from mlmc_stream.core.rates import Rate, cautious_rate, fit_decay, remaining_bias

VALUE_COLUMN = slice(VALUE, VALUE + 1)

# Events are N/kurtosis: the count of non-zero samples when they are rare, and N/3 for normal ones.
# A variance has a floor until it rests on this many; a permanent one costs 2 to 3 times the work.
_TRUSTED_EVENTS = 33
_BASE_SAMPLES = 400
_ROUNDING = 1e-13
_OWN_JUMP_EVENTS = 3
_CLEAR_ERRORS = 2.5
# The mean of max(Z² − 1, 0): what is left of a squared correction that is all noise.
_PHANTOM_SHARE = 0.48


class Scrambled(NamedTuple):
    """The levels drawn as independent sets of Sobol points, and those sets' sums.

    The axes of `sums` are level, set, correction or fine, and column.
    """

    levels: list[int]
    sums: Floats


class Telescope:
    """Some columns of the levels' moments, measured in the norm √(Σ metric·column²).

    `levels[l]` belongs to level l. Levels below `base` only inform the bias. A level in
    `scrambled` takes its variance from the differences between its sets of Sobol points.
    """

    def __init__(
        self,
        levels: Sequence[Moments],
        base: int,
        levels_left: float,
        columns: slice = VALUE_COLUMN,
        metric: Floats | None = None,
        scrambled: Scrambled | None = None,
        bias_rate: float = 0.0,
    ) -> None:
        self.base, self._bias_rate = base, bias_rate
        self._levels_left = levels_left
        self._noises: dict[int, float] = {}
        tables, samples, weights, self.counts, freedom = Stack.of(levels, columns)
        self._metric = np.ones(tables.shape[-1]) if metric is None else metric
        self._drawn = np.maximum(samples, 1)
        # Axes from here on: level, then correction or fine, then column.
        self._means = tables[:, :, MEAN]
        # Rounding errors are no evidence that a level has shown its variance.
        sizes = tables[:, 1:, SQUARES] + weights[:, None, None] * tables[:, 1:, MEAN] ** 2
        squares = tables[:, :, SQUARES] * (tables[:, :, SQUARES] > _ROUNDING**2 * sizes)
        self._column_variances = squares / freedom[:, None, None]
        self._plain_variances = self._column_variances @ self._metric
        self._most_freedom = self.counts - 1
        if scrambled:
            sums, chosen = scrambled.sums[..., columns], np.array(scrambled.levels)
            sets = sums.shape[1]
            spread = ((sums - sums.sum(axis=1, keepdims=True) / sets) ** 2).sum(axis=1)
            scales = sets / (sets - 1) / samples[chosen]
            self._column_variances[chosen] = spread * scales[:, None, None]
            self._most_freedom[chosen] = sets - 1
        self._variances = self._column_variances @ self._metric
        jumps = np.divide(tables[:, :, FOURTHS], squares, np.zeros_like(squares), where=squares > 0)
        self._jumps = jumps @ self._metric

    def _terms(self, array: Floats) -> Floats:
        """The entries of the terms of the sum: fine on the base level, corrections above it."""
        terms = array[self.base :, CORRECTION].copy()
        terms[0] = array[self.base, FINE]
        return terms

    @property
    def mean(self) -> Floats:
        total: Floats = self._terms(self._means).sum(axis=0)
        return total

    @cached_property
    def is_constant(self) -> bool:
        return not self._plain_variances.any()

    @property
    def variances(self) -> Floats:
        """V_l from the base level up, raised where rare events may have gone unseen."""
        return self._terms(self._guarded)

    @property
    def seen_variances(self) -> Floats:
        return self._terms(self._variances)

    @property
    def stakes(self) -> Floats:
        """From level 0 up, what a sample adds to the squared error: its noise also passes for bias.

        Row 0 has the variances as they are, and row 1 as if Sobol points gained nothing.
        """
        variances = np.array([self._guarded, self._plain_variances])
        stakes = np.zeros(variances.shape[:2])
        if not self.is_clear[-3:].all():
            # The bias that a correction of 1 would imply, on each level where it may be noise.
            leverage = self._extrapolate(np.diag(1.0 * ~self.is_clear))
            stakes[:, 1:] = _PHANTOM_SHARE * leverage**2 * variances[:, 1:, CORRECTION]
        stakes[:, self.base] += variances[:, self.base, FINE]
        stakes[:, self.base + 1 :] += variances[:, self.base + 1 :, CORRECTION]
        return stakes

    @property
    def last_variances(self) -> list[float]:
        """Of single samples of the last two corrections, or of as many as there are."""
        variances: list[float] = self._plain_variances[1:, CORRECTION][-2:].tolist()
        return variances

    @property
    def noise(self) -> float:
        """The variance of the sum."""
        if self.base not in self._noises:
            counts = self.counts[self.base :]
            is_known = counts.min() >= 2
            self._noises[self.base] = float(self.variances @ (1 / counts)) if is_known else math.inf
        return self._noises[self.base]

    @cached_property
    def bias(self) -> float:
        return float(self._extrapolate(self._correction_sizes[0]))

    @cached_property
    def is_clear(self) -> Bools:
        """Which corrections stand clear of their noise."""
        noises = np.sqrt(self._guarded[1:, CORRECTION] / self.counts[1:])
        return np.asarray(self._correction_sizes[0] > _CLEAR_ERRORS * noises)

    @cached_property
    def clear_bias(self) -> float:
        return float(self._extrapolate(self._correction_sizes[0] * self.is_clear))

    @property
    def rmse(self) -> float:
        return math.sqrt(self.noise + self.bias**2)

    @property
    def column_errors(self) -> Floats:
        """The root-mean-square error of each column."""
        noise = 1 / self.counts[self.base :] @ self._terms(self._column_variances)
        unseen = self.noise / (noise @ self._metric) if noise.any() else 1.0
        squared_sizes = (
            self._means[1:, CORRECTION] ** 2
            - self._column_variances[1:, CORRECTION] / self.counts[1:, None]
        )
        bias = self._extrapolate(np.sqrt(np.maximum(squared_sizes, 0)))
        errors: Floats = np.sqrt(noise * unseen + bias**2)
        return errors

    @property
    def freedom(self) -> float:
        """Degrees of freedom of `noise` (Welch-Satterthwaite), fewer under heavy tails."""
        counts = self.counts[self.base :]
        if not 0 < self.noise < math.inf:
            return math.inf
        shares = self.variances / counts / self.noise
        events = np.maximum(self._terms(self._events), 1)
        return float(
            1 / (shares**2 / np.minimum(self._most_freedom[self.base :], 3 * events)).sum()
        )

    @cached_property
    def rate(self) -> Rate:
        """α, the decay of the mean corrections."""
        return fit_decay(*self._correction_sizes)

    def best_base(self, costs: Floats) -> int:
        # A few samples understate a skewed variance, which would favour fine levels.
        is_known = (self.counts >= _BASE_SAMPLES) | (np.arange(len(costs)) <= self.base)
        plain = np.where(is_known, self._guarded[:, FINE], np.inf)
        return best_base(self._guarded[:, CORRECTION], plain, costs, self.base)

    def _extrapolate(self, sizes: Floats) -> Floats:
        if self._levels_left == 0 or len(sizes) == 0:
            return np.full(sizes.shape[1:], math.inf if self._levels_left else 0.0)
        rate = cautious_rate(self.rate, self._bias_rate)
        if rate > 1:
            # A term that decays fast hides a slower one at first, so the newest levels must agree.
            newest = fit_decay(*self._correction_sizes, last=3)
            rate = min(rate, max(newest.value - 2 * newest.error, 1.0))
        return remaining_bias(sizes, rate, self._levels_left)

    @cached_property
    def _correction_sizes(self) -> tuple[Floats, Floats]:
        """The norm of each mean correction net of its noise, and that noise."""
        noise = self._variances[1:, CORRECTION] / self.counts[1:]
        squared = self._means[1:, CORRECTION] ** 2 @ self._metric
        return np.sqrt(np.maximum(squared - noise, 0)), np.sqrt(noise)

    @cached_property
    def _events(self) -> Floats:
        jumps = np.where(self._jumps > 0, self._jumps, 1)
        events: Floats = self.counts[:, None] * self._plain_variances / jumps
        return events

    @cached_property
    def _guarded(self) -> Floats:
        """Variances with one more event than was seen, of the size typical for the level.

        A level that has seen almost no events borrows the size from the level below it.
        """
        jumps, events = self._jumps.tolist(), self._events.tolist()
        guarded: list[list[float]] = self._variances.tolist()
        jump, largest = max(pair[FINE] for pair in jumps), max(map(max, jumps))
        for level, count in enumerate(self._drawn.tolist()):
            seen, own = events[level][CORRECTION], jumps[level][CORRECTION]
            is_sparse = events[level][FINE] < _OWN_JUMP_EVENTS
            if not is_sparse:
                jump = min(jump, jumps[level][FINE])
            jump = own if seen >= _OWN_JUMP_EVENTS else max(own, jump)
            unseen, below = jump / count, guarded[level - 1][CORRECTION]
            if level >= 2 and seen < _OWN_JUMP_EVENTS:
                # Events do not grow more frequent on finer levels.
                unseen = min(unseen, own / count + below / 2)
            floor = below / 8 if level >= 2 and seen < _TRUSTED_EVENTS else 0.0
            guarded[level][CORRECTION] = max(guarded[level][CORRECTION] + unseen, floor)
            guarded[level][FINE] += (largest if is_sparse else jumps[level][FINE]) / count
        return np.array(guarded)
