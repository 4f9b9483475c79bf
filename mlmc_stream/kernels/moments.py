"""Central moments of a block of samples, and the Welford/Chan update that merges them."""

from math import isqrt

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.moments import (
    CERTAIN,
    COUNT,
    CUBES,
    FAILED,
    FOURTHS,
    MEAN,
    SECONDS,
    SQUARED_WEIGHT,
    SQUARES,
    TALLY_SIZE,
    WEIGHT,
    Moments,
)
from mlmc_stream.kernels.jit import inline, kernel
from mlmc_stream.kernels.random import Word

MOMENT_ROWS = FOURTHS + 1
# Starting a loop over the lanes costs as much as folding this many of them at the end.
_FOLDS_A_TURN = 2
# A row of scratch after those of the moments. Typed, it needs no `_folded` of its own.
_TOTAL = np.int64(MOMENT_ROWS)


def summarise(samples: Floats, table: Floats, side: int, first_column: int, first: int = 0) -> bool:
    """Write the moments of each column of `samples` into `table[side]`; False if not finite.

    If it has more rows, the samples, numbered from `first`, are dealt to those and summed there.
    """
    n, columns = samples.shape
    groups = table.shape[1] - MOMENT_ROWS
    # Narrow blocks are read several samples at a time, so that the loops vectorise all the same.
    least = groups or 1
    abreast = min(n, isqrt(_FOLDS_A_TURN * n // columns))
    width = columns * least * (abreast // least or 1)
    lanes = np.zeros((MOMENT_ROWS + 1, width))
    return _summarise(samples.ravel(), columns, lanes, table, side, first_column, first)


@kernel
def _summarise(
    flat: Floats, columns: int, lanes: Floats, table: Floats, side: int, at: int, first: int
) -> bool:
    width, groups, n = lanes.shape[1], table.shape[1] - MOMENT_ROWS, flat.size // columns
    # Summing distances from the first sample keeps the variance of a constant exactly zero.
    for lane in range(width):
        lanes[MEAN, lane] = flat[lane] if lane < columns else lanes[MEAN, lane - columns]
    for start in range(0, flat.size, width):
        for lane in range(min(width, flat.size - start)):
            lanes[_TOTAL, lane] += flat[Word(start + lane)] - lanes[MEAN, lane]
    for group in range(groups):
        row, count = MOMENT_ROWS + (first + group) % groups, (n - group + groups - 1) // groups
        for column in range(columns):
            total = _folded(lanes, _TOTAL, group * columns + column, groups * columns)
            table[side, row, at + column] = total + count * flat[column]
    for lane in range(width):
        if lane < columns:
            lanes[MEAN, lane] += _folded(lanes, _TOTAL, lane, columns) / n
        else:
            lanes[MEAN, lane] = lanes[MEAN, lane - columns]
    for start in range(0, flat.size, width):
        for lane in range(min(width, flat.size - start)):
            deviation = flat[Word(start + lane)] - lanes[MEAN, lane]
            square = deviation * deviation
            lanes[SQUARES, lane] += square
            lanes[CUBES, lane] += square * deviation
            lanes[FOURTHS, lane] += square * square
    is_finite = True
    for row in range(MOMENT_ROWS):
        for column in range(columns):
            moment = _folded(lanes, row, column, width if row == MEAN else columns)
            table[side, row, at + column] = moment
            is_finite &= moment < np.inf
    return is_finite


@inline
def _folded(lanes: Floats, row: int | np.int64, lane: int, stride: int) -> float:
    total = 0.0
    while lane < lanes.shape[1]:
        total += lanes[Word(row), Word(lane)]
        lane += stride
    return total


def merge(old: Moments | None, new: Moments, keep: float = 1.0) -> Moments:
    """Add `new` to `old` in place, after scaling the weight of the old samples by `keep`."""
    if old is None:
        return new
    _merge(*old, *new, keep)
    return old


@kernel
def _merge(
    tally: Floats,
    table: Floats,
    tail: Floats,
    products: Floats,
    new_tally: Floats,
    new_table: Floats,
    new_tail: Floats,
    new_products: Floats,
    keep: float,
) -> None:
    weight = keep * tally[WEIGHT] + new_tally[WEIGHT]
    old = keep * tally[WEIGHT] / weight
    new = new_tally[WEIGHT] / weight
    cross = weight * old * new
    for side in range(table.shape[0]):
        for row in range(products.shape[1]):
            factor = cross * (new_table[side, MEAN, row] - table[side, MEAN, row])
            for column in range(table.shape[2]):
                shift = new_table[side, MEAN, column] - table[side, MEAN, column]
                at = side, row, column
                products[at] = keep * products[at] + new_products[at] + factor * shift
        for column in range(table.shape[2]):
            mean = table[side, MEAN, column]
            shift = new_table[side, MEAN, column] - mean
            squares, cubes = keep * table[side, SQUARES, column], keep * table[side, CUBES, column]
            new_squares, new_cubes = (
                new_table[side, SQUARES, column],
                new_table[side, CUBES, column],
            )
            apart = shift * shift * cross
            table[side, FOURTHS, column] = (
                keep * table[side, FOURTHS, column]
                + new_table[side, FOURTHS, column]
                + shift * shift * apart * (old * old - old * new + new * new)
                + 6 * shift * shift * (old * old * new_squares + new * new * squares)
                + 4 * shift * (old * new_cubes - new * cubes)
            )
            skew = apart * (old - new) + 3 * (old * new_squares - new * squares)
            table[side, CUBES, column] = cubes + new_cubes + shift * skew
            table[side, SQUARES, column] = squares + new_squares + apart
            table[side, MEAN, column] = mean + new * shift
        for row in range(MOMENT_ROWS, table.shape[1]):
            for column in range(table.shape[2]):
                table[side, row, column] += new_table[side, row, column]
        for measure in range(tail.shape[1]):
            for entry in range(tail.shape[2]):
                at = side, measure, entry
                tail[at] += new * (new_tail[at] - tail[at])
    tally[WEIGHT] = weight
    tally[SQUARED_WEIGHT] = keep * keep * tally[SQUARED_WEIGHT] + new_tally[SQUARED_WEIGHT]
    tally[CERTAIN] = new_tally[CERTAIN]
    for entry in (COUNT, FAILED, SECONDS):
        tally[entry] += new_tally[entry]
    for entry in range(TALLY_SIZE, tally.size):
        tally[entry] += new_tally[entry]
