"""Standard normals by McFarland's ziggurat (2016), from eight SFC64 generators side by side.

Its layers lie wholly under the density, so nearly every draw is one product with no test, and
draws vectorise. Where vectors are 256 bits wide this is several times faster than
`random.fill_normals`. Both are exact.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.elementary import BITS_OF_ONE, as_intrinsic, from_bits
from mlmc_stream.kernels.jit import borrowing, inline, kernel
from mlmc_stream.kernels.random import Word, philox

State = tuple[Word, Word, Word, Word]
Generators = NDArray[np.uint64]

LANES, _DRAWS = 8, 8
ROUND = LANES * _DRAWS
"""The normals that are made at a time."""
_SEEDS = 5 * LANES
_SLOTS = 2048
_AREA = math.sqrt(math.pi / 2) / _SLOTS


def layer_edges() -> Floats:
    """From the bottom up, the half-widths of equal layers whose corners touch the density."""
    edges, height = [5.0], 0.0
    while True:
        edge = edges[-1]
        for _ in range(100):
            if (top := height + _AREA / edge) >= 1:
                return np.array(edges[1:])
            edge, last = math.sqrt(-2 * math.log(top)), edge
            if edge == last:
                break
        edges.append(edge)
        height = top


def leftover_areas(edges: Floats) -> Floats:
    """Of the tail, then of the sliver beside each later layer, and last of the cap."""
    beyond = math.sqrt(math.pi / 2) * np.array([math.erfc(edge / math.sqrt(2)) for edge in edges])
    return np.append(beyond[0], np.diff(beyond) + np.diff(edges) * np.exp(-(edges[:-1] ** 2) / 2))


_EDGES = np.append(layer_edges(), 0.0)
_HEIGHTS = np.exp(-(_EDGES**2) / 2)
_LEFTOVERS = np.cumsum(leftover_areas(_EDGES))
TAIL_START = float(_EDGES[0])
# The few slots without a layer stand for what the layers leave over.
_WIDTHS = np.append(2 * _EDGES[:-1], np.full(_SLOTS + 1 - _EDGES.size, np.nan))


@inline
def sfc64(state: State) -> tuple[Word, State]:
    """64 random bits, and the next state."""
    a, b, c, counter = state
    bits = a + b + counter
    rotated = (c << Word(24)) | (c >> Word(40))
    return bits, (b ^ (b >> Word(11)), c + (c << Word(3)), rotated + bits, counter + Word(1))


@inline
def _centred(bits: Word) -> float:
    """The middle of one of 2⁵² equal cells of (−1, 1), from the highest bits."""
    between_one_and_two: float = from_bits((bits >> Word(12)) | BITS_OF_ONE)
    return 2.0 * (between_one_and_two - 1.5) + 2.0**-52


@inline
def _uniform(state: State) -> tuple[float, State]:
    bits, state = sfc64(state)
    return abs(_centred(bits)), state


def _emit_round(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """`sfc64` and `_centred` on vectors, which LLVM will not make of a loop that reads a table."""
    generators, widths, out = (
        context.make_array(kind)(context, builder, array).data
        for kind, array in zip(signature.args[:3], arguments, strict=False)
    )
    word = ir.IntType(64)
    words, floats = ir.VectorType(word, LANES), ir.VectorType(ir.DoubleType(), LANES)

    def each(value: float) -> Any:
        return (floats if isinstance(value, float) else words)([value] * LANES)

    def vector_at(array: Any, index: Any, kind: Any) -> Any:
        return builder.bitcast(builder.gep(array, [index]), kind.as_pointer())

    homes = [vector_at(generators, word(row * LANES), words) for row in range(4)]
    a, b, c, counter = (builder.load(home, align=8) for home in homes)
    starts = range(_SEEDS, _SEEDS + ROUND, LANES)
    drawn = [vector_at(generators, word(start), words) for start in starts]
    for place in drawn:
        bits = builder.add(builder.add(a, b), counter)
        rotated = builder.or_(builder.shl(c, each(24)), builder.lshr(c, each(40)))
        a = builder.xor(b, builder.lshr(b, each(11)))
        b = builder.add(c, builder.shl(c, each(3)))
        c, counter = builder.add(rotated, bits), builder.add(counter, each(1))
        builder.store(bits, place, align=8)
    for home, part in zip(homes, (a, b, c, counter), strict=True):
        builder.store(part, home, align=8)
    missed = word(0)
    for draw, place in enumerate(drawn):
        bits = builder.load(place, align=8)
        scales = floats(ir.Undefined)
        for lane in range(LANES):
            # Reading a lane back from memory beats taking it out of a vector. Atomic keeps it so.
            address = builder.gep(generators, [word(starts[draw] + lane)])
            slot = builder.and_(builder.load_atomic(address, "monotonic", 8), word(_SLOTS - 1))
            width = builder.load(builder.gep(widths, [slot]))
            scales = builder.insert_element(scales, width, word(lane))
        mantissas = builder.or_(builder.lshr(bits, each(12)), each(int(BITS_OF_ONE)))
        centred = builder.fsub(builder.bitcast(mantissas, floats), each(1.5))
        normals = builder.fmul(builder.fadd(centred, each(2.0**-53)), scales)
        at = builder.add(arguments[3], word(draw * LANES))
        builder.store(normals, vector_at(out, at, floats), align=8)
        flags = builder.bitcast(builder.fcmp_unordered("uno", scales, scales), ir.IntType(LANES))
        missed = builder.or_(missed, builder.shl(builder.zext(flags, word), word(draw * LANES)))
    return missed


@as_intrinsic
def _round(typing_context: Any, generators: Any, widths: Any, out: Any, start: Any) -> Any:
    """Fill a round from `out[start]` on. The answer has a bit set for each draw in no layer."""
    return types.uint64(generators, widths, out, types.int64), _emit_round


@kernel
def seeded(key: int | np.int64) -> Generators:
    """Four rows with a generator in each lane, a row for that of the leftovers, and scratch."""
    generators = np.empty(_SEEDS + ROUND, dtype=np.uint64)
    for pair in range(_SEEDS // 2):
        generators[2 * pair], generators[2 * pair + 1] = philox(Word(pair), Word(0), Word(key))
    return generators


@borrowing
def _leftover(state: State) -> tuple[float, State]:
    """The size of a normal that lies in no layer."""
    share, state = _uniform(state)
    piece, size, area = 0, _SLOTS // 2, share * _LEFTOVERS[-1]
    while size:
        piece += size * (_LEFTOVERS[Word(min(piece + size, _LEFTOVERS.size) - 1)] < area)
        size //= 2
    while True:
        first, state = _uniform(state)
        second, state = _uniform(state)
        if piece:
            x = _EDGES[piece] + first * (_EDGES[piece - 1] - _EDGES[piece])
            low, high = _HEIGHTS[piece - 1], _HEIGHTS[piece]
            if low + second * (high - low) < math.exp(-0.5 * x * x):
                return x, state
        else:
            excess = -math.log(first) / TAIL_START
            if -2 * math.log(second) > excess * excess:
                return TAIL_START + excess, state


@kernel
def fill_ziggurat(generators: Generators, out: Floats) -> None:
    """Fill a 1-D float64 array, whose size is a multiple of `ROUND`, with the next normals."""
    at = 4 * LANES
    state = generators[at], generators[at + 1], generators[at + 2], generators[at + 3]
    for start in range(0, out.size - ROUND + 1, ROUND):
        missed = _round(generators, _WIDTHS, out, start)
        while missed:
            size, state = _leftover(state)
            bits, state = sfc64(state)
            out[Word(start) + trailing_zeros(missed)] = math.copysign(size, _centred(bits))
            missed &= missed - Word(1)
    generators[at], generators[at + 1], generators[at + 2], generators[at + 3] = state
