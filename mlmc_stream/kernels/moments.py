"""Central moments of a block of samples, and the Welford/Chan update that merges them."""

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

MOMENT_ROWS = FOURTHS + 1
_LANES = 64


@kernel
def summarise(samples: Floats, table: Floats, side: int, first_column: int) -> bool:
    """Write the moments of each column of `samples` into `table[side]`; False if not finite."""
    n, columns = samples.shape
    # Narrow blocks are read several samples at a time, so that the loops vectorise all the same.
    width = columns * max(1, min(n, _LANES // columns))
    flat = samples.reshape(samples.size)
    sums = np.zeros((5, width))
    centre, total, squares, cubes, fourths = sums[0], sums[1], sums[2], sums[3], sums[4]
    # Summing distances from the first sample keeps the variance of a constant exactly zero.
    for column in range(columns):
        centre[column] = flat[column]
    _repeat_first(centre, columns)
    for start in range(0, flat.size, width):
        chunk = flat[start : start + width]
        for lane in range(chunk.size):
            total[lane] += chunk[lane] - centre[lane]
    _fold(total, columns)
    for column in range(columns):
        centre[column] += total[column] / n
    _repeat_first(centre, columns)
    for start in range(0, flat.size, width):
        chunk = flat[start : start + width]
        for lane in range(chunk.size):
            deviation = chunk[lane] - centre[lane]
            square = deviation * deviation
            squares[lane] += square
            cubes[lane] += square * deviation
            fourths[lane] += square * square
    _fold(squares, columns)
    _fold(cubes, columns)
    _fold(fourths, columns)
    finite = True
    for column in range(columns):
        table[side, MEAN, first_column + column] = centre[column]
        table[side, SQUARES, first_column + column] = squares[column]
        table[side, CUBES, first_column + column] = cubes[column]
        table[side, FOURTHS, first_column + column] = fourths[column]
        finite &= fourths[column] < np.inf
    return finite


@kernel
def sum_groups(samples: Floats, first: int, table: Floats, side: int, first_column: int) -> None:
    """Deal the samples, numbered from `first`, to the rows of `table[side]` after the moments."""
    groups, columns = table.shape[1] - MOMENT_ROWS, samples.shape[1]
    flat, sums = samples.reshape(samples.size), np.zeros(groups * columns)
    for start in range(0, flat.size, sums.size):
        chunk = flat[start : start + sums.size]
        for lane in range(chunk.size):
            sums[lane] += chunk[lane]
    for group in range(groups):
        row = MOMENT_ROWS + (first + group) % groups
        for column in range(columns):
            table[side, row, first_column + column] = sums[group * columns + column]


@inline
def _repeat_first(lanes: Floats, columns: int) -> None:
    for lane in range(columns, lanes.size):
        lanes[lane] = lanes[lane - columns]


@inline
def _fold(lanes: Floats, columns: int) -> None:
    for lane in range(lanes.size - 1, columns - 1, -1):
        lanes[lane - columns] += lanes[lane]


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
        mean, squares = table[side, MEAN], table[side, SQUARES]
        cubes, fourths = table[side, CUBES], table[side, FOURTHS]
        new_mean, new_squares = new_table[side, MEAN], new_table[side, SQUARES]
        new_cubes, new_fourths = new_table[side, CUBES], new_table[side, FOURTHS]
        for row in range(products.shape[1]):
            factor = cross * (new_mean[row] - mean[row])
            for column in range(mean.size):
                products[side, row, column] *= keep
                products[side, row, column] += new_products[side, row, column]
                products[side, row, column] += factor * (new_mean[column] - mean[column])
        for column in range(mean.size):
            shift = new_mean[column] - mean[column]
            old_squares, old_cubes = keep * squares[column], keep * cubes[column]
            fourths[column] = (
                keep * fourths[column]
                + new_fourths[column]
                + shift**4 * cross * (old * old - old * new + new * new)
                + 6 * shift**2 * (old * old * new_squares[column] + new * new * old_squares)
                + 4 * shift * (old * new_cubes[column] - new * old_cubes)
            )
            cubes[column] = (
                old_cubes
                + new_cubes[column]
                + shift**3 * cross * (old - new)
                + 3 * shift * (old * new_squares[column] - new * old_squares)
            )
            squares[column] = old_squares + new_squares[column] + shift**2 * cross
            mean[column] += new * shift
        for row in range(MOMENT_ROWS, table.shape[1]):
            for column in range(mean.size):
                table[side, row, column] += new_table[side, row, column]
        for measure in range(tail.shape[1]):
            histogram, new_histogram = tail[side, measure], new_tail[side, measure]
            for entry in range(histogram.size):
                histogram[entry] += new * (new_histogram[entry] - histogram[entry])
    tally[WEIGHT] = weight
    tally[SQUARED_WEIGHT] = keep * keep * tally[SQUARED_WEIGHT] + new_tally[SQUARED_WEIGHT]
    tally[CERTAIN] = new_tally[CERTAIN]
    for entry in (COUNT, FAILED, SECONDS):
        tally[entry] += new_tally[entry]
    for entry in range(TALLY_SIZE, tally.size):
        tally[entry] += new_tally[entry]
