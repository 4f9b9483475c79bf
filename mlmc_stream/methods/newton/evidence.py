"""The rounds that still say something about the present point, and what to sample next."""

import math
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Binding
from mlmc_stream.core.moments import CORRECTION, FINE
from mlmc_stream.methods.newton.certificate import Certificate
from mlmc_stream.methods.newton.curvature import Curvature
from mlmc_stream.methods.newton.rounds import SOBOL_POWER, Round, anchored, pooled

_MOST_ROUNDS = 10
_FEWEST_DIFFERENCES = 4.0
_DISAGREEMENT = 8.0
# A round is dropped once x is this many times its own noise away, in units of the gap.
_FARTHEST = 25.0
# Differences cost two samples each, and must gain clearly more than that.
_WORTHWHILE_VARIANCE = 0.2


class Anchor(NamedTuple):
    """Accurate samples of earlier data, against which new data are differenced."""

    round: Round
    binding: Binding
    base: int
    curvature: Curvature


class Evidence:
    """Plain rounds, and rounds of differences from an anchor under common random numbers."""

    def __init__(self, anchor: Anchor | None) -> None:
        self.anchor = anchor
        self.base = anchor.base if anchor else 0
        self.plain: list[Round] = []
        self.differences: list[Round] = []
        self.relative_variance = 0.0
        """Of a difference, to that of a plain sample."""
        self._moved: list[Round] = []

    def add(self, new: Round, is_difference: bool) -> None:
        rounds = self.differences if is_difference else self.plain
        rounds.append(new)
        del self.differences[:-_MOST_ROUNDS]

    def pool(self, x: Floats, hessians: Floats) -> Round:
        if len(self.plain) > _MOST_ROUNDS:
            first, second, *rest = self.plain
            self.plain = [pooled([first.moved(second.x, hessians), second], self.base), *rest]
        self._moved = [one.moved(x, hessians) for one in self.plain]
        parts = list(self._moved)
        if self.anchor and self.differences:
            change = pooled([one.moved(x, hessians) for one in self.differences], self.base)
            parts.append(anchored(self.anchor.round, change, self.relative_variance))
        return pooled(parts, self.base)

    def move_base(self, base: int, pool: Round, mix: Floats) -> None:
        """Earlier rounds have few Sobol points on a higher base, so they keep their own sums."""
        if pool.is_sobol and base > self.base:
            summed = pool.rebased(self.base, base, 0.0)
            alone, joined = ((one.errors[base, FINE] @ mix * mix).sum() for one in (pool, summed))
            if 0 < joined < alone:
                worth = pool.counts[base] * (alone / joined) ** (1 / SOBOL_POWER)
                share = worth / pool.weight(self.base) ** (1 / SOBOL_POWER)
                self.plain = [
                    one.rebased(self.base, base, share * one.counts[self.base])
                    for one in self.plain
                    if len(one.counts) > self.base
                ]
        self.base = base

    def centre(self) -> Floats:
        """Where the samples were taken, on average."""
        rounds = self.differences or self.plain
        weights = np.array([one.weight(self.base) for one in rounds])
        centre: Floats = weights @ [one.x for one in rounds] / weights.sum()
        return centre

    def misfit(self, pool: Round, mix: Floats) -> float:
        """By how much, in units of the gap, the last pool's rounds disagree beyond their noise."""
        total, excess = pool.total(self.base).ravel(), 0.0
        for one in self._moved:
            if one is not pool and len(one.counts) > self.base:
                finer = pool.means[len(one.counts) :, CORRECTION].sum(axis=0)
                off = (one.total(self.base).ravel() + finer - total) @ mix
                noise = (one.covariance(self.base) @ mix * mix).sum()
                share = one.weight(self.base) / pool.weight(self.base)
                excess += min(share, 1.0) * max(off @ off - _DISAGREEMENT * noise, 0.0)
        return excess

    def weigh_differences(self, mix: Floats) -> None:
        """Measure what differences gain, and give up the anchor if that is too little."""
        if self.anchor and self.differences:
            old, new = (
                np.trace(mix.T @ one.covariance(self.base) @ mix) * one.weight(self.base)
                for one in (self.anchor.round, self.differences[-1])
            )
            self.relative_variance = max(float(new / (old + 1e-300)), 1e-6)
            if self.relative_variance > _WORTHWHILE_VARIANCE:
                self.anchor, self.differences = None, []

    def drop_far(self, x: Floats, hessian: Floats, certificate: Certificate, weight: float) -> None:
        """`weight` is that of the pool that the certificate rests on."""

        def is_near(one: Round, own_weight: float) -> bool:
            ratio = weight / own_weight
            allowed = _FARTHEST * certificate.noise * ratio + certificate.linear * ratio**0.5 / 4
            return bool((x - one.x) @ hessian @ (x - one.x) / 2 <= allowed)

        self.plain = [one for one in self.plain if is_near(one, one.weight(self.base))]
        self.differences = [
            one
            for one in self.differences
            if is_near(one, self._anchored_weight(one.weight(self.base)))
        ]

    def differences_wanted(self, weight: float) -> float:
        """The differences to add towards a pool of that weight; 0 once plain ones gain more."""
        if self.anchor is None:
            return 0.0
        have = sum(one.weight(self.base) for one in self.differences)
        if not self.relative_variance:
            return 1.0
        root, old = math.sqrt(2 * self.relative_variance), self.anchor.round.weight(self.base)
        most = self.relative_variance * old * (1 - root) / root
        rest = weight - sum(one.weight(self.base) for one in self.plain)
        needed = self.relative_variance / (1 / rest - 1 / old) if 0 < rest < old else math.inf
        return max(min(needed, most) - have, 0.25 * have) if have < 0.8 * most else 0.0

    def difference_counts(self, wanted: Floats) -> Floats:
        """The finest levels change so little that a few differences, drawn once, are enough."""
        assert self.anchor is not None
        counts = np.full(len(self.anchor.round.counts), _FEWEST_DIFFERENCES)
        large = np.flatnonzero(wanted[: len(counts)] > wanted.min())
        counts[large] = wanted[large]
        is_covered = any(len(one.counts) == len(counts) for one in self.differences)
        return counts[: max(large.max(initial=0) + 1, self.base + 3)] if is_covered else counts

    def next_anchor(self, pool: Round, binding: Binding, curvature: Curvature) -> Anchor:
        """Differences are never chained: the anchor stays until plain rounds have outgrown it."""
        if not self.anchor:
            return Anchor(pool, binding, self.base, curvature)
        if (
            sum(one.weight(self.base) for one in self.plain)
            < self.anchor.round.weight(self.base) / 2
        ):
            return self.anchor
        own = pooled([one.moved(pool.x, curvature.hessians) for one in self.plain], self.base)
        return Anchor(own, binding, self.base, curvature)

    def _anchored_weight(self, differences: float) -> float:
        assert self.anchor is not None
        return 1 / (1 / self.anchor.round.weight(self.base) + self.relative_variance / differences)
