"""The levels of one telescoping sum, with the moments gathered on each."""

import math

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import SCRAMBLES
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import (
    CORRECTION,
    FAILED,
    FINE,
    MEAN,
    SQUARED_WEIGHT,
    SQUARES,
    VALUE,
    WEIGHT,
    Moments,
    Stack,
)
from mlmc_stream.core.protocols import Model
from mlmc_stream.core.results import Level
from mlmc_stream.core.telescope import VALUE_COLUMN, Scrambled, Telescope
from mlmc_stream.kernels.moments import MOMENT_ROWS, merge


class Ladder:
    """Moments by level. The sum starts at `base`, and levels below it are left out."""

    def __init__(self, model: Model) -> None:
        self.levels: list[Moments] = []
        self.scrambles: dict[int, Floats] = {}
        """For Sobol points, by level: each scramble's sum of (correction, fine) of each column."""
        self._deviations: dict[int, Floats] = {}
        self.base, self._bias_rate = 0, model.bias_rate
        self.last_level = math.inf if model.max_level is None else model.max_level
        self.deepest_level = model.deepest_level
        self.least_top = int(min(model.min_level, self.last_level))

    @property
    def top(self) -> int:
        """L, the finest level sampled."""
        return len(self.levels) - 1

    @property
    def levels_left(self) -> float:
        return self.deepest_level - self.top

    @property
    def can_grow(self) -> bool:
        return self.levels_left > 0

    def add(self, level: int, moments: Moments, keep: float = 1.0) -> None:
        """Merge a batch into its level. Levels that were skipped count as one sample of zero."""
        while level > self.top + 1:
            blank = Moments(*map(np.zeros_like, moments))
            blank.tally[[WEIGHT, SQUARED_WEIGHT]] = 1
            self.levels.append(blank)
        if level > self.top:
            self.levels.append(moments)
        else:
            merge(self.levels[level], moments, keep)

    def add_grouped(self, level: int, moments: Moments) -> None:
        """As `add`, for an answer that has the sums of each scramble."""
        tally, table, tail, cross = moments
        if level not in self.scrambles:
            self.scrambles[level] = np.zeros((SCRAMBLES, 2, table.shape[2]))
        self.scrambles[level] += table[:, MOMENT_ROWS:].swapaxes(0, 1)
        self._deviations.pop(level, None)
        self.add(level, Moments(tally, table[:, :MOMENT_ROWS].copy(), tail, cross))

    def clear(self) -> None:
        self.levels, self.scrambles, self._deviations = [], {}, {}

    def scramble_deviations(self, level: int) -> Floats:
        """Scaled so that their sum of squares is the variance of the level's mean times N_l."""
        if level not in self._deviations:
            sums = self.scrambles[level]
            scale = SCRAMBLES / (SCRAMBLES - 1) / self.levels[level].samples
            self._deviations[level] = (sums - sums.sum(axis=0) / SCRAMBLES) * math.sqrt(scale)
        return self._deviations[level]

    def sobol_gain(self, level: int) -> float:
        """By what factor Sobol points have cut the variance of the level's value."""
        variance = (self.scramble_deviations(level)[:, CORRECTION, VALUE] ** 2).sum()
        return float(self.levels[level].variance()[VALUE] / (variance + 1e-300))

    def counts(self, size: int) -> Floats:
        """The samples drawn on each of the first `size` levels."""
        counts = np.zeros(size)
        counts[: len(self.levels)] = [level.samples for level in self.levels[:size]]
        return counts

    def telescope(self, columns: slice = VALUE_COLUMN, metric: Floats | None = None) -> Telescope:
        scrambled = None
        if self.scrambles:
            scrambled = Scrambled(list(self.scrambles), np.array(list(self.scrambles.values())))
        left = self.last_level - self.top
        return Telescope(self.levels, self.base, left, columns, metric, scrambled, self._bias_rate)

    def costs(self, ledger: Ledger) -> Floats:
        return np.array([ledger.cost(level) for level in range(len(self.levels))])

    def mean(self, columns: slice) -> Floats:
        """The telescoping sum, without its errors."""
        base, *above = self.levels[self.base :]
        total: Floats = base.table[FINE, MEAN, columns].copy()
        for level in above:
            total += level.table[CORRECTION, MEAN, columns]
        return total

    def histogram(self, measure: int = 0) -> Floats:
        """The telescoping sum of the histograms around the CVaR threshold."""
        total: Floats = self.levels[self.base].tail[FINE, measure].copy()
        for level in self.levels[self.base + 1 :]:
            total += level.tail[CORRECTION, measure]
        return total

    def summary(self, ledger: Ledger, targets: Floats) -> tuple[Level, ...]:
        if not self.levels:
            return ()
        tables, samples, weights, _, freedom = (
            part.tolist() for part in Stack.of(self.levels, VALUE_COLUMN)
        )
        wanted, rows = targets.tolist(), []
        for level, (correction, fine) in enumerate(tables):
            if not samples[level]:
                continue
            (mean,), (squares,), _, (fourths,) = correction
            rows.append(
                Level(
                    level=level,
                    samples=int(samples[level]),
                    failed=int(self.levels[level].tally[FAILED]),
                    mean=mean,
                    variance=squares / freedom[level],
                    cost=ledger.cost(level),
                    target=float(wanted[level]) if level < len(wanted) else 0.0,
                    kurtosis=weights[level] * fourths / squares**2 if squares**2 else math.nan,
                    fine_mean=fine[MEAN][0],
                    fine_variance=fine[SQUARES][0] / freedom[level],
                    is_base=level == self.base,
                )
            )
        return tuple(rows)
