"""Rounds of samples, moved to one point by the Hessian and pooled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.moments import (
    CORRECTION,
    COUNT,
    FINE,
    FOURTHS,
    MEAN,
    SQUARED_WEIGHT,
    SQUARES,
    TALLY_SIZE,
    WEIGHT,
    Moments,
)
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.methods.ladder import Ladder

_SIDES = [CORRECTION, FINE]
# The Hessian belongs to the whole sum, so its large terms must be pooled with equal weights.
_SHARED_LEVELS = 3


class Round(NamedTuple):
    """Means by (level, side, column). The columns are each measure's value, then its gradient."""

    x: Floats
    means: Floats
    errors: Floats
    """The covariance of each mean."""
    kurtosis: Floats
    counts: Floats
    is_sobol: bool

    def weight(self, base: int) -> float:
        """Its say in a pool. The variance of Sobol points falls faster than 1/n."""
        count = self.counts[base] if base < len(self.counts) else 1e-9
        return float(count ** (1.5 if self.is_sobol else 1))

    def total(self, base: int) -> Floats:
        """The telescoping sum, as (measures, 1 + variables)."""
        total: Floats = self.means[base, FINE] + self.means[base + 1 :, CORRECTION].sum(axis=0)
        return total.reshape(-1, 1 + self.x.size)

    def covariance(self, base: int) -> Floats:
        total: Floats = self.errors[base, FINE] + self.errors[base + 1 :, CORRECTION].sum(axis=0)
        return total

    def moved(self, x: Floats, hessians: Floats) -> "Round":
        """What the same samples would have shown at x, to second order."""
        step = x - self.x
        if not step.any():
            return self
        block = np.eye(1 + x.size)
        block[0, 1:] = step
        linear = np.kron(np.eye(len(hessians)), block)
        bends = hessians @ step
        means = self.means @ linear.T
        means[:, FINE] += np.column_stack([bends @ step / 2, bends]).ravel()
        means[0, CORRECTION] = means[0, FINE]
        return self._replace(x=x, means=means, errors=linear @ self.errors @ linear.T)

    def telescope(self, mix: Floats, base: int, levels_left: float) -> Telescope:
        """The sum of the columns `means @ mix`, with the guards and the bias of any estimate."""
        variances = np.maximum(((self.errors @ mix) * mix).sum(axis=2), 0)
        shares = np.einsum("lsii->lsi", self.errors) * (mix**2).sum(axis=1)
        kurtosis = (shares * self.kurtosis).sum(axis=2) / (shares.sum(axis=2) + 1e-300)
        levels = []
        for level, count in enumerate(self.counts):
            table, tally = np.zeros((2, 4, mix.shape[1])), np.zeros(TALLY_SIZE)
            table[:, MEAN] = self.means[level] @ mix
            table[:, SQUARES] = variances[level] * count * max(count - 1, 1)
            table[:, FOURTHS] = kurtosis[level, :, None] * table[:, SQUARES] ** 2 / count
            tally[[COUNT, WEIGHT, SQUARED_WEIGHT]] = count
            levels.append(Moments(tally, table, *np.zeros((2, 2, 0, 0))))
        return Telescope(levels, base, levels_left, slice(None))


def columns_of(moments: Moments, measures: int) -> Ints:
    """Where a round's columns lie in a batch's moments."""
    places = (moments.columns_of(measure) for measure in range(measures))
    return np.concatenate([np.r_[value, gradient] for value, gradient in places])


def round_of(ladder: Ladder, x: Floats, measures: int, shift: Floats) -> Round:
    """`shift` is added to the sum: the allowance for CVaR thresholds that were a little off."""
    columns = columns_of(ladder.levels[-1], measures)
    counts = np.maximum(ladder.counts(ladder.top + 1), 1)
    tables = np.array([level.table[_SIDES][..., columns] for level in ladder.levels])
    errors = np.empty((len(counts), 2, len(columns), len(columns)))
    for level, moments in enumerate(ladder.levels):
        if level in ladder.scrambles:
            deviations = ladder.scramble_deviations(level)[..., columns]
            errors[level] = np.einsum("rsi,rsj->sij", deviations, deviations)
        else:
            errors[level] = moments.cross[_SIDES][:, columns][..., columns]
            errors[level] /= max(counts[level] - 1, 1)
    means, squares = tables[:, :, MEAN], tables[:, :, SQUARES]
    means[:, FINE] += shift
    means[0, CORRECTION] = means[0, FINE]
    kurtosis = counts[:, None, None] * tables[:, :, FOURTHS] / (squares**2 + 1e-300)
    return Round(
        x, means, errors / counts[:, None, None, None], kurtosis, counts, bool(ladder.scrambles)
    )


def pooled(rounds: Sequence[Round], base: int) -> Round:
    """One round from several at the same point."""
    if len(rounds) == 1:
        return rounds[0]
    longest = max(rounds, key=lambda one: len(one.counts))
    counts, shares = np.zeros((2, len(rounds), len(longest.counts)))
    for index, one in enumerate(rounds):
        counts[index, : len(one.counts)] = shares[index, : len(one.counts)] = one.counts
        shares[index, base : min(base + _SHARED_LEVELS, len(one.counts))] = one.weight(base)
    shares /= shares.sum(axis=0)
    effective = 1 / (shares**2 / np.maximum(counts, 1e-9)).sum(axis=0)
    means, errors, kurtosis = map(np.zeros_like, longest[1:4])
    # Every sample tells as much about the variance, whatever its weight in the mean.
    for share, say, one in zip(shares, counts / counts.sum(axis=0), rounds, strict=True):
        own = slice(len(one.counts))
        means[own] += share[own, None, None] * one.means
        kurtosis[own] += say[own, None, None] * one.kurtosis
        scale = share[own] ** 2 if one.is_sobol else say[own] * one.counts / effective[own]
        errors[own] += scale[:, None, None, None] * one.errors
    return Round(longest.x, means, errors, kurtosis, effective, rounds[-1].is_sobol)


def anchored(anchor: Round, differences: Round, relative_variance: float) -> Round:
    """Old samples plus the change since, whose variance is that share of a plain sample's."""
    own = slice(min(len(anchor.counts), len(differences.counts)))
    counts = 1 / (1 / anchor.counts[own] + relative_variance / differences.counts[own])
    return Round(
        differences.x,
        anchor.means[own] + differences.means[own],
        anchor.errors[own] + differences.errors[own],
        anchor.kurtosis[own],
        counts,
        False,
    )
