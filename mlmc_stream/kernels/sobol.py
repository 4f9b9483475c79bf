"""Owen-scrambled Sobol points, as normals and as the increments of a Brownian bridge.

Sample i is point i // SCRAMBLES under scramble i % SCRAMBLES, so a number depends on the key, its
dimension and i alone. A scramble is a hash in which each digit is flipped by the digits before it
(Burley, 2020, with Vegdahl's constants).
"""

from collections import deque
from functools import cache, lru_cache
from importlib.resources import files
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import SCRAMBLES
from mlmc_stream.core.protocols import Stream
from mlmc_stream.kernels.elementary import as_intrinsic
from mlmc_stream.kernels.jit import borrowing, inline, kernel
from mlmc_stream.kernels.normal import to_quantiles
from mlmc_stream.kernels.random import Word, philox, stream_key

DIMENSIONS = 256
"""Later dimensions are pseudo-random: after a bridge they carry too little variance to matter."""

Digits = np.uint32
Directions = NDArray[np.uint32]
_BITS = 32
# The lowest bits of a point's index are looked up, so that runs of samples vectorise.
_RUN_BITS = 4
_RUN = SCRAMBLES << _RUN_BITS


class Bridge(NamedTuple):
    """Splits of a sum of increments, widest first. Split i takes the normal of rank i + 1."""

    spans: NDArray[np.int64]
    """Each split's first step, and the first step of its right part."""
    weights: Floats
    """The left part's share of the sum, and its standard deviation about that share."""


def scramble_key(stream: Stream) -> int:
    """The key of the sequence that `stream.offset` indexes."""
    return stream_key(stream._replace(offset=0))


@cache
def direction_table() -> Directions:
    """By dimension: the points of the first run and the 32 direction numbers, lowest bit first."""
    # Joe and Kuo's numbers. Reading SciPy's file saves the second that scipy.stats takes to import.
    with (files("scipy") / "stats" / "_sobol_direction_numbers.npz").open("rb") as file:
        archive = np.load(file)
        polynomials, initial = archive["poly"][:DIMENSIONS], archive["vinit"][:DIMENSIONS]
    table = np.zeros((DIMENSIONS, _RUN + _BITS), dtype=Digits)
    for row, polynomial, first in zip(table, polynomials.tolist(), initial.tolist(), strict=True):
        degree = polynomial.bit_length() - 1
        start = first[:degree] if degree else [1] * _BITS
        numbers = [int(f"{number:0{bit + 1}b}"[::-1], 2) for bit, number in enumerate(start)]
        lags = [lag for lag in range(1, degree + 1) if polynomial >> (degree - lag) & 1]
        while len(numbers) < _BITS:
            number = numbers[-degree] << degree
            for lag in lags:
                number ^= numbers[-lag]
            numbers.append(number)
        row[_RUN:] = numbers
    for bit in range(_RUN_BITS):
        known = SCRAMBLES << bit
        table[:, known : 2 * known] = table[:, :known] ^ table[:, [_RUN + bit]]
    return table


@lru_cache(maxsize=32)
def brownian_bridge(steps: int) -> Bridge:
    """The bridge that halves `steps` equal increments until each stands alone."""
    spans, weights = [], []
    waiting = deque([(0, steps)])
    while waiting:
        first, length = waiting.popleft()
        if left := length // 2:
            spans.append((first, first + left))
            weights.append((left / length, sqrt(left * (length - left) / length)))
            waiting.extend([(first, left), (first + left, length - left)])
    return Bridge(np.array(spans, np.int64).reshape(-1, 2), np.array(weights).reshape(-1, 2))


@as_intrinsic
def _reversed_bits(typing_context: Any, digits: Any) -> Any:
    return types.uint32(types.uint32), lambda _, builder, __, given: builder.bitreverse(given[0])


@inline
def _mixed(seed: Digits) -> Digits:
    """MurmurHash3's finaliser: neighbouring seeds give unrelated bits."""
    seed = Digits(Digits(seed ^ (seed >> Digits(16))) * Digits(0x85EBCA6B))
    seed = Digits(Digits(seed ^ (seed >> Digits(13))) * Digits(0xC2B2AE35))
    return Digits(seed ^ (seed >> Digits(16)))


@inline
def _scrambled(digits: Digits, shift: Digits, multiplier: Digits) -> Any:
    """Carries run from low bits to high ones only, and the first digit is the lowest bit."""
    digits = Digits(digits ^ Digits(digits * Digits(0x3D20ADEA)))
    digits = Digits(Digits(digits + shift) * multiplier)
    digits = Digits(digits ^ Digits(digits * Digits(0x05526C56)))
    return _reversed_bits(Digits(digits ^ Digits(digits * Digits(0x53A22864))))


@inline
def _centred(digits: Digits) -> float:
    """The middle of one of 2³² equal cells of (−1, 1)."""
    return (float(np.int32(digits ^ Digits(1 << 31))) + 0.5) * 2.0**-31


@kernel
def fill_sobol_normals(
    table: Directions, key: int, dimension: int, first: int, out: Floats
) -> None:
    """Fill `out` with one dimension of the samples from index `first` on."""
    _fill_dimension(table, key, dimension, first, out, _scratch(out.size))


@inline
def _scratch(count: int) -> tuple[Directions, Floats]:
    return np.empty(count, Digits), np.empty(count)


@borrowing
def _fill_dimension(
    table: Directions,
    key: int,
    dimension: int,
    first: int,
    out: Floats,
    scratch: tuple[Directions, Floats],
) -> None:
    (cells, depths), done = scratch, 0
    while done < out.size and dimension < DIMENSIONS:
        index, start = (first + done) // SCRAMBLES, (first + done) % _RUN
        # After 2³² points the sequence starts again under new scrambles.
        seeds, _ = philox(Word(index >> _BITS), Word(dimension), Word(key))
        high, bits, column = Digits(0), (index & 0xFFFFFFFF) >> _RUN_BITS, _RUN + _RUN_BITS
        while bits:
            high = Digits(high ^ (table[dimension, column] * Digits(bits & 1)))
            bits, column = bits >> 1, column + 1
        length = min(_RUN - start, out.size - done)
        # With no floats in this loop, a vector holds twice as many points.
        for point in range(length):
            scramble = Digits(Digits(start + point) & Digits(SCRAMBLES - 1))
            shift = _mixed(Digits(Digits(seeds) + scramble))
            multiplier = _mixed(Digits(Digits(seeds >> Word(_BITS)) + scramble)) | Digits(1)
            digits = Digits(high ^ table[Word(dimension), Word(start + point)])
            cells[Word(done + point)] = _scrambled(digits, shift, Digits(multiplier))
        done += length
    for point in range(out.size - done):
        cells[point] = Digits(philox(Word(first + point), Word(dimension), Word(key))[0])
    for point in range(out.size):
        out[point] = _centred(cells[point])
    to_quantiles(out, depths)


@kernel
def fill_increments(
    table: Directions,
    bridge: Bridge,
    key: int,
    first: int,
    count: int,
    places: NDArray[np.int64],
    out: Floats,
) -> None:
    """Independent standard normals, one for each step of each driver, for `count` points.

    The run for a step and driver starts at `out[places[step, driver]]`. The first dimensions
    decide the drivers' sums, and later ones ever finer detail.
    """
    (steps, drivers), scratch = places.shape, _scratch(count)
    for rank in range(steps):
        parent, step = (bridge.spans[rank - 1, 0], bridge.spans[rank - 1, 1]) if rank else (0, 0)
        for driver in range(drivers):
            start, parent_start = places[step, driver], places[parent, driver]
            right, left = out[start : start + count], out[parent_start : parent_start + count]
            _fill_dimension(table, key, rank * drivers + driver, first, right, scratch)
            if rank == 0:
                for point in range(count):
                    right[point] *= sqrt(steps)
                continue
            share, deviation = bridge.weights[rank - 1, 0], bridge.weights[rank - 1, 1]
            for point in range(count):
                total = left[point]
                part = share * total + deviation * right[point]
                left[point], right[point] = part, total - part


@lru_cache(maxsize=32)
def first_points(dimensions: int, count: int) -> Directions:
    """By dimension, the digits of the first points before any scramble. `count` is a power of 2."""
    numbers = direction_table()[:dimensions, _RUN:]
    points = np.zeros((len(numbers), count), dtype=Digits)
    for bit in range(count.bit_length() - 1):
        points[:, 1 << bit : 2 << bit] = points[:, : 1 << bit] ^ numbers[:, [bit]]
    return points


@inline
def fill_scrambled(digits: Directions, seeds: Word, out: Floats) -> None:
    """Fill `out` with points of (−1, 1): one dimension of `first_points`, under one scramble."""
    shift, multiplier = Digits(seeds), Digits((seeds >> Word(_BITS)) | Word(1))
    for point in range(out.size):
        out[point] = _centred(_scrambled(digits[point], shift, multiplier))
