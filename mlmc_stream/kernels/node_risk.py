"""The mean-CVaR of a node's children, as weights on them. The same weights give its gradient."""

import math

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.jit import borrowing, kernel, reduction
from mlmc_stream.kernels.random import Word


@reduction
def _masses_from(values: Floats, masses: Floats, pivot: float) -> tuple[float, float]:
    """The mass above the pivot, and that at or above it."""
    above = reached = 0.0
    for i in range(values.size):
        mass = masses[i]
        above += mass if values[i] > pivot else 0.0
        reached += mass if values[i] >= pivot else 0.0
    return above, reached


@borrowing
def _boundary(
    values: Floats, masses: Floats | None, tail: float, scratch: Floats
) -> tuple[float, float, float]:
    """The value where the top mass of `tail` ends, the mass above it, and that at or above it.

    Quickselect that writes each value to both ends of a buffer, and so never branches on one.
    """
    size, start, passed = values.size, 0, 0
    for i in range(size):
        scratch[i] = values[i]
    other = values.size
    while True:
        a, b, c = scratch[start], scratch[start + size // 2], scratch[start + size - 1]
        is_near_top = masses is None and 4 * (tail - passed) <= size
        pivot = max(a, b, c) if is_near_top else max(min(a, b), min(max(a, b), c))
        higher = lower = 0
        for i in range(size):
            value = scratch[Word(start + i)]
            scratch[Word(other + higher)] = value
            scratch[Word(other + size - 1 - lower)] = value
            higher += value > pivot
            lower += value < pivot
        if masses is None:
            above, reached = float(passed + higher), float(passed + size - lower)
        else:
            above, reached = _masses_from(values, masses, pivot)
        if higher and tail <= above:
            start, size = other, higher
        elif tail <= reached or not lower:
            return pivot, above, reached
        else:
            passed += size - lower
            start, size = other + size - lower, lower
        other = values.size - other


@kernel
def fill_weights(
    values: Floats,
    level: float,
    weight: float,
    scratch: Floats,
    out: Floats,
    masses: Floats | None = None,
) -> None:
    """Values at the boundary of the tail share what is left of it. `scratch` is twice as long.

    The children's probabilities are equal, or in proportion to `masses`.
    """
    total = float(values.size) if masses is None else _masses_from(masses, masses, 0.0)[1]
    even, tail = (1 - weight) / total, (1 - level) * total
    boundary, inside, on_boundary = math.inf, 0.0, 0.0
    if weight:
        boundary, above, reached = _boundary(values, masses, tail, scratch)
        inside, on_boundary = weight / tail, weight * (tail - above) / (tail * (reached - above))
    for i in range(values.size):
        share = inside if values[i] > boundary else 0.0
        share = even + (on_boundary if values[i] == boundary else share)
        out[i] = share if masses is None else share * masses[i]


@reduction
def sum_rows(
    table: Floats, start: int, stride: int, rows: int, weights: Floats, at: int, step: int
) -> None:
    """Put each row's weighted sum in the same table, from `at` on and `step` apart."""
    for row in range(rows):
        total = 0.0
        for i in range(weights.size):
            total += weights[i] * table[Word(start + row * stride + i)]
        table[at + row * step] = total
