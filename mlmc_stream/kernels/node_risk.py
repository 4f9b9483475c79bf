"""The mean-CVaR of a node's children, as weights on them. The same weights give its gradient."""

import math

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.jit import borrowing, kernel, reduction
from mlmc_stream.kernels.random import Word


@borrowing
def _ranked(values: Floats, rank: int, scratch: Floats) -> tuple[float, int, int]:
    """The value of that rank from the top, how many are above it, and how many equal it.

    Quickselect that writes each value to both ends of a buffer, and so never branches on one.
    """
    size, start, above = values.size, 0, 0
    for i in range(size):
        scratch[i] = values[i]
    other = values.size
    while True:
        a, b, c = scratch[start], scratch[start + size // 2], scratch[start + size - 1]
        pivot = max(a, b, c) if 4 * rank <= size else max(min(a, b), min(max(a, b), c))
        higher = lower = 0
        for i in range(size):
            value = scratch[Word(start + i)]
            scratch[Word(other + higher)] = value
            scratch[Word(other + size - 1 - lower)] = value
            higher += value > pivot
            lower += value < pivot
        if rank <= higher:
            start, size = other, higher
        elif rank <= size - lower:
            return pivot, above + higher, size - lower - higher
        else:
            above, rank = above + size - lower, rank - (size - lower)
            start, size = other + size - lower, lower
        other = values.size - other


@kernel
def fill_weights(values: Floats, level: float, weight: float, scratch: Floats, out: Floats) -> None:
    """Values at the boundary of the tail share what is left of it. `scratch` is twice as long."""
    even, tail = (1 - weight) / values.size, (1 - level) * values.size
    boundary, inside, on_boundary = math.inf, 0.0, 0.0
    if weight:
        boundary, above, equal = _ranked(values, min(math.ceil(tail), values.size), scratch)
        inside, on_boundary = weight / tail, weight * (tail - above) / (tail * equal)
    for i in range(values.size):
        share = inside if values[i] > boundary else 0.0
        out[i] = even + (on_boundary if values[i] == boundary else share)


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
