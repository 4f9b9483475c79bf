"""Chooses the step of central differences from third differences under common random numbers.

From a tenth of each variable's size, a stencil narrows fourfold at a time. Third differences shrink
64 times on a smooth loss and 4 times across a kink. Rounding, solver noise and jumps set a floor,
below which a narrower step only adds noise.
"""

import math
from collections.abc import Generator

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch
from mlmc_stream.core.moments import Moments
from mlmc_stream.methods.requests import SMALLEST_STEP, Requests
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
from mlmc_stream.methods.variable_sizes import Widening, find_sizes

_SPREAD_NODES = np.array([-1.0, -0.316228, 0.351241, 1.0])
_SLOPE = np.array([-0.5, 0.5])
_CALLS = len(_SLOPE) + len(STEPS) * len(NODES)
_MOST_SAMPLES, _MOST_GROUPS = 256, 8
# Fewer samples than this cannot rule out a jump, so the step stays as wide as is harmless.
_SEARCHING_SAMPLES = 64
_HARMLESS = 0.01
# A step spans a jump in at most this share of the samples.
_SPARSE = 0.15
_SHARE_OF_CAP = 0.1

# About the calls that finding one size takes, and the samples of all the variables together.
_CLIMB_CALLS, _GLANCE_CALLS, _SIZE_SAMPLES = 105, 8, 512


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
        (moving, n, _CLIMB_CALLS, Widening.climb),
        (small, n, _CLIMB_CALLS, Widening.climb),
        (small, 1, _GLANCE_CALLS, Widening.glance),
    ):
        if indices.size and (count := affordable(most, calls * indices.size)):
            few = template._replace(n=count)
            found = yield from find_sizes(requests, few, indices.tolist(), affordable, how)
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
    shares = np.full(x.size, STEPS[1])
    for group, share in zip(groups, (yield from together(searches)), strict=True):
        shares[group] = share
    shares = np.maximum(shares, least / np.where(sizes > 0, sizes, 1.0))
    requests.set_steps(x, sizes, shares, ledger.spent - before)


def _search(requests: Requests, template: Batch, direction: Floats) -> Search[float]:
    """The step along a direction, as a share of it."""
    problem, x, n = requests.problem, template.terms[0].x, template.n

    def stencil(step: float, is_third: bool = True) -> Search[Roughness]:
        reach = step * np.abs(direction)
        centre = np.clip(x, problem.lower + reach, problem.upper - reach)
        nodes = _SPREAD_NODES if is_third else 2 * _SLOPE
        points = np.clip(centre + np.outer(step * nodes, direction), problem.lower, problem.upper)
        weights = 4 * third_weights(nodes) if is_third else _SLOPE
        return Roughness.of((yield sum_at(template, points, weights)))

    slope = (yield from stencil(STEPS[0], is_third=False)).spread / STEPS[0]
    step, rough = STEPS[0], (yield from stencil(STEPS[0]))
    for narrower in STEPS[1:]:
        finer = yield from stencil(narrower)
        if finer.size >= 0.5 * rough.size:
            has_many_jumps = rough.share > _SPARSE and finer.spread < 0.7 * rough.spread
            if not has_many_jumps:
                break
        elif finer.size < rough.size / 200 and rough.share < DENSE:
            break  # The few events are gone, and may have been jumps.
        elif finer.size < 1e-6 * rough.size and n < _SEARCHING_SAMPLES:
            break  # The stencil may lie within one step of a rounding.
        step, rough = narrower, finer
        if n < _SEARCHING_SAMPLES and rough.spread <= _HARMLESS * step * slope:
            break
    if n < _SEARCHING_SAMPLES or not slope:
        return float(min(step, STEPS[1]) if rough.size <= _HARMLESS * step * slope else step)
    # The cube root balances the floor against curvature that other points may have.
    return float(min(step, max(math.cbrt(rough.size / slope), SMALLEST_STEP)))
