"""Measures how far each variable can move before the loss stops looking like a parabola.

A stencil widens from almost nothing, so that it steps over no feature.
"""

import math
from collections.abc import Callable, Generator
from itertools import product
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.batch import Batch
from mlmc_stream.core.moments import FAILED, FINE, FIRST_OUTPUT, MEAN, OUTPUTS, Moments
from mlmc_stream.core.problem import Problem
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.stencils import (
    DENSE,
    NODES,
    STEPS,
    Roughness,
    Search,
    sum_at,
    third_weights,
    together,
)

_ONE_SIDED_NODES = np.array([0.0, 0.292893, 0.618034, 1.0])
_CHANGE = np.array([-0.5, -0.5, 1.0])
# The stencil widens from a share of |x|, or from a least width, to a multiple of the usual size.
_FIRST_SHARE, _LEAST_WIDTH, _WIDEST = 1e-8, 1e-16, 1e3
# Shares of the loss's deviation: a change that is not worth a look, and one that may be noise.
_NEGLIGIBLE, _FAINT = 1e-4, 1e-2
# It passes the usual size while the change is within so many quanta, or this share of a deviation.
_COARSE, _SLIGHT = 300, 0.05
# The loss bends once third differences are this share of its change, in a DENSE share of samples.
_BENT = 0.004
_CLEARLY_BENT, _GLANCE_LEAP = 0.03, 32


class Size(NamedTuple):
    """How far a variable moves before the loss bends, and the least step for rounding or jumps."""

    length: float
    step: float = 0.0


def find_sizes(
    requests: Requests,
    template: Batch,
    indices: list[int],
    affordable: Callable[[int, int], int],
    how: Callable[["Widening"], Search[Size | None]],
) -> Generator[list[Batch], list[Moments], dict[int, Size]]:
    """Each variable's least size over the loss and the constrained outputs that it moves."""
    (centre,) = yield [sum_at(template, template.terms[0].x[None], np.ones(1))]
    outputs = {0, *(output for output, _ in template.constraints if output < centre.tally[OUTPUTS])}
    cases = list(product(indices, sorted(outputs)))

    def can_go_on() -> bool:
        return affordable(template.n, (len(_CHANGE) + len(NODES)) * len(cases)) == template.n

    widenings = [Widening(requests.problem, template, centre, *case, can_go_on) for case in cases]
    results = yield from together([how(widening) for widening in widenings])
    found: dict[int, Size] = {}
    for (index, _), size in zip(cases, results, strict=True):
        if size:
            other = found.get(index, size)
            found[index] = Size(min(size.length, other.length), max(size.step, other.step))
    return found


class Widening:
    """Stencils of many widths along one variable, which tell its size. None if they do not."""

    def __init__(
        self,
        problem: Problem,
        template: Batch,
        centre: Moments,
        index: int,
        output: int,
        can_go_on: Callable[[], bool],
    ) -> None:
        self._problem, self._template, self._can_go_on = problem, template, can_go_on
        self._index, self._output = index, output
        self._magnitude = abs(float(template.terms[0].x[index]))
        self._span = float(problem.upper[index] - problem.lower[index])
        self._usual = min(max(self._magnitude, 1.0), self._span)
        self._top = STEPS[0] * self._usual
        self._widest = min(_WIDEST * self._usual, self._span / 2)
        self._first = min(max(_FIRST_SHARE * self._magnitude, _LEAST_WIDTH), self._top / 64)
        self._deviation = math.sqrt(centre.variance(FINE)[FIRST_OUTPUT + output])
        self._level = abs(float(centre.table[FINE, MEAN, FIRST_OUTPUT + output])) + self._deviation
        self._slight = _SLIGHT * self._deviation
        self._rounding = 1e-12 * self._level

    def glance(self) -> Search[Size | None]:
        """From the usual size down to where the output looks smooth: cheap, but easier to fool."""
        width = self._top
        while width > STEPS[0] * self._magnitude and self._can_go_on():
            change = yield from self._difference(width, is_third=False)
            third = change and (yield from self._difference(width, is_third=True))
            if change and third and third.spread <= _CLEARLY_BENT * change.spread + self._rounding:
                is_lost = change.spread <= self._rounding and width < self._top
                return Size(width / STEPS[0] * (_GLANCE_LEAP if is_lost else 1))
            width /= _GLANCE_LEAP
        return None if width == self._top else Size(self._magnitude or width / STEPS[0])

    def climb(self) -> Search[Size | None]:
        """From below, so as to step over no feature. It leaps until the output responds."""
        width, leap, was_constant = self._first, 64, True
        while self._can_go_on():
            change = yield from self._difference(width, is_third=False)
            if change is None or change.size > _NEGLIGIBLE * self._deviation + self._rounding:
                if leap == 4 or width == self._first:
                    # After no change at all comes a jump, one step of a rounding, or noise.
                    quantum = 2 * change.size if change and was_constant else 0.0
                    return (yield from self._bend(width, change, quantum))
                width, leap = width / leap, 4
            elif width >= self._widest:
                return None if self._output else Size(self._usual)
            else:
                was_constant = change.spread <= self._rounding
            width = self._wider(width, leap)
        return None

    def _bend(self, width: float, change: Roughness | None, quantum: float) -> Search[Size | None]:
        """A bend that may be noise is only a suspect, which a smooth trend beyond it clears."""
        noise = max(quantum, _FAINT * self._deviation, self._rounding)
        rungs: list[tuple[float, Roughness | None]] = []
        suspect = trend = None
        below, has_start, dense = width / 4, width > self._first, DENSE
        while change and (third := (yield from self._difference(width, is_third=True))):
            is_rough = third.spread > _BENT * change.spread + self._rounding
            # A wide step costs bias, which only rounding or scarce events make worthwhile.
            smooth = 2 * below if (trend and quantum) or third.share < DENSE else below
            bend = self._near(smooth, width) if is_rough and third.share > dense else None
            if not bend and len(rungs) > 1:
                # A feature that few samples have is spanned once they stop growing in number.
                earlier, seen = rungs[-2]
                if seen and width >= 16 * earlier and third.is_like(seen):
                    bend = self._near(earlier / 8, earlier / 2)
            if bend and has_start:
                if third.spread > noise:
                    # Events that were as large at the last width are jumps, not to be lost again.
                    last = rungs[-1][1] if rungs else None
                    share = STEPS[1] if last and last.size > 0.4 * third.size else 0.0
                    return self._measured(suspect or bend, trend, quantum, share)
                suspect = suspect or (None if trend else bend)
            if third.spread <= noise and change.spread > max(quantum, 30 * third.spread):
                suspect, trend = None, change.spread / width
            if not is_rough:
                dense = DENSE * change.share  # A heavy tail makes even a smooth change sparse.
            has_start |= not is_rough or trend is not None
            has_events = is_rough and third.share * self._template.n > 1.5
            rungs.append((width, third if has_events else None))
            is_past = suspect is not None and width >= 64 * suspect and change.spread <= noise
            is_small = change.spread < max(_COARSE * quantum * (not is_past), self._slight)
            if width >= self._widest or (width >= self._top and not is_small):
                length = max(self._usual, width if quantum else width / STEPS[0])
                return self._measured(suspect or length, trend, quantum)
            if not self._can_go_on():
                return self._measured(suspect or max(self._magnitude, width), trend, quantum)
            is_plain = third.spread < 1e-4 * change.spread
            is_plain &= not 0 < self._level < 100 * change.spread
            below, width = width, self._wider(width, 16 if is_plain or is_past else 4)
            change = yield from self._difference(width, is_third=False)
        return self._measured(suspect or below, trend, quantum)

    def _measured(
        self, length: float, trend: float | None, quantum: float, share: float = 0.0
    ) -> Size:
        length = min(length, self._span)
        if trend:
            share = max(share, math.cbrt(quantum / (trend * length)))
        return Size(length, min(share, STEPS[0]) * length)

    def _near(self, smooth: float, bent: float) -> float:
        """The variable's magnitude, unless it is far below the first width or above the second."""
        return min(self._magnitude if self._magnitude >= smooth / 4 else smooth, bent)

    def _wider(self, width: float, factor: float) -> float:
        """Beyond the usual size it goes with care."""
        if width < self._top:
            return min(factor * width, self._top)
        return min(4 * width, self._widest)

    def _difference(self, width: float, is_third: bool) -> Search[Roughness | None]:
        """Over a stencil that holds x. None where the model is not defined."""
        problem, index, x = self._problem, self._index, self._template.terms[0].x
        down, up = x[index] - problem.lower[index], problem.upper[index] - x[index]
        nodes = NODES if min(down, up) >= width else _ONE_SIDED_NODES
        points = np.tile(x, (len(nodes), 1))
        points[:, index] += nodes * (width if up >= width else -width)
        points = np.clip(points, problem.lower, problem.upper)
        points, weights = (
            (points, third_weights(nodes)) if is_third else (points[[0, 1, 3]], _CHANGE)
        )
        answer = yield sum_at(self._template, points, weights)
        allowed = 0 if problem.model.failure_loss is None else max(0.7 * answer.samples, 2)
        return None if answer.tally[FAILED] > allowed else Roughness.of(answer, self._output)
