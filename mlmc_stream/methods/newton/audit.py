"""The phase that checks a bound's quadratic model at the very scale of that bound.

Wide probes show a few kinks, as of a demand that takes few values, as even curvature. Narrow ones
show a curvature that may be gone a step further on. In both cases the gradient, a bound's distance
to either side of the plan, fails to lead back to it.

Gradients and moves are along the certificate's axes, where a move m from the optimum costs |m|².
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Handling, Term
from mlmc_stream.core.moments import FINE, MEAN, Moments
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.newton.desk import Desk
from mlmc_stream.methods.newton.rounds import columns_of, spread_of
from mlmc_stream.methods.newton.search import Search

_DISTANCE = 1.5
# Shares of the predicted pull back: the least that passes, and that below which the bound grows.
_LEAST, _ENOUGH = 0.1, 0.4
_ERRORS, _SLOPE_ERRORS = 3.0, 2.0
# Samples for each deviation of one in the predicted change, so that a few cross a kink.
_CROSSINGS, _SMOOTH_SAMPLES = 12, 16
# Seeing no change may be chance, so it is tried again with this many times the samples.
_MORE = 5
_WIDER, _WIDEST = 4.0, 64.0
# A level below the Hessian's is believed only where it raises the bound by less than this.
_NEAR = 1.2


class _Surprise(NamedTuple):
    """A change of the gradient less the model's, and the standard error of that."""

    size: Floats
    error: Floats


class Audit:
    """Tells `then` the least bound that it can allow, or inf if there is none nearby.

    It tells None if the caps leave too little for a first look.
    """

    def __init__(self, desk: Desk, search: Search, then: Callable[[float | None], None]) -> None:
        certificate, (mix, spread, self._halves, self._from) = search.certificate, search.basis
        assert certificate is not None and search.curvature is not None
        self._desk, self._search, self._then = desk, search, then
        self._axes, self._curvature = certificate.axes, search.curvature
        self._mix = mix @ self._axes
        self._variances = self._variances_of(spread)
        self._first = certificate.bound
        # Sobol points prove so much that an audit on their base level would cost as much as they.
        is_sobol = search.pool is not None and search.pool.is_sobol and not search.least_level
        self._level = min(self._curvature.level, 1) if is_sobol else self._curvature.level
        if self._axes.any() and self._first:
            self._check(self._first)
        else:
            then(self._first)

    def _check(self, bound: float) -> None:
        desk, search = self._desk, self._search
        # Each axis's share of the bound follows its noise, and all move at once.
        shares = self._variances / (self._variances.sum() + 1e-300) + 1 / search.x.size
        self._bound, self._sizes = bound, _DISTANCE * np.sqrt(bound * shares / 2)
        signs = desk.stream(Purpose.AUDIT).generator().choice([-1.0, 1.0], shares.size)
        move = 2 * self._axes @ (signs * self._sizes)
        sides = (search.x + np.array([move, -move])).clip(search.limits.lower, search.limits.upper)
        self._legs = [(self._from, search.x), *((search.x, side) for side in sides)]
        share = desk.measures.tail_share
        # A CVaR's kink is crossed more rarely, but each crossing shows on every axis.
        crossing = _CROSSINGS * float((np.sqrt(self._variances) / self._sizes).max()) / share**0.25
        self._enough = max(crossing, _SMOOTH_SAMPLES / share)
        self._sample(self._enough if search.is_kinked or share < 1 else _SMOOTH_SAMPLES)

    def _sample(self, n: float) -> None:
        desk, level = self._desk, self._level
        if not desk.affords({level: 2 * len(self._legs) * (n + 1)}):
            self._then(math.inf if self._bound > self._first else None)
            return
        stream = desk.evened(desk.stream(Purpose.AUDIT, level), n)
        batches = [
            desk.batch(end, stream, n)._replace(
                terms=(Term(end, desk.binding), Term(start, desk.binding, -1.0)),
                cross_rows=1 << 30,
                handling=Handling(moves_tails=True),
            )
            for start, end in self._legs
        ]
        desk.ask(batches, self._judge)

    def _judge(self, answers: list[Moments]) -> None:
        step, *sides = map(self._surprise, self._legs, answers)
        slopes = np.sign(step.size) * np.maximum(np.abs(step.size) - _SLOPE_ERRORS * step.error, 0)
        turn = min(map(self._turn, self._legs[1:], sides, [slopes] * 2))
        # A slope that the model does not know of may last all the way to one side. So may the noise
        # that the first bound allows for, if its curvature was not seen.
        noise = min(self._bound, 2 * _DISTANCE * math.sqrt(self._first * self._bound))
        allowed = (
            noise * _ENOUGH / np.clip(turn, _LEAST, _ENOUGH) + 2 * np.abs(slopes) @ self._sizes
        )
        n, most = answers[0].samples, self._enough * (_MORE if self._bound == self._first else 1)
        if self._level < self._curvature.level and allowed > _NEAR * self._first:
            self._level = self._curvature.level
            self._sample(n)
        elif turn > _LEAST:
            self._then(float(allowed))
        elif n < most:
            self._sample(min(max(_MORE * n, self._enough), most))
        elif self._bound < max(_WIDEST * self._first, self._search.tol or 0.0):
            self._check(_WIDER * self._bound)
        else:
            self._then(math.inf)

    def _surprise(self, leg: tuple[Floats, Floats], moments: Moments) -> _Surprise:
        measures = len(self._desk.measures)
        seen = moments.table[FINE, MEAN, columns_of(moments, measures)] @ self._mix
        variances = self._variances_of(spread_of(moments, measures))
        first, second = self._halves @ (leg[1] - leg[0]) @ self._axes
        # The Hessian's own error excuses nothing along an axis where no sample changed.
        doubts = np.minimum(np.mean((first - second) ** 2) / 4, variances / self._curvature.weight)
        return _Surprise(seen - (first + second) / 2, np.sqrt(variances / moments.samples + doubts))

    def _turn(self, leg: tuple[Floats, Floats], surprise: _Surprise, slopes: Floats) -> float:
        """The least share, over the axes, of the predicted pull back that may be there."""
        predicted = self._halves.mean(axis=0) @ (leg[1] - leg[0]) @ self._axes
        # An axis that a limit blocks says nothing.
        tested = np.abs(predicted) > self._sizes / 2
        hoped = predicted + slopes + surprise.size + _ERRORS * np.sign(predicted) * surprise.error
        return float((hoped[tested] / predicted[tested]).min(initial=1.0))

    def _variances_of(self, spread: Floats) -> Floats:
        variances: Floats = np.abs((spread @ self._mix * self._mix).sum(axis=0))
        return variances
