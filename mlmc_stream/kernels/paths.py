"""Run compiled routines along coupled paths, a block of samples at a time, and back for gradients.

The kernel is the same for every model: it calls the routines by address.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.compiler.primitives import STRIDE, WIDTH, call_routine
from mlmc_stream.kernels.compiler.program import CLOCK_SIZE
from mlmc_stream.kernels.jit import borrowing, inline, kernel
from mlmc_stream.kernels.random import Word
from mlmc_stream.kernels.sobol import Bridge, Directions, fill_increments
from mlmc_stream.kernels.ziggurat import fill_ziggurat, seeded

Integers = NDArray[np.int64]
Count = int | np.int64
FORWARD, BACKWARD, NOISE = range(3)
_BYTES = 8


class Route(NamedTuple):
    """The paths of one level, as moves. Offsets count numbers from the start of their array."""

    moves: Integers
    """For each move the addresses of its routine and adjoint, and the offset of its noise. A lone
    move with the adjoint 0 stores the gradient by itself."""
    clocks: Floats
    """For each move the clock."""
    ends: Integers
    """Path p is made of the moves from ends[p] to ends[p + 1]."""
    slots: Integers
    """The offset on the tape of the state after each move of a path."""
    places: Integers
    """The offset of the noise of each fine step and driver."""
    sizes: Integers
    """The fields of `Sizes`. As an array they cost nothing to pass."""


class Sizes(NamedTuple):
    """`merged` steps of noise become one before the last path, if that number is above 1."""

    lanes: int
    merged: int
    noise: int
    tape: int
    state_rows: int
    gradient_rows: int
    spill_rows: int
    table_rows: int


@borrowing
def _fill(out: Floats, start: int, count: int, value: float) -> None:
    for i in range(count):
        out[Word(start + i)] = value


@borrowing
def _merge_steps(noise: Floats, merged: int, step_size: int) -> None:
    """Overwrite the first of each group of steps with the standard normals of the whole group."""
    for start in range(0, noise.size, merged * step_size):
        for step in range(1, merged):
            scale = 1 / sqrt(merged) if step == merged - 1 else 1.0
            for i in range(step_size):
                here, there = Word(start + i), Word(start + step * step_size + i)
                noise[here] = scale * (noise[here] + noise[there])


@borrowing
def _interleave(
    work: Floats, start: int, rows: Count, count: int, out: Floats, at: int, width: Count
) -> None:
    for lane in range(count):
        for row in range(rows):
            out[Word(at + lane * width + row)] = work[Word(start + row * STRIDE + lane)]


@kernel
def _transpose(work: Floats, start: int, rows: int, count: int, out: Floats, at: int) -> None:
    """Copy rows of samples to `out[at:]`, sample by sample. Constant counts of rows vectorise."""
    # Typed counts share one compiled `_interleave`, where literals would each get their own.
    one, two, three = np.int64(1), np.int64(2), np.int64(3)
    if rows == 1:
        _interleave(work, start, one, count, out, at, one)
    elif rows == 2:
        _interleave(work, start, two, count, out, at, two)
    elif rows == 3:
        _interleave(work, start, three, count, out, at, three)
    else:
        for row in range(rows):
            _interleave(work, start + row * STRIDE, one, count, out, at + row, rows)


@inline
def _aligned(size: int) -> Floats:
    """An array that starts on a cache line."""
    spare = np.empty(size + _BYTES)
    skipped = -(np.int64(spare.ctypes.data) // _BYTES) % _BYTES
    return spare[skipped : skipped + size]


@kernel
def walk_paths(
    moves: Integers,
    clocks: Floats,
    ends: Integers,
    slots: Integers,
    places: Integers,
    sizes: Integers,
    spans: Integers,
    weights: Floats,
    directions: Directions,
    template: Floats,
    x: Floats,
    key: int,
    first: int,
    values: Floats,
    gradients: Floats,
) -> None:
    """Fill `values` (paths, n, outputs) and `gradients` (paths, leading outputs, n, d).

    Takes a `Route` and a `Bridge` field by field. With `directions` the noise is the Sobol points
    from `first` on; if that table is empty, it is pseudo-random.
    """
    lanes, merged, noise_size, tape_size, state_rows, gradient_rows, spill_rows, table_rows = sizes
    paths, n, outputs = values.shape
    _, wanted, _, dimension = gradients.shape
    flat_values, flat_gradients = values.reshape(values.size), gradients.reshape(gradients.size)
    shared = _aligned(template.size)
    for i in range(template.size):
        shared[i] = x[i - CLOCK_SIZE] if 0 <= i - CLOCK_SIZE < dimension else template[i]
    noise, generators = _aligned(noise_size), seeded(key)
    # One block holds two sets of seeds, the gradient, spills, tables and the tape.
    gradient = 2 * state_rows * STRIDE
    spills = gradient + gradient_rows * STRIDE
    tables = spills + spill_rows * STRIDE
    tape = tables + table_rows * STRIDE
    work = _aligned(tape + tape_size)
    base, noise_base = np.int64(work.ctypes.data), np.int64(noise.ctypes.data)

    for start in range(0, n, lanes):
        count = min(lanes, n - start)
        if directions.size:
            bridge = Bridge(spans, weights)
            fill_increments(directions, bridge, key, first + start, lanes, places, noise)
        else:
            fill_ziggurat(generators, noise)
        for path in range(paths):
            if merged > 1 and path == paths - 1:
                _merge_steps(noise, merged, places.shape[1] * WIDTH)
            length, sample = ends[path + 1] - ends[path], path * n + start
            # Sweep 0 goes forward, and each of the others back from one output.
            for sweep in range(wanted + 1):
                seeds, after = 0, state_rows * STRIDE
                goes_back = sweep > 0 and moves[0, BACKWARD] != 0
                for row in range(outputs if goes_back else 0):
                    _fill(work, row * STRIDE, lanes, 1.0 if row == sweep - 1 else 0.0)
                for row in range(gradient_rows if goes_back else 0):
                    _fill(work, gradient + row * STRIDE, lanes, 0.0)
                for turn in range(length if goes_back or not sweep else 0):
                    number = length - 1 - turn if sweep else turn
                    move = ends[path] + number
                    # Only a sweep back needs the states on the way.
                    before = tape + slots[max(number - 1, 0) if wanted else 1 - number % 2]
                    if not sweep:
                        after = tape + slots[number if wanted else number % 2]
                    for slot in range(CLOCK_SIZE):
                        shared[slot] = clocks[move, slot]
                    pointers = (
                        np.int64(shared.ctypes.data),
                        base + _BYTES * before,
                        base + _BYTES * after,
                        noise_base + _BYTES * moves[move, NOISE],
                        base + _BYTES * seeds,
                        base + _BYTES * gradient,
                        base + _BYTES * spills,
                        base + _BYTES * tables,
                    )
                    call_routine(moves[move, BACKWARD if sweep else FORWARD], pointers, lanes)
                    if sweep:
                        seeds, after = after, seeds
                if not sweep:
                    _transpose(work, after, outputs, count, flat_values, sample * outputs)
                else:
                    at = ((path * wanted + sweep - 1) * n + start) * dimension
                    _transpose(work, gradient, dimension, count, flat_gradients, at)
