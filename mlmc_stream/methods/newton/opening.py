"""The opening: quasi-Newton steps on one fixed set of coarse samples.

Such a step takes one batch and no statistics, so it nears the optimum for a fraction of a round's
cost. It proves nothing: the rounds go on from wherever it ends.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.moments import FINE, MEAN, VALUE, Moments
from mlmc_stream.core.threshold import locate
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.newton import pace
from mlmc_stream.methods.newton.curvature import Curvature, first_probes
from mlmc_stream.methods.newton.desk import Desk
from mlmc_stream.methods.newton.probing import NARROW, measure
from mlmc_stream.methods.newton.programme import least_quadratic
from mlmc_stream.methods.newton.search import Opened, Search

_MOST_BATCHES, _MOST_FAILURES = 40, 4
_NARROWEST, _WIDEST = 0.25, 1e6
# It ends when a step's slope is this share of what noise alone would give.
_NOISE, _SOBOL_NOISE = 0.3, 0.15
_SMALLEST_EIGENVALUE = 1e-4
# The share of the caps that the opening may use.
_MOST_USED = 0.3


class _Point(NamedTuple):
    x: Floats
    value: float
    gradient: Floats
    covariance: Floats
    """Of that mean gradient, were the samples independent."""


def suits_opening(desk: Desk, search: Search) -> bool:
    """It needs exact gradients, and knows neither failing samples nor risk constraints."""
    requests = desk.requests
    is_exact = not requests.by_differences and requests.problem.model.failure_loss is None
    return is_exact and len(desk.measures) == 1 and not (search.base or search.evidence.anchor)


class Opening:
    """Follows a first round at the start. Calls `then` when it ends, with None if x should stay."""

    _here: _Point
    _hessian: Floats

    def __init__(self, desk: Desk, search: Search, then: Callable[[Opened | None], None]) -> None:
        assert search.reach is not None
        self._desk, self._tol, self._then = desk, search.tol or 0.0, then
        self._start, self._reach, self._limits = search.x, search.reach, search.limits
        level, self._n = pace.opening_samples(desk, search.x.size, len(search.plain.counts) - 1)
        self._stream = desk.evened(desk.stream(Purpose.TRIAL, level), self._n)
        self._batches = self._failures = 0
        self._radius = 1.0
        self._is_retuned = False
        self._opened: Opened | None = None
        self._sample(self._start, self._begin)

    def _sample(self, x: Floats, then: Callable[[_Point], None]) -> None:
        desk = self._desk

        def read(answers: list[Moments]) -> None:
            (moments,) = answers
            means, columns = moments.table[FINE, MEAN], moments.gradient_columns
            value, gradient = float(means[VALUE]), means[columns]
            if tail := desk.measures.tails_at(x)[0]:
                located = locate(tail, moments.tail[FINE, 0])
                desk.measures.tails, desk.measures.x = [located.tail], x
                desk.measures.is_at_atom = [located.is_at_atom]
                if abs(located.slope) > tail.weight / 2 and not located.is_at_atom:
                    self._sample(x, then)
                    return
                value, gradient = value - located.value_excess, gradient + located.gradient_shift
            covariance = moments.cross[FINE, columns, columns] / self._n**2
            then(_Point(x, value, gradient, covariance))

        self._batches += 1
        is_spent = self._batches > _MOST_BATCHES or desk.ledger.used > _MOST_USED
        if is_spent or not desk.affords({self._stream.level: 8 * self._n}):
            self._then(self._opened)
        else:
            desk.ask([desk.batch(x, self._stream, self._n)._replace(cross_rows=1 << 30)], read)

    def _begin(self, here: _Point) -> None:
        """Narrow probes give the first Hessian. They see all of a smooth one, and no kinks."""
        desk, (lower, upper, *_) = self._desk, self._limits
        self._here = here
        probes = first_probes(here.x, lower, upper, self._reach)
        probes = probes.narrowed(here.x, NARROW).one_sided(here.x)
        n = math.ceil(pace.least_probe_samples(here.x.size, desk.measures.tail_share))

        def start(curvature: Curvature, _: Floats) -> None:
            measured = curvature.hessians[0]
            if desk.measures.tail_share < 1:
                # Few samples lie on a CVaR's kink, which leaves some directions far too flat.
                measured = 0.8 * measured + 0.2 * np.diag(measured.diagonal())
            self._hessian = _first_hessian(measured, here, self._reach)
            self._step()

        if desk.affords({self._stream.level: 4 * n * (here.x.size + 1)}):
            measure(desk, probes, [self._stream._replace(purpose=Purpose.CURVATURE)], n, start)
        else:
            self._then(None)

    def _step(self) -> None:
        here, reach = self._here, self._radius * self._reach
        units = np.sqrt(self._hessian.diagonal())
        hessian = self._hessian / np.outer(units, units)
        found = least_quadratic(
            hessian, here.gradient / units, 1.0, units, here.x, self._limits, reach
        )
        if found is None:
            self._then(self._opened)
            return
        move = found[0]
        slope = float(here.gradient @ move)
        gain = -slope - float(move @ self._hessian @ move) / 2
        # Beyond this the steps would only fit the noise of these samples.
        share = _SOBOL_NOISE if self._stream.sobol else _NOISE
        is_noise = slope**2 <= share * here.x.size * float(move @ here.covariance @ move)
        length = float((np.abs(move) / (reach + 1e-300)).max())
        is_held = length > 0.999 and self._radius >= 1
        is_done = not is_held and (is_noise or gain <= 0.2 * self._tol)
        if is_done or gain <= 1e-13 * abs(here.value):
            self._opened = self._outcome(is_near=True)
            self._end()
        else:
            x = np.clip(here.x + move, self._limits.lower, self._limits.upper)
            self._sample(x, lambda there: self._judge(there, gain, length))

    def _judge(self, there: _Point, predicted: float, length: float) -> None:
        """`length` is the share of the trust region that the step used."""
        here = self._here
        self._hessian = _updated(self._hessian, there.x - here.x, there.gradient - here.gradient)
        success = (here.value - there.value) / predicted
        if success > 0.01:
            self._here, self._failures = there, 0
            self._opened = self._outcome(is_near=False)
        else:
            self._failures += 1
        if success < 0.25:
            self._radius *= length / 2
        elif success > 0.75:
            self._radius *= max((8 if abs(success - 1) < 0.05 else 2) * length, 1)
        if self._failures < _MOST_FAILURES and self._radius < _WIDEST:
            self._step()
        else:
            self._then(self._opened)

    def _end(self) -> None:
        """A model that tunes itself to x was tuned to the start, so it gets one more go."""
        desk, old = self._desk, self._desk.binding
        if not self._is_retuned:
            desk.binding, self._is_retuned = desk.requests.bind(self._here.x, old), True
        if desk.binding is old:
            self._then(self._opened)
            return

        def go_on(here: _Point) -> None:
            self._here, self._radius = here, max(self._radius, _NARROWEST)
            self._step()

        self._sample(self._here.x, go_on)

    def _outcome(self, is_near: bool) -> Opened:
        """The reach grows only with the way that x came, since noise would fill a wide one."""
        way = float((np.abs(self._here.x - self._start) / (self._reach + 1e-300)).max())
        reach = self._reach * min(max(self._radius, _NARROWEST), max(way / 6, 1.0))
        spans = self._limits.upper - self._limits.lower
        return Opened(self._here.x, np.minimum(reach, spans), self._hessian, is_near)


def _first_hessian(measured: Floats, here: _Point, reach: Floats) -> Floats:
    """Made positive. A variable that showed no curvature gets as much as keeps it within reach."""
    gains = (np.abs(here.gradient) + np.sqrt(here.covariance.diagonal())) * reach
    guess = (gains + 1e-8 * gains.max() + 1e-200) / np.where(reach > 0, reach, 1.0) ** 2
    seen = np.abs(measured.diagonal())
    is_flat = seen < 1e-4 * guess
    units = np.sqrt(np.where(is_flat, guess, seen))
    scale = np.outer(units, units)
    values, vectors = np.linalg.eigh(measured / scale + np.diag(is_flat))
    hessian: Floats = vectors * np.maximum(np.abs(values), _SMALLEST_EIGENVALUE) @ vectors.T * scale
    return hessian


def _updated(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """BFGS, with Powell's damping to keep it positive."""
    expected = hessian @ step
    modelled, seen = float(step @ expected), float(step @ change)
    if modelled <= 0:
        return hessian
    if seen < 0.2 * modelled:
        share = 0.8 * modelled / (modelled - seen)
        change, seen = share * change + (1 - share) * expected, 0.2 * modelled
    updated: Floats = hessian + np.outer(change, change / seen)
    return updated - np.outer(expected, expected / modelled)
