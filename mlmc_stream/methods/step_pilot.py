"""Chooses the step of central differences from third differences under common random numbers.

A stencil first widens from almost nothing until the loss stops looking like a parabola, which
gives each variable's size. It then narrows fourfold at a time. Third differences shrink 64 times
on a smooth loss and 4 times across a kink. Rounding, solver noise and jumps set a floor, below
which a narrower step only adds noise.
"""

import math
from collections.abc import Callable, Generator, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Handling, Term
from mlmc_stream.core.moments import (
    FAILED,
    FINE,
    FIRST_OUTPUT,
    FOURTHS,
    MEAN,
    OUTPUTS,
    SQUARES,
    Moments,
)
from mlmc_stream.core.problem import Problem
from mlmc_stream.methods.requests import SMALLEST_STEP, Requests

_STEPS = tuple(0.1 / 4**rung for rung in range(6))
# Evenly spaced points can all lie alike on the grid of a rounded output, and so hide it.
_NODES = np.array([0.0, -0.618034, 0.414214, 1.0])
_ONE_SIDED_NODES = np.array([0.0, 0.292893, 0.618034, 1.0])
_SPREAD_NODES = np.array([-1.0, -0.316228, 0.351241, 1.0])
_SLOPE, _CHANGE = np.array([-0.5, 0.5]), np.array([-0.5, -0.5, 1.0])
_CALLS = len(_SLOPE) + len(_STEPS) * len(_NODES)
_MOST_SAMPLES, _MOST_GROUPS = 256, 8
# Fewer samples than this cannot rule out a jump, so the step stays as wide as is harmless.
_SEARCHING_SAMPLES = 64
_HARMLESS = 0.01
# A step spans a jump in at most this share of the samples.
_SPARSE = 0.15
_SHARE_OF_CAP = 0.1

# About the calls that finding one size takes, and the samples of all the variables together.
_CLIMB_CALLS, _GLANCE_CALLS, _SIZE_SAMPLES = 105, 8, 512
# The stencil widens from a share of |x|, or from a least width, to a multiple of the usual size.
_FIRST_SHARE, _LEAST_WIDTH, _WIDEST = 1e-8, 1e-16, 1e3
# Shares of the loss's deviation: a change that is not worth a look, and one that may be noise.
_NEGLIGIBLE, _FAINT = 1e-4, 1e-2
# It passes the usual size while the change is within so many quanta, or this share of a deviation.
_COARSE, _SLIGHT = 300, 0.05
# The loss bends once third differences are this share of its change, in this share of the samples.
_BENT, _DENSE = 0.004, 0.3
_CLEARLY_BENT, _GLANCE_LEAP = 0.03, 32

T = TypeVar("T")
Search = Generator[Batch, Moments, T]


class Roughness(NamedTuple):
    """Of a difference: its root mean square, and the size and share of its large values."""

    spread: float
    size: float
    share: float

    @classmethod
    def of(cls, moments: Moments, output: int = 0) -> "Roughness":
        column = FIRST_OUTPUT + output
        mean, squares, fourths = moments.table[FINE, [MEAN, SQUARES, FOURTHS], column].tolist()
        square = mean**2 + squares / moments.samples
        size = max(square, fourths / squares if squares else 0.0)
        return cls(math.sqrt(square), math.sqrt(size), square / size if size else 1.0)

    def is_like(self, other: "Roughness") -> bool:
        return self.share < 1.3 * other.share and 0.25 < self.spread / other.spread < 1.5


class Size(NamedTuple):
    """How far a variable moves before the loss bends, and the least step for rounding or jumps."""

    length: float
    step: float = 0.0


def pilot_steps(
    requests: Requests, template: Batch, spare_work: float
) -> Generator[list[Batch], list[Moments], None]:
    """Yields rounds of batches like `template`, is sent their moments, and sets the steps."""
    problem, ledger = requests.problem, requests.ledger
    level, x, before = template.stream.level, template.terms[0].x, ledger.spent
    moving = np.flatnonzero(problem.lower < problem.upper)

    def affordable(samples: int, calls: int) -> int:
        left = min(spare_work, _SHARE_OF_CAP * ledger.cap) - (ledger.spent - before)
        while samples and not (
            samples * calls * ledger.price(level) <= left
            and ledger.affords({level: samples * calls / _SHARE_OF_CAP / 2})
        ):
            samples //= 2
        return samples

    last_work = requests.pilot_work
    if last_work is not None and not affordable(1, max(int(last_work / ledger.price(level)), 1)):
        return  # A poorer pilot would spoil the steps of the last one.

    # Unless it is measured, a size is what the start suggests.
    known = np.minimum(np.abs(problem.x0), 1.0) if last_work is None else requests.typical
    sizes = np.maximum(np.abs(x), np.where(known > 0, known, 1.0))
    sizes, least = np.minimum(sizes, problem.upper - problem.lower), np.zeros(x.size)
    n = min(max(_SIZE_SAMPLES // max(moving.size, 1), 16), _SEARCHING_SAMPLES)
    # Where calls are scarce, they go to the variables whose magnitude says least.
    small = moving[(np.abs(x) < 0.1 * np.minimum(problem.upper - problem.lower, 1))[moving]]
    for indices, most, calls, how in (
        (moving, n, _CLIMB_CALLS, _Ladder.climb),
        (small, n, _CLIMB_CALLS, _Ladder.climb),
        (small, 1, _GLANCE_CALLS, _Ladder.glance),
    ):
        if indices.size and (count := affordable(most, calls * indices.size)):
            few = template._replace(n=count)
            found = yield from _find_sizes(requests, few, indices.tolist(), affordable, how)
            for index, size in found.items():
                sizes[index], least[index] = size
            break

    samples = affordable(_MOST_SAMPLES * min(moving.size, _MOST_GROUPS), _CALLS)
    count = min(moving.size, _MOST_GROUPS, max(samples // _MOST_SAMPLES, 1))
    groups = np.array_split(moving, count) if samples else []
    signs = template.stream.generator().choice([-1.0, 1.0], x.size)
    searches = [
        _search(
            requests,
            template._replace(n=samples // count),
            signs * sizes * np.isin(np.arange(x.size), group),
        )
        for group in groups
    ]
    shares = np.full(x.size, _STEPS[1])
    for group, share in zip(groups, (yield from _together(searches)), strict=True):
        shares[group] = share
    shares = np.maximum(shares, least / np.where(sizes > 0, sizes, 1.0))
    requests.set_steps(x, sizes, shares, ledger.spent - before)


def _together(searches: Sequence[Search[T]]) -> Generator[list[Batch], list[Moments], list[T]]:
    """Run searches side by side, with one batch of each in a round."""
    results: dict[int, T] = {}
    answers: dict[int, Moments | None] = dict.fromkeys(range(len(searches)))
    while answers:
        asked: dict[int, Batch] = {}
        for at, answer in answers.items():
            try:
                asked[at] = next(searches[at]) if answer is None else searches[at].send(answer)
            except StopIteration as stop:
                results[at] = stop.value
        answers = dict(zip(asked, (yield list(asked.values())), strict=True)) if asked else {}
    return [results[at] for at in range(len(searches))]


def _sum_at(template: Batch, points: Floats, weights: Floats) -> Batch:
    binding = template.terms[0].binding
    terms = tuple(Term(at, binding, w) for at, w in zip(points, weights.tolist(), strict=True))
    return Batch(terms, template.stream, template.n, False, handling=Handling(skips_failed=True))


def _third(nodes: Floats) -> Floats:
    """Weights that cancel any parabola, and leave no more of a rounding than its quantum."""
    weights = 1 / (np.subtract.outer(nodes, nodes) + np.eye(len(nodes))).prod(axis=1)
    scaled: Floats = 2 * weights / np.abs(weights).sum()
    return scaled


def _find_sizes(
    requests: Requests,
    template: Batch,
    indices: list[int],
    affordable: Callable[[int, int], int],
    how: Callable[["_Ladder"], Search[Size | None]],
) -> Generator[list[Batch], list[Moments], dict[int, Size]]:
    """Each variable's least size over the loss and the constrained outputs that it moves."""
    (centre,) = yield [_sum_at(template, template.terms[0].x[None], np.ones(1))]
    outputs = {0, *(output for output, _ in template.constraints if output < centre.tally[OUTPUTS])}
    cases = list(product(indices, sorted(outputs)))

    def can_go_on() -> bool:
        return affordable(template.n, (len(_CHANGE) + len(_NODES)) * len(cases)) == template.n

    ladders = [_Ladder(requests.problem, template, centre, *case, can_go_on) for case in cases]
    results = yield from _together([how(ladder) for ladder in ladders])
    found: dict[int, Size] = {}
    for (index, _), size in zip(cases, results, strict=True):
        if size:
            other = found.get(index, size)
            found[index] = Size(min(size.length, other.length), max(size.step, other.step))
    return found


class _Ladder:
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
        self._top = _STEPS[0] * self._usual
        self._widest = min(_WIDEST * self._usual, self._span / 2)
        self._first = min(max(_FIRST_SHARE * self._magnitude, _LEAST_WIDTH), self._top / 64)
        self._deviation = math.sqrt(centre.variance(FINE)[FIRST_OUTPUT + output])
        self._level = abs(float(centre.table[FINE, MEAN, FIRST_OUTPUT + output])) + self._deviation
        self._slight = _SLIGHT * self._deviation
        self._rounding = 1e-12 * self._level

    def glance(self) -> Search[Size | None]:
        """From the usual size down to where the output looks smooth: cheap, but easier to fool."""
        width = self._top
        while width > _STEPS[0] * self._magnitude and self._can_go_on():
            change = yield from self._difference(width, is_third=False)
            third = change and (yield from self._difference(width, is_third=True))
            if change and third and third.spread <= _CLEARLY_BENT * change.spread + self._rounding:
                is_lost = change.spread <= self._rounding and width < self._top
                return Size(width / _STEPS[0] * (_GLANCE_LEAP if is_lost else 1))
            width /= _GLANCE_LEAP
        return None if width == self._top else Size(self._magnitude or width / _STEPS[0])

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
        below, has_start, dense = width / 4, width > self._first, _DENSE
        while change and (third := (yield from self._difference(width, is_third=True))):
            is_rough = third.spread > _BENT * change.spread + self._rounding
            # A wide step costs bias, which only rounding or scarce events make worthwhile.
            smooth = 2 * below if (trend and quantum) or third.share < _DENSE else below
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
                    share = _STEPS[1] if last and last.size > 0.4 * third.size else 0.0
                    return self._measured(suspect or bend, trend, quantum, share)
                suspect = suspect or (None if trend else bend)
            if third.spread <= noise and change.spread > max(quantum, 30 * third.spread):
                suspect, trend = None, change.spread / width
            if not is_rough:
                dense = _DENSE * change.share  # A heavy tail makes even a smooth change sparse.
            has_start |= not is_rough or trend is not None
            has_events = is_rough and third.share * self._template.n > 1.5
            rungs.append((width, third if has_events else None))
            is_past = suspect is not None and width >= 64 * suspect and change.spread <= noise
            is_small = change.spread < max(_COARSE * quantum * (not is_past), self._slight)
            if width >= self._widest or (width >= self._top and not is_small):
                length = max(self._usual, width if quantum else width / _STEPS[0])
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
        return Size(length, min(share, _STEPS[0]) * length)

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
        nodes = _NODES if min(down, up) >= width else _ONE_SIDED_NODES
        points = np.tile(x, (len(nodes), 1))
        points[:, index] += nodes * (width if up >= width else -width)
        points = np.clip(points, problem.lower, problem.upper)
        points, weights = (points, _third(nodes)) if is_third else (points[[0, 1, 3]], _CHANGE)
        answer = yield _sum_at(self._template, points, weights)
        allowed = 0 if problem.model.failure_loss is None else max(0.7 * answer.samples, 2)
        return None if answer.tally[FAILED] > allowed else Roughness.of(answer, self._output)


def _search(requests: Requests, template: Batch, direction: Floats) -> Search[float]:
    """The step along a direction, as a share of it."""
    problem, x, n = requests.problem, template.terms[0].x, template.n

    def stencil(step: float, is_third: bool = True) -> Search[Roughness]:
        reach = step * np.abs(direction)
        centre = np.clip(x, problem.lower + reach, problem.upper - reach)
        nodes = _SPREAD_NODES if is_third else 2 * _SLOPE
        points = np.clip(centre + np.outer(step * nodes, direction), problem.lower, problem.upper)
        weights = 4 * _third(nodes) if is_third else _SLOPE
        return Roughness.of((yield _sum_at(template, points, weights)))

    slope = (yield from stencil(_STEPS[0], is_third=False)).spread / _STEPS[0]
    step, rough = _STEPS[0], (yield from stencil(_STEPS[0]))
    for narrower in _STEPS[1:]:
        finer = yield from stencil(narrower)
        if finer.size >= 0.5 * rough.size:
            has_many_jumps = rough.share > _SPARSE and finer.spread < 0.7 * rough.spread
            if not has_many_jumps:
                break
        elif finer.size < rough.size / 200 and rough.share < _DENSE:
            break  # The few events are gone, and may have been jumps.
        elif finer.size < 1e-6 * rough.size and n < _SEARCHING_SAMPLES:
            break  # The stencil may lie within one step of a rounding.
        step, rough = narrower, finer
        if n < _SEARCHING_SAMPLES and rough.spread <= _HARMLESS * step * slope:
            break
    if n < _SEARCHING_SAMPLES or not slope:
        return float(min(step, _STEPS[1]) if rough.size <= _HARMLESS * step * slope else step)
    # The cube root balances the floor against curvature that other points may have.
    return float(min(step, max(math.cbrt(rough.size / slope), SMALLEST_STEP)))
