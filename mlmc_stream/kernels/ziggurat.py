"""Standard normals by the ziggurat method (Marsaglia and Tsang, 2000), from the generator SFC64.

Where vectors are 256 bits wide this is several times faster than `random.fill_normals`. Both are
exact, and in both a short fill is the start of a longer one.
"""

import math

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.jit import inline, kernel
from mlmc_stream.kernels.random import Word, philox

State = tuple[Word, Word, Word, Word]

_LAYERS = 1024
# Where the tail starts, such that layers of equal area end exactly at the top of the density.
TAIL_START = 4.038849846109504
_UNIT = 2.0**-52


def layer_edges() -> Floats:
    """The half-width of each layer from the bottom up, and last what is left at the top."""
    height = math.exp(-(TAIL_START**2) / 2)
    area = TAIL_START * height + math.sqrt(math.pi / 2) * math.erfc(TAIL_START / math.sqrt(2))
    edges = [area / height, TAIL_START]
    while len(edges) <= _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(abs(2 * math.log(height))))
    return np.array(edges)


_EDGES = np.append(layer_edges()[:-1], 0.0)
_HEIGHTS = np.exp(-(_EDGES**2) / 2)
_SCALES = _EDGES * _UNIT


@inline
def sfc64(state: State) -> tuple[Word, State]:
    """64 random bits, and the next state."""
    a, b, c, counter = state
    bits = a + b + counter
    rotated = (c << Word(24)) | (c >> Word(40))
    return bits, (b ^ (b >> Word(11)), c + (c << Word(3)), rotated + bits, counter + Word(1))


@inline
def _uniform(state: State) -> tuple[float, State]:
    bits, state = sfc64(state)
    return (float(np.int64(bits >> Word(12))) + 0.5) * _UNIT, state


@kernel
def _outside_core(x: float, layer: Word, state: State) -> tuple[float, State]:
    """The normal for a point that may lie above the density, or NaN if it does."""
    if layer > 0:
        share, state = _uniform(state)
        low, high = _HEIGHTS[layer], _HEIGHTS[layer + Word(1)]
        return (x if low + share * (high - low) < math.exp(-0.5 * x * x) else math.nan), state
    while True:
        first, state = _uniform(state)
        second, state = _uniform(state)
        excess = -math.log(first) / TAIL_START
        if -2 * math.log(second) > excess * excess:
            return math.copysign(TAIL_START + excess, x), state


@kernel
def fill_ziggurat(key: int, substream: int, out: Floats) -> None:
    """Fill a 1-D float64 array with standard normals."""
    a, b = philox(Word(0), Word(substream), Word(key))
    c, counter = philox(Word(1), Word(substream), Word(key))
    state, done, size = (a, b, c, counter), Word(0), Word(out.size)
    while done < size:
        # The inner loop, which 99.6% of draws never leave, makes no call and so stays in registers.
        while True:
            bits, state = sfc64(state)
            layer = bits & Word(_LAYERS - 1)
            x = float(np.int64(bits) >> 11) * _SCALES[layer]
            if abs(x) >= _EDGES[layer + Word(1)]:
                break
            out[done] = x
            done += Word(1)
            if done == size:
                return
        x, state = _outside_core(x, layer, state)
        out[done] = x
        done += Word(x == x)
