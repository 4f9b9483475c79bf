"""Rounds of samples, moved to one point by the Hessian and pooled."""

import math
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
from mlmc_stream.core.protocols import Model
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.methods.ladder import Ladder

SOBOL_POWER = 1.5
_UNSEEN_SAMPLES, _CLEAR_RISE = 5, 5.0
_EMPTY = np.zeros((2, 0, 0))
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
        return float(count ** (SOBOL_POWER if self.is_sobol else 1))

    def total(self, base: int) -> Floats:
        """The telescoping sum, as (measures, 1 + variables)."""
        total: Floats = self.means[base, FINE] + self.means[base + 1 :, CORRECTION].sum(axis=0)
        return total.reshape(-1, 1 + self.x.size)

    def covariance(self, base: int) -> Floats:
        total: Floats = self.errors[base, FINE] + self.errors[base + 1 :, CORRECTION].sum(axis=0)
        return total

    def level_that_rose(self, before: "Round", base: int, above: int) -> int:
        """The level over `above` that most made the objective clearly rise since then, or 0."""
        size = min(len(self.counts), len(before.counts))
        if size <= max(above, base) + 1:
            return 0
        rises = self.means[:size, :, 0] - before.means[:size, :, 0]
        variances = self.errors[:size, :, 0, 0] + before.errors[:size, :, 0, 0]
        total, variance = (
            each[base, FINE] + each[base + 1 :, CORRECTION].sum() for each in (rises, variances)
        )
        finer = rises[max(above, base) + 1 :, CORRECTION]
        is_clear = min(total, 2 * finer.sum() - total) > _CLEAR_RISE * math.sqrt(abs(variance))
        return int(size - len(finer) + finer.argmax()) if is_clear else 0

    def moved(self, x: Floats, hessians: Floats) -> "Round":
        """What the same samples would have shown at x, to second order."""
        step = x - self.x
        if not step.any():
            return self
        linear, width = np.eye(self.means.shape[2]), 1 + x.size
        for start in range(0, len(linear), width):
            linear[start, start + 1 : start + width] = step
        bends = hessians @ step
        means = self.means @ linear.T
        means[:, FINE] += np.concatenate([bends @ step[:, None] / 2, bends], axis=1).ravel()
        means[0, CORRECTION] = means[0, FINE]
        return self._replace(x=x, means=means, errors=linear @ self.errors @ linear.T)

    def rebased(self, old: int, new: int, worth: float) -> "Round":
        """With the sum from `old` to `new` as its fine mean there, counted as `worth` samples."""
        if new >= len(self.counts):
            return self
        means, errors, counts = self.means.copy(), self.errors.copy(), self.counts.copy()
        for own in (means, errors):
            own[new, FINE] = own[old, FINE] + own[old + 1 : new + 1, CORRECTION].sum(axis=0)
        counts[new] = max(worth, counts[new])
        return self._replace(means=means, errors=errors, counts=counts)

    def telescope(self, mix: Floats, base: int, model: Model) -> Telescope:
        """The sum of the columns `means @ mix`, with the guards and the bias of any estimate."""
        variances = np.maximum(((self.errors @ mix) * mix).sum(axis=2), 0)
        shares = self.errors.diagonal(axis1=2, axis2=3) * (mix * mix).sum(axis=1)
        kurtosis = (shares * self.kurtosis).sum(axis=2) / (shares.sum(axis=2) + 1e-300)
        size, counts = len(self.counts), self.counts[:, None, None]
        tables, tallies = np.zeros((size, 2, 4, mix.shape[1])), np.zeros((size, TALLY_SIZE))
        tables[:, :, MEAN] = self.means @ mix
        tables[:, :, SQUARES] = squares = variances * (counts * np.maximum(counts - 1, 1))
        tables[:, :, FOURTHS] = kurtosis[..., None] * squares**2 / counts
        tallies[:, COUNT] = tallies[:, WEIGHT] = tallies[:, SQUARED_WEIGHT] = self.counts
        levels = [Moments(*own, _EMPTY, _EMPTY) for own in zip(tallies, tables, strict=True)]
        left = math.inf if model.max_level is None else model.max_level - (size - 1)
        return Telescope(levels, base, left, slice(None), bias_rate=model.bias_rate)


def columns_of(moments: Moments, measures: int) -> Ints:
    """Where a round's columns lie in a batch's moments."""
    places = map(moments.columns_of, range(measures))
    return np.array([at for value, own in places for at in (value, *range(own.start, own.stop))])


def round_of(ladder: Ladder, x: Floats, measures: int, shift: Floats) -> Round:
    """`shift` is added to the sum: the allowance for CVaR thresholds that were a little off."""
    columns = columns_of(ladder.levels[-1], measures)
    counts = np.maximum(ladder.counts(ladder.top + 1), 1)
    tables = np.array([(each.table[CORRECTION], each.table[FINE]) for each in ladder.levels])
    tables = tables[..., columns]
    errors = np.empty((len(counts), 2, len(columns), len(columns)))
    for level, moments in enumerate(ladder.levels):
        if level in ladder.scrambles:
            deviations = ladder.scramble_deviations(level)[..., columns]
            errors[level] = deviations.transpose(1, 2, 0) @ deviations.swapaxes(0, 1)
            # All the scrambles may agree on which side of a kink their points lie.
            unseen = _UNSEEN_SAMPLES * spread_of(moments, measures) / counts[level]
            errors[level, FINE if level else slice(None)] += unseen
        else:
            errors[level] = moments.cross[:, columns[:, None], columns] / max(counts[level] - 1, 1)
    means, squares = tables[:, :, MEAN], tables[:, :, SQUARES]
    means[:, FINE] += shift
    means[0, CORRECTION] = means[0, FINE]
    kurtosis = counts[:, None, None] * tables[:, :, FOURTHS] / (squares**2 + 1e-300)
    if ladder.scrambles:
        # Kurtosis times variance is the size of an unseen event, which Sobol points do not shrink.
        plain = squares[:, FINE] / counts[:, None]
        gains = plain / (errors[:, FINE].diagonal(axis1=1, axis2=2) + 1e-9 * plain + 1e-300)
        kurtosis[:, FINE] *= np.maximum(gains, 1)
    return Round(
        x, means, errors / counts[:, None, None, None], kurtosis, counts, bool(ladder.scrambles)
    )


def spread_of(moments: Moments, measures: int) -> Floats:
    """The covariance of one fine sample's columns, whatever Sobol points gain in their mean."""
    columns = columns_of(moments, measures)
    spread: Floats = moments.cross[FINE, columns[:, None], columns] / max(moments.samples, 1)
    return spread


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
