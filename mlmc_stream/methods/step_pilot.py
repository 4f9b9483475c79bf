"""Chooses the step of central differences from third differences under common random numbers.

As a stencil narrows fourfold, they shrink 64 times on a smooth loss and 4 times across a kink.
Rounding, solver noise and jumps set a floor, below which a narrower step only adds noise.
"""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Handling, Term
from mlmc_stream.core.moments import FINE, FOURTHS, MEAN, SQUARES, VALUE, Moments
from mlmc_stream.methods.requests import SMALLEST_STEP, Requests

_STEPS = tuple(0.1 / 4**rung for rung in range(6))
_SLOPE, _THIRD = (-0.5, 0.5), (-1.0, 3.0, -3.0, 1.0)
_CALLS = len(_SLOPE) + len(_STEPS) * len(_THIRD)
_MOST_SAMPLES, _MOST_GROUPS = 256, 8
# Fewer samples than this cannot rule out a jump, so the step stays as wide as is harmless.
_SEARCHING_SAMPLES = 64
_HARMLESS = 0.01
# A step spans a jump in at most this share of the samples, unless that leaves too few events.
_SPARSE, _FEW_EVENTS = 0.15, 12
_SHARE_OF_CAP = 0.1

Search = Generator[Batch, Moments, float]


class Roughness(NamedTuple):
    """Of a difference: its root mean square, and the size and share of its large values."""

    spread: float
    size: float
    share: float

    @classmethod
    def of(cls, moments: Moments) -> "Roughness":
        mean, squares, fourths = moments.table[FINE, [MEAN, SQUARES, FOURTHS], VALUE].tolist()
        square = mean**2 + squares / moments.samples
        size = max(square, fourths / squares if squares else 0.0)
        return cls(math.sqrt(square), math.sqrt(size), square / size if size else 1.0)


def pilot_steps(
    requests: Requests, template: Batch, spare_work: float
) -> Generator[list[Batch], list[Moments], None]:
    """Yields rounds of batches like `template`, is sent their moments, and sets the steps."""
    ledger, level, x = requests.ledger, template.stream.level, template.terms[0].x
    moving = np.flatnonzero(requests.problem.lower < requests.problem.upper)
    samples = _MOST_SAMPLES * min(moving.size, _MOST_GROUPS)
    while samples and not (
        samples * _CALLS * ledger.price(level) <= min(spare_work, _SHARE_OF_CAP * ledger.cap)
        and ledger.affords({level: samples * _CALLS / _SHARE_OF_CAP / 2})
    ):
        samples //= 2
    steps = np.full(x.size, _STEPS[1])
    count = min(moving.size, _MOST_GROUPS, max(samples // _MOST_SAMPLES, 1))
    groups = np.array_split(moving, count) if samples else []
    signs = template.stream.generator().choice([-1.0, 1.0], x.size)
    asked: dict[Search, tuple[Batch, np.ndarray]] = {}
    for group in groups:
        direction = signs * requests.sizes(x) * np.isin(np.arange(x.size), group)
        search = _search(requests, template._replace(n=samples // count), direction)
        asked[search] = next(search), group
    while asked:
        answers = yield [batch for batch, _ in asked.values()]
        for (search, (_, group)), answer in zip(list(asked.items()), answers, strict=True):
            try:
                asked[search] = search.send(answer), group
            except StopIteration as stop:
                steps[group] = stop.value
                del asked[search]
    requests.set_steps(steps)


def _search(requests: Requests, template: Batch, direction: Floats) -> Search:
    """The step along a direction, as a share of it."""
    problem, (x, binding, _), n = requests.problem, template.terms[0], template.n

    def stencil(step: float, weights: tuple[float, ...]) -> Batch:
        reach = step * np.abs(direction)
        centre = np.clip(x, problem.lower + reach, problem.upper - reach)
        points = centre + np.outer(np.linspace(-step, step, len(weights)), direction)
        points = np.clip(points, problem.lower, problem.upper)
        terms = tuple(Term(at, binding, weight) for at, weight in zip(points, weights, strict=True))
        return Batch(terms, template.stream, n, False, handling=Handling(skips_failed=True))

    slope = Roughness.of((yield stencil(_STEPS[0], _SLOPE))).spread / _STEPS[0]
    step, rough = _STEPS[0], Roughness.of((yield stencil(_STEPS[0], _THIRD)))
    for narrower in _STEPS[1:]:
        finer = Roughness.of((yield stencil(narrower, _THIRD)))
        if finer.size >= 0.5 * rough.size:
            has_many_jumps = rough.share > _SPARSE and finer.spread < 0.7 * rough.spread
            if not has_many_jumps:
                break
        elif finer.size < rough.size / 200 and rough.share * n < min(_FEW_EVENTS, _SPARSE * n):
            break  # The few events are gone, and may have been jumps.
        step, rough = narrower, finer
        if n < _SEARCHING_SAMPLES and rough.spread <= _HARMLESS * step * slope:
            break
    if n < _SEARCHING_SAMPLES or not slope:
        return float(min(step, _STEPS[1]) if rough.size <= _HARMLESS * step * slope else step)
    # The cube root balances the floor against curvature that other points may have.
    return float(min(step, max(math.cbrt(rough.size / slope), SMALLEST_STEP)))
