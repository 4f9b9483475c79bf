"""The phase that checks a bound's quadratic model at the very scale of that bound.

Wide probes show a few kinks, as of a demand that takes few values, as even curvature. Narrow ones
show a curvature that may be gone a step further on. In both cases the gradient, a bound's distance
to either side of the plan, is far from what the Hessian says.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Term
from mlmc_stream.core.moments import FINE, MEAN, Moments
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.newton.desk import Desk
from mlmc_stream.methods.newton.rounds import columns_of, spread_of
from mlmc_stream.methods.newton.search import Search

_DISTANCE = 1.5
# The share of the predicted slope that must be seen, or at last not ruled out by so many errors.
_LEAST = 0.1
# With less than this share, the bound grows in proportion.
_ENOUGH = 0.4
_ERRORS = 3.0
# Samples for each deviation of one in the predicted change, so that a few cross a kink.
_CROSSINGS, _SMOOTH_SAMPLES = 12, 16
# Seeing no change may be chance, so it is tried again with this many times the samples.
_MORE = 5
_WIDER, _WIDEST = 4.0, 64.0


class _Surprise(NamedTuple):
    """The gradient at a point less the model's, and the standard error of that."""

    size: Floats
    noise: Floats


class Audit:
    """Tells `then` the least bound at whose scale the gradient turns back, or inf if none is near.

    It tells None if the caps leave too little for a first look.
    """

    def __init__(self, desk: Desk, search: Search, then: Callable[[float | None], None]) -> None:
        certificate, (mix, spread, self._hessian, self._from) = search.certificate, search.basis
        assert certificate is not None and search.curvature is not None
        self._desk, self._search, self._then = desk, search, then
        self._axes, self._level = certificate.axes, search.curvature.level
        self._mix = mix @ self._axes
        self._variances = np.abs((spread @ self._mix * self._mix).sum(axis=0))
        self._first = certificate.bound
        self._check(certificate.bound)

    def _check(self, bound: float) -> None:
        desk, search, axes = self._desk, self._search, self._axes
        if not (axes.any() and bound):
            self._then(bound)
            return
        # Each direction's share of the bound follows its noise, and all move at once.
        shares = self._variances / (self._variances.sum() + 1e-300) + 1 / search.x.size
        sizes = _DISTANCE * np.sqrt(bound * shares / 2)
        signs = desk.stream(Purpose.AUDIT).generator().choice([-1.0, 1.0], sizes.size)
        move = 2 * axes @ (signs * sizes)
        self._points = (search.x + np.array([0 * move, move, -move])).clip(*search.limits[:2])
        self._bound, self._sizes = bound, sizes
        share = desk.measures.tail_share
        self._enough = _CROSSINGS * float((np.sqrt(self._variances / share) / sizes).max())
        self._enough = max(self._enough, _SMOOTH_SAMPLES / share)
        self._sample(self._enough if search.is_kinked or share < 1 else _SMOOTH_SAMPLES)

    def _sample(self, n: float) -> None:
        desk = self._desk
        if not desk.affords({self._level: 6 * n + 6}):
            self._then(math.inf if self._bound > self._first else None)
            return
        stream = desk.evened(desk.stream(Purpose.AUDIT, self._level), n)
        template = desk.batch(self._search.x, stream, n)._replace(cross_rows=1 << 30)
        start = Term(self._from, desk.binding, -1.0)
        batches = [template._replace(terms=(Term(at, desk.binding), start)) for at in self._points]
        desk.ask(batches, self._judge)

    def _judge(self, answers: list[Moments]) -> None:
        n = answers[0].samples
        is_last = n >= self._enough * (_MORE if self._bound == self._first else 1)
        here, *sides = map(self._surprise, self._points, answers)
        seen, hoped = (
            min(map(self._turn, self._points[1:], sides, [errors] * 2)) for errors in (0, _ERRORS)
        )
        if (hoped if is_last else seen) > _LEAST:
            # A slope that the model does not know of may last all the way to one side. So may
            # the noise that the first bound allows for, if the curvature there was not seen.
            slopes = np.maximum(np.abs(here.size) - 2 * here.noise, 0)
            noise = max(_ENOUGH / hoped, 1) * min(
                self._bound, 2 * _DISTANCE * math.sqrt(self._first * self._bound)
            )
            self._then(noise + 2 * float(slopes @ self._sizes))
        elif not is_last:
            self._sample(max(min(_MORE * n, _MORE * self._enough), self._enough))
        elif self._bound < max(_WIDEST * self._first, self._search.tol or 0.0):
            self._check(_WIDER * self._bound)
        else:
            self._then(math.inf)

    def _surprise(self, point: Floats, moments: Moments) -> _Surprise:
        measures = len(self._desk.measures)
        seen = moments.table[FINE, MEAN, columns_of(moments, measures)] @ self._mix
        noise = (spread_of(moments, measures) @ self._mix * self._mix).sum(axis=0) / moments.samples
        modelled = self._hessian @ (point - self._from) @ self._axes
        return _Surprise(seen - modelled, np.sqrt(np.abs(noise)))

    def _turn(self, point: Floats, surprise: _Surprise, errors: float) -> float:
        """The least share, over the axes, of the slope that should lead back to the plan."""
        predicted = self._hessian @ (point - self._search.x) @ self._axes
        # A direction that a limit blocks says nothing.
        tested = np.abs(predicted) > self._sizes / 2
        size, noise = (part[tested] / predicted[tested] for part in surprise)
        return float((1 + size + errors * np.abs(noise)).min(initial=1.0))
