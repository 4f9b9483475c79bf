"""Random numbers from Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), in loops that vectorise.

Number i of a substream depends on the key, the substream and i alone, so a short fill is the start
of a longer one. The uniforms and the normals of one substream are independent of each other.
"""

from hashlib import blake2b
from math import sqrt
from struct import Struct

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Stream
from mlmc_stream.kernels.elementary import (
    BITS_OF_ONE,
    from_bits,
    log_of_ordinary,
    sin_cos_of_turns,
)
from mlmc_stream.kernels.jit import inline, kernel

# Every integer is unsigned: mixing in a signed one makes numba convert, or test for wrap-around.
Word = np.uint64
_ONE, _TWO, _HALF_WIDTH, _LOW_HALF = Word(1), Word(2), Word(32), Word(0xFFFFFFFF)
_MULTIPLIERS = Word(0xD2511F53), Word(0xCD9E8D57)
_KEY_INCREMENTS = Word(0x9E3779B9), Word(0xBB67AE85)
_ROUNDS = 10
# The upper half of the counter is the substream. The lower half counts pairs from one of these.
_UNIFORMS_START, _NORMALS_START = Word(0), Word(2**63)
_STREAM_FIELDS = Struct(f"<{len(Stream._fields)}Q")


def stream_key(stream: Stream) -> int:
    """A 63-bit key that mixes all the fields of a stream."""
    return int.from_bytes(blake2b(_STREAM_FIELDS.pack(*stream), digest_size=8).digest()) >> 1


@inline
def philox(low: Word, high: Word, key: Word) -> tuple[Word, Word]:
    """128 random bits for a 128-bit counter. Each 64 bits hold two words, lower first."""
    first, second, third, fourth = low, low >> _HALF_WIDTH, high, high >> _HALF_WIDTH
    first_key, second_key = key, key >> _HALF_WIDTH
    # The upper halves hold leftovers, which are masked only where they would matter.
    for _ in range(_ROUNDS):
        left = _MULTIPLIERS[0] * (first & _LOW_HALF)
        right = _MULTIPLIERS[1] * (third & _LOW_HALF)
        first = (right >> _HALF_WIDTH) ^ (second ^ first_key)
        third = (left >> _HALF_WIDTH) ^ (fourth ^ second_key)
        second, fourth = right, left
        first_key += _KEY_INCREMENTS[0]
        second_key += _KEY_INCREMENTS[1]
    low = (first & _LOW_HALF) | (second << _HALF_WIDTH)
    high = (third & _LOW_HALF) | (fourth << _HALF_WIDTH)
    return low, high


@inline
def _uniform(bits: Word) -> float:
    """The middle of one of 2**52 equal cells of (0, 1)."""
    between_one_and_two: float = from_bits((bits >> Word(12)) | BITS_OF_ONE)
    return between_one_and_two - (1.0 - 2.0**-53)


@inline
def _uniform_pair(key: int, substream: int, counter: Word) -> tuple[float, float]:
    low, high = philox(counter, Word(substream), Word(key))
    return _uniform(low), _uniform(high)


@inline
def _box_muller(for_radius: float, turns: float) -> tuple[float, float]:
    radius = sqrt(-2.0 * log_of_ordinary(for_radius))
    sine, cosine = sin_cos_of_turns(turns)
    return radius * cosine, radius * sine


@kernel
def _fill_pairs(key: int, substream: int, start: Word, out: Floats) -> tuple[float, float]:
    """Fill whole pairs of entries with uniforms, and return the pair that comes next."""
    pairs = Word(out.size) // _TWO
    for index in range(pairs):
        pair = Word(index)
        out[_TWO * pair], out[_TWO * pair + _ONE] = _uniform_pair(key, substream, start + pair)
    return _uniform_pair(key, substream, start + pairs)


@kernel
def fill_uniforms(key: int, substream: int, out: Floats) -> None:
    """Fill a 1-D float64 array with uniforms strictly between 0 and 1."""
    spare, _ = _fill_pairs(key, substream, _UNIFORMS_START, out)
    if out.size % 2:
        out[-1] = spare


@kernel
def fill_normals(key: int, substream: int, out: Floats) -> None:
    """Fill a 1-D float64 array with standard normals, whose tails reach 8.5."""
    for_radius, turns = _fill_pairs(key, substream, _NORMALS_START, out)
    # A loop of its own: joined with the generator's, it runs out of registers.
    for index in range(Word(out.size) // _TWO):
        even = _TWO * Word(index)
        out[even], out[even + _ONE] = _box_muller(out[even], out[even + _ONE])
    if out.size % 2:
        out[-1] = _box_muller(for_radius, turns)[0]
